"""Saved models: the files, the parts that they may hold, and migrations of older formats."""
