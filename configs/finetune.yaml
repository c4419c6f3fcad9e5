# How a source model's networks are moved toward new rows
sources: 2            # the source's heaviest variants that are carried over
pulls:                # strengths of the prior that holds weights near the source's, one variant each
  close: 2000.0
  near: 100.0
  far: 5.0
step_share: 0.3       # of the steps of the recipe's last variant
rate_share: 0.3       # of its learning rate
