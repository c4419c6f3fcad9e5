# What model=auto spends under each budget. docs/auto.md explains the parts.
default:
  recipe:                 # changes to recipe/default.yaml
    variants:
      curved: {link: true, steps: 2000, learning_rate: 0.03, penalty_scale: 1.5}
      smooth: {bins: 4, offset_decay: 1.0, encoder_decay: 4.0, head_decay: 2.0, penalty_scale: 0.0}
      stepped: {bins: 16, offset_decay: 1.5, learning_rate: 0.01, penalty_scale: 0.0}
  large_rows: 20000
  large_recipe:           # further changes beyond large_rows, where the second stage finds the steps
    folds: 3
    variants:
      curved: {link: true, learning_rate: 0.02, penalty_scale: 0.0}
      smooth: {bins: 4, offset_decay: 1.0, encoder_decay: 4.0, head_decay: 2.0, penalty_scale: 0.0}
  baselines: [networks, sparse, trees]  # candidates for the outcome's level
  effects:                # candidates for the effect, with their prior weights
    networks: 0.5
    constant: 1.5
    linear: 0.5
    sparse: 3.0
    trees: 0.15
    relative constant: 2.0
    relative linear: 1.0
    relative sparse: 6.0
  candidates:             # further ones, which every budget gets. One line each, such as:
    # cmgp: 1.0
    # x: {use: x_learner, learner: forest, prior: 2.0}
    # extra: {use: ExtraTreesRegressor, min_samples_leaf: 20}
  stage_rows: 400000      # the second stage learns from a sample of at most this many rows
  propensity_rows: 100000

fast:                     # this and best are changes to the default
  recipe:
    folds: 3
    variants:
      smooth: {bins: 4, link: true, steps: 600, offset_decay: 1.0, encoder_decay: 4.0, head_decay: 2.0, penalty_scale: 0.0}
  large_recipe: {folds: 2, steps: 700, batch_size: 512}
  baselines: [networks, sparse]
  effects: {networks: 0.5, constant: 1.5, linear: 0.5, sparse: 3.0, trees: 0.15, relative sparse: 6.0}
  stage_rows: 60000
  propensity_rows: 20000

best:
  recipe:
    folds: 10
    variants:
      curved: {link: true, steps: 3000, learning_rate: 0.03, penalty_scale: 1.5}
      smooth: {bins: 4, offset_decay: 1.0, encoder_decay: 4.0, head_decay: 2.0, penalty_scale: 0.0}
      stepped: {bins: 16, offset_decay: 1.5, learning_rate: 0.01, penalty_scale: 0.0}
      wide: {encoder_widths: [64, 64], head_widths: [32], steps: 3000, offset_decay: 1.0, encoder_decay: 4.0, head_decay: 2.0, penalty_scale: 0.0}
  large_recipe: {folds: 5}
  stage_rows: 1000000
