"""The estimator contract, cross-fitting, saving and loading, and the estimators."""
