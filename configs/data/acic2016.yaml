# Ten instances of the 2016 Atlantic Causal Inference Conference challenge
name: acic2016
root: null
realizations: 1-10
