"""Weighted means of per-row scores, with intervals that respect clusters and shared training."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ite_nets.inference.held_out import SHARED_TRAINING_INFLATION

LEVEL = 0.95
SMALLEST_CELL = 10
"""No mean is shown, and no level is named, for fewer rows than this."""


class Units:
    def __init__(
        self,
        clusters: np.ndarray | None,
        rows: np.ndarray | slice = slice(None),
        counts: np.ndarray | None = None,
    ) -> None:
        """Those of the chosen `rows`, which all other arguments and results follow.

        Outside clusters, a row may stand for `counts` people, each of whom is a unit.
        """
        self.people = 1.0 if counts is None or clusters is not None else counts[rows]
        self._numbers = None if clusters is None else pd.factorize(clusters[rows], sort=True)[0]
        self.name = "rows" if clusters is None else "clusters"

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(units,) from (rows,)."""
        return values if self._numbers is None else np.bincount(self._numbers, values)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """(rows,) from (units,)."""
        return values if self._numbers is None else values[self._numbers]

    def count(self, rows: np.ndarray) -> int:
        """How many have a row in the mask."""
        return int(np.count_nonzero(self.sums(rows)))

    def influence(self, values: np.ndarray, share: np.ndarray) -> np.ndarray:
        """(units,) parts in the error of `share @ values`, corrected for their own leverage."""
        parts = self.sums(share * (values - share @ values))
        parts /= np.sqrt(np.maximum(self.people - self.sums(share), 1e-12))
        return parts

    def effective_number(self, weights: np.ndarray) -> float:
        """Kish's effective size, in units."""
        sums = self.sums(weights)
        return float(sums.sum() ** 2 / (sums**2 / self.people).sum()) if sums.any() else 0.0


@dataclass(frozen=True)
class Estimate:
    estimate: float
    se: float
    low: float
    high: float

    def times(self, factor: float) -> "Estimate":
        factor = float(factor)
        limits = sorted((factor * self.low, factor * self.high))
        return Estimate(factor * self.estimate, abs(factor) * self.se, *limits)


def student_quantile(units: float, level: float = LEVEL) -> float:
    return float(stdtrit(max(units - 1, 1), (1 + level) / 2))


class Averager:
    """Student's intervals, on an effective number `size` of rows or clusters."""

    def __init__(
        self, weights: np.ndarray, units: Units | None, size: float, *, cross_fitted: bool = True
    ) -> None:
        """Unless `cross_fitted`, no score was learned from any of these rows."""
        self.inflation = SHARED_TRAINING_INFLATION if cross_fitted else 1.0
        self.share = weights / weights.sum()
        self._units, self._quantile = units or Units(None), student_quantile(size)

    def mean(self, values: np.ndarray, learned: np.ndarray | None = None) -> Estimate:
        """`learned` is the part of `values` that follows scores learned from the other folds."""
        variance = self._variance(values)
        if learned is not None:
            variance += (self.inflation - 1) * self._variance(learned)
        mean, se = float(self.share @ values), variance**0.5
        return Estimate(mean, se, mean - self._quantile * se, mean + self._quantile * se)

    def _variance(self, values: np.ndarray) -> float:
        influence = self._units.influence(values, self.share)
        return float(influence @ influence)
