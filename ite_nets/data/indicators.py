"""Category codes spread into indicators, for models that know only quantities."""

import numpy as np
from scipy import sparse


def indicator_matrix(x: np.ndarray, levels: np.ndarray) -> sparse.csr_array:
    """(rows, sum of levels) zeros and ones, for the columns of `x` that hold codes."""
    counts = levels[levels > 0]
    columns = x[:, levels > 0].astype(np.int64) + np.cumsum(counts) - counts
    starts = np.arange(len(x) + 1) * len(counts)
    shape = (len(x), int(counts.sum()))
    return sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), shape=shape)
