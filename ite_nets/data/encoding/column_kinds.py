"""How one column becomes features: as a quantity, as indicators, or as codes to embed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ite_nets.data.binning import distinct_values
from ite_nets.data.encoding.cells import distinct, label_finder, option, refuse
from ite_nets.data.encoding.identifiers import (
    are_measurements,
    labels_rows,
    names_a_person,
    names_codes,
    numbers_rows,
    rarely_repeats,
)
from ite_nets.data.encoding.parsing import (
    kind_of,
    last_year_of,
    limits_of,
    mixed_units,
    quantities,
    style_of,
    unit_of,
)
from ite_nets.data.encoding.sentinels import MIN_HEAP, find_sentinels
from ite_nets.data.encoding.timestamps import last_year_for
from ite_nets.data.encoding.units import TIME_OF_DAY
from ite_nets.errors import InputError

MAX_LIMITS = 4
MAX_INDICATORS = 32
DAYS_A_YEAR = 365.2425

_CALENDAR: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "weekend": lambda days: ((days + 3) % 7 >= 5).astype(float),
    "season sine": lambda days: np.sin(2 * np.pi * days / DAYS_A_YEAR),
    "season cosine": lambda days: np.cos(2 * np.pi * days / DAYS_A_YEAR),
    "hour sine": lambda days: np.sin(2 * np.pi * days),
    "hour cosine": lambda days: np.cos(2 * np.pi * days),
}
_CLOCK: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "clock sine": lambda hours: np.sin(2 * np.pi * hours / 24),
    "clock cosine": lambda hours: np.cos(2 * np.pi * hours / 24),
}
_COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "=": np.equal,
}


def comparison(part: str) -> tuple[str, float] | None:
    """The sign and the number of a quantity's indicator, such as `< 5` or `= -99`."""
    sign, _, number = part.partition(" ")
    return (sign, float(number)) if sign in _COMPARISONS else None


def _derived(part: str, values: np.ndarray) -> np.ndarray:
    if compared := comparison(part):
        return _COMPARISONS[compared[0]](values, compared[1]).astype(float)
    return (_CALENDAR | _CLOCK)[part](values)


class Feature(NamedTuple):
    name: str
    numeric: bool = False
    levels: int = 0


MIN_TO_DOUBT = 10
"""Unreadable cells, with none readable, that mean a wrong column rather than a few typos."""


class Cells(NamedTuple):
    """A column once read: quantities, or positions among `keys`."""

    values: np.ndarray
    missing: np.ndarray
    unreadable: np.ndarray
    keys: list[str]

    def take(self, rows: np.ndarray | slice) -> "Cells":
        return Cells(self.values[rows], self.missing[rows], self.unreadable[rows], self.keys)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.missing.nbytes + self.unreadable.nbytes

    def counts(self) -> dict[str, int]:
        """Rows of each level that occurs, in an order that does not depend on the rows'."""
        counts = np.bincount(self.values[~self.missing], minlength=len(self.keys)).tolist()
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
    """The levels, cycles, limits or sentinels that have a feature, with their training means."""
    gap_rate: float = 0.0
    unit: str | None = None
    """What amounts are converted to; "" for plain numbers. With None, units are unreadable."""
    last_year: int | None = None
    """The latest year that two digits stand for. With None, log timestamps are unreadable."""
    sentinels: list[float] = field(default_factory=list)
    """Numbers such as -99 that lay far from the rest, and count as missing values."""

    @property
    def reads_extended(self) -> bool:
        """False for the quantities of a model that 0.3.0 saved."""
        return self.unit is not None or self.last_year is not None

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
        values, unreadable = self.parse(column)
        mend = f"Correct it, or list it under {option('missing')} to treat it as a gap."
        refuse(column, np.isinf(values), mend)
        if np.isnan(values).all() and unreadable.sum() >= max(len(values) / 2, MIN_TO_DOUBT):
            refuse(column, unreadable, f"The model needs a {self.kind}, and no row has one.")
        missing = np.isnan(values)
        if self.sentinels:
            missing |= np.isin(values, self.sentinels)
        return Cells(values, missing, unreadable, [])

    def parse(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """A quantity's values, with NaN where there is none, and its unreadable cells."""
        style = style_of(column, self.kind, self.style, self.reads_extended)
        return quantities(column, self.kind, style, self.unit, self.last_year)

    def reads_row_by_row(self, column: pd.Series) -> bool:
        """Whether each cell speaks for itself. Text needs its whole column, for style or levels."""
        return self.is_quantity and column.dtype.kind in ("M" if self.kind == "date" else "biuf")

    def coded(self, cells: Cells) -> Cells:
        """With levels as this column's codes, of which 0 is unknown."""
        if self.is_quantity:
            return cells
        places = map(label_finder(self.keys), cells.keys)
        codes = np.array([*(0 if at is None else at + 1 for at in places), 0], dtype=np.int32)
        return cells._replace(values=codes[cells.values], keys=[])

    def encode(self, cells: Cells, out: np.ndarray) -> Iterator[tuple[str, int]]:
        """Fill `out`, (features, rows), from `coded` cells, and count what training never met."""
        if self.is_quantity:
            values = cells.values.clip(self.bounds[0], self.bounds[1])
            clipped = (values != cells.values) & ~cells.missing
            yield "extreme values clipped", int(np.count_nonzero(clipped))
            yield "unreadable cells", int(np.count_nonzero(cells.unreadable))
            values -= self.center
            out[0] = np.divide(values, self.scale, out=values)
            if self.means:
                at, unique = pd.factorize(cells.values, use_na_sentinel=False)
                for j, (part, mean) in enumerate(self.means, start=1):
                    out[j] = (_derived(part, unique) - mean)[at]
            unknown = cells.missing
        else:
            codes = cells.values
            unknown = codes == 0
            what = "unseen or rare levels" if self.kind == "codes" else "unseen levels"
            yield what, int(np.count_nonzero(unknown & ~cells.missing))
            if self.kind == "codes":
                out[0] = codes
            for j, (level, mean) in enumerate(self.means):
                np.subtract(codes == self.keys.index(level) + 1, np.float32(mean), out=out[j])
        if unknown.any():
            out[:, np.flatnonzero(unknown)] = 0
            for j, (part, mean) in enumerate(self.means if self.sentinels else [], start=1):
                if part.startswith("="):  # These tell the kinds of missing value apart.
                    out[j] = _derived(part, cells.values) - mean
        if not self.gap_rate:
            yield "new gaps", int(np.count_nonzero(cells.missing & ~cells.unreadable))
        elif self.kind != "codes":
            np.subtract(cells.missing, np.float32(self.gap_rate), out=out[-1])

    def extended(self, cells: Cells) -> Self:
        """With the levels and missing values of new training rows added, and all else kept."""
        grown = replace(self, gap_rate=self.gap_rate or float(cells.missing.mean()))
        if self.is_quantity:
            return grown
        find, counts = label_finder(self.keys), cells.counts()
        known = {level: None if (at := find(level)) is None else self.keys[at] for level in counts}
        # 2.10 is the known level 2.1, unless these rows have both.
        new = [
            level for level, own in known.items() if own is None or (own != level and own in counts)
        ]
        if self.kind == "codes":
            # A level met once would only let its embedding memorise that row.
            return replace(grown, keys=self.keys + [level for level in new if counts[level] > 1])
        new = sorted(sorted(new, key=lambda level: -counts[level])[:MAX_INDICATORS])
        shown = new if self.keys or len(new) > 2 else new[1:]
        means = [(level, counts[level] / sum(counts.values())) for level in shown]
        return replace(grown, keys=self.keys + new, means=self.means + means)


def learn_column(
    column: pd.Series, rows: np.ndarray | slice, categorical: bool, named: bool = False
) -> tuple[Column, Cells] | str:
    """The encoding that the given rows call for and all the cells, or why there is none.

    A column that the user `named` as a feature is never taken for the rows' names.
    """
    trained = column if isinstance(rows, slice) else column[rows]
    kind = "text" if categorical else kind_of(trained)
    if kind != "text" and (learned := _learn_quantity(column, rows, kind, named)):
        return learned
    if not categorical:
        refuse_mixed_units(trained, f"Or leave it out, or name it in {option('categorical')}.")
    name = str(column.name)
    cells = Column(name, "category").read(column)
    training = cells.take(rows)
    counts = training.counts()
    if not counts:
        return "empty"
    if not categorical and len(counts) > 2 and names_a_person(name):
        return "an identifier"
    # Unread measurements tie by rounding, and as levels would lose most of what they say.
    is_thin = len(counts) > max(MAX_INDICATORS, sum(counts.values()) / 2)
    is_unique = rarely_repeats(sum(counts.values()), len(counts))
    if not categorical and (is_unique or (is_thin and are_measurements(list(counts)))):
        return _learn_unique_text(column, rows, counts, named)
    if len(counts) == 1 and not training.missing.any():
        return "constant"
    levels = Column(name, "codes" if len(counts) > MAX_INDICATORS else "category")
    levels = levels.extended(training)
    return (levels, cells) if levels.keys else "an identifier"


def refuse_mixed_units(column: pd.Series, other_answers: str = "") -> None:
    if examples := mixed_units(column):
        raise InputError(
            f"Column {column.name!r} holds {examples[0]!r} and {examples[1]!r}, and one unit does "
            f"not convert to the other. Write it in a single unit. {other_answers}".strip()
        )


def _learn_unique_text(
    column: pd.Series, rows: np.ndarray | slice, counts: dict[str, int], named: bool
) -> tuple[Column, Cells] | str:
    """Text that differs in nearly every row, so that its levels can teach nothing."""
    name, texts = str(column.name), list(counts)
    is_sparse = 2 * sum(counts.values()) < len(column)
    if not named and (is_sparse or labels_rows(name, texts)):
        return "an identifier"
    # Leading zeros pad amounts too.
    if sum(text.isdecimal() for text in texts) >= 0.9 * len(texts):
        return _learn_quantity(column, rows, "number", named) or "an identifier"
    row, example = next(column.dropna().items())
    raise InputError(
        f"Column {name!r} holds text that differs in most rows, such as {example!r} in row "
        f"{row}, and is no number, amount or date. If it measures something, write it as numbers "
        "or as a few groups. If it does not, leave it out: set data.exclude, or in Python drop it "
        f"from X. If its values are labels that recur, name it in {option('categorical')}."
    )


def _learn_quantity(
    column: pd.Series, rows: np.ndarray | slice, kind: str, named: bool
) -> tuple[Column, Cells] | str | None:
    """None if the numbers are labels."""
    name, style = str(column.name), style_of(column, kind)
    draft = Column(name, kind, style)
    if kind == "number":
        draft = replace(draft, unit=unit_of(column))
    elif kind == "date":
        draft = replace(draft, last_year=last_year_of(column, style))
    cells = draft.read(column)
    training = cells.take(rows)
    values = np.sort(training.values[~training.missing])
    if not len(values):
        return "empty"
    unique = distinct_values(values)
    if len(unique) == 1 and not training.missing.any():
        return "constant"
    if kind == "number" and len(unique) > 2 and (unique == unique.round()).all():
        if names_a_person(name) or (not named and numbers_rows(name, len(values), unique)):
            return "an identifier"
        if names_codes(name) and not rarely_repeats(len(values), len(unique)):
            return None
    sentinels = find_sentinels(name, values, unique) if kind == "number" else []
    if sentinels:
        values, unique = (each[~np.isin(each, sentinels)] for each in (values, unique))
        cells = cells._replace(missing=cells.missing | np.isin(cells.values, sentinels))
        training = cells.take(rows)
    learned = replace(_scaled(draft, values, unique), sentinels=sentinels)
    if kind == "date":
        learned = replace(learned, last_year=last_year_for(name, values[0], values[-1]))
    elif not learned.two_valued:
        learned = replace(learned, means=_amount_parts(learned, column, values))
    marks = _sentinel_parts(sentinels, training)
    return replace(learned, means=learned.means + marks).extended(training), cells


def _amount_parts(
    learned: Column, column: pd.Series, values: np.ndarray
) -> list[tuple[str, float]]:
    """The daily cycle of a time of day, and an indicator for each limit such as `<5`.

    How far a value lies beyond its limit is unknown, so such rows get a level of their own.
    """
    parts = list(_CLOCK) if learned.unit == TIME_OF_DAY and np.ptp(values) > 12 else []
    limits = limits_of(column, learned.style, learned.unit or "").most_common(MAX_LIMITS)
    parts += sorted(_part(sign, limit) for (sign, limit), cells in limits if cells >= MIN_HEAP)
    derived = {part: _derived(part, values) for part in parts}
    return [(part, float(each.mean())) for part, each in derived.items() if np.ptp(each) > 0]


def _sentinel_parts(sentinels: list[float], training: Cells) -> list[tuple[str, float]]:
    """An indicator for each sentinel that the indicator of missing values does not single out."""
    if not sentinels:
        return []
    marked = sentinels if np.isnan(training.values).any() else sentinels[1:]
    return [(_part("=", code), float((training.values == code).mean())) for code in marked]


def _part(sign: str, number: float) -> str:
    return f"{sign} {np.format_float_positional(number, trim='-')}"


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
