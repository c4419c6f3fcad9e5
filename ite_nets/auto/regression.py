"""The one problem that every second-stage model solves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from ite_nets.auto.binning import SUMMARY_ROWS, Grid
from ite_nets.data.memmap import blocks


@dataclass(frozen=True)
class BinnedRows:
    x: np.ndarray
    """(rows, columns)"""
    codes: np.ndarray
    """(columns, rows) bin numbers."""
    grid: Grid

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.x[rows], np.ascontiguousarray(self.codes[:, rows]), self.grid)

    def without_last_column(self) -> Self:
        return type(self)(self.x[:, :-1], self.codes[:-1], self.grid)

    def quantities(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of `x` as a linear model may use it. Whole copies would add up."""
        limit = self.grid.linear_limits[: self.x.shape[1]]
        return ((b, self.x[b].clip(-limit, limit)) for b in blocks(len(self), SUMMARY_ROWS))

    def weighted_sums(self, weights: np.ndarray) -> np.ndarray:
        """(columns,) of the quantities."""
        weights = weights.astype(np.float32)
        return np.sum([weights[block] @ x for block, x in self.quantities()], axis=0)


class Predictor(Protocol):
    def predict(self, rows: BinnedRows) -> np.ndarray: ...


@dataclass(frozen=True)
class ResidualProblem:
    """outcome = dose * f(x) + noise. For an effect the dose is t - e(x); for a baseline it is 1."""

    dose: np.ndarray
    outcome: np.ndarray
    weights: np.ndarray
    inflation: np.ndarray
    """(columns,) the factor by which clusters raise the variance of a slope in each."""

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.dose[rows], self.outcome[rows], self.weights[rows], self.inflation)

    @property
    def mass(self) -> np.ndarray:
        return self.weights * self.dose**2

    def constant(self) -> float:
        return float((self.weights * self.dose) @ self.outcome / (self.mass.sum() + 1e-300))

    def score(self, fitted: np.ndarray | float) -> np.ndarray:
        """(rows,) each row's pull on f."""
        return self.weights * self.dose * (self.outcome - self.dose * fitted)

    def calibrated(self, fitted: np.ndarray | float, inflation: float = 1.0) -> Self:
        """With weights that are inverse variances, judging by the noise around `fitted`."""
        score, total = self.score(fitted), self.mass.sum() + 1e-300
        noise = max(score @ score, 1e-12 * (self.score(0.0) ** 2).sum(), 1e-100) * inflation
        return replace(self, weights=self.weights * (total / noise))


def design_effects(scores: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
    """For each column of scores, the variance of its sum over that of independent rows."""
    if clusters is None:
        return np.ones(scores.shape[1])
    cluster = np.unique(clusters, return_inverse=True)[1]
    summed = np.array([(np.bincount(cluster, column) ** 2).sum() for column in scores.T])
    return np.maximum(summed / ((scores**2).sum(0) + 1e-300), 1)
