"""From a study and the networks' predictions to the second stage's features and regressions."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ite_nets.auto.binning import SUMMARY_ROWS, BinnedRows, Grid
from ite_nets.data.study import Study
from ite_nets.estimands import ESTIMANDS
from ite_nets.inference.residual import ResidualProblem, design_effects
from ite_nets.storage.parts import PARTS

MIN_PROBABILITY = 0.002
KNOTS = np.linspace(0, 1, 33)
FLOOR = 0.2
"""As a share of the mean variance. It keeps a wrong curve from giving a few rows all the weight."""
UNEVEN = 2.0
MAX_ROWS = 50_000


@PARTS.register("noise")
@dataclass(frozen=True)
class VarianceFunction:
    """How the noise of an outcome follows its level, as it does for events and for money."""

    levels: np.ndarray
    variances: np.ndarray
    """Relative to their mean."""
    scales: np.ndarray
    """What an effect is proportional to if it is constant in log odds, or as a ratio."""
    floor: float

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
        return cls(levels, variances / variances.mean(), scales / (scales.mean() or 1), FLOOR)

    @property
    def is_uneven(self) -> bool:
        return bool(self.variances[1:-1].max() > UNEVEN * self.variances[1:-1].min())

    def variance(self, level: np.ndarray) -> np.ndarray:
        return (np.interp(level, self.levels, self.variances) + self.floor) / (1 + self.floor)

    def scale(self, level: np.ndarray) -> np.ndarray:
        return np.interp(level, self.levels, self.scales)


def _variance_curve(rank: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """A gamma regression of the squared errors on a cubic in the rank, at the knots."""
    squares = errors**2 / (np.mean(errors**2) or 1)
    powers = np.vander(rank - 0.5, 4)
    penalty = np.array([1.0, 1.0, 1.0, 0.0])
    curvature = powers.T @ powers + np.diag(penalty)
    coefficients = np.zeros(4)
    for _ in range(8):
        slope = (squares / np.exp(powers @ coefficients) - 1) @ powers - penalty * coefficients
        coefficients += np.linalg.solve(curvature, slope).clip(-2, 2)
    return np.exp(np.vander(KNOTS - 0.5, 4) @ coefficients)


@dataclass(frozen=True)
class Features:
    """Rows as the models of one output see them."""

    rows: BinnedRows
    """The last column is the networks' control outcome, with which effects often scale."""
    variance: np.ndarray
    scale: np.ndarray
    """Both (rows,), as `VarianceFunction` gives them."""
    networks: np.ndarray
    """(folds, rows, arms) outcomes. Training rows have those of one fold: their own."""


@PARTS.register("frame")
@dataclass(frozen=True)
class FeatureMap:
    grid: Grid
    centre: float
    spread: float
    noise: VarianceFunction

    @classmethod
    def of(cls, study: Study, networks: np.ndarray, noise: VarianceFunction) -> Self:
        centre = networks[:, 0].mean()
        spread = networks[:, 0].std() or 1
        step = 1 + len(study) // SUMMARY_ROWS
        if not np.ptp(study.x[::step], axis=0).any():
            spread = np.inf  # The networks then differ only by their folds.
        sample = _with_column(study.x[::step], (networks[::step, 0] - centre) / spread)
        return cls(Grid.of(sample, np.r_[study.levels > 0, False]), centre, spread, noise)

    def features(self, x: np.ndarray, networks: np.ndarray) -> Features:
        outcomes = networks.mean(0)
        level = outcomes.mean(1)
        x = _with_column(x, (outcomes[:, 0] - self.centre) / self.spread)
        rows = BinnedRows(x, self.grid.codes(x), self.grid)
        return Features(rows, self.noise.variance(level), self.noise.scale(level), networks)


class Regressions:
    """Poses those of one output. `networks` and `propensity` are (rows, arms)."""

    def __init__(
        self, study: Study, output: int, networks: np.ndarray, propensity: np.ndarray
    ) -> None:
        self.study = study
        self.y = study.targets[:, output]
        self.networks = networks
        self.propensity = propensity
        noise = VarianceFunction.of(
            self.y, networks.mean(1), self.errors(networks), binary=study.classes > 0
        )
        self.feature_map = FeatureMap.of(study, networks, noise)
        self.features = self.feature_map.features(study.x, networks[None])

    def errors(self, outcomes: np.ndarray) -> np.ndarray:
        return self.y - outcomes[np.arange(len(self.y)), self.study.arm]

    def of_outcome(self, response: np.ndarray) -> ResidualProblem:
        weights = self.study.weights / self.features.variance
        inflation = self._inflation(weights * self.errors(self.networks))
        return ResidualProblem(np.ones(len(response)), response, weights, inflation)

    def of_effect(self, outcomes: np.ndarray, arm: int) -> ResidualProblem:
        probability = propensity_against_control(self.propensity, arm, MIN_PROBABILITY)
        estimand = ESTIMANDS[self.study.estimand]
        problem = estimand.residual_problem(self.study, self.y, outcomes, probability, arm)
        score = problem.weights * problem.treatment_residual * self.errors(outcomes)
        return replace(problem, inflation=self._inflation(score))

    def _inflation(self, score: np.ndarray) -> np.ndarray:
        x = self.features.rows.x
        if self.study.clusters is None:
            return np.ones(x.shape[1])
        return design_effects(score[:, None] * (x - x.mean(0)), self.study.clusters)


def propensity_against_control(propensity: np.ndarray, arm: int, least: float) -> np.ndarray:
    probability = propensity[:, arm] / (propensity[:, 0] + propensity[:, arm] + 1e-300)
    return probability.clip(least, 1 - least)


def _with_column(x: np.ndarray, column: np.ndarray) -> np.ndarray:
    return np.concatenate([x, column[:, None]], axis=1, dtype=np.float32)
