# TARNet with balancing and adaptive similarity preservation (Yao et al. 2019)
estimator: neural
head: per_arm
penalties:
  wasserstein: {weight: 0.05}
  similarity_kl: {weight: 0.1, uniform: false}
paper:
  penalties:
    wasserstein: {weight: 1.0}
    similarity_kl: {weight: 1.0}
  settings: {encoder_decay: 0.00005}
