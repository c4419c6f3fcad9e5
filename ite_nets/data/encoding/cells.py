"""What makes two cells or two names the same, and what counts as a missing value."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.errors import InputError

MISSING_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", ".", "-", "--", "?"}
    | {"\N{EN DASH}", "\N{EM DASH}", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#null!"}
)
"""Missing among numbers, dates and labels. In a column of categories they are levels."""

DASHES = frozenset({"-", "--", "\N{EN DASH}", "\N{EM DASH}"})
"""Accountants write these for zero."""

TRUTH = dict.fromkeys(("1", "true", "t", "yes", "y"), 1.0) | dict.fromkeys(
    ("0", "false", "f", "no", "n"), 0.0
)

_DECIMAL = re.compile(r"\+?(-?)0*(\d+)(?:(?:\.|,(?!\d{3}$))(\d*?)0*)?")
_TRAILING_ZERO = re.compile(r"\s*[+-]?\d+[.,]\d*?[1-9](0+)\s*")


def key(value: object) -> str:
    """One spelling for 1, 1.0 and "01", and for text in any case or spacing."""
    text = str(value)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    text = " ".join(text.casefold().split())
    if number := _DECIMAL.fullmatch(text):
        sign, whole, fraction = number.groups()
        return f"{sign}{whole}.{fraction}" if fraction else str(int(sign + whole[:4000]))
    return text.removesuffix(" 00:00:00")


def label_key(value: object) -> str:
    """Like `key`, but 2.10 keeps its zero, since it may be the version that follows 2.9."""
    name = key(value)
    if "." in name and isinstance(value, str) and (zeros := _TRAILING_ZERO.fullmatch(value)):
        return name + zeros[1]
    return name


def label_finder(keys: Sequence[str]) -> Callable[[str], int | None]:
    """From a `label_key` to its position. 2.5 finds 2.50, unless `keys` tell such labels apart."""
    exact = {name: at for at, name in enumerate(keys)}
    loose: dict[str, int | None] = {}
    for at, name in enumerate(keys):
        if "." in name:
            loose[key(name)] = None if key(name) in loose else at

    def find(name: str) -> int | None:
        if name in exact or "." not in name:
            return exact.get(name)
        return loose.get(key(name))

    return find


def label_position(label: object, keys: Sequence[str]) -> int | None:
    return label_finder(keys)(label_key(label))


def distinct(
    column: pd.Series, key_of: Callable[[object], str] = label_key
) -> tuple[np.ndarray, dict[str, Any]]:
    """Each row's position among the distinct values (-1 if blank), and those values by key."""
    try:
        codes, uniques = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise InputError(
            f"Column {column.name!r} holds lists or records. Spread them over plain columns, "
            "or leave it out."
        ) from error
    # As NumPy scalars, float32 values keep their short spelling.
    values = list(uniques.to_numpy()) if column.dtype == np.float32 else uniques.tolist()
    found: dict[str, Any] = {}
    keys = [key_of(value) for value in values]
    for name, value in zip(keys, values, strict=True):
        if name:
            found.setdefault(name, value)
    position = {name: i for i, name in enumerate(found)}
    return np.array([*(position.get(name, -1) for name in keys), -1])[codes], found


def is_text(column: pd.Series) -> bool:
    return column.dtype.kind not in "biufmM"


def missing_codes(name: object, missing: Sequence[str]) -> set[str]:
    """The keys of the codes that apply to this column."""
    prefix = f"{key(name)}:"
    return {label_key(label_key(code).removeprefix(prefix)) for code in missing}


def blank(column: pd.Series, missing: Sequence[str]) -> pd.Series:
    """The column without the user's missing codes. `AGE:99` is a code for one column only."""
    codes = missing_codes(column.name, missing)
    if not codes:
        return column
    if column.dtype.kind in "iuf":
        numbers = pd.to_numeric(pd.Series(sorted(codes)), errors="coerce").dropna()
        hit = column.isin(numbers.astype("f4" if column.dtype == np.float32 else "f8")).to_numpy()
    else:
        rows, found = distinct(column)
        # The code 2.1 covers 2.10, unless the column has both labels.
        absent = codes - found.keys()
        listed = (name in codes or ("." in name and key(name) in absent) for name in found)
        hit = np.array([*listed, False])[rows]
    return column.mask(hit) if hit.any() else column


def name_key(name: object) -> str:
    return key(str(name).replace("_", " "))


def match_name(name: str, names: Sequence[str]) -> str | None:
    """The column that `name` means: itself, or the only one that differs in case or spacing."""
    if name in names:
        return name
    alike = [other for other in names if name_key(other) == name_key(name)]
    return alike[0] if len(alike) == 1 else None


def find_name(name: str, names: Sequence[str], setting: str) -> str:
    if (found := match_name(name, names)) is not None:
        return found
    close = difflib.get_close_matches(name, names, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {listing(names, 40)}."
    raise InputError(f"There is no column {name!r}, which {option(setting)} names. {hint}")


class Note(str):
    """A line on how the table was read. A report leaves out those that quote one of its cells."""

    quotes_cell: bool

    def __new__(cls, text: str, *, quotes_cell: bool = False) -> Self:
        note = super().__new__(cls, text)
        note.quotes_cell = quotes_cell
        return note


def public_notes(notes: Iterable[str]) -> list[str]:
    """Plain text does not say whether it quotes a cell, so it is left out too."""
    return [str(note) for note in notes if isinstance(note, Note) and not note.quotes_cell]


def option(name: str) -> str:
    """A setting as it is spelled in Python and on the command line."""
    return f"{name}= (data.{name}=)"


def listing(values: Iterable[object], most: int = 10) -> str:
    shown = [repr(value) for value in values]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def refuse(column: pd.Series, bad: np.ndarray, mend: str) -> None:
    """Raise for the first bad cell, if there is one."""
    if bad.any():
        at = int(bad.argmax())
        value = column.iloc[at : at + 1].tolist()[0]
        holds = "is empty" if pd.isna(value) is True else f"holds {value!r}"
        raise InputError(f"Column {column.name!r} {holds} in row {column.index[at]}. {mend}")
