"""Ridge and logistic ridge regression with category columns and arm-specific slopes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from ite_nets.data.indicators import indicator_matrix

ARM_SLOPE_PENALTY = 4.0
"""An arm's departure from the shared slopes is expected to be half their size."""
INTERCEPT_PENALTY = 0.01
"""Keeps the log odds of an arm without events finite."""
Bends = tuple[float, float]
BENDS: Bends = (1.0, 0.8)
"""The outer knot, and the mean of a standard normal's absolute value."""


def loss_and_slope(
    score: np.ndarray, target: np.ndarray, binary: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log loss or half squared error, and its derivative by the score."""
    if binary:
        return np.logaddexp(0, score) - target * score, expit(score) - target
    error = score - target
    return error**2 / 2, error


@dataclass(frozen=True)
class Design:
    """Rows as a linear model sees them.

    Coefficients run: arm intercepts, shared slopes, each arm's own slopes, category levels.
    """

    quantities: np.ndarray
    indicators: sparse.csr_array
    in_arm: np.ndarray
    """(rows, arms) zeros and ones. A model that ignores arms has one."""

    @classmethod
    def of(
        cls,
        x: np.ndarray,
        levels: np.ndarray,
        in_arm: np.ndarray,
        bent: np.ndarray,
        bends: Bends = BENDS,
    ) -> "Design":
        """The standardised columns listed in `bent` may change slope at zero and the knots."""
        knot, centre = bends
        z = x[:, bent]
        hinges = [np.abs(z) - centre, np.maximum(z - knot, 0), np.maximum(-z - knot, 0)]
        quantities = np.hstack([x[:, levels == 0], *hinges], dtype=np.float64)
        return cls(quantities, indicator_matrix(x, levels), in_arm)

    def take(self, rows: np.ndarray) -> "Design":
        return Design(self.quantities[rows], self.indicators[rows], self.in_arm[rows])

    @cached_property
    def _sizes(self) -> list[int]:
        arms, slopes = self.in_arm.shape[1], self.quantities.shape[1]
        return [arms, slopes, slopes * arms if arms > 1 else 0, self.indicators.shape[1]]

    @property
    def width(self) -> int:
        return sum(self._sizes)

    def scores(self, coefficients: np.ndarray) -> np.ndarray:
        arms, slopes, own, levels = self._sizes
        scores = self.in_arm @ coefficients[:arms]
        scores += self.quantities @ coefficients[arms : arms + slopes]
        if own:
            by_arm = coefficients[arms + slopes : arms + slopes + own].reshape(slopes, arms)
            scores += np.einsum("ra,ra->r", self.quantities @ by_arm, self.in_arm)
        if levels:
            scores += self.indicators @ coefficients[-levels:]
        return scores

    def column_sums(self, values: np.ndarray) -> np.ndarray:
        """The transpose of `scores`."""
        _, _, own, levels = self._sizes
        by_arm = self.quantities.T @ (self.in_arm * values[:, None])
        sums = [values @ self.in_arm, by_arm.sum(1)]
        if own:
            sums.append(by_arm.ravel())
        if levels:
            sums.append(values @ self.indicators)
        return np.concatenate(sums)

    def solve(
        self,
        target: np.ndarray,
        weights: np.ndarray,
        *,
        binary: bool,
        offset: float,
        penalty: float,
        start: np.ndarray,
    ) -> np.ndarray:
        """The coefficients that minimise the summed loss plus half the penalised squares."""
        strengths = [min(INTERCEPT_PENALTY, penalty), penalty, ARM_SLOPE_PENALTY * penalty, penalty]
        penalties = np.repeat(strengths, self._sizes)
        # Equal curvature along every axis: rare levels then converge as fast as common ones.
        squares = Design(self.quantities**2, self.indicators, self.in_arm).column_sums(weights)
        unit = (squares * (expit(offset) * expit(-offset) if binary else 1) + penalties) ** -0.5

        def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            coefficients = scaled * unit
            loss, slope = loss_and_slope(offset + self.scores(coefficients), target, binary)
            pull = penalties * coefficients
            gradient = self.column_sums(weights * slope) + pull
            return weights @ loss + pull @ coefficients / 2, gradient * unit

        # In these units a gradient of 1 is about a standard error.
        options = {"gtol": 0.02 if binary else 0.002, "ftol": 1e-9, "maxiter": 100}
        found = minimize(objective, start / unit, jac=True, method="L-BFGS-B", options=options)
        return found.x * unit
