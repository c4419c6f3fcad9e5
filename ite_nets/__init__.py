"""Individual treatment effects."""
