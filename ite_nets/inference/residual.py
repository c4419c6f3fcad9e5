"""The regression that identifies an effect once the nuisances are partialled out."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class ResidualProblem:
    """response = treatment_residual * f(x) + noise (Robinson 1988; Nie and Wager 2021).

    For an arm's effect these are y - m(x) and t - e(x). With a treatment residual of 1 it is an
    ordinary regression.
    """

    treatment_residual: np.ndarray
    response: np.ndarray
    weights: np.ndarray
    inflation: np.ndarray
    """(columns,) the factor by which clusters raise the variance of a slope in each."""

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(
            self.treatment_residual[rows], self.response[rows], self.weights[rows], self.inflation
        )

    @property
    def information(self) -> np.ndarray:
        """(rows,) each row's weight in a regression of the pseudo-outcome on x."""
        return self.weights * self.treatment_residual**2

    def pseudo_outcome(self, fitted: float) -> np.ndarray:
        """(rows,) an unbiased estimate of f(x) - `fitted`. Zero for a row without information."""
        is_informative = np.abs(self.treatment_residual) >= 1e-4
        return self.errors(fitted) / np.where(is_informative, self.treatment_residual, np.inf)

    def errors(self, fitted: np.ndarray | float) -> np.ndarray:
        return self.response - self.treatment_residual * fitted

    def constant(self) -> float:
        """The least-squares estimate of a constant f."""
        weighted = self.weights * self.treatment_residual
        return float(weighted @ self.response / (self.information.sum() + 1e-300))

    def score(self, fitted: np.ndarray | float) -> np.ndarray:
        """(rows,) minus the derivative of half the weighted squared error by f."""
        return self.weights * self.treatment_residual * self.errors(fitted)

    def calibrated(self, fitted: np.ndarray | float, inflation: float = 1.0) -> Self:
        """With weights that are inverse variances, judging by the noise around `fitted`."""
        score = self.score(fitted)
        noise = max(score @ score, 1e-12 * (self.score(0.0) ** 2).sum(), 1e-100) * inflation
        return replace(self, weights=self.weights * ((self.information.sum() + 1e-300) / noise))


def design_effects(scores: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
    """For each column of scores, the variance of its sum over that of independent rows."""
    if clusters is None:
        return np.ones(scores.shape[1])
    cluster = np.unique(clusters, return_inverse=True)[1]
    summed = np.array([(np.bincount(cluster, column) ** 2).sum() for column in scores.T])
    return np.maximum(summed / ((scores**2).sum(0) + 1e-300), 1)
