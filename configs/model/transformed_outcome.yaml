# A regression of the propensity-weighted outcome
estimator: transformed_outcome
