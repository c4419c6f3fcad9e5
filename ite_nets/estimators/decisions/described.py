"""A model's training rows under their original names, levels and units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import blank, distinct
from ite_nets.data.encoding.column_kinds import Column
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.data.encoding.frames import sample_rows
from ite_nets.errors import InputError
from ite_nets.estimators.base import Estimator
from ite_nets.inference.bins import Binned
from ite_nets.inference.estimates import SMALLEST_CELL

MOST_ROWS = 500_000
MOST_CELLS = 20_000_000
MOST_BINS = 32
OTHER_LEVELS = "a rarer value"
NEEDS_FEATURES = "A saved model holds no features. Pass its training rows as X=."


def sampled_rows(model: Estimator, rows: int) -> np.ndarray:
    """Positions of all the rows, or of a random sample that pictures cannot tell from them."""
    most = min(MOST_ROWS, MOST_CELLS // len(model.schema_.columns.numeric))
    if rows <= most:
        return np.arange(rows)
    return np.sort(np.random.default_rng(model.seed).choice(rows, most, replace=False))


@dataclass(frozen=True)
class Described:
    rows: np.ndarray
    frame: pd.DataFrame
    encoder: ColumnEncoder

    @classmethod
    def of(cls, model: Estimator, X: Any = None) -> Self | None:
        """None for a loaded model, unless `X` brings its training rows back."""
        records, encoder = model.records_, model.schema_.columns
        if X is None and records.is_loaded:
            return None
        frame = encoder.select(records.sample.frame if X is None else X)
        if X is not None and not records.has_features(frame, encoder):
            raise InputError("X= must hold the model's training rows, in their first order.")
        rows = sampled_rows(model, len(frame))
        return cls(rows, sample_rows(frame, rows), encoder)

    @cached_property
    def x(self) -> np.ndarray:
        return self.encoder.transform(self.frame)

    @cached_property
    def columns(self) -> list[Binned]:
        missing = self.encoder.missing
        return [
            _binned(each, blank(self.frame[each.name], missing)) for each in self.encoder.columns
        ]


def _binned(column: Column, raw: pd.Series) -> Binned:
    if column.is_quantity and not column.two_valued:
        return _ranges(column, column.read(raw).values.clip(column.bounds[0], column.bounds[1]))
    if column.is_quantity:
        codes = pd.factorize(column.read(raw).values, sort=True)[0]
        found, first = np.unique(codes, return_index=True)
        spellings = raw.iloc[first[found >= 0]].tolist()
    else:
        codes, levels = distinct(raw)
        spellings = list(levels.values())
    counts = np.bincount(codes + 1, minlength=len(spellings) + 1)[1:]
    named = np.argsort(-counts, kind="stable")[:MOST_BINS]
    named = np.sort(named[counts[named] >= SMALLEST_CELL])
    labels = [_spelled(spellings[at]) for at in named]
    labels += [OTHER_LEVELS] * (len(named) < len(spellings))
    place = np.append(np.full(len(spellings), len(named)), len(labels))
    place[named] = np.arange(len(named))
    return Binned(column.name, place[codes].astype(np.int16), labels)


def _spelled(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else " ".join(str(value).split())


def _ranges(column: Column, values: np.ndarray) -> Binned:
    known = np.sort(values[~np.isnan(values)])
    unique, counts = np.unique(known, return_counts=True)
    exact = 0 < len(unique) <= MOST_BINS and counts.min() >= SMALLEST_CELL
    cuts = unique[:-1] if exact else _round_cuts(known, whole=column.kind == "date")
    limits = unique if exact else cuts
    if column.kind == "date":
        labels = [
            str(np.datetime64(round(day * 1440), "m")).removesuffix("T00:00") for day in limits
        ]
    else:
        labels = [f"{limit:,.10g}" for limit in limits]
    labels += [] if exact else [""]
    codes = np.where(np.isnan(values), len(labels), cuts.searchsorted(values))
    return Binned(column.name, codes.astype(np.int16), labels, values, bool(exact))


def _round_cuts(known: np.ndarray, *, whole: bool) -> np.ndarray:
    """Quantiles of sorted values, each with no more digits than tell it from its neighbours."""
    bins = min(MOST_BINS, len(known) // SMALLEST_CELL)
    cuts = np.unique(known[len(known) * np.arange(1, bins) // max(bins, 1)])
    if len(cuts):
        gaps = np.diff(cuts, prepend=known[0], append=known[-1])
        gaps = np.minimum(*(np.where(side > 0, side, np.inf) for side in (gaps[:-1], gaps[1:])))
        places = -np.floor(np.log10(np.where(np.isfinite(gaps), gaps, 1)))
        places = places.clip(max=0) if whole else places
        cuts = np.unique([round(cut, int(n)) for cut, n in zip(cuts, places, strict=True)]) + 0.0
    below = known.searchsorted(cuts, "right")
    return cuts[np.minimum(below, len(known) - below) >= SMALLEST_CELL]
