# Infant health covariates with simulated outcomes; built in, or the published files in data.root
name: ihdp
root: null
realizations: 1-10  # such as 3, 1-100 or 1,5,7-9; up to 1000 when built in
# The ACE paper's q: controls are removed until 400 rows remain, each time the likeliest to be
# treated with this probability, and otherwise a random one.
selection_bias: null
