"""What the user knows about how rows were sampled and assigned."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import GAP_WORDS, distinct, listing, option, refuse
from ite_nets.data.encoding.frames import Inputs, has_names
from ite_nets.data.encoding.labels import Arms
from ite_nets.data.encoding.spelling import quantities, style_of
from ite_nets.errors import InputError

_ROUNDING = 0.011
"""Lets three arms be written as 0.33 each."""


class InArmOrder(tuple[Any, ...]):
    """A constant or a column for each arm, control first, or for each arm but the control."""


def _numbers(column: pd.Series, needed: np.ndarray | bool, most: float, mend: str) -> np.ndarray:
    values, unreadable = quantities(column, "number", style_of(column, "number"))
    outside = (values < 0) | (values > most) | np.isinf(values)
    refuse(column, unreadable | outside | (np.isnan(values) & needed), mend)
    return values


def read_weights(column: pd.Series, needed: np.ndarray | bool) -> np.ndarray:
    """(rows,) on the user's scale. Rows that are not `needed` may have none, and get zero."""
    mend = "Weights must be finite numbers, zero or more. Correct it, or remove the row."
    return np.nan_to_num(_numbers(column, needed, np.inf, mend))


class ClusterCodes:
    """Numbers clusters in order of appearance. A row without one is a cluster of its own."""

    def __init__(self) -> None:
        self._codes: dict[str | int, int] = {}

    def __call__(self, column: pd.Series) -> np.ndarray:
        rows, found = distinct(column)
        keys = list(found)
        alone = np.array([*(name in GAP_WORDS for name in keys), True])[rows]
        local, groups = pd.factorize(np.where(alone, -1 - np.arange(len(rows)), rows))
        codes = self._codes
        numbers = [codes.setdefault(keys[g] if g >= 0 else len(codes), len(codes)) for g in groups]
        return np.array(numbers, dtype=np.int64)[local]


def read_propensity(given: Any, inputs: Inputs, arms: Arms, needed: np.ndarray) -> np.ndarray:
    """(rows, arms) from a constant, a column, a matrix, or one of the first two for each arm.

    Rows that are not `needed` may have none, and get NaN.
    """
    count = len(arms.labels)
    by_arm = _by_arm(given, arms)
    shares = np.full((len(needed), count), np.nan)
    mend = "A propensity must be a probability, from 0 to 1."
    for arm, values in by_arm.items():
        if not isinstance(values, Real):
            shares[:, arm] = _numbers(inputs.column(values, "propensity"), needed, 1, mend)
        elif 0 <= float(values) <= 1:
            shares[:, arm] = values
        else:
            raise InputError(f"{option('propensity')} is {values}. {mend}")
    absent = [arm for arm in range(count) if arm not in by_arm]
    if len(absent) > 1:
        raise InputError(
            f"{option('propensity')} must cover every arm but at most one, and lacks "
            f"{listing(arms.labels[arm] for arm in absent)}. Give a constant or a column for "
            "each: {arm: value} in Python, [arm:value,arm:value] on the command line."
        )
    if absent:
        shares[:, absent[0]] = (1 - shares[:, list(by_arm)].sum(axis=1)).clip(min=0)
    total = shares.sum(axis=1)
    if (off := abs(total - 1) > _ROUNDING).any():
        raise InputError(
            f"The arms' propensities sum to {total[off][0]:.4g} in row "
            f"{inputs.frame.index[off.argmax()]}. Correct {option('propensity')} to sum to 1."
        )
    return shares / total[:, None]


def _by_arm(given: Any, arms: Arms) -> dict[int, Any]:
    count = len(arms.labels)
    if isinstance(given, Real):
        if count > 2 and float(given) * (count - 1) >= 1:
            raise InputError(
                f"{option('propensity')} is {given} for each of {count - 1} arms, which leaves "
                "nothing for the control. Give a value for each arm."
            )
        return dict.fromkeys(range(1, count), given)
    if isinstance(given, InArmOrder):
        if len(given) > count:
            raise InputError(f"{option('propensity')} lists more values than the {count} arms.")
        return dict(enumerate(given, start=len(given) < count))
    if isinstance(given, Mapping):
        return {arms.index(label): values for label, values in given.items()}
    if has_names(given) and len(given.columns) > 1:
        return {arms.index(label): given[label] for label in given.columns}
    if np.ndim(given) == 2 and np.shape(given)[1] > 1:
        if np.shape(given)[1] != count:
            raise InputError(
                f"propensity has {np.shape(given)[1]} columns. It needs one for each arm, in "
                f"this order: {listing(arms.labels, count)}."
            )
        return dict(enumerate(np.asarray(given).T))
    return {1: given}
