# TARNet with a propensity head and targeted regularisation (Shi et al. 2019)
estimator: neural
head: dragonnet
penalties:
  propensity: {weight: 1.0}
  targeted: {weight: 1.0}
paper:
  # Its losses are sums over 64 rows and ours are means, which rescales the decay and the SGD rate.
  # Epochs are counted as on IHDP, at 10 steps each. The rate is not lowered on plateaus.
  settings:
    validation: 0.2
    head_widths: [100, 100]
    init_scale: 0.7
    normalize: false
    standardize: true
    arm_weight_power: 0.0
    head_decay: 0.000156
    batch_size: 64
    steps: 1000
    rate_curve: flat
    check_every: 10
    patience: 2
    second_stage: {optimizer: nesterov, learning_rate: 0.00064, steps: 3000, patience: 40}
