"""Whether a few rows or clusters decide an average effect."""

from dataclasses import dataclass, replace

import numpy as np

from ite_nets.errors import InputError
from ite_nets.inference.estimates import SMALLEST_CELL, Units
from ite_nets.inference.nuisances import TINY, Nuisances

USUAL_UNITS = 5
"""How many are described where none stands out."""
MAX_OUTLIERS = 10
UNITS_FOR_AN_OUTLIER = 10
TAIL_UNITS = 30
DOMINANT_SHARE = 0.5
FALSE_ALARM_RATE = 0.002
MIN_LEAP, SURE_LEAP = 2, 10
"""Of an outlier's influence over that of the largest ordinary unit."""


@dataclass(frozen=True)
class Influence:
    units: int
    """How many of the most influential rows, or clusters, are described."""
    variance_share: float
    estimate_without: float
    dominated: bool
    """Whether they carry most of the variance, and lie beyond what the others' tail explains."""
    rows: list[int]
    """If they dominate, their positions, the most influential first. A cluster gives one row."""
    clustered: bool


def largest_influence(nuisances: Nuisances, arm: int, output: int) -> Influence:
    """Single rows are examined first, so that a typing error is named even within a cluster."""
    kept = nuisances.answerable(arm)
    if np.count_nonzero(kept) < 2 * SMALLEST_CELL:
        raise InputError("With so few rows, each one matters.")
    nuisances = _with_sound_predictions(nuisances, arm, output)
    found = _among(Units(None, kept, nuisances.counts), nuisances, kept, arm, output)
    if found.dominated or nuisances.clusters is None:
        return found
    clusters = nuisances.units(kept)
    if clusters.count(kept[kept]) < 2 * SMALLEST_CELL:
        return found
    return replace(_among(clusters, nuisances, kept, arm, output), clustered=True)


def _with_sound_predictions(nuisances: Nuisances, arm: int, output: int) -> Nuisances:
    """A wild outcome spoils the other rows' predictions too. Their median then stands in."""
    rows = nuisances.seen_in(0, arm)
    y = nuisances.targets[rows, output]
    median = np.median(y)
    predicted = nuisances.outcomes[np.flatnonzero(rows), nuisances.arm[rows], output]
    ordinary = np.abs(y - median).argsort()[:-MAX_OUTLIERS]
    if np.linalg.norm((y - predicted)[ordinary]) <= 2 * np.linalg.norm(y[ordinary] - median):
        return nuisances
    return replace(nuisances, outcomes=np.broadcast_to(median, nuisances.outcomes.shape))


def _among(
    units: Units, nuisances: Nuisances, kept: np.ndarray, arm: int, output: int
) -> Influence:
    scores = nuisances.normalised_effects(kept, arm, output)
    weights = nuisances.weights[kept]
    in_pair = nuisances.seen_in(0, arm)[kept]
    by_row = weights * (scores - np.average(scores, weights=weights))
    by_row /= np.sqrt(units.people)  # A row may be the mean of several.
    influence = np.abs(units.sums(by_row))
    order = np.argsort(-influence)

    # Where nearly all outcomes are the same, such as zero, the few others are no outliers.
    y = nuisances.targets[kept, output]
    varied = units.count(in_pair & (y != np.median(y[in_pair])))
    comparisons = (nuisances.propensity.shape[1] - 1) * nuisances.targets.shape[1]
    outliers = _count_outliers(influence[order], varied, comparisons)

    heaviest = order[: outliers or USUAL_UNITS]
    share = (influence[heaviest] ** 2).sum() / max(influence @ influence, 1e-300)
    unit_of_row = units.spread(np.arange(len(influence)))
    rest = kept.copy()
    rest[kept] = ~np.isin(unit_of_row, heaviest)
    others = nuisances.normalised_effects(rest, arm, output)
    without = np.average(others, weights=nuisances.weights[rest])
    positions = np.flatnonzero(kept)
    rows = [positions[np.argmax(np.abs(by_row) * (unit_of_row == at))] for at in order[:outliers]]
    return Influence(
        units=len(heaviest),
        variance_share=float(share),
        estimate_without=float(without),
        dominated=outliers > 0,
        rows=[int(row) for row in rows],
        clustered=False,
    )


def _count_outliers(influence: np.ndarray, varied: int, comparisons: int) -> int:
    """How many of the descending `influence` dominate, and stand clear of the rest.

    In a Pareto tail, the log ratio of the k-th value to the next, times k, is exponential. Its mean
    is estimated from the values below (Hill, 1975), so that a skewed outcome raises no alarm.
    """
    top = influence[: min(MAX_OUTLIERS + TAIL_UNITS, varied // 2) + 1]
    leaps = -np.diff(np.log(np.maximum(top, TINY * top[0] + 1e-300)))
    spacings = leaps * np.arange(1, len(top))
    shares = np.cumsum(top**2) / max(influence @ influence, 1e-300)
    for count in range(min(MAX_OUTLIERS, varied // UNITS_FOR_AN_OUTLIER), 0, -1):
        below = spacings[count:]
        rate = FALSE_ALARM_RATE / comparisons
        by_chance = below.sum() * (rate ** (-1 / len(below)) - 1) / count
        needed = np.clip(by_chance, np.log(MIN_LEAP), np.log(SURE_LEAP))
        if shares[count - 1] > DOMINANT_SHARE and leaps[count - 1] > needed:
            return count
    return 0
