# A few small backbones across folds, weighted by held-out error
folds: 5              # each variant trains once for each fold that it leaves out
validation: 0.0       # with folds: 1, the share of rows held out instead

encoder_widths: [32, 32]  # hidden widths; the last is the representation's
head_widths: [16]     # hidden widths of each head
activation: elu       # or relu
init_scale: 0.5       # weights start as N(0, init_scale^2 / inputs)
normalize: false      # scale each representation to unit length
bins: 0               # ramps for each numeric column, between its quantiles; 4,000 at most in all
link: false           # pass scores through (exp(kz) - 1) / k, and learn k
offset_decay: 0.0     # if positive, arms are offsets from the control, with this many times its decay

standardize: true     # centre and scale the outcome by each member's own rows
posterior: true       # divide the error by the residual variance, and the priors by the rows
arm_weight_power: 0.0 # 1 makes every arm count equally in the factual loss, as in CFR
encoder_decay: 10.0   # on squared weights
head_decay: 4.0
gate: 1.5             # L1 strength on a learned scale for each input; 0 for no gate
penalty_scale: 1.0    # multiplies the weights of the model's penalties

steps: 1200
batch_size: 64
grow_from_rows: 1000  # in larger tables, steps and batch_size grow unless you set them; 0 for never
arm_block: 4          # each arm's rows in a batch are a multiple of this, and at least twice it
optimizer: adam       # or rmsprop, nesterov
learning_rate: 0.015
rate_curve: cosine    # or flat, or stairs (times 0.97 every 100 steps)
prior_ramp: 0.12      # the share of the steps over which the priors rise to full strength
clip: 3.0             # cap a member's gradient at this multiple of its recent norm; 0 for no cap
pair_rows: 64         # rows of a batch that pairwise penalties see
pair_interval: 4      # they apply on every n-th step, at n times their weight
check_every: 100      # steps between looks at the held-out rows
keep_best: false      # end on the weights of the best look, not the last
patience: 0           # with keep_best, looks without progress before a member stops; 0 for no limit
tf32: false           # on a GPU, train with the layers' products in TF32; only wide layers can gain
second_stage: {}      # schedule changes for a second stage, which starts where the first ends

variants:             # each changes some of the above
  curved: {link: true, steps: 2000, learning_rate: 0.03, penalty_scale: 1.5}
  smooth: {bins: 4, offset_decay: 1.0, encoder_decay: 4.0, head_decay: 2.0, penalty_scale: 0.7}
  stepped: {bins: 16, offset_decay: 1.5, learning_rate: 0.01}
