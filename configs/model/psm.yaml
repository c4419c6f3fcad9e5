# Propensity score matching
estimator: psm
