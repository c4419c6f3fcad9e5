"""A sorted column's distinct values, and cuts at its quantiles."""

import numpy as np


def distinct_values(ordered: np.ndarray) -> np.ndarray:
    """`np.unique` of sorted values, without sorting or hashing them again."""
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def cut_points(ordered: np.ndarray, bins: int, ranks: np.ndarray | None = None) -> np.ndarray:
    """Thresholds midway between the distinct values of a sorted column, for at most `bins` bins.

    With more values than bins, there is one just above each quantile. `ranks` are the quantiles'
    positions in the column; by default they are evenly spaced, and a tied maximum gets a bin.
    """
    before_a_step = np.flatnonzero(ordered[1:] != ordered[:-1])
    if len(before_a_step) >= bins:
        if ranks is None:
            ranks = np.ceil(np.arange(1, bins) * len(ordered) / bins).astype(np.intp) - 1
            ranks = ranks.clip(max=before_a_step[-1])
        steps = before_a_step.searchsorted(ranks[ranks <= before_a_step[-1]])
        before_a_step = before_a_step[np.unique(steps)]
    return ordered[before_a_step] / 2 + ordered[before_a_step + 1] / 2
