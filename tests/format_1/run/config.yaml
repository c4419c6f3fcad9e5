run_format: 1
seed: 0
data:
  name: ihdp
  root: null
  realizations: '101'
  selection_bias: null
models:
  ace:
    name: ace
    definition:
      estimator: neural
      head: per_arm
      penalties:
        wasserstein:
          weight: 0.1
        similarity_kl:
          weight: 0.04
          uniform: false
      paper:
        penalties:
          wasserstein:
            weight: 0.3
          similarity_kl:
            weight: 0.3
        settings:
          encoder_decay: 5.0e-05
    options: {}
  x_learner:
    name: x_learner
    definition:
      estimator: x_learner
    options: {}
  causal_forest:
    name: causal_forest
    definition:
      estimator: causal_forest
    options: {}
  hsic_nnm:
    name: hsic_nnm
    definition:
      estimator: hsic_nnm
    options: {}
model_options:
  trees: 4
  learner: lightgbm
  effect_learner: linear
recipe: default
recipe_changes:
  steps: 60
  folds: 2
  encoder_widths:
  - 4
  head_widths:
  - 2
recipe_values:
  folds: 5
  validation: 0.0
  encoder_widths:
  - 32
  - 32
  head_widths:
  - 16
  activation: elu
  init_scale: 0.5
  normalize: false
  bins: 0
  link: false
  offset_decay: 0.0
  standardize: true
  posterior: true
  arm_weight_power: 0.0
  encoder_decay: 10.0
  head_decay: 4.0
  gate: 1.5
  penalty_scale: 1.0
  steps: 1200
  batch_size: 64
  grow_from_rows: 1000
  arm_block: 4
  optimizer: adam
  learning_rate: 0.015
  rate_curve: cosine
  prior_ramp: 0.12
  clip: 3.0
  pair_rows: 64
  pair_interval: 4
  check_every: 100
  keep_best: false
  patience: 0
  second_stage: {}
  variants:
    curved:
      link: true
      steps: 2000
      learning_rate: 0.03
      penalty_scale: 1.5
    smooth:
      bins: 4
      offset_decay: 1.0
      encoder_decay: 4.0
      head_decay: 2.0
      penalty_scale: 0.7
    stepped:
      bins: 16
      offset_decay: 1.5
      learning_rate: 0.01
grid: {}
init: null
trainer:
  checkpoint_seconds: 10
  log_rows: false
  freeze_encoder: false
  all_metrics: false
checksum: d7389ec87e0d360ab1c0dbfefb8d8200245a2317fbbf769755391b7308507bc0
