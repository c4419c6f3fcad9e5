"""Runs on the user's own table: training, fine-tuning and scoring new rows."""
