"""Doubly robust average effects and their intervals."""

import math
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from ite_nets.errors import InputError, unknown
from ite_nets.inference.estimates import LEVEL, Units, student_quantile
from ite_nets.inference.nuisances import TINY, Nuisances
from ite_nets.inference.within import within_subgroup

TARGETS = ("all", "treated", "overlap")
SCALES = ("difference", "ratio")
FEW_UNITS = 10


@dataclass(frozen=True)
class AverageEffect:
    estimate: float
    se: float
    low: float
    high: float
    population: str
    """Whom the estimate is for: the target, or the part of it that has overlap."""
    trimmed: int = 0
    """Rows left out because one of the arms is out of their reach."""
    note: str = ""
    """What limits the estimate. Empty when all is well."""
    degrees_of_freedom: float = math.inf
    """Of Student's t behind the interval."""


@dataclass(frozen=True)
class _ArmMean:
    value: float
    influence: np.ndarray
    """(units,) each row's or cluster's part in the error."""
    unseen_variance: float
    """For events too rare to show their own spread."""
    effective_units: float


def average_effect(
    nuisances: Nuisances,
    *,
    arm: int,
    versus: int = 0,
    target: str = "all",
    scale: str = "difference",
    level: float = LEVEL,
    output: int = 0,
    rows: np.ndarray | None = None,
) -> AverageEffect:
    """The effect of `arm` against `versus`, among the rows of the mask `rows` with a treatment.

    Augmented inverse-propensity weighting with normalised weights. The interval is Student's,
    on the effective number of rows or clusters in the thinner arm; a ratio's is on the log scale.
    """
    _check(nuisances, arm, versus, target, scale)
    check_level(level)
    eligible = nuisances.eligible if rows is None else nuisances.eligible & rows
    if not eligible.any():
        raise InputError("No row in this group has a treatment, so it has no average effect.")
    if rows is not None:
        nuisances = within_subgroup(nuisances, rows)
    unreachable = nuisances.without_overlap(arm, versus, target) & eligible
    trimmed = int(unreachable.sum())
    failure = (
        f"Overlap fails for {trimmed:,} of {eligible.sum():,} rows: "
        "rows like them are almost never observed in one of the two arms."
    )
    kept = eligible & ~unreachable
    units = nuisances.units(kept)
    if min(units.count(nuisances.seen_in(k)[kept]) for k in (arm, versus)) < 2:
        problem = f"No average effect can be estimated: an arm has fewer than two {units.name}"
        raise InputError(
            f"{failure} {problem} among the rest. Check whether a feature decides the treatment."
            if trimmed
            else f"{problem} with an outcome."
        )

    tilts = _tilt(nuisances, kept, arm, versus, target)
    first, second = (_arm_mean(nuisances, kept, k, output, *tilts, units) for k in (arm, versus))
    effective_units = min(first.effective_units, second.effective_units)
    freedom = _degrees_of_freedom(first, second, independent=nuisances.assigned_by_cluster)
    if scale == "ratio":
        positive = kept & (nuisances.targets[:, output] > 0)
        occurs = all((positive & nuisances.seen_in(k)).any() for k in (arm, versus))
        if min(first.value, second.value) <= 0 or not occurs:
            raise InputError(
                "A ratio needs a positive mean outcome in both arms. Use the difference."
            )
        estimate = first.value / second.value
        se = estimate * _standard_error(first, second, first.value, second.value)
    else:
        estimate = first.value - second.value
        se = _standard_error(first, second, 1, 1)

    population = target
    notes = []
    if trimmed:
        population = f"{target}, except {trimmed:,} rows without overlap"
        notes.append(f"{failure} The estimate is for the rest.")
    if effective_units < FEW_UNITS:
        notes.append(f"One arm rests on the equivalent of {effective_units:.0f} {units.name}.")
    numbers = float(estimate), float(se), math.nan, math.nan
    effect = AverageEffect(*numbers, population, trimmed, " ".join(notes), freedom)
    return at_level(effect, level, scale, binary=nuisances.binary)


def at_level(effect: AverageEffect, level: float, scale: str, *, binary: bool) -> AverageEffect:
    """With the interval of that coverage."""
    check_level(level)
    estimate = effect.estimate
    margin = student_quantile(effect.degrees_of_freedom + 1, level) * effect.se
    if scale == "ratio":
        factor = math.exp(min(margin / estimate, 100))
        return replace(effect, low=estimate / factor, high=estimate * factor)
    limit = 1.0 if binary else math.inf
    estimate = min(max(estimate, -limit), limit)
    low = max(estimate - margin, -limit)
    high = min(estimate + margin, limit)
    return replace(effect, estimate=estimate, low=low, high=high)


def check_level(level: float) -> None:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level is {level!r}, but must lie between 0 and 1, such as 0.95.")


def _check(nuisances: Nuisances, arm: int, versus: int, target: str, scale: str) -> None:
    if target not in TARGETS:
        raise unknown("target", target, TARGETS)
    if scale not in SCALES:
        raise unknown("scale", scale, SCALES)
    arms = range(nuisances.propensity.shape[1])
    if arm == versus or arm not in arms or versus not in arms:
        raise InputError("An effect compares two different arms of the study.")


def _tilt(
    nuisances: Nuisances, kept: np.ndarray, arm: int, versus: int, target: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each kept row's share of the target, and a version robust to errors in the propensity."""
    weights = nuisances.weights[kept]
    if target == "all":
        return (share := weights / weights.sum()), share
    first, in_first = nuisances.propensity[kept, arm], (nuisances.arm == arm)[kept]
    if target == "treated":
        tilt, membership = weights * np.maximum(first, TINY), weights * in_first
    else:
        second, in_second = nuisances.propensity[kept, versus], (nuisances.arm == versus)[kept]
        tilt = weights * first * second / (first + second)
        membership = weights * (second**2 * in_first + first**2 * in_second) / (first + second) ** 2
    return tilt / tilt.sum(), membership / membership.sum()


def _arm_mean(
    nuisances: Nuisances,
    kept: np.ndarray,
    arm: int,
    output: int,
    tilt: np.ndarray,
    membership: np.ndarray,
    units: Units,
) -> _ArmMean:
    score = nuisances.doubly_robust_score(arm, output, kept, population=tilt)
    share = score.error_weights
    value = membership @ score.predicted + share @ score.errors
    # The rows with the largest weights are the least likely to be in the sample.
    people = 1 if nuisances.counts is None else nuisances.counts[kept]
    expected_squares = tilt @ (tilt / score.probability / people)
    squares = share @ (share / people)
    influence = units.influence(score.errors, share)
    influence *= max(1, expected_squares / squares) ** 0.5
    influence += units.influence(score.predicted, membership)
    # Two pseudo-events, as in Agresti and Coull's interval; they fade out as the risk nears a half.
    rarity = min(1, (1 - 2 * value) ** 2) if nuisances.binary else 0
    return _ArmMean(value, influence, 2 * rarity * squares**2, units.effective_number(share))


def _degrees_of_freedom(first: _ArmMean, second: _ArmMean, *, independent: bool) -> float:
    """The thinner arm's, or Satterthwaite's for separate clusters of equal variance."""
    units = np.array([first.effective_units, second.effective_units])
    if not independent or units.min() <= 1:
        return float(units.min() - 1)
    return float((1 / units).sum() ** 2 / (1 / units**2 / (units - 1)).sum())


def _standard_error(
    first: _ArmMean, second: _ArmMean, first_unit: float, second_unit: float
) -> float:
    influence = first.influence / first_unit - second.influence / second_unit
    unseen = first.unseen_variance / first_unit**2 + second.unseen_variance / second_unit**2
    return float(np.sqrt(influence @ influence + unseen))
