"""From one output of a study and the networks' predictions to the second stage's regressions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ite_nets.auto.binning import SUMMARY_ROWS, Grid
from ite_nets.auto.noise import VarianceFunction
from ite_nets.auto.regression import BinnedRows, ResidualProblem, design_effects
from ite_nets.data.study import Study
from ite_nets.storage.parts import PARTS

MIN_PROBABILITY = 0.002


@dataclass(frozen=True)
class Features:
    """Rows as the models see them. The last column is the networks' control outcome, with which
    effects often scale."""

    rows: BinnedRows
    variance: np.ndarray
    scale: np.ndarray
    """Both (rows,), as `VarianceFunction` gives them."""


@PARTS.register("frame")
@dataclass(frozen=True)
class FeatureMap:
    grid: Grid
    centre: float
    spread: float
    noise: VarianceFunction

    @classmethod
    def of(cls, study: Study, networks: np.ndarray, noise: VarianceFunction) -> Self:
        centre, spread = networks[:, 0].mean(), networks[:, 0].std() or 1
        step = 1 + len(study) // SUMMARY_ROWS
        if not np.ptp(study.x[::step], axis=0).any():
            spread = np.inf  # The networks then differ only by their folds.
        sample = _with_column(study.x[::step], (networks[::step, 0] - centre) / spread)
        return cls(Grid.of(sample, np.r_[study.levels > 0, False]), centre, spread, noise)

    def view(self, x: np.ndarray, networks: np.ndarray) -> Features:
        x, level = _with_column(x, (networks[:, 0] - self.centre) / self.spread), networks.mean(1)
        rows = BinnedRows(x, self.grid.codes(x), self.grid)
        return Features(rows, self.noise.variance(level), self.noise.scale(level))


class Problem:
    """`networks` and `propensity` are (rows, arms)."""

    def __init__(
        self, study: Study, output: int, networks: np.ndarray, propensity: np.ndarray
    ) -> None:
        self.study, self.y = study, study.targets[:, output]
        self.networks, self.propensity = networks, propensity
        noise = VarianceFunction.of(
            self.y, networks.mean(1), self.errors(networks), binary=study.classes > 0
        )
        self.frame = FeatureMap.of(study, networks, noise)
        self.view = self.frame.view(study.x, networks)

    def errors(self, outcomes: np.ndarray) -> np.ndarray:
        return self.y - outcomes[np.arange(len(self.y)), self.study.arm]

    def of_baseline(self, outcome: np.ndarray) -> ResidualProblem:
        weights = self.study.weights / self.view.variance
        inflation = self._inflation(weights * self.errors(self.networks))
        return ResidualProblem(np.ones(len(outcome)), outcome, weights, inflation)

    def of_effect(self, outcomes: np.ndarray, arm: int) -> ResidualProblem:
        """The R-loss for the rows of `arm` and the control. Other rows have no weight."""
        study, probability = self.study, propensity_against_control(self.propensity, arm)
        mean = outcomes[:, 0] + probability * (outcomes[:, arm] - outcomes[:, 0])
        weights, dose = (
            study.weights * np.isin(study.arm, (0, arm)),
            (study.arm == arm) - probability,
        )
        inflation = self._inflation(weights * dose * self.errors(outcomes))
        return ResidualProblem(dose, self.y - mean, weights, inflation)

    def _inflation(self, score: np.ndarray) -> np.ndarray:
        x = self.view.rows.x
        if self.study.clusters is None:
            return np.ones(x.shape[1])
        return design_effects(score[:, None] * (x - x.mean(0)), self.study.clusters)


def propensity_against_control(propensity: np.ndarray, arm: int) -> np.ndarray:
    probability = propensity[:, arm] / (propensity[:, 0] + propensity[:, arm] + 1e-300)
    return probability.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)


def _with_column(x: np.ndarray, column: np.ndarray) -> np.ndarray:
    return np.concatenate([x, column[:, None]], axis=1, dtype=np.float32)
