"""Amounts written with more than a number: a unit, a multiplier, a limit or a clock's colons.

A cell is cut into its numbers and the words around them. The words make its `Form`, of which a
column has only a few, and the form says how the numbers add up in the column's unit.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ite_nets.data.encoding.units import (
    CURRENCIES,
    LARGE_NUMBERS,
    MULTIPLIERS,
    TIME_OF_DAY,
    conversion,
    is_listed,
    unit_name,
)

NUMBER = r"\d+(?:[.,]\d+|[ '\x{2019}]\d{3}\b)*(?:e[+-]?\d+)?"
"""For Arrow's patterns."""
MAX_UNITS = 4
"""More endings than this, as in addresses, are not units."""
MAX_FORMS = 100
_BEYOND_LIMIT = 1e-6
"""`<5` is this share below 5, so that it sorts before a true 5."""

_NUMBER = re.compile("(" + NUMBER.replace(r"\x{2019}", "\u2019") + r"|(?<![\w.])\.\d+)")
# In m2, mg/100ml and x10^9/l the digits belong to the unit.
_UNIT_WITH_DIGITS = re.compile(r"(?<=[a-z])[23]$|(?<=[a-z ]/).*|(?<= per ).*|[x\u00d7] ?10\^?\d.*")
_OUT_OF = re.compile(r"(?<=\d)( ?/ ?| of | out of )(5|[12]0+)$")
# An error's size, a remark in brackets, the dash for no cents, and a clock's zone.
_ASIDE = re.compile(r"(?<=\d) ?(± ?[\d.,]+|\([a-z. ]+\)$|[.,]-(?= |$))|(?<=:\d\d)[+-]\d\d:\d\d$")
_HIDE_DIGITS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_ISO_DURATION = re.compile(r"p(?=t?\d)(\d+d)?(t(\d+h)?(\d+m)?([\d.]+s)?)?")
_PREFIXES = {
    "<": "<|less than|under|below",
    "<=": "<=|=<|≤|up to|at most",
    ">": ">|more than|greater than|over|above",
    ">=": ">=|=>|≥|at least",
    "": r"~|≈|about|approx\.?|ca\.",
}
_SUFFIXES = {
    ">=": r"\+|(?:or|and) (?:more|over|above|older|higher|up)",
    "<=": "(?:or|and) (?:less|fewer|under|below|younger|lower)",
}
_COUNTED = frozenset({"#", "no", "nr", "rank", "day", "week", "month", "year", "age"})
_UNIT = re.compile(r"(?:[^\W\d_]|[°‰/'\"%$€£¥₹])[^\d@_]{0,19}")


class Form(NamedTuple):
    units: tuple[str, ...]
    """One for each number: "" for none, ":" for a clock's field."""
    sign: int = 1
    limit: str = ""
    """<, <=, > or >=, if the cell gives only a limit."""
    multiplier: str = ""
    leading: bool = False
    """Whether an unknown word comes first, as it also does in `shop 12`."""

    @property
    def unit(self) -> str:
        return ":" if self.units[-1] in ("am", "pm") else self.units[0]


class Amounts(NamedTuple):
    """Texts cut into forms and numbers."""

    forms: list[Form | None]
    form: np.ndarray
    """Each text's position among `forms`."""
    numbers: np.ndarray
    """(texts, 4), padded with zeros."""

    @classmethod
    def cut(cls, texts: Sequence[str], read: Callable[[list[str]], np.ndarray]) -> "Amounts":
        """`texts` are trimmed and in lower case. `read` turns bare numbers into floats."""
        positions: dict[Form | None, int] = {}
        form = np.empty(len(texts), dtype=np.int64)
        counts = np.zeros(len(texts), dtype=np.int64)
        bare: list[str] = []
        for at, text in enumerate(texts):
            pieces = _NUMBER.split(_regular(text)) if len(text) < 60 else [""]
            found = _form(tuple(pieces[::2]))
            form[at] = positions.setdefault(found, len(positions))
            if found:
                counts[at] = len(found.units)
                bare += pieces[1::2]
        numbers = np.zeros((len(texts), 4))
        numbers[np.arange(4) < counts[:, None]] = read(bare)
        numbers[abs(numbers) > 1e100] = np.nan  # A key such as 12e999 is no amount.
        # Free text has a form for each cell. Only the commonest are worth a pass over the rows.
        common = np.argsort(-np.bincount(form), kind="stable")[:MAX_FORMS]
        place = np.full(len(positions), len(common))
        place[common] = np.arange(len(common))
        forms = list(positions)
        return cls([*(forms[at] for at in common), None], place[form], numbers)

    def values(self, unit: str) -> np.ndarray:
        """In `unit`, with NaN for a text that has another kind of unit or is no amount."""
        values = np.full(len(self.form), np.nan)
        for at, form in enumerate(self.forms):
            if form is not None:
                rows = self.form == at
                values[rows] = _add_up(form, self.numbers[rows], unit)
        return values

    def limits(self, unit: str, cells: np.ndarray) -> Counter[tuple[str, float]]:
        """How many cells give each limit, such as ("<", 5.0)."""
        found: Counter[tuple[str, float]] = Counter()
        for at, form in enumerate(self.forms):
            if form is not None and form.limit:
                rows = self.form == at
                values = _add_up(form._replace(limit=""), self.numbers[rows], unit)
                for value, count in zip(values.tolist(), cells[rows].tolist(), strict=True):
                    if np.isfinite(value):
                        found[form.limit, value] += count
        return found

    def units(self, cells: np.ndarray) -> Counter[str]:
        """How many cells have each unit. `cells` counts the cells of each text."""
        found: Counter[str] = Counter()
        for at, form in enumerate(self.forms):
            rows = self.form == at
            # A word before whole numbers makes labels of them.
            if form is not None and (not form.leading or (self.numbers[rows, 0] % 1).any()):
                found[form.unit] += int(cells[rows].sum())
        return found

    def rival_unit(self, unit: str, cells: np.ndarray) -> int | None:
        """The position of a text in a second unit that is common, and does not convert."""
        unread = np.isnan(self.values(unit))
        others = self.units(cells * unread)
        common = max(1, 0.02 * cells.sum())
        # A lone letter, as in 12A, is part of a label.
        rivals = [
            other
            for other, count in others.items()
            if count > common and (len(other) > 1 or other in ("m", *CURRENCIES))
        ]
        amounts = cells[~unread].sum() + sum(others[other] for other in rivals)
        if not 0 < len(rivals) < MAX_UNITS or amounts < 0.8 * cells.sum():
            return None
        return int(self._rows(lambda form: form.unit == rivals[0]).argmax())

    def main_unit(self, cells: np.ndarray, capital_m: bool) -> str:
        """The unit in which most cells can be read; "" for plain numbers."""
        units = self.units(cells)
        named = [unit for unit, _ in units.most_common(2 * MAX_UNITS) if unit]
        options = ["", *(self._clock_unit() if unit == ":" else unit for unit in named)]
        options = [unit for unit in options if not unit or self._fits_bare_numbers(unit, cells)]
        if capital_m or self._are_large():
            options[0] = LARGE_NUMBERS
        return max(options, key=lambda unit: cells[~np.isnan(self.values(unit))].sum())

    def _rows(self, wanted: Callable[[Form], bool]) -> np.ndarray:
        return np.array([form is not None and wanted(form) for form in self.forms], bool)[self.form]

    def _clock_unit(self) -> str:
        short = self.numbers[self._rows(lambda form: form.units == (":", ":")), 0]
        hours = self.numbers[self._rows(lambda form: form.unit == ":"), 0]
        if len(short) and (short > 24).mean() > 0.02:
            return "min"
        return TIME_OF_DAY if (hours > 24).mean() <= 0.02 else "h"

    def _are_large(self) -> bool:
        """Whether cells such as `5k`, or `950000` beside `1.2m`, show that `m` is a million."""
        bare = self.numbers[self._rows(lambda form: form.units == ("",) and not form.multiplier), 0]
        multiplied = self._rows(lambda form: bool(form.multiplier)).any()
        has_m = self._rows(lambda form: form.units == ("m",)).any()
        return bool(multiplied or (has_m and np.nanmax(bare, initial=0) >= 10_000))

    def _fits_bare_numbers(self, unit: str, cells: np.ndarray) -> bool:
        """Whether numbers without a unit have this one. `4o` among ages is a slip of the pen."""
        values = self.values(unit)
        known = ~np.isnan(values) & (values != 0)
        is_bare = self._rows(lambda form: form.units == ("",))
        bare, marked = known & is_bare, known & ~is_bare
        if not marked.any():
            return False
        if unit in CURRENCIES or cells[bare].sum() <= max(1, 0.02 * cells[marked].sum()):
            return True
        is_known = len(unit) > 1 and is_listed(unit)
        if not is_known and cells[marked].sum() < max(3, 0.02 * cells[bare].sum()):
            return False
        return bool(values[bare].min() / 2 <= np.median(values[marked]) <= values[bare].max() * 2)


def _regular(text: str) -> str:
    if _ISO_DURATION.fullmatch(text):
        return text[1:].replace("t", "")
    text = _ASIDE.sub("", text)
    text = _OUT_OF.sub(lambda found: "/" + found[2].translate(_HIDE_DIGITS), text)
    return _UNIT_WITH_DIGITS.sub(lambda found: found[0].translate(_HIDE_DIGITS), text)


@lru_cache(maxsize=4096)
def _form(words: tuple[str, ...]) -> Form | None:
    """From the words before, between and after a cell's numbers."""
    if not 2 <= len(words) <= 5:
        return None
    before, *after = (word.strip() for word in words)
    limit, before, after[-1] = _without_limit(before, after[-1])
    if before.startswith("(") and after[-1].endswith(")"):
        before, after[-1] = "-" + before[1:], after[-1][:-1].strip()
    # The hyphen in P-17 is no minus sign.
    signs = r"^[-\u2212\u2013]|(?<=[ $€£¥₹])[-\u2212\u2013]$"
    before, negative = re.subn(signs, "", before.removeprefix("+"))
    before = before.strip()
    sign = -1 if negative else 1
    if len(after) > 1 or unit_name(after[0]) in ("am", "pm"):
        units = None if before else _compound_units(after)
        return Form(units, sign, limit) if units else None
    ending = re.sub(r"^(st|nd|rd|th)\b ?(?=\w)|^(nd|rd|th|\.)$", "", after[0])
    first, _, rest = re.sub(r"(?<=[a-z])(?=[$€£¥₹])", " ", ending).partition(" ")
    multiplier = ""
    if first in MULTIPLIERS and (first != "m" or before or unit_name(rest) in CURRENCIES):
        multiplier, ending = first, rest
    if ending and not _UNIT.fullmatch(ending):
        return None
    unit, prefix = unit_name(ending), unit_name(before.rstrip(":="))
    if not before or before.rstrip(".") in _COUNTED:
        return Form((unit,), sign, limit, multiplier)
    if prefix in CURRENCIES:
        return Form((prefix if unit in CURRENCIES or not unit else unit,), sign, limit, multiplier)
    is_known = len(prefix) > 1 and is_listed(prefix)
    if unit or not words[0].endswith((" ", ":", "=")) or not _UNIT.fullmatch(before):
        return None
    return Form((prefix,), sign, limit, multiplier, leading=not is_known)


def _without_limit(before: str, after: str) -> tuple[str, str, str]:
    after = after.rstrip("*† ")  # Footnote marks.
    for limit, pattern in sorted(_PREFIXES.items(), key=lambda item: -len(item[0])):
        if found := re.match(f"(?:{pattern}) ?", before):
            return limit, before[found.end() :], after
    for limit, pattern in _SUFFIXES.items():
        rest, found_count = re.subn(f"^(?:{pattern}) ?| ?(?:{pattern})$", "", after)
        if found_count:
            return limit, before, rest
    return "", before, after


def _compound_units(after: list[str]) -> tuple[str, ...] | None:
    """Of `1h 30m`, `5'11"`, `2 days 03:00:00` and `2:30 pm`, whose last unit is pm."""
    units = [word if word == ":" else unit_name(re.sub(r",$| and$", "", word)) for word in after]
    if units[-1] in ("am", "pm"):
        is_clock = len(units) <= 3 and set(units[:-1]) <= {":"}
        return (*units[:-1], units[-1]) if is_clock else None
    if ":" in units:
        start = units.index(":")
        fields = len(units) - start
        zoned = units[-1] in ("", "h", "uhr", "z", "utc", "gmt")
        if zoned and fields <= 3 and set(units[start:-1]) == {":"} and units[:start] in ([], ["d"]):
            return (*units[:start], *":" * fields)
        return None
    units[-1] = units[-1] or {"ft": "in", "h": "min", "st": "lb"}.get(units[-2], "")
    if units[0] == "m" and units[1] == "s":
        units[0] = "min"
    return tuple(units) if all(conversion(unit, units[0], known=True) for unit in units) else None


def _add_up(form: Form, numbers: np.ndarray, unit: str) -> np.ndarray:
    units = list(form.units)
    if form.multiplier and not units[0] and conversion(unit, unit, known=True):
        return np.full(len(numbers), np.nan)  # Among kilometres, 5k is not 5,000.
    if units[-1] in ("am", "pm"):
        hours = np.where(numbers[:, 0] <= 12, numbers[:, 0] % 12, np.nan)
        numbers = np.c_[hours + 12 * (units[-1] == "pm"), numbers[:, 1:]]
        units = ["h", "min", "s"][: len(units)]
    elif ":" in units:
        start = units.index(":")
        # 12:30 is minutes and seconds only where the column counts in those.
        is_short = units == [":", ":"] and unit in ("min", "s")
        units[start:] = ["h", "min", "s"][is_short:][: len(units) - start]
        numbers = np.where(
            numbers[:, start + 1 :].max(axis=1, keepdims=True) >= 60, np.nan, numbers
        )
    total, offset = np.zeros(len(numbers)), 0.0
    for at, own in enumerate(units):
        if (found := conversion(own, unit)) is None:
            return np.full(len(numbers), np.nan)
        factor, offset = found
        total += numbers[:, at] * factor
    total = form.sign * total * MULTIPLIERS.get(form.multiplier, 1) + offset
    direction = {"<": -1, ">": 1}.get(form.limit, 0)
    return total + direction * _BEYOND_LIMIT * np.where(total == 0, 1, abs(total))
