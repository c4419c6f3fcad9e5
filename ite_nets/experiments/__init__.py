"""The one loop over data, models and repeats, and the run folder."""
