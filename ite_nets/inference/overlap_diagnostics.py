"""How many rows have counterparts in the other arm, and where they have none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ite_nets.inference import segments
from ite_nets.inference.bins import Binned
from ite_nets.inference.estimates import SMALLEST_CELL, Units
from ite_nets.inference.nuisances import TINY, Nuisances, out_of_reach

PROPENSITY_BINS = 20
DEPTH = 2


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
    """The control's and the arm's rows by their chance of the arm, from 0 to 1 in equal bins.
    Bins with a few rows read zero."""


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
    for leaf in segments.imitate(columns, rows, lacking.astype(int), depth=DEPTH, share=0):
        if leaf.bins and leaf.mean.argmax():
            among = lacking[leaf.contains(columns, rows)]
            shares = float(among.mean()), float(among.sum() / lacking.sum())
            regions.append(Region(leaf.conditions(columns), *shares))
    return sorted(regions, key=lambda region: -region.covers)


def overlooked_gaps(columns: Sequence[Binned], nuisances: Nuisances, arm: int) -> list[Gap]:
    """A propensity model blurs a sharp rule such as an age limit, so the arms are searched too."""
    rows = np.flatnonzero(nuisances.eligible & np.isin(nuisances.arm, (0, arm)))
    rows = np.random.default_rng(0).permutation(rows)[: segments.MAX_ROWS]
    in_arm, ones = 1.0 * (nuisances.arm[rows, None] == [0, arm]), np.ones(len(rows))
    shares, counted, gaps = in_arm.mean(axis=0), nuisances.answerable(arm), []
    if not shares.all():
        return []
    units = nuisances.units(rows)
    fewest, least_gain = 2 * SMALLEST_CELL, segments.chance_gain(columns, ones)
    for leaf in segments.grow(
        columns, rows, in_arm, ones, depth=DEPTH, fewest=fewest, least_gain=least_gain
    ):
        # A few clusters that were assigned whole share an arm by chance.
        expected = units.count(leaf.contains(columns, rows)) * shares
        lacks = out_of_reach(leaf.mean, shares) & (expected >= 2 * SMALLEST_CELL)
        inside = int(leaf.contains(columns, np.flatnonzero(counted)).sum())
        if lacks.any() and inside >= SMALLEST_CELL:
            gaps.append(Gap(leaf.conditions(columns), bool(lacks[0]), inside))
    return gaps
