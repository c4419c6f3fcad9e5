# Regressions of imputed effects, mixed by the propensity
estimator: x_learner
