"""A model's training rows under their original names, in ranges and levels that can be worded."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import blank, distinct
from ite_nets.data.encoding.column_kinds import Column
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.data.encoding.frames import at_most, sample_rows
from ite_nets.inference.estimates import SMALLEST_CELL

PROFILE_GROUPS = 6
MAX_ROWS = 500_000
MAX_CELLS = 20_000_000
NEEDS_FEATURES = "A saved model holds no features. Pass its training rows as X=."
MAX_BINS = 32
OTHER_LEVELS = "a rarer value"


@dataclass(frozen=True)
class Binned:
    name: str
    codes: np.ndarray
    """(rows,) each row's bin. Missing values have the bin after the last label."""
    labels: list[str]
    """A level's name, or the upper limit of a range."""
    values: np.ndarray | None = None
    """(rows,) for a quantity, whose bins are in order. NaN where missing."""
    exact: bool = False
    """Whether each range of a quantity holds one value only."""

    @property
    def size(self) -> int:
        """Bins, counting that of the missing values."""
        return len(self.labels) + 1

    def describe(self, chosen: np.ndarray) -> str:
        """A mask over the bins, in words. A quantity's bins must be adjacent."""
        bins, name = np.flatnonzero(chosen[:-1]), self.name
        if not len(bins):
            return f"{name} is missing"
        if len(bins) == len(self.labels):
            return f"{name} is recorded"
        has_missing = bool((self.codes == len(self.labels)).any())
        or_missing = " or missing" if chosen[-1] and has_missing else ""
        if self.values is None:
            others = np.flatnonzero(~chosen[:-1])
            if len(bins) > max(len(others), 2) and (or_missing or not has_missing):
                listed = ", ".join(self.labels[at] for at in others)
                return f"{name} is {'none of' if len(others) > 1 else 'not'} {listed}"
            return f"{name} is {' or '.join(self.labels[at] for at in bins)}{or_missing}"
        first, last = bins[0], bins[-1]
        if self.exact and first == last:
            return f"{name} is {self.labels[first]}{or_missing}"
        if last == len(self.labels) - 1:
            return f"{name} > {self.labels[first - 1]}{or_missing}"
        above = f"{self.labels[first - 1]} < " if first else ""
        return f"{above}{name} ≤ {self.labels[last]}{or_missing}"

    def coarse(self, groups: int) -> np.ndarray:
        """(size,) each bin's group: ranges of about equal rows, or the commonest levels."""
        counts = np.bincount(self.codes, minlength=self.size)[:-1]
        if self.values is None:
            group = np.argsort(np.argsort(-counts, kind="stable")).clip(max=groups - 1)
        elif len(counts) <= groups:
            group = np.arange(len(counts))
        else:
            group = (groups * (counts.cumsum() - counts / 2) / (counts.sum() + 1)).astype(int)
        return np.append(group, groups)


@dataclass(frozen=True)
class ProfilePoint:
    """The model's effects in one range or level of a column. These are not measurements."""

    condition: str
    rows: int
    mean: float
    lower_quartile: float
    upper_quartile: float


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


def sampled_rows(encoder: ColumnEncoder, rows: int, seed: int) -> np.ndarray:
    """Positions of all the rows, or of a random sample that pictures cannot tell from them."""
    return at_most(np.arange(rows), min(MAX_ROWS, MAX_CELLS // len(encoder.numeric)), seed)


@dataclass(frozen=True)
class Described:
    rows: np.ndarray
    frame: pd.DataFrame
    encoder: ColumnEncoder

    @classmethod
    def of(cls, encoder: ColumnEncoder, frame: pd.DataFrame, seed: int) -> Self:
        rows = sampled_rows(encoder, len(frame), seed)
        return cls(rows, sample_rows(encoder.select(frame), rows), encoder)

    @cached_property
    def x(self) -> np.ndarray:
        return self.encoder.transform(self.frame)

    @cached_property
    def columns(self) -> list[Binned]:
        missing = self.encoder.missing
        return [
            binned(each, blank(self.frame[each.name], missing)) for each in self.encoder.columns
        ]


def binned(column: Column, raw: pd.Series) -> Binned:
    if column.is_quantity:
        cells = column.read(raw)
        values = np.where(cells.missing, np.nan, cells.values)
        if not column.two_valued:
            return _ranges(column, values.clip(column.bounds[0], column.bounds[1]))
        codes = pd.factorize(values, sort=True)[0]
        found, first = np.unique(codes, return_index=True)
        spellings = raw.iloc[first[found >= 0]].tolist()
    else:
        codes, levels = distinct(raw)
        spellings = list(levels.values())
    counts = np.bincount(codes + 1, minlength=len(spellings) + 1)[1:]
    named = np.argsort(-counts, kind="stable")[:MAX_BINS]
    named = np.sort(named[counts[named] >= SMALLEST_CELL])
    labels = [_spelled(spellings[at]) for at in named]
    if len(named) < len(spellings):
        labels.append(OTHER_LEVELS)
    place = np.append(np.full(len(spellings), len(named)), len(labels))
    place[named] = np.arange(len(named))
    return Binned(column.name, place[codes].astype(np.int8), labels)


def _spelled(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else " ".join(str(value).split())


def _ranges(column: Column, values: np.ndarray) -> Binned:
    known = np.sort(values[~np.isnan(values)])
    unique, counts = np.unique(known, return_counts=True)
    exact = 0 < len(unique) <= MAX_BINS and counts.min() >= SMALLEST_CELL
    cuts = unique[:-1] if exact else _round_cuts(known, whole=column.kind == "date")
    limits = unique if exact else cuts
    if column.kind == "date":
        labels = [
            str(np.datetime64(round(day * 1440), "m")).removesuffix("T00:00") for day in limits
        ]
    else:
        labels = [f"{limit:,.10g}" for limit in limits]
    if not exact:
        labels.append("")
    # With so few cuts, comparing with each is several times quicker than a binary search.
    codes = (values > cuts[:, None]).sum(axis=0, dtype=np.int8)
    codes[np.isnan(values)] = len(labels)
    return Binned(column.name, codes, labels, values, bool(exact))


def _round_cuts(known: np.ndarray, *, whole: bool) -> np.ndarray:
    """Quantiles of sorted values, each with no more digits than tell it from its neighbours."""
    bins = min(MAX_BINS, len(known) // SMALLEST_CELL)
    cuts = np.unique(known[len(known) * np.arange(1, bins) // max(bins, 1)])
    if len(cuts):
        widths = np.diff(cuts, prepend=known[0], append=known[-1])
        widths = np.minimum(
            *(np.where(side > 0, side, np.inf) for side in (widths[:-1], widths[1:]))
        )
        places = -np.floor(np.log10(np.where(np.isfinite(widths), widths, 1)))
        places = places.clip(max=0) if whole else places
        cuts = np.unique([round(cut, int(n)) for cut, n in zip(cuts, places, strict=True)]) + 0.0
    below = known.searchsorted(cuts, "right")
    return cuts[np.minimum(below, len(known) - below) >= SMALLEST_CELL]
