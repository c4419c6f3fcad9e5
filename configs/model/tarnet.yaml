# A shared encoder and a head for each arm (Shalit et al. 2017)
estimator: neural
head: per_arm
penalties: {}
