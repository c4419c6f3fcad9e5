# One regression for each arm
estimator: t_learner
