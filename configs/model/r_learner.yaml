# Residuals of the outcome on residuals of the treatment
estimator: r_learner
