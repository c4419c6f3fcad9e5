# Bayesian additive regression trees (needs the bayes extra)
estimator: bart
