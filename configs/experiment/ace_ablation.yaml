# The ACE paper's Figure 3: ACE without balancing, without similarity, and with a uniform P
models: [ace, no_balancing, no_similarity, uniform_p]
aliases:
  no_balancing: {model: ace, options: {penalties: {wasserstein: 0}}}
  no_similarity: {model: ace, options: {penalties: {similarity_kl: 0}}}
  uniform_p: {model: ace, options: {penalties: {similarity_kl: {uniform: true}}}}
data:
  ihdp: {}
  jobs: {}
  twins: {}
