# First-year deaths of twins, with a simulated treatment
name: twins
root: null
realizations: 1-10
# The weight of gestation in the assignment: mu_g of the ACE paper, 0 to 5.
gestation_bias: null
