# Least squares with the treatment as a feature
estimator: ols1
