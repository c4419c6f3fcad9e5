"""The labels of the arms and the meaning of the outcome. Neither's sign is ever guessed."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.data.binning import distinct_values
from ite_nets.data.encoding.cells import (
    DASHES,
    MISSING_WORDS,
    TRUTH,
    distinct,
    is_text,
    key,
    label_finder,
    label_key,
    label_position,
    listing,
    option,
    refuse,
)
from ite_nets.data.encoding.column_kinds import refuse_mixed_units
from ite_nets.data.encoding.frames import as_list, as_series
from ite_nets.data.encoding.parsing import dashes, kind_of, limits_of, quantities, style_of, unit_of
from ite_nets.data.encoding.sentinels import CODES, find_sentinels, spelled
from ite_nets.data.encoding.units import TIME_OF_DAY
from ite_nets.errors import InputError

MAX_ARMS = 100
MAX_PLAIN_ARMS = 20
"""A treatment with more numbers than this may be a dose."""
MIN_ROWS_OF_NUMBERED_ARMS = 20
MIN_ROWS_OF_AMOUNTS = 50
MAX_CLASSES = 20
_CONTROL_WORDS = frozenset(
    {"0", "false", "no", "none", "control", "control group", "ctrl", "placebo", "holdout"}
    | {"untreated", "not treated", "no treatment"}
)

Label = str | int | float | bool


def _labels(column: pd.Series, kept: Sequence[object] = ()) -> dict[str, Label]:
    """Plain values by key, numbers in order before text. Words like NA count only if `kept`."""
    missing = MISSING_WORDS - {key(label) for label in kept}
    values = {k: value for k, value in distinct(column)[1].items() if k not in missing}
    # As numbers, 2.10 would be taken for 2.1, or would seem to come before 2.9.
    decimals = {name: len(name.partition(".")[2]) for name in values if _is_decimal(name)}
    has_versions = len(set(decimals.values())) > 1 and any(name != key(name) for name in decimals)
    found = {k: k if has_versions and k in decimals else _plain(k, v) for k, v in values.items()}
    return dict(sorted(found.items(), key=lambda item: _rank(*item)))


def _is_decimal(name: str) -> bool:
    return bool(re.fullmatch(r"-?\d+\.\d+", name))


def _rank(name: str, label: Label) -> tuple[bool, Label]:
    return (True, name) if isinstance(label, str) else (False, label)


def _plain(name: str, value: object) -> Label:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if name.removeprefix("-").replace(".", "", 1).isdecimal():
        return float(name) if "." in name else int(name)
    return value if isinstance(value, float) else " ".join(str(value).split())


def _is_truth(keys: Sequence[str]) -> bool:
    return {TRUTH.get(name) for name in keys} == {0, 1}


def _position(label: object, keys: Sequence[str]) -> int | None:
    if (at := label_position(label, keys)) is not None:
        return at
    name = key(label)
    if name in TRUTH and all(other in TRUTH for other in keys):
        return next((i for i, other in enumerate(keys) if TRUTH[other] == TRUTH[name]), None)
    return None


def _positions(column: pd.Series, keys: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among `keys`, or -1, and the rows that hold some other value."""
    rows, found = distinct(column)
    find = label_finder(keys)
    places = [_position(name, keys) if name in TRUTH else find(name) for name in found]
    other = [
        at is None and name not in MISSING_WORDS for name, at in zip(found, places, strict=True)
    ]
    codes = np.array([*(-1 if at is None else at for at in places), -1], dtype=np.int64)
    return codes[rows], np.array([*other, False])[rows]


@dataclass(frozen=True)
class Arms:
    labels: list[Label]
    """The control comes first."""
    name: str = "treatment"

    @classmethod
    def learn(
        cls, column: pd.Series, control: object, source: Self | None, categorical: bool = False
    ) -> Self:
        name = str(column.name)
        earlier = source.labels if source else []
        found = _labels(column, [*earlier, *([] if control is None else [control])])
        if column.dtype.kind == "f":
            refuse(column, np.isinf(column.to_numpy(float, na_value=np.nan)), "Correct it.")
        keys, labels = list(found), list(found.values())
        if len(found) < 2:
            counts = f"only {labels[0]!r} ({column.count():,} rows)" if found else "no values"
            raise InputError(
                f"The treatment {name!r} has {counts}. An effect needs rows from at least two "
                "arms: add the other arm's rows, or name another column."
            )
        if len(found) > MAX_ARMS:
            raise InputError(
                f"The treatment {name!r} has {len(found):,} different values "
                f"({listing(labels, 4)}), and the limit is {MAX_ARMS} arms. If it is a dose, "
                "group it into a few levels."
            )
        inherited = [_position(label, keys) for label in earlier]
        if not categorical and len(earlier) <= MAX_PLAIN_ARMS and _may_be_a_dose(column, labels):
            raise InputError(
                f"The treatment {name!r} has {len(found)} different amounts "
                f"({listing(labels, 4)}) in {column.count():,} rows. If it is a dose, group it "
                f"into a few levels. If each value is an arm, name it in {option('categorical')}."
            )
        if control is not None:
            first = _position(control, keys)
        elif inherited and inherited[0] is not None:
            first = inherited[0]
        else:
            plain = [k for k in keys if k in _CONTROL_WORDS or (_is_truth(keys) and not TRUTH[k])]
            first = keys.index(plain[0]) if len(plain) == 1 else None
        if first is None:
            problem = "Which is the control?" if control is None else f"None is {control!r}."
            raise InputError(
                f"The arms in {name!r} are {listing(labels, MAX_PLAIN_ARMS)}. {problem} "
                f"Set {option('control')} to one of them."
            )
        order = dict.fromkeys([first, *inherited, *range(len(keys))])
        return cls([labels[at] for at in order if at is not None], name)

    def index(self, label: object) -> int:
        at = _position(label, [label_key(known) for known in self.labels])
        if at is None:
            raise InputError(f"There is no arm {label!r}. {self._known}")
        return at

    def encode(self, values: Any) -> np.ndarray:
        """(rows,) int64, with -1 where the treatment is missing."""
        column = as_series(values, self.name)
        codes, other = _positions(column, [label_key(label) for label in self.labels])
        refuse(column, other, f"{self._known} Correct it, or list it under {option('missing')}.")
        return codes

    @property
    def _known(self) -> str:
        return f"The arms are {listing(self.labels, MAX_PLAIN_ARMS)}."


def _may_be_a_dose(column: pd.Series, labels: list[Label]) -> bool:
    """Whether dozens of numbers have too few rows each to pass for arms."""
    if len(labels) <= MAX_PLAIN_ARMS or kind_of(pd.Series(labels, dtype=str)) != "number":
        return False
    rows = distinct(column)[0]
    sizes = np.bincount(rows[rows >= 0])
    numbers = [label for label in labels if isinstance(label, int)]
    counts_arms = len(numbers) >= len(labels) - 1 and np.ptp(numbers) < len(labels)
    if counts_arms and not re.search("dos[ea]|amount", str(column.name).lower()):
        return bool(sizes.mean() < MIN_ROWS_OF_NUMBERED_ARMS)
    return bool(np.median(sizes) < MIN_ROWS_OF_AMOUNTS)


@dataclass(frozen=True)
class Outcome:
    name: str = "outcome"
    groups: list[list[Label]] = field(default_factory=list)
    """The values that make up each class; none for a continuous outcome."""
    unit: str | None = None
    """Of a continuous outcome, as `Column.unit`."""
    recode: dict[str, float | None] = field(default_factory=dict)
    """By key, the numbers that cells stand for. None is a missing value."""
    genuine: list[float] = field(default_factory=list)
    """Numbers such as 9 that look like codes, and were ordinary values in training."""

    @property
    def classes(self) -> int:
        return len(self.groups)

    @property
    def labels(self) -> list[Label]:
        """One for each class. Of two, the second is the event."""
        return [g[0] if len(g) == 1 else " or ".join(map(str, g)) for g in self.groups]

    @classmethod
    def learn(
        cls,
        column: pd.Series,
        event: Sequence[object],
        categorical: bool,
        source: Self | None,
        recode: Any = None,
    ) -> Self:
        name = str(column.name)
        if column.dtype.kind == "M":
            raise InputError(f"The outcome {name!r} holds dates. Turn them into a duration.")
        same = source if source and source.name == name else None
        draft = cls(name, recode=same.recode if same else {}).recoded(recode)
        column = draft._rewritten(column)
        is_amount = not categorical and kind_of(column) == "number"
        if is_amount:
            draft = replace(draft, unit=(same and same.unit) or unit_of(column))
        elif not categorical:
            refuse_mixed_units(column, _AS_CLASSES)
        numbers, words = draft._numbers(column)
        refuse(column, np.isinf(numbers), _NOT_A_NUMBER)
        known = np.sort(numbers[~np.isnan(numbers)])
        unique = distinct_values(known)
        if len(known) > words.sum() and not categorical:
            draft._refuse_limits(column)
            refuse(column, words, f"{_NOT_A_NUMBER} {_AS_CLASSES}")
            if not any(key(value) in DASHES for value in event):
                draft = draft._with_dashes_settled(column, numbers, unique)
            # Beside a source's classes, a new code is one more that is not the event.
            if not (same and same.classes and not _is_truth(same._keys)):
                draft._refuse_sentinels(column, numbers, known, event)
        elif not categorical and not event:
            _refuse_slips(column)
        numeric = not words.any() and not categorical
        learned = cls._learn_groups(column, unique, numeric, event, source)
        if learned.classes:
            return replace(learned, recode=draft.recode)
        genuine = unique[np.isin(unique, CODES)].tolist()
        return replace(draft, unit=draft.unit or "", genuine=genuine)

    @classmethod
    def _learn_groups(
        cls,
        column: pd.Series,
        unique: np.ndarray,
        numeric: bool,
        event: Sequence[object],
        source: Self | None,
    ) -> Self:
        name = str(column.name)
        if numeric and len(unique) > 2:
            codes = len(unique) <= MAX_CLASSES and (unique == unique.round()).all()
            if event and not codes:
                raise InputError(
                    f"The outcome {name!r} is an amount ({listing(unique.tolist(), 4)}), not a "
                    f"set of codes. Drop {option('event')}, or make a yes-or-no column from it."
                )
            if not event and not (codes and source and source.classes):
                return cls(name)
        found = _labels(column, event)
        keys, labels = list(found), list(found.values())
        if len(found) < 2:
            raise constant_outcome(name, labels)
        if event:
            return cls(name, _split(name, found, event))
        if source and source.classes and not _positions(column, source._keys)[1].any():
            return cls(name, source.groups)
        if _is_truth(keys):
            return cls(name, [[found[k] for k in keys if TRUTH[k] == side] for side in (0, 1)])
        # Codes stay codes when new ones appear, but 0 and 1 may be the start of a count.
        if source and source.classes and source.name == name and not _is_truth(source._keys):
            numeric = False
            event = [label for label in source.groups[1] if _position(label, keys) is not None]
            if source.classes == 2 and event:
                return cls(name, _split(name, found, event))
        if len(found) == 2:
            raise InputError(
                f"The outcome {name!r} has two values, {listing(labels)}. Set {option('event')} "
                "to the one whose probability you want the effect on."
            )
        if numeric:
            return cls(name)
        if len(found) > MAX_CLASSES:
            raise InputError(
                f"The outcome {name!r} has {len(found):,} classes ({listing(labels, 4)}), and the "
                f"limit is {MAX_CLASSES}. Group them, or set {option('event')}."
            )
        return cls(name, [[label] for label in labels])

    @property
    def _keys(self) -> list[str]:
        return [label_key(label) for group in self.groups for label in group]

    def encode(self, values: Any) -> np.ndarray:
        """(rows,) float64: the amount or the class's index, with NaN where missing."""
        column = self._rewritten(as_series(values, self.name))
        if not self.classes:
            numbers, words = self._numbers(column)
            refuse(column, words | np.isinf(numbers), _NOT_A_NUMBER)
            if self.unit is not None:
                self._refuse_limits(column)
                self._refuse_dashes(column, dashes(column, numbers))
                self._refuse_sentinels(column, numbers, np.sort(numbers[~np.isnan(numbers)]), ())
            return numbers.copy()
        codes, other = _positions(column, self._keys)
        known = f"The outcome's values are {listing(self.labels, MAX_CLASSES)}."
        refuse(column, other, f"{known} Correct it, or list it under {option('missing')}.")
        return np.array([*(i for i, g in enumerate(self.groups) for _ in g), np.nan])[codes]

    def recoded(self, recode: Any) -> Self:
        """With more cells' meanings: a mapping, or texts such as "-:0"."""
        pairs = recode.items() if isinstance(recode, Mapping) else map(_pair, as_list(recode))
        meanings = dict(self.recode)
        for cell, meaning in pairs:
            number = pd.to_numeric(pd.Series([meaning], dtype=object), errors="coerce").iloc[0]
            if not np.isfinite(number):
                raise InputError(
                    f"{option('recode')} must give a number for {cell!r}, as in "
                    '[-:0] on the command line or {"-": 0} in Python.'
                )
            meanings |= dict.fromkeys(DASHES if key(cell) in DASHES else [key(cell)], float(number))
        return replace(self, recode=dict(sorted(meanings.items())))

    def _rewritten(self, column: pd.Series) -> pd.Series:
        if not self.recode:
            return column
        rows, found = distinct(column, key)
        hit = np.array([*(name in self.recode for name in found), False])[rows]
        meanings = np.array([*(self.recode.get(name) for name in found), None], dtype=float)[rows]
        if not is_text(column):
            return column.astype(float).mask(hit, meanings)
        cells = column.to_numpy(object, copy=True)
        cells[hit] = [None if np.isnan(m) else _as_cell(m) for m in meanings[hit]]
        return pd.Series(cells, column.index, dtype=object, name=column.name)

    def _numbers(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        style = style_of(column, "number", extended=self.unit is not None)
        return quantities(column, "number", style, self.unit)

    def _refuse_limits(self, column: pd.Series) -> None:
        if self.unit is None or not limits_of(column, None, self.unit):
            return
        rows, found = distinct(column)
        texts = pd.Series(list(found), dtype=str)
        plain = ~np.isnan(quantities(texts, "number", None)[0])
        limited = (at for at in np.flatnonzero(~plain) if limits_of(texts[[at]], None, self.unit))
        if (at := next(limited, None)) is not None:
            mend = (
                f"That is a limit, not a value. Say which number stands for it with "
                f"{option('recode')}, as in [{texts[at]}:NUMBER], or leave its rows out with "
                f"{option('missing')}."
            )
            refuse(column, rows == at, mend)

    def _with_dashes_settled(
        self, column: pd.Series, numbers: np.ndarray, unique: np.ndarray
    ) -> Self:
        """A dash is a missing value where zero has a spelling of its own."""
        dashed = dashes(column, numbers)
        if not dashed.any():
            return self
        if unique.tolist() != [0, 1] and (numbers == 0).sum() < 10 * dashed.sum():
            self._refuse_dashes(column, dashed)
        return replace(self, recode=dict.fromkeys(sorted(DASHES)) | self.recode)

    @staticmethod
    def _refuse_dashes(column: pd.Series, dashed: np.ndarray) -> None:
        if dashed.any():
            spellings = ",".join(distinct(column[dashed])[1])
            mend = (
                f"A dash, which {dashed.sum():,} of the rows have, may be zero or a missing value. "
                'If it is zero, set data.recode=[-:0] (in Python, recode={"-": 0}). If it is '
                f"missing, set {option('missing')} to [{spellings}]."
            )
            refuse(column, dashed, mend)

    def _refuse_sentinels(
        self, column: pd.Series, numbers: np.ndarray, known: np.ndarray, event: Sequence[object]
    ) -> None:
        """`known` holds the numbers in order, without the missing ones."""
        unique = distinct_values(known)
        confirmed = {*self.genuine, *self.recode.values()}
        found = [c for c in find_sentinels(self.name, known, unique) if c not in confirmed]
        found = [code for code in found if key(spelled(code)) not in map(key, event)]
        if not found:
            return
        coded = np.isin(numbers, found)
        # As one more code that is not the event, a rare sentinel hardly moves a rate.
        if event and coded.sum() < 0.02 * len(known):
            return
        rest = unique[~np.isin(unique, found)]
        codes = [spelled(code) for code in found]
        raise InputError(
            f"The outcome {self.name!r} holds {' or '.join(codes)} in {coded.sum():,} of the rows, "
            f"first in row {column.index[coded.argmax()]}, and its other values run from "
            f"{rest[0]:.6g} to {rest[-1]:.6g}. If that is a code for a missing value, set "
            f"{option('missing')} to [{','.join(f'{self.name}:{code}' for code in codes)}]. If it "
            f"is a true value, set {option('recode')} to [{','.join(f'{c}:{c}' for c in codes)}]."
        )

    def describe(self) -> str:
        if self.classes == 2:
            return f"Outcome {self.name!r}: binary, with {self.labels[1]!r} as the event."
        kind = f"classes {listing(self.labels, MAX_CLASSES)}" if self.classes else "continuous"
        if self.unit == TIME_OF_DAY:
            kind += ", with 1:30 read as 1.5"
        elif self.unit:
            kind += f", in {self.unit}"
        return f"Outcome {self.name!r}: {kind}."


_NOT_A_NUMBER = (
    f"The outcome must be a finite number: correct it, or list it under {option('missing')}."
)
_AS_CLASSES = f"If the values are classes, name the outcome in {option('categorical')}."


def _pair(text: object) -> tuple[str, str]:
    cell, colon, meaning = str(text).rpartition(":")
    return (cell, meaning) if colon else (meaning, "")


def _as_cell(number: float) -> str:
    """In a spelling that shows no style, so that it leaves the reading of 1.234 alone."""
    return f"{number:.0f}" if number % 1 == 0 else np.format_float_positional(number, min_digits=4)


def _refuse_slips(column: pd.Series) -> None:
    """One `yse` must not turn a yes-or-no outcome into three classes."""
    rows, found = distinct(column)
    counts = Counter(dict(zip(found, np.bincount(rows[rows >= 0]).tolist(), strict=True)))
    common = [name for name, count in counts.items() if count >= 5 and name not in MISSING_WORDS]
    if not 2 <= len(common) <= MAX_CLASSES or len(found) > 2 * MAX_CLASSES:
        return
    for at, (name, count) in enumerate(counts.items()):
        if count > 2 or name in MISSING_WORDS or name in TRUTH:
            continue
        if len(common) == 2 or difflib.get_close_matches(name, common, cutoff=0.8):
            mend = f"The other rows hold {listing(common)}. Correct it, or list it under"
            refuse(column, rows == at, f"{mend} {option('missing')}. {_AS_CLASSES}")


def constant_outcome(name: str, values: Sequence[object]) -> InputError:
    problem = f"is {values[0]!r} in every usable row" if values else "has no values"
    return InputError(
        f"The outcome {name!r} {problem}, so there is no effect to learn. Name another column, "
        "or add rows where it differs."
    )


def _split(name: str, found: dict[str, Label], event: Sequence[object]) -> list[list[Label]]:
    labels = list(found.values())
    chosen = {_position(value, list(found)) for value in event}
    if None in chosen or len(chosen) == len(labels):
        raise InputError(
            f"The outcome {name!r} has the values {listing(labels, MAX_CLASSES)}. "
            f"{option('event')} must list some of them, not all, but is {listing(event)}."
        )
    return [[v for i, v in enumerate(labels) if (i in chosen) == side] for side in (False, True)]
