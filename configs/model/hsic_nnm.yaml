# Matching in a projection that predicts the outcome
estimator: hsic_nnm
