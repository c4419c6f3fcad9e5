"""How one column becomes features: as a quantity, as indicators, or as codes to embed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import distinct, option, refuse
from ite_nets.data.encoding.identifiers import is_identifier, names_codes
from ite_nets.data.encoding.spelling import kind_of, quantities, style_of

MOST_INDICATORS = 32
DAYS_A_YEAR = 365.2425

_CALENDAR: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "weekend": lambda days: ((days + 3) % 7 >= 5).astype(float),
    "season sine": lambda days: np.sin(2 * np.pi * days / DAYS_A_YEAR),
    "season cosine": lambda days: np.cos(2 * np.pi * days / DAYS_A_YEAR),
    "hour sine": lambda days: np.sin(2 * np.pi * days),
    "hour cosine": lambda days: np.cos(2 * np.pi * days),
}


class Feature(NamedTuple):
    name: str
    numeric: bool = False
    levels: int = 0


FEWEST_TO_DOUBT = 10
"""Unreadable cells, with none readable, that mean a wrong column rather than a few typos."""


class Cells(NamedTuple):
    """A column once read: quantities, or positions among `keys`."""

    values: np.ndarray
    gaps: np.ndarray
    unreadable: np.ndarray
    keys: list[str]

    def take(self, rows: np.ndarray | slice) -> "Cells":
        return Cells(self.values[rows], self.gaps[rows], self.unreadable[rows], self.keys)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.gaps.nbytes + self.unreadable.nbytes

    def counts(self) -> dict[str, int]:
        """Rows of each level that occurs, in an order that does not depend on the rows'."""
        counts = np.bincount(self.values[~self.gaps], minlength=len(self.keys)).tolist()
        return {k: n for k, n in sorted(zip(self.keys, counts, strict=True)) if n}


@dataclass(frozen=True)
class Column:
    name: str
    kind: str
    """number, date, flag (0 or 1), category (indicators) or codes."""
    style: str | None = None
    """How the training rows spelled numbers or dates, if they came as text."""
    center: float = 0.0
    scale: float = 1.0
    bounds: list[float] = field(default_factory=list)
    two_valued: bool = False
    keys: list[str] = field(default_factory=list)
    """The known levels. A level's code is its position plus one."""
    means: list[tuple[str, float]] = field(default_factory=list)
    """The levels or calendar features that have a feature, with their training means."""
    gap_rate: float = 0.0

    @property
    def is_quantity(self) -> bool:
        return self.kind not in ("category", "codes")

    @property
    def features(self) -> list[Feature]:
        if self.kind == "codes":
            return [Feature(self.name, levels=len(self.keys) + 1)]
        if self.kind == "category":
            found = [Feature(f"{self.name}={level}") for level, _ in self.means]
        else:
            found = [Feature(self.name, numeric=not self.two_valued)]
            found += [Feature(f"{self.name} ({part})") for part, _ in self.means]
        return [*found, Feature(f"{self.name} (missing)")] if self.gap_rate else found

    def read(self, column: pd.Series) -> Cells:
        if not self.is_quantity:
            rows, found = distinct(column)
            return Cells(rows, rows < 0, np.zeros(len(rows), dtype=bool), list(found))
        style = style_of(column, self.kind, self.style)
        values, unreadable = quantities(column, self.kind, style)
        mend = f"Correct it, or list it under {option('missing')} to treat it as a gap."
        refuse(column, np.isinf(values), mend)
        if np.isnan(values).all() and unreadable.sum() >= max(len(values) / 2, FEWEST_TO_DOUBT):
            refuse(column, unreadable, f"The model needs a {self.kind}, and no row has one.")
        return Cells(values, np.isnan(values), unreadable, [])

    def reads_row_by_row(self, column: pd.Series) -> bool:
        """Whether each cell speaks for itself. Text needs its whole column, for style or levels."""
        return self.is_quantity and column.dtype.kind in ("M" if self.kind == "date" else "biuf")

    def coded(self, cells: Cells) -> Cells:
        """With levels as this column's codes, of which 0 is unknown."""
        if self.is_quantity:
            return cells
        code = {level: i for i, level in enumerate(self.keys, start=1)}
        codes = np.array([*(code.get(level, 0) for level in cells.keys), 0], dtype=np.int32)
        return cells._replace(values=codes[cells.values], keys=[])

    def encode(self, cells: Cells, out: np.ndarray) -> Iterator[tuple[str, int]]:
        """Fill `out`, (features, rows), from `coded` cells, and count what training never met."""
        if self.is_quantity:
            values = cells.values.clip(self.bounds[0], self.bounds[1])
            gaps = np.count_nonzero(cells.gaps)
            yield "extreme values clipped", int(np.count_nonzero(values != cells.values) - gaps)
            yield "unreadable cells", int(np.count_nonzero(cells.unreadable))
            values -= self.center
            out[0] = np.divide(values, self.scale, out=values)
            if self.means:
                at, days = pd.factorize(cells.values, use_na_sentinel=False)
                for j, (part, mean) in enumerate(self.means, start=1):
                    out[j] = (_CALENDAR[part](days) - mean)[at]
            unknown = cells.gaps
        else:
            codes = cells.values
            unknown = codes == 0
            what = "unseen or rare levels" if self.kind == "codes" else "unseen levels"
            yield what, int(np.count_nonzero(unknown & ~cells.gaps))
            if self.kind == "codes":
                out[0] = codes
            for j, (level, mean) in enumerate(self.means):
                np.subtract(codes == self.keys.index(level) + 1, np.float32(mean), out=out[j])
        if unknown.any():
            out[:, np.flatnonzero(unknown)] = 0
        if not self.gap_rate:
            yield "new gaps", int(np.count_nonzero(cells.gaps & ~cells.unreadable))
        elif self.kind != "codes":
            np.subtract(cells.gaps, np.float32(self.gap_rate), out=out[-1])

    def extended(self, cells: Cells) -> Self:
        """With the levels and gaps of new training rows added, and all else unchanged."""
        grown = replace(self, gap_rate=self.gap_rate or float(cells.gaps.mean()))
        if self.is_quantity:
            return grown
        known, counts = set(self.keys), cells.counts()
        new = [level for level in counts if level not in known]
        if self.kind == "codes":
            # A level met once would only let its embedding memorise that row.
            return replace(grown, keys=self.keys + [level for level in new if counts[level] > 1])
        new = sorted(sorted(new, key=lambda level: -counts[level])[:MOST_INDICATORS])
        shown = new if self.keys or len(new) > 2 else new[1:]
        means = [(level, counts[level] / sum(counts.values())) for level in shown]
        return replace(grown, keys=self.keys + new, means=self.means + means)


def learn_column(
    column: pd.Series, rows: np.ndarray | slice, categorical: bool
) -> tuple[Column, Cells] | str:
    """The encoding that the given rows call for and all the cells, or why there is none."""
    name = str(column.name)
    kind = "text" if categorical else kind_of(column if isinstance(rows, slice) else column[rows])
    if kind != "text":
        draft = Column(name, kind, style_of(column, kind))
        cells = draft.read(column)
        training = cells.take(rows)
        values = np.sort(training.values[~training.gaps])
        unique = values[np.r_[True, values[1:] != values[:-1]]] if len(values) else values
        whole = kind == "number" and len(unique) > 2 and bool((unique == unique.round()).all())
        if whole and is_identifier(name, len(values), len(unique), unique):
            return "an identifier"
        if len(unique) > 1 and not (whole and names_codes(name)):
            return _scaled(draft, values, unique).extended(training), cells
        if len(unique) == 0:
            return "empty"
        if len(unique) == 1:
            if not training.gaps.any():
                return "constant"
            return _scaled(draft, values, unique).extended(training), cells
    cells = Column(name, "category").read(column)
    training = cells.take(rows)
    counts = training.counts()
    if not counts:
        return "empty"
    if not categorical and is_identifier(name, sum(counts.values()), len(counts), None):
        return "an identifier"
    if len(counts) == 1 and not training.gaps.any():
        return "constant"
    learned = Column(name, "codes" if len(counts) > MOST_INDICATORS else "category")
    learned = learned.extended(training)
    return (learned, cells) if learned.keys else "an identifier"


def _scaled(draft: Column, values: np.ndarray, unique: np.ndarray) -> Column:
    """`values` are sorted. Those far beyond the bulk are clipped, and do not set the scale."""
    tail = max(1, len(values) // 100) if len(values) >= 20 else 0
    low, high = values[tail], values[-1 - tail]
    if low == high or len(unique) == 2:
        low, high = unique[0], unique[-1]
    bounds = [float(low - 10 * (high - low)), float(high + 10 * (high - low))]
    bulk = values[values.searchsorted(bounds[0]) : values.searchsorted(bounds[1], "right")]
    span = float(high - low) or 1.0
    spread = span if len(unique) <= 2 else span * float(((bulk - low) / span).std())
    dated = draft.kind == "date" and len(unique) > 2
    return replace(
        draft,
        kind="flag" if draft.kind == "number" and list(unique[:3]) == [0, 1] else draft.kind,
        center=float(bulk.mean()),
        scale=spread,
        bounds=bounds,
        two_valued=len(unique) <= 2,
        means=_calendar(bulk, span) if dated else [],
    )


def _calendar(days: np.ndarray, span: float) -> list[tuple[str, float]]:
    """Cycles that the dates pass through at least twice. Over decades they are birthdays."""
    if span > 15 * DAYS_A_YEAR:
        return []
    wanted = {"weekend": span >= 14, "season": span >= 700, "hour": span >= 2 and (days % 1).any()}
    parts = {name: read(days) for name, read in _CALENDAR.items() if wanted[name.split()[0]]}
    return [(name, float(part.mean())) for name, part in parts.items() if part.std() > 0.05]
