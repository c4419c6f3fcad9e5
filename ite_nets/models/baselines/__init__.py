"""Classical estimators, behind the same contract as the networks."""
