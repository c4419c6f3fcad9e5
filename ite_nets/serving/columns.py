"""`data.column_kinds.Column.encode` as a graph, from one input for each raw column."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import key
from ite_nets.data.encoding.column_kinds import DAYS_A_YEAR, Column
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.data.encoding.spelling import SECONDS_A_DAY, quantities
from ite_nets.serving.graph import Graph, Value, join, total
from ite_nets.serving.spellings import any_spelling, beyond_matching

LEVELS_AT_ONCE = 255
"""RE2 limits the size of a pattern."""
PRINTED_GAPS = "nan|None|<NA>|NaT"
"""What onnxruntime makes of Python's gaps among strings."""

_CALENDAR: dict[str, Callable[[Value], Value]] = {
    "weekend": lambda days: _weekday(days).op("GreaterOrEqual", 5).astype(float),
    "season sine": lambda days: (days * (2 * np.pi) / DAYS_A_YEAR).op("Sin"),
    "season cosine": lambda days: _cosine(days * (2 * np.pi) / DAYS_A_YEAR),
    "hour sine": lambda days: (days * (2 * np.pi)).op("Sin"),
    "hour cosine": lambda days: _cosine(days * (2 * np.pi)),
}


def encode(graph: Graph, encoder: ColumnEncoder, names: Sequence[str]) -> tuple[Value, Value]:
    """The (rows, features) float32 features, and (rows, 1) whether the row must get no answer."""
    features, refusals = [], []
    for column, name in zip(encoder.columns, names, strict=True):
        cells = graph.input(name, float if column.is_quantity else object).unsqueeze(1)
        prefix = f"{key(column.name)}:"
        missing = sorted({key(key(code).removeprefix(prefix)) for code in encoder.missing})
        read = _quantity if column.is_quantity else _levels
        own, gaps, refused = read(column, cells, missing)
        if column.gap_rate and column.kind != "codes":
            own.append(gaps.astype(float) - np.float32(column.gap_rate))
        features += own
        refusals.append(refused)
    return join(features).astype(np.float32), reduce(or_, refusals)


def _quantity(column: Column, cells: Value, missing: list[str]) -> tuple[list[Value], Value, Value]:
    texts = pd.Series(missing, dtype=str)
    if column.kind == "date":
        cells = cells.op("Floor") / SECONDS_A_DAY
        codes = quantities(texts, "date", column.style)[0]
    else:
        codes = pd.to_numeric(texts, errors="coerce").to_numpy(float)
    if column.kind == "flag":  # A missing code of 0 does not make "no" a gap.
        codes = np.setdiff1d(codes, [0, 1])
    gaps = reduce(or_, [cells.op("Equal", c) for c in codes[~np.isnan(codes)]], cells.op("IsNaN"))
    features = [(cells.clip(*column.bounds) - column.center) / column.scale]
    features += [_CALENDAR[part](cells) - mean for part, mean in column.means]
    infinite = cells.masked(gaps, 0).op("IsInf")
    return [feature.masked(gaps | infinite, 0) for feature in features], gaps, infinite


def _levels(column: Column, cells: Value, missing: list[str]) -> tuple[list[Value], Value, Value]:
    gaps = _matches(cells, any_spelling(["", *missing]))
    codes = _codes(cells, column.keys).masked(gaps, 0)
    unknown = codes.op("Equal", 0)
    doubtful = _matches(cells, beyond_matching())
    if column.gap_rate and column.kind == "category":  # Elsewhere a gap is like an unseen level.
        doubtful |= _matches(cells, PRINTED_GAPS)
    refused = doubtful.op("And", unknown).op("And", gaps.op("Not"))
    if column.kind == "codes":
        return [codes], gaps, refused
    shown = [column.keys.index(level) + 1 for level, _ in column.means]
    means = np.array([mean for _, mean in column.means], np.float32)
    return [(codes.op("Equal", shown).astype(float) - means).masked(unknown, 0)], gaps, refused


def _codes(cells: Value, keys: list[str]) -> Value:
    """Each cell's position among `keys` plus one, or zero. One pattern finds each binary digit."""
    parts = []
    for start in range(0, len(keys), LEVELS_AT_ONCE):
        block, digits = keys[start : start + LEVELS_AT_ONCE], []
        for bit in range(len(block).bit_length()):
            pattern = any_spelling(level for at, level in enumerate(block, 1) if at >> bit & 1)
            digits.append(_matches(cells, pattern).astype(float) * 2**bit)
        place = total(digits)
        parts.append(place + place.op("Min", 1) * start)
    return total(parts)


def _matches(cells: Value, pattern: str) -> Value:
    return cells.op("RegexFullMatch", pattern=pattern)


def _weekday(days: Value) -> Value:
    return days + 3 - ((days + 3) / 7).op("Floor") * 7


def _cosine(angle: Value) -> Value:
    """Not every release of onnxruntime has `Cos` for doubles."""
    sine = (angle / 2).op("Sin")
    return 1 - sine * sine * 2
