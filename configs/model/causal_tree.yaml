# One honest tree of effects (model.honest=false: adaptive)
estimator: causal_tree
