# TARNet, balanced by a Wasserstein penalty (Shalit et al. 2017)
estimator: neural
head: per_arm
penalties:
  wasserstein: {weight: 0.05}
paper:
  penalties:
    wasserstein: {weight: 1.0}
