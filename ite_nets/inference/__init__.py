"""Doubly robust scores, intervals and overlap: arrays in, results out."""
