"""Trees of effects: one grower, its criteria, pruning, and triggers."""
