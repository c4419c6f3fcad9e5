"""Category codes spread into indicators, for models that know only quantities."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

MAX_INDICATORS = 256


def indicator_matrix(x: np.ndarray, levels: np.ndarray) -> sparse.csr_array:
    """(rows, sum of levels) zeros and ones, for the columns of `x` that hold codes."""
    counts = levels[levels > 0]
    columns = x[:, levels > 0].astype(np.int64) + np.cumsum(counts) - counts
    starts = np.arange(len(x) + 1) * len(counts)
    shape = (len(x), int(counts.sum()))
    return sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), shape=shape)


@dataclass(frozen=True)
class OneHot:
    """Makes a dense matrix: the other columns, then indicators of the commonest levels."""

    levels: np.ndarray
    kept: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, levels: np.ndarray) -> "OneHot":
        counts = indicator_matrix(x, levels).sum(axis=0)
        commonest = np.argsort(-counts, kind="stable")[:MAX_INDICATORS]
        return cls(levels, np.sort(commonest[counts[commonest] > 0]))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if not self.levels.any():
            return x
        indicators = indicator_matrix(x, self.levels)[:, self.kept].astype(x.dtype)
        return np.hstack([x[:, self.levels == 0], indicators.toarray()])
