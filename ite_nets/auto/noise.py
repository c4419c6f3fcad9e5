"""How the noise of an outcome follows its level, as it does for events and for money."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ite_nets.storage.parts import PARTS

KNOTS = np.linspace(0, 1, 33)
FLOOR = 0.2
"""As a share of the mean variance. It keeps a wrong curve from giving a few rows all the weight."""
UNEVEN = 2.0
MAX_ROWS = 50_000


@PARTS.register("noise")
@dataclass(frozen=True)
class VarianceFunction:
    levels: np.ndarray
    variances: np.ndarray
    """Relative to their mean."""
    scales: np.ndarray
    """What an effect is proportional to if it is constant in log odds, or as a ratio."""

    @classmethod
    def of(cls, y: np.ndarray, level: np.ndarray, errors: np.ndarray, *, binary: bool) -> Self:
        level, errors = (values[:: 1 + len(level) // MAX_ROWS] for values in (level, errors))
        levels = np.quantile(level, KNOTS)
        if binary:
            variances = levels.clip(1e-4, 1 - 1e-4) * (1 - levels.clip(1e-4, 1 - 1e-4))
        else:
            variances = _variance_curve(np.interp(level, levels, KNOTS), errors)
        scales = variances if binary else np.sqrt(variances)
        if not binary and y.min() >= 0:
            scales = levels.clip(FLOOR * y.mean() / 4)
        return cls(levels, variances / variances.mean(), scales / (scales.mean() or 1))

    @property
    def is_uneven(self) -> bool:
        return bool(self.variances[1:-1].max() > UNEVEN * self.variances[1:-1].min())

    def variance(self, level: np.ndarray) -> np.ndarray:
        return (np.interp(level, self.levels, self.variances) + FLOOR) / (1 + FLOOR)

    def scale(self, level: np.ndarray) -> np.ndarray:
        return np.interp(level, self.levels, self.scales)


def _variance_curve(rank: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """A gamma regression of the squared errors on a cubic in the rank, at the knots."""
    squares = errors**2 / (np.mean(errors**2) or 1)
    powers, penalty = np.vander(rank - 0.5, 4), np.array([1.0, 1.0, 1.0, 0.0])
    curvature, coefficients = powers.T @ powers + np.diag(penalty), np.zeros(4)
    for _ in range(8):
        slope = (squares / np.exp(powers @ coefficients) - 1) @ powers - penalty * coefficients
        coefficients += np.linalg.solve(curvature, slope).clip(-2, 2)
    return np.exp(np.vander(KNOTS - 0.5, 4) @ coefficients)
