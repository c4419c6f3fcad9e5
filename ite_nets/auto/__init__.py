"""`model=auto`: networks, then effect models on their out-of-fold residuals."""
