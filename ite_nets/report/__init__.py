"""Figures, from plain result records."""
