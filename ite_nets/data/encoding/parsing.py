"""Numbers and dates written as text.

Each cell is read both ways: with a decimal point and a decimal comma, or day first and month
first. Cells that only one way can read are the evidence for those that both can.

Plain reading knows bare numbers and common dates. Extended reading adds units, limits, log
timestamps and a century that suits the column. Models saved by 0.3.0 keep to plain reading.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from ite_nets.data.encoding import timestamps
from ite_nets.data.encoding.amounts import NUMBER, Amounts
from ite_nets.data.encoding.cells import DASHES, MISSING_WORDS, TRUTH, is_text, key
from ite_nets.data.encoding.sentinels import is_code
from ite_nets.data.encoding.units import conversion
from ite_nets.errors import InputError

STYLES = {"number": ("point", "comma"), "date": ("dmy", "mdy")}
INFERRED_STYLES = {"thousands": "comma", "ymd": "dmy"}
"""Styles that only a whole column shows, with the style that reads its other cells."""
SECONDS_A_DAY = 86_400
SAMPLE_ROWS = 5000
MIN_AMOUNTS = 10
"""Fewer different amounts with a unit, such as 1st to 3rd class, do better as categories."""
_ANY_CENTURY = 2069
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?(z|[+-][\d:]+| [ap]m)?"
_USUAL_DATE = rf"^(\d{{4}}[/-]\d\d[/-]\d\d|\d\d?[./-]\d\d?[./-]\d{{4}})([ t]{_CLOCK})?$"
_SHORT_DATE = rf"^\d\d?[/-]\d\d?[/-]\d\d( {_CLOCK})?$"
_ACCOUNTING_ZERO = r"^[$€£¥₹] *[-\x{2013}]+$|^[-\x{2013}]+ *[$€£¥₹]$"
_DOUBTFUL = re.compile(r"(?<![\d.,])([1-9]\d{0,2})([.,])(\d{3})(?![\d.,])")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MARKS = {"point": ".", "comma": ","}
_USUAL_MISSING = pa.array(sorted(MISSING_WORDS | {word.upper() for word in MISSING_WORDS}))
_MEND = {
    "number": "which may have a decimal or a thousands separator. Set data.decimal=point or "
    "data.decimal=comma, or in Python convert the column to numbers.",
    "date": "which may have the day or the month first. Set data.dates=dmy or data.dates=mdy, "
    "or in Python convert the column with pandas.to_datetime.",
}


@dataclass
class SpellingClues:
    """What one column, met whole or in pieces, shows about its spelling."""

    kind: str
    extended: bool = True
    votes: Counter[str] = field(default_factory=Counter)
    doubtful: tuple[object, str] | None = None
    """The row and text of the first cell that the two styles read differently."""
    ungrouped: set[str] = field(default_factory=set)
    """Some numbers such as 987, which a column with three decimals would write as 987.000."""
    has_trailing_zero: bool = False
    """Whether a number such as 1.230 shows that the writer does not drop zeros."""
    short_years: set[int] = field(default_factory=set)
    outer_pairs: set[tuple[int, int]] = field(default_factory=set)

    def add(self, column: pd.Series) -> None:
        if not is_text(column):
            return
        if self.kind == "number":
            marks = {style for style, mark in _MARKS.items() if _has(column, mark)}
            # With one kind of mark, a long column shows its style in its first cells.
            if len(marks) == 1 and not self.votes:
                self._count(column.iloc[:200])
            if not marks or (self.votes.keys() == marks and len(marks) == 1 < self.votes.total()):
                return
        elif self.extended and len(column) > SAMPLE_ROWS:
            # Dates are slow to read, and a sample settles all but the most doubtful columns.
            self._count(_sample(column))
            if self.votes or self.doubtful is None:
                return
        self._count(column)

    def _count(self, column: pd.Series) -> None:
        rows, texts = _texts(column)
        if self.kind == "date" and _matches(texts, r"^(\d{4}-|$)").all():
            return
        read = _READERS[self.kind]
        if self.extended and self.kind == "date":
            self.short_years |= timestamps.short_years(texts)
            self.outer_pairs |= timestamps.outer_pairs(texts) if self.short_years else set()
            read = partial(_read_timestamps, last_year=_ANY_CENTURY)
        elif self.extended:
            texts = _without_units(texts)
        one, other = (read(texts, style) for style in STYLES[self.kind])
        for style, own, rival in zip(STYLES[self.kind], (one, other), (other, one), strict=True):
            if only := int((~np.isnan(own) & np.isnan(rival)).sum()):
                self.votes[style] += only
        differ = (one < other) | (one > other)
        if self.doubtful is None and differ.any():
            at = int(differ[rows].argmax())
            self.doubtful = column.index[at], str(column.iloc[at])
        if self.extended and self.kind == "number" and self.votes.total() <= 1:
            whole = texts.filter(_matches(texts, r"^-?[1-9]\d\d?$")).to_pylist()
            self.ungrouped.update(text for text in whole if not is_code(float(text)))
            self.has_trailing_zero |= bool(_matches(texts, r"[.,]\d\d0$").any())

    @property
    def plain_style(self) -> str | None:
        """Where nothing suggests decimal commas, 1.234 is what it seems to be."""
        plain = self.kind == "number" and self.doubtful and "," not in self.doubtful[1]
        return "point" if plain else None

    @property
    def shown_styles(self) -> set[str]:
        """What this column suggests for the file's other columns."""
        if inferred := self.inferred_style(None):
            return {"comma"} if inferred == "thousands" else set()
        return {style for style, votes in self.votes.items() if votes > 0.05 * self.votes.total()}

    @property
    def _may_show_thousands(self) -> bool:
        """Whether 1.234 stands beside 987, and at most one odd cell says otherwise."""
        return bool(self.plain_style and self.ungrouped and self.votes.total() <= 1)

    def inferred_style(self, trained: str | None) -> str | None:
        """The style that the column shows as a whole, or that it showed in training."""
        if self.kind == "date":
            shown = trained == "ymd" or timestamps.starts_with_year(self.outer_pairs)
            return "ymd" if shown and self.outer_pairs else None
        shown = self._may_show_thousands and self.has_trailing_zero and len(self.ungrouped) > 2
        return "thousands" if shown or (trained == "thousands" and not self.votes) else None

    def settle(self, name: object, likely: str | None, chosen: str | None = None) -> str | None:
        """The style that the cells show, else the user's choice, else the likely one."""
        if self._may_show_thousands and chosen:
            return chosen
        if not chosen and (inferred := self.inferred_style(likely)):
            return inferred
        if len(self.votes) == 1:
            return next(iter(self.votes))
        if self._may_show_thousands and likely == "point":
            likely = None
        if self.doubtful is None or chosen or (likely and not self.votes):
            return chosen or likely
        if not self.votes and self.has_trailing_zero and len(self.ungrouped) > 2:
            return "point"  # 1,230 beside 987. With points, it would have been inferred above.
        for style, votes in self.votes.items():
            if self.votes.total() - votes <= min(2, votes / 20):  # The rest are odd cells.
                return style
        row, text = self.doubtful
        raise InputError(f"Column {name!r} holds {text!r} in row {row}, {_MEND[self.kind]}")

    def last_year(self, name: object, style: str | None) -> int:
        """The latest year that two digits may stand for."""
        years = {first for first, _ in self.outer_pairs} if style == "ymd" else self.short_years
        return timestamps.last_year_for_short(str(name), years)


def style_of(
    column: pd.Series, kind: str, fallback: str | None = None, extended: bool = True
) -> str | None:
    """The style of a column that comes with no file around it."""
    if kind == "flag":
        return None
    clues = SpellingClues(kind, extended)
    clues.add(column)
    return clues.settle(column.name, fallback or clues.plain_style)


def last_year_of(column: pd.Series, style: str | None) -> int:
    clues = SpellingClues("date")
    clues.add(_sample(column))
    return clues.last_year(column.name, style)


def kind_of(column: pd.Series) -> str:
    """Whether the column holds a "number", a "date", a yes-or-no "flag" or other "text"."""
    if not is_text(column):
        return {"M": "date", "b": "flag"}.get(column.dtype.kind, "number")
    if isinstance(column.dtype, pd.CategoricalDtype) or infer_dtype(column) == "bytes":
        return "text"
    whole, column = column, _sample(column)
    if _holds_codes(column) or _holds_versions(column):
        return "text"
    if _cast(column, "point") is not None:
        return "number"
    texts, cells = _tally(column)
    words = texts.to_pylist()
    if set(words) <= TRUTH.keys() and words != ["f"]:
        return "flag" if set(words) - {"0", "1"} else "number"
    if len(set(words) & TRUTH.keys() - {"0", "1"}) > 1 and _is_flag_with_slips(whole):
        return "flag"
    if mixed_units(column):
        return "text"
    if len(texts) < 30 and _matches(texts, r"^(\d\.\d\d?|\d\d\.\d)\.\d\d$").mean() > 0.5:
        return "text"  # A few such as 3.9.13 are versions, not dates.
    if timestamps.starts_with_year(timestamps.outer_pairs(texts)):
        texts = timestamps.day_first(texts)
    readers = _READERS | {"date": partial(_read_timestamps, last_year=_ANY_CENTURY)}
    for kind, styles in STYLES.items():
        read = ~np.isnan(np.fmax(*(readers[kind](texts, style) for style in styles)))
        mostly = cells[read].sum() >= 0.98 * cells.sum() or _are_slips(cells, ~read)
        if mostly or read.sum() >= max(MIN_AMOUNTS, 0.8 * len(texts)):
            return kind
    if not _may_be_amounts(texts):
        return "text"
    read = ~np.isnan(_cut(texts, "point").values(unit_of(column)))
    mostly = cells[read].sum() >= 0.98 * cells.sum() or read.mean() >= 0.8
    return "number" if mostly and read.sum() >= MIN_AMOUNTS else "text"


def _may_be_amounts(texts: pa.Array) -> bool:
    """A quick look at some distinct texts, which rules out plain numbers, labels and prose."""
    if len(texts) < MIN_AMOUNTS or not _matches(texts, r"\d.*[^\d.,]|^[^\d+.-].*\d").any():
        return False
    some = texts[:100]
    return bool(_cut(some, "point").units(np.ones(len(some))).total() >= len(some) / 2)


def _is_flag_with_slips(column: pd.Series) -> bool:
    """Of the whole column, since a sample would make a rare third answer look like a slip."""
    texts, cells = _tally(column)
    return _are_slips(cells, ~_among(texts, frozenset(TRUTH)))


def _are_slips(cells: np.ndarray, odd: np.ndarray) -> bool:
    """Whether the odd texts are typing errors, which hardly repeat, rather than levels."""
    few = cells[odd].sum() <= max(1, 0.02 * cells.sum())
    return bool(few and cells[odd].max(initial=0) <= 2 and cells[~odd].sum() >= 5)


def _holds_codes(column: pd.Series) -> bool:
    """Leading zeros mark codes, such as postcodes, as do more digits than a float holds."""
    texts = _arrow(column).drop_null()
    marked = np.count_nonzero(_matches(texts, r"^\s*(0\d{2,}|\d{17,})\s*$"))
    if marked <= 1:
        return bool(marked) and len(texts) <= 5
    widths = pc.unique(pc.utf8_length(pc.utf8_trim_whitespace(texts)))
    return bool(len(widths) == 1 or marked > 0.01 * len(texts))


def _holds_versions(column: pd.Series) -> bool:
    """Whether 2.1 and 2.10 both recur among a few values, which no writer of numbers does."""
    if pc.count_distinct(_arrow(column)).as_py() > 50:
        return False
    texts, cells = _tally(column)
    recurring = set(texts.filter(cells > 1).to_pylist())
    return any(re.fullmatch(r"\d+\.10", text) and key(text) in recurring for text in recurring)


def unit_of(column: pd.Series) -> str:
    """The unit of a column of amounts; "" if it has none."""
    if not is_text(column):
        return "s" if column.dtype.kind == "m" else ""
    column = _sample(column)
    if _cast(column, "point") is not None:
        return ""
    texts, cells = _tally(column)
    capital_m = bool(_matches(_arrow(column).drop_null(), r"\dM\s*$").any())
    return _cut(texts, "point").main_unit(cells, capital_m)


def mixed_units(column: pd.Series) -> tuple[str, str] | None:
    """Two cells of a column of amounts whose units do not convert, such as kr and EUR."""
    if not is_text(column) or infer_dtype(column) == "bytes":
        return None
    column = _sample(column)
    texts, cells = _tally(column)
    if not _may_be_amounts(texts):
        return None
    amounts, unit = _cut(texts, "point"), unit_of(column)
    if (rival := amounts.rival_unit(unit, cells)) is None:
        return None
    usual = int((~np.isnan(amounts.values(unit))).argmax())
    return texts[usual].as_py(), texts[rival].as_py()


def limits_of(column: pd.Series, style: str | None, unit: str) -> Counter[tuple[str, float]]:
    """How many cells give only a limit, for each limit, such as ("<", 5.0)."""
    if not is_text(column) or _cast(column, style) is not None:
        return Counter()
    texts, cells = _tally(column)
    limited = _matches(texts, r"[<>≤≥+]|less|more|fewer|under|over|above|below|up|at |er$")
    return _cut(texts.filter(limited), style).limits(unit, cells[limited])


def dashes(column: pd.Series, values: np.ndarray) -> np.ndarray:
    """(rows,) whether the cell is a dash, given the `values` that were read from the column."""
    found = np.zeros(len(column), dtype=bool)
    if is_text(column) and (unread := np.isnan(values)).any():
        rows, texts = _texts(column[unread])
        found[unread] = _among(texts, DASHES)[rows]
    return found


def _tally(column: pd.Series) -> tuple[pa.Array, np.ndarray]:
    """The distinct texts that are not missing values, and how many cells hold each."""
    rows, texts = _texts(column)
    merged = pc.dictionary_encode(texts)
    cells = np.bincount(merged.indices.to_numpy()[rows], minlength=len(merged.dictionary))
    filled = ~_among(merged.dictionary, MISSING_WORDS)
    return merged.dictionary.filter(filled), cells[filled]


def _sample(column: pd.Series, rows: int = SAMPLE_ROWS) -> pd.Series:
    """Filled cells at random, since evenly spaced ones can fall in step with a panel's layout."""
    if len(column) <= rows:
        return column
    # A mask, as taking by position would first join Arrow's chunks.
    chosen = column.notna().to_numpy(copy=True)
    if (filled := np.count_nonzero(chosen)) > rows:
        picks = np.random.default_rng(0).integers(len(column), size=rows * len(column) // filled)
        picked = np.zeros(len(column), dtype=bool)
        picked[picks] = True
        chosen &= picked
    return column[chosen]


def quantities(
    column: pd.Series,
    kind: str,
    style: str | None,
    unit: str | None = None,
    last_year: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Float64 values (days since 1970 for dates) with NaN if missing, and the unreadable cells.

    A `unit` for numbers, or the `last_year` that two digits stand for, extends the reading.
    """
    nothing = np.zeros(len(column), dtype=bool)
    if not is_text(column):
        if (column.dtype.kind == "M") != (kind == "date"):
            return quantities(column.astype(str).mask(column.isna()), kind, style, unit, last_year)
        if kind == "date":
            return _days(column), nothing
        if column.dtype.kind == "m":
            factor, _ = conversion("s", unit or "s") or (1.0, 0.0)
            return factor * column.dt.total_seconds().to_numpy(float, na_value=np.nan), nothing
        if isinstance(column.dtype, np.dtype):
            return column.to_numpy(dtype=np.float64), nothing
        return column.to_numpy(dtype=np.float64, na_value=np.nan), nothing
    is_year_first = style == "ymd"
    style = INFERRED_STYLES.get(style or "", style)
    if kind != "date" and (plain := _cast(column, style)) is not None:
        return plain, nothing
    rows, texts = _texts(column)
    family = "date" if kind == "date" else "number"
    read = _READERS[family]
    if kind == "date" and last_year is not None:
        texts = timestamps.day_first(texts) if is_year_first else texts
        read = partial(_read_timestamps, last_year=last_year)
    values = _read_either_way(texts, read, family, style)
    if kind == "flag":
        values = np.array([TRUTH.get(t, v) for t, v in zip(texts.to_pylist(), values, strict=True)])
    unread = np.isnan(values) & ~_among(texts, MISSING_WORDS)
    if kind == "number" and unit is not None and unread.any():
        rest = texts.filter(unread)
        amounts = _cut(rest, style).values(unit)
        values[unread] = np.where(_matches(rest, _ACCOUNTING_ZERO), 0.0, amounts)
    return values[rows], (unread & np.isnan(values))[rows]


def _read_either_way(
    texts: pa.Array, read: Callable[[pa.Array, str], np.ndarray], family: str, style: str | None
) -> np.ndarray:
    """In the given style, and what it cannot read in the other."""
    first, second = sorted(STYLES[family], key=lambda other: other != style)
    values = read(texts, first)
    unread = np.isnan(values)
    values[unread] = read(texts.filter(unread), second)
    return values


def _cut(texts: pa.Array, style: str | None) -> Amounts:
    style = INFERRED_STYLES.get(style or "", style)

    def read(bare: list[str]) -> np.ndarray:
        return _read_either_way(pa.array(bare, pa.string()), _read_numbers, "number", style)

    return Amounts.cut(texts.to_pylist(), read)


def _without_units(texts: pa.Array) -> pa.Array:
    """Each text that has one number, as that number."""
    if not _matches(texts, r"[^\d.,-]").any():
        return texts
    return _rewrite(texts, {rf"^[^\d.,]*(?:[a-z]\. ?)?({NUMBER})(?:[^\d.,]\D*[23]?)?$": r"\1"})


def respell(
    column: pd.Series,
    kind: str,
    style: str | None,
    last_year: int | None = None,
    keep_dashes: bool = False,
) -> pd.Series:
    """Text as numbers or dates. Other cells stay as text, for the encoder to read or report."""
    values, as_text = quantities(column, kind, style, last_year=last_year)
    if keep_dashes:
        as_text = as_text | dashes(column, values)
    typed = pd.Series(values, index=column.index, name=column.name)
    if kind == "date":
        typed = pd.to_datetime((typed * SECONDS_A_DAY).round(), unit="s")
    if not as_text.any():
        return typed
    if kind == "date":
        return typed.astype(str).astype(object).mask(typed.isna()).mask(as_text, column)
    spelled = typed.map(_beyond_doubt, na_action="ignore").to_numpy(object, copy=True)
    rows, texts = pd.factorize(column[as_text])
    settled = [_DOUBTFUL.sub(partial(_settled, style=style), text) for text in map(str, texts)]
    spelled[as_text] = np.array(settled, dtype=object)[rows]
    return pd.Series(spelled, index=column.index, name=column.name, dtype=object)


def _settled(number: re.Match[str], style: str | None) -> str:
    """The number in `1,234 kg`, spelled so that it needs no style."""
    if style is None:
        return number[0]
    before, mark, after = number.groups()
    is_decimal = mark == _MARKS[INFERRED_STYLES.get(style, style)]
    return f"{before}.{after}0" if is_decimal else before + after


def _arrow(column: pd.Series) -> pa.ChunkedArray:
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype("string[pyarrow]")
    text = pa.array(column, from_pandas=True)
    return text if isinstance(text, pa.ChunkedArray) else pa.chunked_array([text])


def _beyond_doubt(number: float) -> str:
    """With too many decimals for the point to be taken for a thousands separator."""
    return np.format_float_positional(number, min_digits=4)


def _cast(column: pd.Series, style: str | None) -> np.ndarray | None:
    """The fast path, for text that holds only plain numbers and the usual words for none."""
    style = INFERRED_STYLES.get(style or "", style)
    if style == "comma" and _has(column, "."):
        return None
    text = _arrow(column)
    if style == "comma":
        text = pc.replace_substring(text, ",", ".")
    for with_missing in (False, True):
        with suppress(pa.ArrowInvalid):
            for part in (text[:100], text):  # Failing casts are slow, so fail on a few cells.
                part = (
                    pc.if_else(pc.is_in(part, _USUAL_MISSING), None, part) if with_missing else part
                )
                numbers = pc.cast(part, pa.float64())
            return numbers.to_numpy(zero_copy_only=False)
    return None


def _has(column: pd.Series, mark: str) -> bool:
    """Searches whole buffers, so a slice may answer for its neighbours too."""
    buffers = (chunk.buffers()[2] for chunk in _arrow(column).chunks)
    return any(buffer and mark.encode() in buffer.to_pybytes() for buffer in buffers)


def _texts(column: pd.Series) -> tuple[np.ndarray, pa.Array]:
    """Each row's position among the distinct texts, and those texts trimmed and in lower case."""
    coded = pc.dictionary_encode(_arrow(column).fill_null("").combine_chunks())
    texts = pc.utf8_normalize(coded.dictionary, "NFKC")
    return coded.indices.to_numpy(), pc.utf8_lower(pc.utf8_trim_whitespace(texts))


def _among(texts: pa.Array, words: frozenset[str]) -> np.ndarray:
    return pc.is_in(texts, pa.array(sorted(words))).to_numpy(zero_copy_only=False)


def _rewrite(texts: pa.Array, rules: Mapping[str, str]) -> pa.Array:
    for pattern, replacement in rules.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _matches(texts: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def _only(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)


def _read_numbers(texts: pa.Array, style: str) -> np.ndarray:
    mark, group = (r"\.", "[, '\u2019]") if style == "point" else (",", "[. '\u2019]")
    percent = pc.ends_with(texts, "%").to_numpy(zero_copy_only=False)
    texts = _rewrite(
        texts,
        {
            r"^'|\s*[$€£¥₹%]\s*|^(usd|eur|gbp|chf) ?| ?(usd|eur|gbp|chf)$": "",
            r"^\((.*)\)$|^[\x{2212}\x{2013}](.*)$|^(\d[\d.,]*)-$": r"-\1\2\3",
        },
    )
    whole = rf"\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}"
    texts = _only(texts, rf"^[+-]?((({whole})({mark}\d*)?|{mark}\d+)(e[+-]?\d+)?|inf|infinity)$")
    texts = _rewrite(texts, {rf"{group}|^\+": "", mark: "."})
    values = pc.cast(texts, pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(percent, values / 100, values)


def _read_dates(texts: pa.Array, style: str) -> np.ndarray:
    order = r"\3-\2-\1\4" if style == "dmy" else r"\3-\1-\2\4"
    texts = _rewrite(
        texts,
        {
            r"^(\d\d?[/-]\d\d?[/-]|\d\d\.\d\d\.)([0-6]\d)($| )": r"\120\2\3",
            r"^(\d\d?[/-]\d\d?[/-]|\d\d\.\d\d\.)([7-9]\d)($| )": r"\119\2\3",
            r"^(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{4}),?($| )": order,
            r"^(\d{4})[./](\d\d?)[./](\d\d?)": r"\1-\2-\3",
            r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:\.0)?$": r"\1-\2-\3",
        },
    )
    numeric = r"^[12]\d{3}-(0[1-9]$|1[0-2]$|(0?[1-9]|1[0-2])-\d\d?($|[ t]\d))"
    worded = rf"^([a-z]+,? )?(\d\d?\w*\W* ?{_MONTH}\W*\d\d|{_MONTH}\W+(\d\d?\w*\W+)?\d{{4}})"
    dated = pc.utf8_upper(_only(texts, f"{numeric}|{worded}")).to_pandas()
    days = _days(pd.to_datetime(dated, format="ISO8601", errors="coerce", utc=True))
    if (rest := np.isnan(days) & dated.notna().to_numpy()).any():
        days[rest] = _days(pd.to_datetime(dated[rest], format="mixed", errors="coerce", utc=True))
    return days


def _read_timestamps(texts: pa.Array, style: str, last_year: int) -> np.ndarray:
    days = np.full(len(texts), np.nan)
    if (is_usual := _matches(texts, _USUAL_DATE)).any():
        days[is_usual] = _read_dates(texts.filter(is_usual), style)
    if (is_short := _matches(texts, _SHORT_DATE)).any():
        in_full = timestamps.with_centuries(texts.filter(is_short), last_year)
        days[is_short] = _read_dates(in_full, style)
    if (rest := ~is_usual & ~is_short & _matches(texts, rf"\d\D+\d|{_MONTH}.*\d|^\d{{8}}")).any():
        regular = _rewrite(texts.filter(rest), timestamps.LOG_RULES)
        regular = timestamps.with_centuries(regular, last_year)
        found = np.full(len(regular), np.nan)
        for spelling in ("%d %b %Y %H:%M:%S %z", "%d %b %Y %H:%M:%S"):  # Quicker than guessing.
            parsed = pd.to_datetime(regular.to_pandas(), format=spelling, errors="coerce", utc=True)
            found = np.fmax(found, _days(parsed))
        found[np.isnan(found)] = _read_dates(regular.filter(np.isnan(found)), style)
        days[rest] = found
    return days


def _days(column: pd.Series) -> np.ndarray:
    moments = pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy("datetime64[s]")
    return np.where(np.isnat(moments), np.nan, moments.astype(np.int64) / SECONDS_A_DAY)


_READERS: dict[str, Callable[[pa.Array, str], np.ndarray]] = {
    "number": _read_numbers,
    "date": _read_dates,
}
