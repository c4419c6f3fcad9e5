"""Two summaries of out-of-fold predictions, over all arms and classes, for choosing a model.

Predictions are (rows, arms, outputs), and NaN for rows that were never held out.
"""

from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ite_nets.inference.evidence import TINY, Evidence

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")


def r_residual(
    effects: Array, treated: Array, outcome: Array, propensity: Array, mean_outcome: Array
) -> Array:
    """What the R-loss of Nie and Wager (2021) squares.

    The second axis of `effects`, `treated` and `propensity` runs over the arms.
    """
    return outcome - mean_outcome - ((treated - propensity) * effects).sum(1)


def factual_rmse(outcomes: np.ndarray, evidence: Evidence) -> float:
    own = outcomes[np.arange(len(evidence)), evidence.arm]
    return float(np.sqrt(_mean_square(evidence.targets - own, evidence)))


def tau_risk(effects: np.ndarray, evidence: Evidence) -> float:
    """The R-loss, with the propensities that hold among the rows that have an outcome."""
    chance = np.maximum(evidence.chance_seen, TINY)[..., None]
    chance /= chance.sum(1, keepdims=True)
    treated = (evidence.arm[:, None] == np.arange(chance.shape[1]))[..., None]
    mean_outcome = (chance * evidence.outcomes).sum(1)
    misses = r_residual(effects, treated, evidence.targets, chance, mean_outcome)
    return _mean_square(misses, evidence)


def _mean_square(misses: np.ndarray, evidence: Evidence) -> float:
    squares = (misses**2).sum(1)
    if not (rows := evidence.complete & ~np.isnan(squares)).any():
        return np.nan
    return float(np.average(squares[rows], weights=evidence.weights[rows]))
