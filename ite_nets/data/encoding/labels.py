"""The labels of the arms and the meaning of the outcome. Neither's sign is ever guessed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import GAP_WORDS, TRUTH, distinct, key, listing, option, refuse
from ite_nets.data.encoding.frames import as_series
from ite_nets.data.encoding.spelling import quantities, style_of
from ite_nets.errors import InputError

MOST_ARMS = 20
MOST_CLASSES = 20
_CONTROL_WORDS = frozenset(
    {"0", "false", "no", "none", "control", "control group", "ctrl", "placebo", "holdout"}
    | {"untreated", "not treated", "no treatment"}
)

Label = str | int | float | bool


def _labels(column: pd.Series, kept: Sequence[object] = ()) -> dict[str, Label]:
    """Plain values by key, numbers in order before text. Gap words count only if in `kept`."""
    gaps = GAP_WORDS - {key(label) for label in kept}
    found = {k: _plain(k, value) for k, value in distinct(column)[1].items() if k not in gaps}
    return dict(sorted(found.items(), key=lambda item: _rank(*item)))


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
    name = key(label)
    if name in keys:
        return keys.index(name)
    if name in TRUTH and all(other in TRUTH for other in keys):
        return next((i for i, other in enumerate(keys) if TRUTH[other] == TRUTH[name]), None)
    return None


def _positions(column: pd.Series, keys: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among `keys`, or -1, and the rows that hold some other value."""
    rows, found = distinct(column)
    places = [_position(name, keys) for name in found]
    other = [at is None and name not in GAP_WORDS for name, at in zip(found, places, strict=True)]
    codes = np.array([*(-1 if at is None else at for at in places), -1], dtype=np.int64)
    return codes[rows], np.array([*other, False])[rows]


@dataclass(frozen=True)
class Arms:
    labels: list[Label]
    """The control comes first."""
    name: str = "treatment"

    @classmethod
    def learn(cls, column: pd.Series, control: object, source: Self | None) -> Self:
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
        if len(found) > MOST_ARMS:
            raise InputError(
                f"The treatment {name!r} has {len(found):,} different values "
                f"({listing(labels, 4)}), and the limit is {MOST_ARMS} arms. If it is a dose, "
                "group it into a few levels."
            )
        inherited = [_position(label, keys) for label in earlier]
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
                f"The arms in {name!r} are {listing(labels, MOST_ARMS)}. {problem} "
                f"Set {option('control')} to one of them."
            )
        order = dict.fromkeys([first, *inherited, *range(len(keys))])
        return cls([labels[at] for at in order if at is not None], name)

    def index(self, label: object) -> int:
        at = _position(label, [key(known) for known in self.labels])
        if at is None:
            raise InputError(f"There is no arm {label!r}. {self._known}")
        return at

    def encode(self, values: Any) -> np.ndarray:
        """(rows,) int64, with -1 where the treatment is missing."""
        column = as_series(values, self.name)
        codes, other = _positions(column, [key(label) for label in self.labels])
        refuse(column, other, f"{self._known} Correct it, or list it under {option('missing')}.")
        return codes

    @property
    def _known(self) -> str:
        return f"The arms are {listing(self.labels, MOST_ARMS)}."


@dataclass(frozen=True)
class Outcome:
    name: str = "outcome"
    groups: list[list[Label]] = field(default_factory=list)
    """The values that make up each class; none for a continuous outcome."""

    @property
    def classes(self) -> int:
        return len(self.groups)

    @property
    def labels(self) -> list[Label]:
        """One for each class. Of two, the second is the event."""
        return [g[0] if len(g) == 1 else " or ".join(map(str, g)) for g in self.groups]

    @classmethod
    def learn(
        cls, column: pd.Series, event: Sequence[object], categorical: bool, source: Self | None
    ) -> Self:
        name = str(column.name)
        if column.dtype.kind == "M":
            raise InputError(f"The outcome {name!r} holds dates. Turn them into a duration.")
        numbers, words = quantities(column, "number", style_of(column, "number"))
        refuse(column, np.isinf(numbers), _NOT_A_NUMBER)
        numbers = numbers[~np.isnan(numbers)]
        if len(numbers) > words.sum() and not categorical:
            refuse(column, words, f"{_NOT_A_NUMBER} {_AS_CLASSES}")
        numeric = not words.any() and not categorical
        unique = np.unique(numbers)
        if numeric and len(unique) > 2:
            codes = len(unique) <= MOST_CLASSES and (unique == unique.round()).all()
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
            event = [label for label in source.groups[1] if key(label) in found]
            if source.classes == 2 and event:
                return cls(name, _split(name, found, event))
        if len(found) == 2:
            raise InputError(
                f"The outcome {name!r} has two values, {listing(labels)}. Set {option('event')} "
                "to the one whose probability you want the effect on."
            )
        if numeric:
            return cls(name)
        if len(found) > MOST_CLASSES:
            raise InputError(
                f"The outcome {name!r} has {len(found):,} classes ({listing(labels, 4)}), and the "
                f"limit is {MOST_CLASSES}. Group them, or set {option('event')}."
            )
        return cls(name, [[label] for label in labels])

    @property
    def _keys(self) -> list[str]:
        return [key(label) for group in self.groups for label in group]

    def encode(self, values: Any) -> np.ndarray:
        """(rows,) float64: the amount or the class's index, with NaN where missing."""
        column = as_series(values, self.name)
        if not self.classes:
            numbers, words = quantities(column, "number", style_of(column, "number"))
            refuse(column, words | np.isinf(numbers), _NOT_A_NUMBER)
            return numbers.copy()
        codes, other = _positions(column, self._keys)
        known = f"The outcome's values are {listing(self.labels, MOST_CLASSES)}."
        refuse(column, other, f"{known} Correct it, or list it under {option('missing')}.")
        return np.array([*(i for i, g in enumerate(self.groups) for _ in g), np.nan])[codes]

    def describe(self) -> str:
        if self.classes == 2:
            return f"Outcome {self.name!r}: binary, with {self.labels[1]!r} as the event."
        kind = f"classes {listing(self.labels, MOST_CLASSES)}" if self.classes else "continuous"
        return f"Outcome {self.name!r}: {kind}."


_NOT_A_NUMBER = (
    f"The outcome must be a finite number: correct it, or list it under {option('missing')}."
)
_AS_CLASSES = f"If the values are classes, name the outcome in {option('categorical')}."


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
            f"The outcome {name!r} has the values {listing(labels, MOST_CLASSES)}. "
            f"{option('event')} must list some of them, not all, but is {listing(event)}."
        )
    return [[v for i, v in enumerate(labels) if (i in chosen) == side] for side in (False, True)]
