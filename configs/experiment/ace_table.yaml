# The ACE paper's Table I: twelve methods and two trivial ones on IHDP, Jobs and Twins
models: [ols1, ols2, hsic_nnm, psm, knn, causal_forest, bnn, tarnet, cfr_mmd, cfr_wass, site, ace,
         zero_effect, constant_effect]
data:
  ihdp: {}
  jobs: {}
  twins: {}
