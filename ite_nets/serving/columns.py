"""`data.column_kinds.Column.encode` as a graph, from one input for each raw column."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, reduce
from operator import or_

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import key, missing_codes
from ite_nets.data.encoding.column_kinds import DAYS_A_YEAR, Column, comparison
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.data.encoding.parsing import SECONDS_A_DAY, quantities
from ite_nets.data.encoding.units import conversion
from ite_nets.errors import InputError
from ite_nets.serving.graph import OnnxGraph, Value, join, total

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
_COMPARISONS = {"<=": "LessOrEqual", ">=": "GreaterOrEqual", "=": "Equal"}
_SPACE = r"[\s\pZ\v\x1c-\x1f\x85]"
_NUMBER = re.compile(r"(-?)(0|[1-9][0-9]*)(?:\.([0-9]*[1-9])(0*))?")
_ALIKE = {" ": f"{_SPACE}+", "'": "['\N{RIGHT SINGLE QUOTATION MARK}]", "ss": "(?:ss|ß)"}


def encode(graph: OnnxGraph, encoder: ColumnEncoder, names: Sequence[str]) -> tuple[Value, Value]:
    """The (rows, features) float32 features, and (rows, 1) whether the row must get no answer."""
    features = []
    refusals = []
    for column, name in zip(encoder.columns, names, strict=True):
        cells = graph.input(name, float if column.is_quantity else object).unsqueeze(1)
        _refuse_unparsed(column)
        missing = sorted(missing_codes(column.name, encoder.missing))
        read = _quantity if column.is_quantity else _levels
        own, gaps, refused = read(column, cells, missing)
        if column.gap_rate and column.kind != "codes":
            own.append(gaps.astype(float) - np.float32(column.gap_rate))
        features += own
        refusals.append(refused)
    return join(features).astype(np.float32), reduce(or_, refusals)


def _refuse_unparsed(column: Column) -> None:
    """The graph takes bare numbers, which cannot say `lb` rather than `kg`, or `<5`."""
    if not column.is_quantity:
        return
    signs = {compared[0] for part, _ in column.means if (compared := comparison(part))}
    has_unit = column.unit not in (None, "s") and conversion(column.unit, column.unit, known=True)
    if has_unit or signs - _COMPARISONS.keys():
        what = f"amounts or times with a unit ({column.unit})" if has_unit else "limits such as <5"
        raise InputError(
            f"Column {column.name!r} holds {what}, which an ONNX file cannot read. Convert it to "
            "plain numbers and fit again, or serve this model with save and ite_nets.load."
        )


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
    listed = gaps
    gaps = reduce(or_, [cells.op("Equal", code) for code in column.sentinels], gaps)
    infinite = cells.masked(gaps, 0).op("IsInf")
    unknown = gaps | infinite
    features = [((cells.clip(*column.bounds) - column.center) / column.scale).masked(unknown, 0)]
    for part, mean in column.means:
        if (compared := comparison(part)) is None:
            features.append((_CALENDAR[part](cells) - mean).masked(unknown, 0))
            continue
        sign, number = compared
        holds = cells.op(_COMPARISONS[sign], number).astype(float).masked(listed, 0) - mean
        features.append(holds if sign == "=" else holds.masked(unknown, 0))
    return features, gaps, infinite


def _levels(column: Column, cells: Value, missing: list[str]) -> tuple[list[Value], Value, Value]:
    # As in `blank`: the code 2.1 spares the level 2.10, and the code 2.10 spares 2.1.
    exact = {code for code in missing if code != key(code) or code in map(key, column.keys)}
    gaps = _matches(cells, any_spelling(["", *missing], exact))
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
    alike = Counter(map(key, keys))
    exact = {level for level in keys if alike[key(level)] > 1}
    for start in range(0, len(keys), LEVELS_AT_ONCE):
        block = keys[start : start + LEVELS_AT_ONCE]
        digits = []
        for bit in range(len(block).bit_length()):
            levels = [level for at, level in enumerate(block, 1) if at >> bit & 1]
            pattern = any_spelling(levels, exact)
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


def any_spelling(keys: Iterable[str], exact: Collection[str] = ()) -> str:
    """For the `exact` keys, the zeros that end a fraction count, as in 2.1 and 2.10."""
    spellings = "|".join(_spellings(key, key in exact) for key in keys)
    return f"(?i){_SPACE}*(?:{spellings}){_SPACE}*"


def _spellings(key: str, exact: bool) -> str:
    if not key:
        return ""
    text = "".join(_ALIKE.get(part) or _literal(part) for part in re.findall("ss|.", key))
    text += f"(?:{_SPACE}+00:00:00)?"
    if not (number := _NUMBER.fullmatch(key)):
        return text
    sign, whole, fraction, ending = number.groups("")
    # A comma before exactly three digits is not a decimal mark.
    if exact and fraction:
        marks = r"\." if len(fraction + ending) == 3 else "[.,]"
        return rf"{text}|\+?{sign}0*{whole}{marks}{fraction}{ending}"
    spare = 3 - len(fraction)
    zeros = "|".join([*("0" * count for count in range(spare)), f"0{{{max(spare + 1, 0)},}}"])
    decimals = rf"(?:\.{fraction}0*|,{fraction}(?:{zeros})){'' if fraction else '?'}"
    return rf"{text}|\+?{'-?' if key == '0' else sign}0*{whole}{decimals}"


def _literal(character: str) -> str:
    return character if character.isalnum() else rf"\x{{{ord(character):x}}}"


@cache
def beyond_matching() -> str:
    """Texts with a character that `key` may rewrite in a way that `any_spelling` does not know."""
    rewritten = "".join(
        character
        for character in map(chr, range(0x80, sys.maxunicode + 1))
        if character.isprintable()
        and (
            not unicodedata.is_normalized("NFKC", character)
            or len(character.casefold()) > 1
            or character.isdecimal()
        )
    )
    # Marks and Hangul's vowels and finals merge with the character before them.
    return rf"(?s).*[{rewritten}\pM\x{{1161}}-\x{{11c2}}].*"
