# A regression of doubly robust scores
estimator: dr_learner
