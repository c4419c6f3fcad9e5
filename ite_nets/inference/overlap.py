"""Which rows have counterparts in another arm."""

import numpy as np

LEAST_RELATIVE_CHANCE = 0.05
"""An arm is out of a row's reach below this fraction of the arm's overall share."""


def out_of_reach(propensity: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(rows, arms) bool. Judged against each arm's share, so that a small holdout passes."""
    return propensity <= LEAST_RELATIVE_CHANCE * shares


def poor_overlap(
    propensity: np.ndarray, arm: int, versus: int = 0, *, shares: np.ndarray
) -> np.ndarray:
    """(rows,) bool: rows of a kind that is almost never found in one of the two arms."""
    unreachable = out_of_reach(propensity, shares)
    return unreachable[:, arm] | unreachable[:, versus]


def clip_propensity(propensity: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(rows, arms) chances that are safe to divide by. Only those out of reach change."""
    return np.maximum(propensity, LEAST_RELATIVE_CHANCE * shares)
