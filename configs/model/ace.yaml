# TARNet with balancing and adaptive similarity preservation (Yao et al. 2019)
estimator: neural
head: per_arm
penalties:
  wasserstein: {weight: 0.1}
  similarity_kl: {weight: 0.04, uniform: false}
paper:
  penalties:
    wasserstein: {weight: 0.3}
    similarity_kl: {weight: 0.3}
  settings: {encoder_decay: 0.00005}
