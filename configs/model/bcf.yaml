# Bayesian causal forest (needs the bayes extra)
estimator: bcf
