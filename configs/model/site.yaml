# TARNet that preserves the similarity of six mined rows (Yao et al. 2018)
estimator: neural
head: per_arm
penalties:
  pddm: {weight: 0.1}
  mpdm: {weight: 0.02}
paper:
  penalties:
    pddm: {weight: 1.0}
    mpdm: {weight: 1.0}
  settings: {steps: 2000}
