"""The self-tuning regressions behind nuisances and meta-learners."""
