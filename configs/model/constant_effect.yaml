# The doubly robust average effect for everyone
estimator: constant_effect
