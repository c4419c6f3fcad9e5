# The ACE paper's two cases of growing selection bias, on IHDP and on Twins
models: [ace, site, cfr_mmd, constant_effect]
data:  # a list of values is swept, one run for each
  ihdp: {selection_bias: [0.5, 0.75, 1.0]}
  twins: {gestation_bias: [0.0, 2.5, 5.0]}
