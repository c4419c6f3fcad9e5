"""Stand-ins for the error of the effects. They compare models on the same held-out rows."""

from typing import TypeVar

import numpy as np
from torch import Tensor

from ite_nets.inference.matching import counterparts
from ite_nets.inference.nuisances import Nuisances
from ite_nets.metrics.accumulate import RunningMeans, Values, columns

MAX_DONORS = 5_000
"""Bounds each row's search, so that matching is linear in the rows."""
Array = TypeVar("Array", np.ndarray, Tensor)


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
    return counterparts(x, treated, outcome[:, None], np.ones(len(x)), most=MAX_DONORS)[:, 0]


def r_residual(
    effects: Array, treated: Array, outcome: Array, propensity: Array, mean_outcome: Array
) -> Array:
    """What the R-loss of Nie and Wager (2021) squares.

    The second axis of `effects`, `treated` and `propensity` runs over the arms.
    """
    return outcome - mean_outcome - ((treated - propensity) * effects).sum(1)


def factual_rmse(outcomes: np.ndarray, nuisances: Nuisances) -> float:
    own = outcomes[np.arange(len(nuisances)), nuisances.arm]
    return float(np.sqrt(_mean_square(nuisances.targets - own, nuisances)))


def tau_risk(effects: np.ndarray, nuisances: Nuisances) -> float:
    """The R-loss, with the propensities that hold among the rows that have an outcome."""
    recorded = nuisances.given_an_outcome()
    propensity = recorded.propensity[..., None]
    treated = (nuisances.arm[:, None] == np.arange(propensity.shape[1]))[..., None]
    misses = r_residual(effects, treated, nuisances.targets, propensity, recorded.mean_outcomes)
    return _mean_square(misses, nuisances)


def _mean_square(misses: np.ndarray, nuisances: Nuisances) -> float:
    squares = (misses**2).sum(1)
    if not (rows := nuisances.complete & ~np.isnan(squares)).any():
        return np.nan
    return float(np.average(squares[rows], weights=nuisances.weights[rows]))
