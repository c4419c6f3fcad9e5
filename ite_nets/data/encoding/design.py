"""What the user knows about how rows were sampled and assigned."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betainc

from ite_nets.data.encoding.cells import MISSING_WORDS, distinct, listing, option, refuse
from ite_nets.data.encoding.frames import Inputs, has_names
from ite_nets.data.encoding.labels import Arms
from ite_nets.data.encoding.parsing import quantities, style_of
from ite_nets.data.groups import is_constant_within
from ite_nets.data.roles import ROLES
from ite_nets.data.study import Study
from ite_nets.errors import InputError

_ROUNDING = 0.011
"""Lets three arms be written as 0.33 each."""
MISMATCH_P = 1e-4
MAX_MISMATCH, MAX_MISMATCH_IN_A_HALF = 0.02, 0.25
"""Of an arm's expected size. Propensities that were rounded or estimated pass in any table."""
MIN_COUNT_OF_A_SUMMARY = 10


class InArmOrder(tuple[Any, ...]):
    """A constant or a column for each arm, control first, or for each arm but the control."""


def _numbers(column: pd.Series, needed: np.ndarray | bool, most: float, mend: str) -> np.ndarray:
    values, unreadable = quantities(column, "number", style_of(column, "number"))
    outside = (values < 0) | (values > most) | np.isinf(values)
    refuse(column, unreadable | outside | (np.isnan(values) & needed), mend)
    return values


def read_design(inputs: Inputs, given: Mapping[str, Any], needed: np.ndarray) -> dict[str, Any]:
    """The weights and the groups, as fields of a `Study`. `given` holds values by role."""
    design: dict[str, Any] = {"weights": np.ones(len(needed)), "clusters": None}
    if given["weights"] is not None:
        weights = read_weights(inputs.column(given["weights"], "weights"), needed)
        design["weights"] = weights / (weights.mean() or 1)
    for name, role in ROLES.items():
        if role.holds == "groups" and given[name] is not None:
            design[name] = ClusterCodes()(inputs.column(given[name], name))
    return design


def read_weights(column: pd.Series, needed: np.ndarray | bool) -> np.ndarray:
    """(rows,) on the user's scale. Rows that are not `needed` may have none, and get zero."""
    mend = "Weights must be finite numbers, zero or more. Correct it, or remove the row."
    return np.nan_to_num(_numbers(column, needed, np.inf, mend))


def read_counts(column: pd.Series) -> np.ndarray:
    mend = (
        "A count is a whole number of people, zero or more. Correct it, or for sampling weights "
        f"use {option('weights')}."
    )
    counts = _numbers(column, True, 2**53, mend)
    refuse(column, counts != counts.round(), mend)
    return counts


def check_counted_outcomes(counts: pd.Series, outcomes: pd.Series, cells: pd.DataFrame) -> None:
    """Ask where each of the `cells`, the features with the arm, has one outcome for many people."""
    people = read_counts(counts)
    if np.median(people) < MIN_COUNT_OF_A_SUMMARY or outcomes.nunique() <= len(outcomes) / 2:
        return
    if not cells.duplicated().any():
        raise InputError(
            f"{option('counts')} says that all {people[0]:,.0f} people of row {counts.index[0]} "
            f"have exactly {outcomes.tolist()[0]!r} as their {outcomes.name!r}, but each cell has "
            "a single row. Is that a mean or a total? For events, give each cell one row that "
            "counts the people with the event, and one for those without. For means, set "
            f"{option('weights')} to {counts.name!r} instead."
        )


def check_strata(study: Study) -> None:
    rows = study.complete
    if study.strata is not None and is_constant_within(study.strata[rows], study.arm[rows]):
        raise InputError(
            "No stratum holds two arms, so none can be compared within it. If whole "
            f"groups were assigned, name the column in {option('clusters')} instead of "
            f"{option('strata')}."
        )


def check_propensity(study: Study, arms: Arms) -> None:
    """Raise if the arms' sizes contradict the stated propensities: a sample ratio mismatch."""
    if study.propensity is None:
        return
    assigned = (study.arm >= 0) & ~np.isnan(study.propensity[:, 0])
    people = assigned * (1.0 if study.counts is None else study.counts)
    for arm in reversed(range(study.arms)):
        stated = np.nan_to_num(study.propensity[:, arm])
        likelier = stated > np.average(stated, weights=people) + 1e-9
        parts = [("", people, MAX_MISMATCH)]
        if likelier.any():
            parts.append((" with a high propensity", people * likelier, MAX_MISMATCH_IN_A_HALF))
            parts.append((" with a low propensity", people * ~likelier, MAX_MISMATCH_IN_A_HALF))
        for which, sizes, tolerance in parts:
            # Sampling weights may undo a sampling of the arms, or have nothing to do with them.
            readings = (sizes, study.weights * (sizes > 0))
            if all(_mismatch(study, arm, stated, each, tolerance) for each in readings):
                raise InputError(
                    f"{option('propensity')} says that {np.average(stated, weights=sizes):.1%} of "
                    f"the rows{which} get {arms.labels[arm]!r} in {arms.name!r}, but "
                    f"{np.average(study.arm == arm, weights=sizes):.1%} of them did, which chance "
                    "cannot explain. Correct it, or leave it out to have it estimated. If it is "
                    "right, rows were lost or added after assignment: find out which."
                )


def _mismatch(
    study: Study, arm: int, stated: np.ndarray, weights: np.ndarray, tolerance: float
) -> bool:
    """A binomial test, on the effective number of independent assignments."""
    if not weights.any():
        return False
    expected = np.average(stated, weights=weights)
    observed = np.average(study.arm == arm, weights=weights)
    if abs(observed - expected) <= tolerance * min(expected, 1 - expected):
        return False
    if study.clusters is not None and study.assigned_by_cluster:
        squares = (np.bincount(study.clusters, weights) ** 2).sum()
    else:
        squares = (weights**2 / (1 if study.counts is None else study.counts)).sum()
    trials = weights.sum() ** 2 / squares
    count = observed * trials
    at_most = betainc(max(trials - count, 1e-9), count + 1, 1 - expected)
    at_least = betainc(max(count, 1e-9), trials - count + 1, expected)
    return bool(2 * study.arms * min(at_most, at_least) < MISMATCH_P)


class ClusterCodes:
    """Numbers clusters in order of appearance. A row without one is a cluster of its own."""

    def __init__(self) -> None:
        self._codes: dict[str | int, int] = {}

    def __call__(self, column: pd.Series) -> np.ndarray:
        rows, found = distinct(column)
        keys = list(found)
        alone = np.array([*(name in MISSING_WORDS for name in keys), True])[rows]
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
            f"{inputs.index[off.argmax()]}. Correct {option('propensity')} to sum to 1."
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
