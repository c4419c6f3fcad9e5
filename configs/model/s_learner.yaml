# One regression with the treatment as a feature
estimator: s_learner
