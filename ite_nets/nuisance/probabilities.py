"""Bounds that keep separately modelled effects and outcomes within what the outcome allows.

Arrays are (rows, arms, outputs), and `classes` is 0 for a continuous outcome.
"""

import numpy as np

from ite_nets.nuisance.crossfit import sum_to_one


def possible_effects(effects: np.ndarray, classes: int) -> np.ndarray:
    if classes > 2:
        effects = effects - effects.mean(axis=-1, keepdims=True)
    if not classes:
        return effects
    # Shrink effects that would move more probability than there is.
    return effects / np.maximum(_probability_moved(effects).sum(axis=-1, keepdims=True), 1)


def outcomes_from(control: np.ndarray, effects: np.ndarray, classes: int) -> np.ndarray:
    """Outcomes that differ by exactly the possible `effects`. `control` has one arm."""
    if not classes:
        return control + effects
    # Each class must hold, under the control, what some arm takes away from it.
    least = _probability_moved(effects)
    if classes == 2:
        control = np.concatenate([control, 1 - control], axis=-1)
    control = least + (1 - least.sum(axis=-1, keepdims=True)) * sum_to_one(control - least)
    return (control[..., : effects.shape[-1]] + effects).clip(0, 1)


def lifted_to_zero(outcomes: np.ndarray) -> np.ndarray:
    """Raise all arms of a row together until none is negative, which leaves its effects alone."""
    return outcomes - np.minimum(outcomes.min(axis=1, keepdims=True), 0)


def _probability_moved(effects: np.ndarray) -> np.ndarray:
    """(rows, 1, classes) the most that any arm takes from each class."""
    if effects.shape[-1] == 1:
        effects = np.concatenate([effects, -effects], axis=-1)
    return -effects.min(axis=1, keepdims=True)
