# EconML's honest causal forest
estimator: causal_forest
