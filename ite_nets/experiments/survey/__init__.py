"""The experiments of Tran et al.'s survey.

They share the run loop's config, folder, data sets and scores, but not its order. A worker takes
one repeat with every method on it, so that the structure search and the nuisances are fitted once,
and no more than one of 11,000 data sets is in its memory. No model is saved.
"""
