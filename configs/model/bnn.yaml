# One head on the representation and the arm, with a discrepancy (Johansson et al. 2016)
estimator: neural
head: joint
penalties:
  discrepancy: {weight: 0.1}
paper:  # BNN-2-2
  penalties:
    discrepancy: {weight: 1.0}
  settings:
    encoder_widths: [25, 25]
    head_widths: [25, 25]
    activation: relu
    init_scale: 1.0
    normalize: false
    arm_weight_power: 0.0
    head_decay: 0.0005
    optimizer: rmsprop
