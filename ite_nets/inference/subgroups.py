"""Groups of rows that can be named and whose effects differ."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ite_nets.errors import InputError
from ite_nets.inference import segments
from ite_nets.inference.bins import Binned
from ite_nets.inference.effects import AverageEffect, average_effect
from ite_nets.inference.estimates import SMALLEST_CELL
from ite_nets.inference.nuisances import Nuisances

DEPTH = 2
MIN_SHARE = 0.08


@dataclass(frozen=True)
class Subgroup:
    conditions: list[str]
    share: float
    """Of the rows with overlap."""
    rows: int
    """Those that measured the effect."""
    effect: AverageEffect | None
    """None where an arm has too few of them."""


def growing_half(nuisances: Nuisances, seed: int) -> np.ndarray:
    """(rows,) bool: whole clusters that may choose subgroups. The other rows measure them."""
    units = nuisances.units()
    order = np.random.default_rng(seed).permutation(
        units.count(np.ones(len(nuisances), dtype=bool))
    )
    return units.spread(order < len(order) * min(0.5, segments.MAX_ROWS / len(nuisances)))


def honest_subgroups(
    columns: Sequence[Binned],
    nuisances: Nuisances,
    growing: np.ndarray,
    growing_outcomes: np.ndarray,
    arm: int,
    output: int,
) -> list[Subgroup]:
    """Leaves chosen on the `growing` rows and measured on the rest; none if no split stands out.

    `growing_outcomes` (growing rows, arms) must be fitted to those rows alone: the evidence's own
    outcome models have seen the rows that measure.
    """
    usable = nuisances.answerable(arm)
    if nuisances.thinnest_arm(usable & growing, arm) < 2 * SMALLEST_CELL:
        raise InputError("There are too few rows to find subgroups in one half and test them.")
    rows = np.flatnonzero(usable & growing)
    half = nuisances.take(rows)
    half.outcomes[..., output] = growing_outcomes[usable[growing]]
    leaves = segments.grow(
        columns,
        rows,
        half.normalised_effects(half.eligible, arm, output)[:, None],
        half.weights,
        depth=DEPTH,
        fewest=max(3 * SMALLEST_CELL, int(MIN_SHARE * len(rows))),
        least_gain=segments.chance_gain(columns, half.weights),
    )
    found = []
    for leaf in leaves if len(leaves) > 1 else []:
        inside = leaf.contains(columns, np.arange(len(nuisances))) & usable
        measuring = inside & ~growing
        share = float(nuisances.weights[inside].sum() / nuisances.weights[usable].sum())
        effect = group_effect(nuisances, measuring, arm, output)
        found.append(Subgroup(leaf.conditions(columns), share, int(measuring.sum()), effect))
    return found


def group_effect(
    nuisances: Nuisances, rows: np.ndarray, arm: int, output: int
) -> AverageEffect | None:
    """None for a group with too few rows or clusters in an arm."""
    if nuisances.thinnest_arm(rows, arm) < SMALLEST_CELL:
        return None
    try:
        return average_effect(nuisances, arm=arm, output=output, rows=rows)
    except InputError:
        return None
