"""Groups of rows that can be named: those whose effects differ, and those without overlap."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ite_nets.errors import InputError
from ite_nets.inference import segments
from ite_nets.inference.bins import Binned
from ite_nets.inference.effects import AverageEffect, average_effect
from ite_nets.inference.estimates import SMALLEST_CELL
from ite_nets.inference.evidence import Evidence
from ite_nets.inference.overlap import out_of_reach
from ite_nets.inference.trial import robust_effect
from ite_nets.inference.units import Units, effective_size

DEPTH = 2
LEAST_SHARE = 0.08
PROFILE_GROUPS = 6


@dataclass(frozen=True)
class Subgroup:
    conditions: list[str]
    share: float
    """Of the rows with overlap."""
    rows: int
    """Those that measured the effect."""
    effect: AverageEffect | None
    """None where an arm has too few of them."""


@dataclass(frozen=True)
class Region:
    conditions: list[str]
    without_overlap: float
    """The share of its rows."""
    covers: float
    """Its share of all the rows without overlap."""


@dataclass(frozen=True)
class Gap:
    """Rows of which almost none are in one arm, though the fitted propensities let them count."""

    conditions: list[str]
    lacks_control: bool
    """If false, it is the treated arm that they lack."""
    counted: int


@dataclass(frozen=True)
class ProfilePoint:
    """The model's effects in one range or level of a column. These are not measurements."""

    condition: str
    rows: int
    mean: float
    lower_quartile: float
    upper_quartile: float


def growing_half(evidence: Evidence, seed: int) -> np.ndarray:
    """(rows,) bool: whole clusters that may choose subgroups. The other rows measure them."""
    units = Units(evidence.clusters)
    order = np.random.default_rng(seed).permutation(units.count(np.ones(len(evidence), dtype=bool)))
    return units.spread(order < len(order) * min(0.5, segments.MOST_ROWS / len(evidence)))


def honest_subgroups(
    columns: Sequence[Binned],
    evidence: Evidence,
    growing: np.ndarray,
    growing_outcomes: np.ndarray,
    arm: int,
    output: int,
) -> list[Subgroup]:
    """Leaves chosen on the `growing` rows and measured on the rest; none if no split stands out.

    `growing_outcomes` (growing rows, arms) must be fitted to those rows alone: the evidence's own
    outcome models have seen the rows that measure.
    """
    usable = evidence.answerable(arm)
    if evidence.thinnest_arm(usable & growing, arm) < 2 * SMALLEST_CELL:
        raise InputError("There are too few rows to find subgroups in one half and test them.")
    rows = np.flatnonzero(usable & growing)
    half = evidence.take(rows)
    half.outcomes[..., output] = growing_outcomes[usable[growing]]
    leaves = segments.grow(
        columns,
        rows,
        robust_effect(half, half.eligible, arm, output)[:, None],
        half.weights,
        depth=DEPTH,
        fewest=max(3 * SMALLEST_CELL, int(LEAST_SHARE * len(rows))),
        least_gain=_chance_gain(columns, half.weights),
    )
    found = []
    for leaf in leaves if len(leaves) > 1 else []:
        inside = leaf.contains(columns, np.arange(len(evidence))) & usable
        measuring = inside & ~growing
        share = float(evidence.weights[inside].sum() / evidence.weights[usable].sum())
        effect = group_effect(evidence, measuring, arm, output)
        found.append(Subgroup(leaf.conditions(columns), share, int(measuring.sum()), effect))
    return found


def group_effect(
    evidence: Evidence, rows: np.ndarray, arm: int, output: int
) -> AverageEffect | None:
    """None for a group with too few rows or clusters in an arm."""
    if evidence.thinnest_arm(rows, arm) < SMALLEST_CELL:
        return None
    try:
        return average_effect(evidence, arm=arm, output=output, rows=rows)
    except InputError:
        return None


def regions_without_overlap(
    columns: Sequence[Binned], evidence: Evidence, arm: int
) -> list[Region]:
    """Where most rows lack overlap, largest first. Scattered rows have no such description."""
    rows = np.flatnonzero(evidence.eligible)
    lacking = ~evidence.answerable(arm)[rows]
    if lacking.sum() < SMALLEST_CELL or lacking.all():
        return []
    regions = []
    for leaf in segments.imitate(columns, rows, lacking.astype(int), depth=DEPTH, share=0):
        if leaf.bins and leaf.mean.argmax():
            among = lacking[leaf.contains(columns, rows)]
            shares = float(among.mean()), float(among.sum() / lacking.sum())
            regions.append(Region(leaf.conditions(columns), *shares))
    return sorted(regions, key=lambda region: -region.covers)


def overlooked_gaps(columns: Sequence[Binned], evidence: Evidence, arm: int) -> list[Gap]:
    """A propensity model blurs a sharp rule such as an age limit, so the arms are searched too."""
    rows = np.flatnonzero(evidence.eligible & np.isin(evidence.arm, (0, arm)))
    rows = np.random.default_rng(0).permutation(rows)[: segments.MOST_ROWS]
    in_arm, ones = 1.0 * (evidence.arm[rows, None] == [0, arm]), np.ones(len(rows))
    shares, counted, gaps = in_arm.mean(axis=0), evidence.answerable(arm), []
    if not shares.all():
        return []
    fewest, least_gain = 2 * SMALLEST_CELL, _chance_gain(columns, ones)
    for leaf in segments.grow(
        columns, rows, in_arm, ones, depth=DEPTH, fewest=fewest, least_gain=least_gain
    ):
        expected = leaf.contains(columns, rows).sum() * shares
        lacks = out_of_reach(leaf.mean, shares) & (expected >= 2 * SMALLEST_CELL)
        inside = int(leaf.contains(columns, np.flatnonzero(counted)).sum())
        if lacks.any() and inside >= SMALLEST_CELL:
            gaps.append(Gap(leaf.conditions(columns), bool(lacks[0]), inside))
    return gaps


def profile(column: Binned, effects: np.ndarray, weights: np.ndarray) -> list[ProfilePoint]:
    groups, points = column.coarse(PROFILE_GROUPS), []
    for group in np.unique(groups):
        inside = (groups[column.codes] == group) & (weights > 0)
        if inside.sum() >= SMALLEST_CELL:
            own, mass = effects[inside], weights[inside]
            quartiles = np.quantile(own, [0.25, 0.75]).tolist()
            mean = float(np.average(own, weights=mass))
            points.append(
                ProfilePoint(column.describe(groups == group), len(own), mean, *quartiles)
            )
    return points


def _chance_gain(columns: Sequence[Binned], weights: np.ndarray) -> float:
    """About the largest share of the variance that the best of these splits explains by chance."""
    return float(2 * np.log(sum(column.size for column in columns)) / effective_size(weights))
