"""Two summaries of out-of-fold predictions, over all arms and classes, for choosing a model.

Predictions are (rows, arms, outputs), and NaN for rows that were never held out.
"""

import numpy as np

from ite_nets.inference.evidence import Evidence


def factual_rmse(outcomes: np.ndarray, evidence: Evidence) -> float:
    own = outcomes[np.arange(len(evidence)), evidence.arm]
    return float(np.sqrt(_mean_square(evidence.targets - own, evidence)))


def tau_risk(effects: np.ndarray, evidence: Evidence) -> float:
    """The R-loss. With two arms and one output it equals `surrogates.TauRisk`."""
    chance = np.maximum(evidence.chance_seen, 1e-12)[..., None]
    chance /= chance.sum(1, keepdims=True)
    own = effects[np.arange(len(evidence)), evidence.arm]
    predicted = (chance * (evidence.outcomes - effects)).sum(1) + own
    return _mean_square(evidence.targets - predicted, evidence)


def _mean_square(misses: np.ndarray, evidence: Evidence) -> float:
    squares = (misses**2).sum(1)
    rows = evidence.complete & ~np.isnan(squares)
    return (
        float(np.average(squares[rows], weights=evidence.weights[rows])) if rows.any() else np.nan
    )
