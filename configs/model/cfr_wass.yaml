# TARNet, balanced by a Wasserstein penalty (Shalit et al. 2017)
estimator: neural
head: per_arm
penalties:
  wasserstein: {weight: 0.1}
paper:
  penalties:
    wasserstein: {weight: 0.3}
