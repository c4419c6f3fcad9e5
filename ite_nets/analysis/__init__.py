"""What a fitted model says beyond its effects: policies, explanations and findings."""
