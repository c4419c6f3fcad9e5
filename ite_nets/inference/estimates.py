"""Weighted means of per-row scores, with intervals that respect clusters and shared training."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ite_nets.inference.units import Units
from ite_nets.inference.untouched import SHARED_TRAINING_INFLATION

LEVEL = 0.95
SMALLEST_CELL = 10
"""No mean is shown, and no level is named, for fewer rows than this."""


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

    def __init__(self, weights: np.ndarray, units: Units | None, size: float) -> None:
        self.share = weights / weights.sum()
        self._units, self._quantile = units or Units(None), student_quantile(size)

    def mean(self, values: np.ndarray, learned: np.ndarray | None = None) -> Estimate:
        """`learned` is the part of `values` that follows scores learned from the other folds."""
        variance = self._variance(values)
        if learned is not None:
            variance += (SHARED_TRAINING_INFLATION - 1) * self._variance(learned)
        mean, se = float(self.share @ values), variance**0.5
        return Estimate(mean, se, mean - self._quantile * se, mean + self._quantile * se)

    def _variance(self, values: np.ndarray) -> float:
        influence = self._units.influence(values, self.share)
        return float(influence @ influence)
