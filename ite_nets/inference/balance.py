"""Whether an arm and the control can be compared: their overlap, and their balance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from ite_nets.errors import InputError
from ite_nets.inference import subgroups
from ite_nets.inference.described import Binned
from ite_nets.inference.estimates import SMALLEST_CELL, Units
from ite_nets.inference.nuisances import TINY, Nuisances, out_of_reach

PROPENSITY_BINS = 20
DEPTH = 2
USUAL_LIMIT = 0.1
"""The standardised difference that is commonly taken as negligible."""
FALSE_ALARM_RATE = 0.005
"""Over all the terms and arms of a study."""


@dataclass(frozen=True)
class ArmSize:
    rows: int
    """With overlap and an outcome."""
    effective_rows: float
    clusters: int | None
    effective_units: float
    """Of clusters, or else of rows."""


@dataclass(frozen=True)
class Overlap:
    rows: int
    """With a treatment."""
    left_out: int
    control: ArmSize
    treated: ArmSize
    histogram: list[list[int]]
    """The control's and the arm's rows by their propensity, from 0 to 1 in equal bins.
    Bins with a few rows read zero."""


@dataclass(frozen=True)
class Region:
    conditions: list[str]
    without_overlap: float
    """The share of its rows."""
    covers: float
    """Its share of all the rows without overlap."""


@dataclass(frozen=True)
class OneArmRegion:
    """Rows of which almost none are in one arm, though the fitted propensities let them count."""

    conditions: list[str]
    lacks_control: bool
    """If false, it is the treated arm that they lack."""
    counted: int


def overlap_summary(nuisances: Nuisances, arm: int) -> Overlap:
    population, kept = nuisances.eligible, nuisances.answerable(arm)
    people = nuisances.people
    units = nuisances.units()
    pair = np.maximum(nuisances.propensity[:, [0, arm]], TINY)
    bins = (PROPENSITY_BINS * pair[:, 1] / pair.sum(axis=1)).clip(max=PROPENSITY_BINS - 1)
    bins = bins.astype(np.int8)
    sizes, histogram = [], []
    for side in (0, arm):
        weights = nuisances.inverse_weights(side) * kept
        size = ArmSize(
            rows=round(people @ (weights > 0)),
            effective_rows=Units(None, counts=nuisances.counts).effective_number(weights),
            clusters=None if nuisances.clusters is None else units.count(weights > 0),
            effective_units=units.effective_number(weights),
        )
        sizes.append(size)
        own = population & (nuisances.arm == side)
        counts = np.bincount(bins[own], people[own], PROPENSITY_BINS).round().astype(int)
        histogram.append(np.where(counts < SMALLEST_CELL, 0, counts).tolist())
    left_out = round(people @ (population & ~kept))
    return Overlap(round(people @ population), left_out, sizes[0], sizes[1], histogram)


def regions_without_overlap(
    columns: Sequence[Binned], nuisances: Nuisances, arm: int
) -> list[Region]:
    """Where most rows lack overlap, largest first. Scattered rows have no such description."""
    rows = np.flatnonzero(nuisances.eligible)
    lacking = ~nuisances.answerable(arm)[rows]
    if lacking.sum() < SMALLEST_CELL or lacking.all():
        return []
    regions = []
    for leaf in subgroups.imitate(columns, rows, lacking.astype(int), depth=DEPTH, share=0):
        if leaf.bins and leaf.mean.argmax():
            among = lacking[leaf.contains(columns, rows)]
            shares = float(among.mean()), float(among.sum() / lacking.sum())
            regions.append(Region(leaf.conditions(columns), *shares))
    return sorted(regions, key=lambda region: -region.covers)


def one_arm_regions(
    columns: Sequence[Binned], nuisances: Nuisances, arm: int
) -> list[OneArmRegion]:
    """A propensity model blurs a sharp rule such as an age limit, so the arms are searched too."""
    rows = np.flatnonzero(nuisances.eligible & np.isin(nuisances.arm, (0, arm)))
    rows = np.random.default_rng(0).permutation(rows)[: subgroups.MAX_ROWS]
    in_arm, ones = 1.0 * (nuisances.arm[rows, None] == [0, arm]), np.ones(len(rows))
    shares = in_arm.mean(axis=0)
    if not shares.all():
        return []
    units = nuisances.units(rows)
    counted = np.flatnonzero(nuisances.answerable(arm))
    min_gain = subgroups.null_gain(columns, ones)
    regions = []
    for leaf in subgroups.grow(
        columns, rows, in_arm, ones, depth=DEPTH, min_rows=2 * SMALLEST_CELL, min_gain=min_gain
    ):
        # A few clusters that were assigned whole share an arm by chance.
        expected = units.count(leaf.contains(columns, rows)) * shares
        lacks = out_of_reach(leaf.mean, shares) & (expected >= 2 * SMALLEST_CELL)
        inside = int(leaf.contains(columns, counted).sum())
        if lacks.any() and inside >= SMALLEST_CELL:
            regions.append(OneArmRegion(leaf.conditions(columns), bool(lacks[0]), inside))
    return regions


@dataclass(frozen=True)
class Imbalance:
    """The arm's mean less the control's, in pooled standard deviations."""

    column: str
    term: str
    """The column, or its least balanced level."""
    before: float
    after: float
    stands_out: bool
    """Whether `after` is beyond both the usual limit and what chance would leave."""


def raw_mean(nuisances: Nuisances, arm: int, output: int) -> float:
    rows = nuisances.seen_in(arm)
    return float(np.average(nuisances.targets[rows, output], weights=nuisances.weights[rows]))


def balance(columns: Sequence[Binned], nuisances: Nuisances, arm: int) -> list[Imbalance]:
    """One entry for each column, the least balanced first."""
    rows = np.flatnonzero(nuisances.seen_in(0, arm))
    kept = nuisances.answerable(arm)[rows]
    pair = nuisances.take(rows)
    plain = [pair.weights * (pair.arm == side) for side in (0, arm)]
    weighted = [pair.inverse_weights(side) * kept for side in (0, arm)]
    if min(np.count_nonzero(weights) for weights in weighted) < SMALLEST_CELL:
        raise InputError(f"An arm has fewer than {SMALLEST_CELL} comparable rows.")
    units = pair.units()
    sizes = np.array([units.effective_number(weights) for weights in weighted])
    weights = np.array([*plain, *weighted])
    moments = [list(_moments(_of_rows(column, rows), weights)) for column in columns]
    comparisons = max(sum(map(len, moments)), 1) * (nuisances.propensity.shape[1] - 1)
    errors = -stdtrit(max(sizes.min() - 1, 1), FALSE_ALARM_RATE / 2 / comparisons)
    limit = errors * np.sqrt((1 / sizes).sum())
    if pair.groups is not None and pair.clusters is not None:
        limit = np.inf  # Small groups are adjusted for by fixed effects, and not by the weights.
    found = []
    for column, own in zip(columns, moments, strict=True):
        if terms := [_imbalance(column.name, *each, limit) for each in own]:
            found.append(max(terms, key=lambda term: (term.stands_out, _worst(term))))
    return sorted(found, key=_worst, reverse=True)


def _of_rows(column: Binned, rows: np.ndarray) -> Binned:
    values = None if column.values is None else column.values[rows]
    return replace(column, codes=column.codes[rows], values=values)


def _imbalance(
    column: str, term: str, means: np.ndarray, squares: np.ndarray, limit: float
) -> Imbalance:
    """`limit` is the difference that chance may leave, in standard deviations."""
    variances = np.maximum(squares - means**2, 0)
    differences = means[1::2] - means[::2]
    # A level that only one arm has, and has throughout, has no spread within arms.
    spread = max(np.sqrt(variances[:2].mean()), 0.1 * abs(differences).max(), 1e-12)
    before, after = (differences / spread).tolist()
    # The larger spread, since a small arm may lack a rare level by chance.
    beyond_chance = abs(differences[1]) > limit * max(np.sqrt(variances.max()), 1e-12)
    return Imbalance(column, term, before, after, bool(beyond_chance and abs(after) > USUAL_LIMIT))


def _worst(term: Imbalance) -> float:
    return max(abs(term.before), abs(term.after))


def _moments(column: Binned, weights: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each term's name, and its mean and mean square under each row of `weights`."""
    bins = np.arange(column.size)
    common = np.bincount(column.codes, minlength=column.size) >= SMALLEST_CELL
    if column.values is not None:
        known = column.codes < column.size - 1
        if (mass := weights @ known).all():
            values = np.where(known, column.values - column.values[known].mean(), 0)
            yield column.name, weights @ values / mass, weights @ values**2 / mass
        common[:-1] = False
    elif len(column.labels) == 2 and not common[-1]:
        common[0] = False
    if common.any():
        shares = np.array([np.bincount(column.codes, w, column.size) / w.sum() for w in weights])
        for at in bins[common]:
            yield column.describe(bins == at), shares[:, at], shares[:, at]
