"""Stand-ins for the error of the effects. They compare models on the same held-out rows."""

import numpy as np
from torch import Tensor

from ite_nets.inference.matching import counterparts
from ite_nets.metrics.accumulate import RunningMeans, Values, columns
from ite_nets.metrics.held_out import r_residual

MOST_DONORS = 5_000
"""Bounds each row's search, so that matching is linear in the rows."""


class IPWRisk(RunningMeans):
    """The mean squared distance from the transformed outcome."""

    def update(
        self,
        effect: Values,
        treated: Values,
        outcome: Values,
        propensity: Values,
        weights: Values | None = None,
    ) -> None:
        effect, t, y, e, weights = columns(effect, treated, outcome, propensity, weights)
        self.add((y * (t - e) / (e * (1 - e)) - effect) ** 2, weights)


class TauRisk(RunningMeans):
    """The R-loss of Nie and Wager (2021). `mean_outcome` is E[y | x], over both arms."""

    def update(
        self,
        effect: Values,
        treated: Values,
        outcome: Values,
        propensity: Values,
        mean_outcome: Values,
        weights: Values | None = None,
    ) -> None:
        effect, t, y, e, m, weights = columns(
            effect, treated, outcome, propensity, mean_outcome, weights
        )
        self.add(r_residual(effect[:, None], t[:, None], y, e[:, None], m) ** 2, weights)


class PluginRisk(RunningMeans):
    """The mean squared distance from another model's effects."""

    def update(self, effect: Values, plugin_effect: Values, weights: Values | None = None) -> None:
        effect, plugin_effect, weights = columns(effect, plugin_effect, weights)
        self.add((plugin_effect - effect) ** 2, weights)


class CFCV(PluginRisk):
    """Counterfactual cross-validation (Saito and Yasui 2020): pass doubly robust scores."""


class NearestNeighborPEHE(RunningMeans):
    """Root PEHE, with each row's missing outcome taken from `matched_outcomes`."""

    def update(
        self,
        effect: Values,
        treated: Values,
        outcome: Values,
        matched_outcome: Values,
        weights: Values | None = None,
    ) -> None:
        effect, t, y, match, weights = columns(effect, treated, outcome, matched_outcome, weights)
        self.add(((2 * t - 1) * (y - match) - effect) ** 2, weights)

    def compute(self) -> Tensor:
        return self.means[0].sqrt()


def matched_outcomes(x: np.ndarray, treated: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """(rows,) the outcome of the nearest row in the other arm, by Euclidean distance."""
    return counterparts(x, treated, outcome[:, None], np.ones(len(x)), most=MOST_DONORS)[:, 0]
