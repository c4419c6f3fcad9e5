# The published architecture and schedule, one network a fit
# These are CFR's settings for IHDP. A model's `paper` section says where its own paper differs,
# and default.yaml explains each setting.
folds: 1
validation: 0.3

encoder_widths: [200, 200, 200]
head_widths: [100, 100, 100]
activation: elu
init_scale: 0.1
normalize: true
bins: 0
link: false
offset_decay: 0.0

standardize: false
posterior: false
arm_weight_power: 1.0
encoder_decay: 0.0
head_decay: 0.00005
gate: 0.0
penalty_scale: 1.0

steps: 3000
batch_size: 100
grow_from_rows: 0
arm_block: 1
optimizer: adam
learning_rate: 0.001
rate_curve: stairs
prior_ramp: 0.0
clip: 0.0
pair_rows: 100
pair_interval: 1
check_every: 200
keep_best: true
patience: 0
tf32: true
second_stage: {}

variants:
  paper: {}
