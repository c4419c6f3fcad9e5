# No effect for anyone
estimator: zero_effect
