# Least squares for each arm
estimator: ols2
