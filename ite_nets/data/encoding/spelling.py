"""Numbers and dates written as text.

Each cell is read both ways: with a decimal point and a decimal comma, or day first and month
first. Cells that only one way can read are the evidence for those that both can.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from ite_nets.data.encoding.cells import GAP_WORDS, TRUTH, is_text
from ite_nets.errors import InputError

STYLES = {"number": ("point", "comma"), "date": ("dmy", "mdy")}
SECONDS_A_DAY = 86_400
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MARKS = {"point": ".", "comma": ","}
_USUAL_GAPS = pa.array(sorted(GAP_WORDS | {word.upper() for word in GAP_WORDS}))
_MEND = {
    "number": "which may have a decimal or a thousands separator. Set data.decimal=point or "
    "data.decimal=comma, or in Python convert the column to numbers.",
    "date": "which may have the day or the month first. Set data.dates=dmy or data.dates=mdy, "
    "or in Python convert the column with pandas.to_datetime.",
}


@dataclass
class Evidence:
    """What one column, met whole or in pieces, shows about its spelling."""

    kind: str
    votes: Counter[str] = field(default_factory=Counter)
    doubtful: tuple[object, str] | None = None
    """The row and text of the first cell that the two styles read differently."""

    def add(self, column: pd.Series) -> None:
        if not is_text(column):
            return
        if self.kind == "number":
            marks = {style for style, mark in _MARKS.items() if _has(column, mark)}
            # With one kind of mark, a long column shows its style in its first cells.
            if len(marks) == 1 and not self.votes:
                self._count(column.iloc[:200])
            if not marks or (len(marks) == 1 and self.votes.keys() == marks):
                return
        self._count(column)

    def _count(self, column: pd.Series) -> None:
        rows, texts = _texts(column)
        one, other = (_READERS[self.kind](texts, style) for style in STYLES[self.kind])
        for style, own, rival in zip(STYLES[self.kind], (one, other), (other, one), strict=True):
            if only := int((~np.isnan(own) & np.isnan(rival)).sum()):
                self.votes[style] += only
        differ = (one < other) | (one > other)
        if self.doubtful is None and differ.any():
            at = int(differ[rows].argmax())
            self.doubtful = column.index[at], str(column.iloc[at])

    @property
    def plain_style(self) -> str | None:
        """Where nothing suggests decimal commas, 1.234 is what it seems to be."""
        plain = self.kind == "number" and self.doubtful and "," not in self.doubtful[1]
        return "point" if plain else None

    def settle(self, name: object, likely: str | None, chosen: str | None = None) -> str | None:
        """The style that the cells show, else the user's choice, else the likely one."""
        if len(self.votes) == 1:
            return next(iter(self.votes))
        if self.doubtful is None or chosen or (likely and not self.votes):
            return chosen or likely
        row, text = self.doubtful
        raise InputError(f"Column {name!r} holds {text!r} in row {row}, {_MEND[self.kind]}")


def style_of(column: pd.Series, kind: str, fallback: str | None = None) -> str | None:
    """The style of a column that comes with no file around it."""
    if kind == "flag":
        return None
    evidence = Evidence(kind)
    evidence.add(column)
    return evidence.settle(column.name, fallback or evidence.plain_style)


def kind_of(column: pd.Series) -> str:
    """Whether the column holds a "number", a "date", a yes-or-no "flag" or other "text"."""
    if not is_text(column):
        return {"M": "date", "b": "flag"}.get(column.dtype.kind, "number")
    if isinstance(column.dtype, pd.CategoricalDtype) or infer_dtype(column) == "bytes":
        return "text"
    # Random rows, since evenly spaced ones can fall in step with a panel's layout.
    if len(column) > 5000:
        column = _sample(column, 5000)
    # Leading zeros mark codes, such as postcodes, as do more digits than a float holds.
    if pc.any(pc.match_substring_regex(_arrow(column), r"^\s*(0\d{2,}|\d{17,})\s*$")).as_py():
        return "text"
    if _cast(column, "point") is not None:
        return "number"
    rows, texts = _texts(column)
    filled = ~_among(texts, GAP_WORDS)
    words = set(texts.filter(filled).to_pylist())
    if words <= TRUTH.keys() and words != {"f"}:
        return "flag" if words - {"0", "1"} else "number"
    cells = np.bincount(rows, minlength=len(texts))
    for kind, styles in STYLES.items():
        read = ~np.isnan(np.fmax(*(_READERS[kind](texts, style) for style in styles)))
        varied = read.sum() >= max(10, 0.8 * filled.sum())
        if varied or cells[read].sum() >= 0.98 * cells[filled].sum():
            return kind
    return "text"


def _sample(column: pd.Series, rows: int) -> pd.Series:
    """Filled cells at random. A mask, as taking by position would first join Arrow's chunks."""
    chosen = column.notna().to_numpy(copy=True)
    if (filled := np.count_nonzero(chosen)) > rows:
        picks = np.random.default_rng(0).integers(len(column), size=rows * len(column) // filled)
        picked = np.zeros(len(column), dtype=bool)
        picked[picks] = True
        chosen &= picked
    return column[chosen]


def quantities(column: pd.Series, kind: str, style: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Float64 values (days since 1970 for dates) with NaN gaps, and the unreadable cells."""
    nothing = np.zeros(len(column), dtype=bool)
    if not is_text(column):
        if (column.dtype.kind == "M") != (kind == "date"):
            return quantities(column.astype(str).mask(column.isna()), kind, style)
        if kind == "date":
            return _days(column), nothing
        if column.dtype.kind == "m":
            return column.dt.total_seconds().to_numpy(float, na_value=np.nan), nothing
        if isinstance(column.dtype, np.dtype):
            return column.to_numpy(dtype=np.float64), nothing
        return column.to_numpy(dtype=np.float64, na_value=np.nan), nothing
    if kind != "date" and (plain := _cast(column, style)) is not None:
        return plain, nothing
    rows, texts = _texts(column)
    family = "date" if kind == "date" else "number"
    first, second = sorted(STYLES[family], key=lambda other: other != style)
    values = _READERS[family](texts, first)
    unread = np.isnan(values)
    values[unread] = _READERS[family](texts.filter(unread), second)
    if kind == "flag":
        values = np.array([TRUTH.get(t, v) for t, v in zip(texts.to_pylist(), values, strict=True)])
    return values[rows], (np.isnan(values) & ~_among(texts, GAP_WORDS))[rows]


def respell(column: pd.Series, kind: str, style: str | None) -> pd.Series:
    """Text as numbers or dates. Unreadable cells stay as text, to be reported later."""
    values, unreadable = quantities(column, kind, style)
    typed = pd.Series(values, index=column.index, name=column.name)
    if kind == "date":
        typed = pd.to_datetime((typed * SECONDS_A_DAY).round(), unit="s")
    if not unreadable.any():
        return typed
    spelled = typed.map(_beyond_doubt) if kind == "number" else typed.astype(str)
    return spelled.astype(object).mask(typed.isna()).mask(unreadable, column.astype(object))


def _arrow(column: pd.Series) -> pa.ChunkedArray:
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype("string[pyarrow]")
    text = pa.array(column, from_pandas=True)
    return text if isinstance(text, pa.ChunkedArray) else pa.chunked_array([text])


def _beyond_doubt(number: float) -> str:
    """With too many decimals for the point to be taken for a thousands separator."""
    return np.format_float_positional(number, min_digits=4)


def _cast(column: pd.Series, style: str | None) -> np.ndarray | None:
    """The fast path, for text that holds only plain numbers and the usual gaps."""
    if style == "comma" and _has(column, "."):
        return None
    text = _arrow(column)
    if style == "comma":
        text = pc.replace_substring(text, ",", ".")
    for with_gaps in (False, True):
        with suppress(pa.ArrowInvalid):
            for part in (text[:100], text):  # Failing casts are slow, so fail on a few cells.
                part = pc.if_else(pc.is_in(part, _USUAL_GAPS), None, part) if with_gaps else part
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


def _days(column: pd.Series) -> np.ndarray:
    moments = pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy("datetime64[s]")
    return np.where(np.isnat(moments), np.nan, moments.astype(np.int64) / SECONDS_A_DAY)


_READERS = {"number": _read_numbers, "date": _read_dates}
