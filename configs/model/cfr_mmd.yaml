# TARNet, balanced by a linear or RBF MMD penalty (Shalit et al. 2017)
estimator: neural
head: per_arm
penalties:
  mmd: {weight: 0.1, kernel: linear, bandwidth: null}  # kernel: rbf takes the bandwidth
paper:
  penalties:
    mmd: {weight: 1.0}
