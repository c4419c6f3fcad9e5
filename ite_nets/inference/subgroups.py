"""Groups of rows that can be named: the leaves of a shallow regression tree on binned columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ite_nets.errors import InputError
from ite_nets.inference.described import Binned
from ite_nets.inference.effects import AverageEffect, average_effect
from ite_nets.inference.estimates import SMALLEST_CELL, Units
from ite_nets.inference.nuisances import Nuisances

MAX_ROWS = 50_000
"""A few splits gain nothing from more."""
MIN_PURITY_GAIN = 0.02
"""As a share of all the disagreement, for a split to earn its words."""
DEPTH = 2
MIN_SHARE = 0.08


@dataclass(frozen=True)
class Segment:
    bins: dict[int, np.ndarray]
    """For each column that it depends on, a mask over that column's bins."""
    mean: np.ndarray
    """(targets,) among the rows that grew it."""

    def contains(self, columns: Sequence[Binned], rows: np.ndarray) -> np.ndarray:
        inside = np.ones(len(rows), dtype=bool)
        for at, chosen in self.bins.items():
            inside &= chosen[columns[at].codes[rows]]
        return inside

    def conditions(self, columns: Sequence[Binned]) -> list[str]:
        """All must hold. One with alternatives gets brackets, so that "and" can join them."""
        texts = [columns[at].describe(chosen) for at, chosen in self.bins.items()]
        return [f"({text})" if " or " in text and len(texts) > 1 else text for text in texts]


def grow(
    columns: Sequence[Binned],
    rows: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    *,
    depth: int,
    min_rows: int,
    min_gain: float,
    merge_alike: bool = False,
) -> list[Segment]:
    """Leaves of at least `min_rows` rows. `targets` (rows, k) and `weights` follow `rows`.

    A split must remove the share `min_gain` of the whole squared error. With `merge_alike`,
    it is undone if both sides have the same largest target.
    """
    weights = weights / weights.sum()
    targets = targets - (overall := weights @ targets)
    min_reduction = min_gain * float(weights @ (targets**2).sum(axis=1)) + 1e-15
    sums = np.vstack([np.ones(len(rows)), weights, weights * targets.T])

    def leaves(bins: dict[int, np.ndarray], inside: np.ndarray, left: int) -> list[Segment]:
        own = sums.take(inside, axis=1)
        whole = [Segment(bins, overall + own[2:].sum(axis=1) / own[1].sum())]
        if not left or len(inside) < 2 * min_rows:
            return whole
        members = rows[inside]
        splits = [_best_split(column, members, own, min_rows) for column in columns]
        at = int(np.argmax([gain for gain, _ in splits]))
        gain, first = splits[at]
        if gain < min_reduction:
            return whole
        found = []
        for side in (first, ~first):
            narrowed = bins | {at: side & bins.get(at, True)}
            found += leaves(narrowed, inside[side[columns[at].codes[members]]], left - 1)
        alike = merge_alike and len({int(leaf.mean.argmax()) for leaf in found}) == 1
        return whole if alike else found

    return leaves({}, np.arange(len(rows)), depth)


def imitate(
    columns: Sequence[Binned], rows: np.ndarray, classes: np.ndarray, *, depth: int, share: float
) -> list[Segment]:
    """Leaves that reproduce `classes`, each with at least `share` of the rows."""
    kept = np.random.default_rng(0).permutation(len(rows))[:MAX_ROWS]
    return grow(
        columns,
        rows[kept],
        np.eye(classes.max() + 1)[classes[kept]],
        np.ones(len(kept)),
        depth=depth,
        min_rows=max(SMALLEST_CELL, int(share * len(kept))),
        min_gain=MIN_PURITY_GAIN,
        merge_alike=True,
    )


def null_gain(columns: Sequence[Binned], weights: np.ndarray) -> float:
    """About the largest share of the variance that the best of these splits explains by chance."""
    rows = Units(None).effective_number(weights)
    return float(2 * np.log(sum(column.size for column in columns)) / rows)


def _best_split(
    column: Binned, rows: np.ndarray, sums: np.ndarray, min_rows: int
) -> tuple[float, np.ndarray]:
    codes = column.codes.take(rows).astype(np.intp)
    by_bin = np.array([np.bincount(codes, values, column.size) for values in sums])
    masks = np.vstack(list(_candidates(column, by_bin)))
    first, total = by_bin @ masks.T, by_bin.sum(axis=1, keepdims=True)
    second = total - first

    def explained(side: np.ndarray) -> np.ndarray:
        return (side[2:] ** 2).sum(axis=0) / np.maximum(side[1], 1e-300)

    allowed = np.minimum(first[0], second[0]) >= min_rows
    gains = np.where(allowed, explained(first) + explained(second) - explained(total), -1)
    return float(gains.max()), masks[gains.argmax()]


def _candidates(column: Binned, by_bin: np.ndarray) -> Iterator[np.ndarray]:
    """(splits, bins) masks of one side."""
    steps = np.tri(column.size, dtype=bool)
    if column.values is not None:
        yield steps
        yield steps | (np.arange(column.size) == column.size - 1)
        return
    for target in by_bin[2:]:
        yield steps[:, np.argsort(np.argsort(target / np.maximum(by_bin[1], 1e-300)))]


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
    count = units.count(np.ones(len(nuisances), dtype=bool))
    order = np.random.default_rng(seed).permutation(count)
    return units.spread(order < len(order) * min(0.5, MAX_ROWS / len(nuisances)))


def honest_subgroups(
    columns: Sequence[Binned],
    nuisances: Nuisances,
    growing: np.ndarray,
    growing_outcomes: np.ndarray,
    arm: int,
    output: int,
) -> list[Subgroup]:
    """Leaves chosen on the `growing` rows and measured on the rest; none if no split stands out.

    `growing_outcomes` (growing rows, arms) must be fitted to those rows alone: the nuisances' own
    outcome models have seen the rows that measure.
    """
    usable = nuisances.answerable(arm)
    if nuisances.thinnest_arm(usable & growing, arm) < 2 * SMALLEST_CELL:
        raise InputError("There are too few rows to find subgroups in one half and test them.")
    rows = np.flatnonzero(usable & growing)
    half = nuisances.take(rows)
    half.outcomes[..., output] = growing_outcomes[usable[growing]]
    leaves = grow(
        columns,
        rows,
        half.normalised_effects(half.eligible, arm, output)[:, None],
        half.weights,
        depth=DEPTH,
        min_rows=max(3 * SMALLEST_CELL, int(MIN_SHARE * len(rows))),
        min_gain=null_gain(columns, half.weights),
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
