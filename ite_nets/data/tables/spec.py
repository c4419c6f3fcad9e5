"""The command line's settings for a table: its columns, and how it spells numbers and dates."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, make_dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from ite_nets.data.encoding.cells import Note, find_name, is_text, match_name
from ite_nets.data.encoding.column_kinds import Column
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.data.encoding.design import InArmOrder
from ite_nets.data.encoding.frames import keep_columns
from ite_nets.data.encoding.parsing import INFERRED_STYLES, STYLES, SpellingClues, respell
from ite_nets.data.roles import COLUMN_SETTINGS, READING_OPTIONS, REQUIRED, ROLES
from ite_nets.data.tables.reading import TableFile
from ite_nets.data.tables.selection import constant_or_column, split_list
from ite_nets.data.threads import map_threads, stream_threads
from ite_nets.errors import InputError, unknown

_NOTES = {
    "point": "with a decimal point",
    "comma": "with a decimal comma",
    "dmy": "day first",
    "mdy": "month first",
    "thousands": "with a point between thousands",
    "ymd": "year first",
}
_SETTINGS = [
    *(role.setting for name, role in ROLES.items() if name not in REQUIRED),
    *READING_OPTIONS,
]
_RolesAndOptions: Any = make_dataclass(
    "_RolesAndOptions", [(name, str | None, None) for name in _SETTINGS], frozen=True, kw_only=True
)


@dataclass(frozen=True)
class Dialect:
    """How one file spells its numbers and dates, judged from all of its rows."""

    styles: dict[str, tuple[str, str | None]]
    """The kind and style of each column of numbers or dates."""
    notes: list[Note]
    last_years: dict[str, int | None] = field(default_factory=dict)
    """For each column of dates, as `Column.last_year`."""
    outcome: str | None = None
    """The column whose dashes stay as they are, since they may stand for zero."""

    @classmethod
    def survey(
        cls,
        frames: Iterable[pd.DataFrame],
        kinds: Mapping[str, str],
        chosen: Mapping[str, str | None],
        separator: str | None,
        known: Mapping[str, Column] | None = None,
        outcome: str | None = None,
    ) -> Self:
        """A column in doubt follows the user's choice for its kind, else the other columns.

        `known` holds the columns that a trained model already reads in a certain way.
        """
        for kind, style in chosen.items():
            if style not in (None, *STYLES[kind]):
                raise unknown(f"{kind} style", style, STYLES[kind])
        known = known or {}
        clues = {
            name: SpellingClues(kind, name not in known or known[name].reads_extended)
            for name, kind in kinds.items()
            if kind in STYLES
        }
        for frame in frames:
            columns = [frame[name] for name in clues]
            map_threads(lambda cells: clues[cells.name].add(cells), columns, len(frame))
        styles = {}
        notes = []
        last_years = {}
        for name, found in clues.items():
            shown = {s for e in clues.values() if e.kind == found.kind for s in e.shown_styles}
            likely = next(iter(shown)) if len(shown) == 1 else None
            if not shown and separator != ";":
                likely = found.plain_style
            if name in known and known[name].style in INFERRED_STYLES:
                likely = known[name].style
            style = found.settle(name, likely, chosen[found.kind])
            styles[name] = found.kind, style
            if found.kind == "date":
                own = found.last_year(name, style)
                last_years[name] = known[name].last_year if name in known else own
            if style and found.doubtful and not found.votes and style != found.plain_style:
                text = f"Column {name!r}: read {found.doubtful[1]!r} {_NOTES[style]}."
                notes.append(Note(text, quotes_cell=True))
        return cls(styles, notes, last_years, outcome)

    def typed(self, frame: pd.DataFrame) -> pd.DataFrame:
        def convert(cells: pd.Series) -> pd.Series:
            kind, style = self.styles[cells.name]
            last_year = self.last_years.get(cells.name)
            return respell(cells, kind, style, last_year, keep_dashes=cells.name == self.outcome)

        text = [cells for name, cells in frame.items() if name in self.styles and is_text(cells)]
        read = stream_threads(convert, text, len(frame))
        return pd.DataFrame(dict(frame.items()) | keep_columns(read), copy=False)

    def remembered_by(self, encoder: ColumnEncoder) -> ColumnEncoder:
        """With the styles that took a whole column to see, which a few new rows would not show."""
        inferred = {n: style for n, (_, style) in self.styles.items() if style in INFERRED_STYLES}
        columns = [replace(c, style=inferred.get(c.name, c.style)) for c in encoder.columns]
        return replace(encoder, columns=columns) if inferred else encoder


@dataclass(frozen=True)
class TableSpec(_RolesAndOptions):
    """Every setting exactly as typed; configs/data/table.yaml explains them."""

    path: str | None = None
    treatment: str | None = None
    outcome: str | None = None
    features: str | None = None
    exclude: str | None = None
    compare: str | None = None
    sheet: str | None = None
    dates: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    @property
    def named(self) -> dict[str, str]:
        """The settings that name one column, where they are set."""
        return {key: name for key in COLUMN_SETTINGS if (name := getattr(self, key)) is not None}

    def open(self, expected: Collection[str]) -> TableFile:
        if not self.path:
            raise InputError("Set data.path to the file that holds the table.")
        named = [*filter(None, self.named.values()), *expected, *split_list(self.features)]
        return TableFile(Path(self.path).expanduser(), named, self.sheet, self.encoding)

    def dialect(
        self,
        file: TableFile,
        frames: Iterable[pd.DataFrame],
        kinds: Mapping[str, str],
        known: Mapping[str, Column],
        outcome: str | None,
    ) -> Dialect:
        chosen = {"number": self.decimal, "date": self.dates}
        return Dialect.survey(frames, kinds, chosen, file.separator, known, outcome)


@dataclass(frozen=True)
class RoleColumns:
    """The columns that are not features."""

    named: dict[str, str]
    """The column of each role that has one."""
    propensity: Any
    """None, a constant or a column's name, or one of those for each arm."""

    @classmethod
    def find(cls, spec: TableSpec, names: Sequence[str]) -> Self:
        named = {role: find_name(name, names, role) for role, name in spec.named.items()}
        for role in REQUIRED:
            for other, name in named.items():
                if other != role and name == named.get(role):
                    raise InputError(f"Column {name!r} cannot be both the {role} and the {other}.")
        return cls(named, spec.propensity and _propensity(spec.propensity, names))

    @property
    def amounts(self) -> list[str]:
        """The columns of weights, counts and propensities."""
        found = [
            self.named[key] for key in self.named if ROLES[COLUMN_SETTINGS[key]].holds == "amounts"
        ]
        self._with_propensity_columns(found.append)
        return found

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.named.values(), *self.amounts]))

    def ids(self, frame: pd.DataFrame) -> pd.Series:
        if "id" not in self.named:
            return frame.index.to_series(name="row")
        ids = frame[self.named["id"]]
        return ids.str.strip() if isinstance(ids.dtype, pd.StringDtype) else ids

    def arguments(self, frame: pd.DataFrame) -> dict[str, Any]:
        """The keywords of `prepare` and `Schema.apply`."""
        found = {COLUMN_SETTINGS[role]: frame[name] for role, name in self.named.items()}
        return {**found, "propensity": self._with_propensity_columns(frame.get)}

    def _with_propensity_columns(self, fetch: Callable[[str], Any]) -> Any:
        def resolve(value: Any) -> Any:
            if isinstance(value, dict):
                return {arm: resolve(share) for arm, share in value.items()}
            if isinstance(value, InArmOrder):
                return InArmOrder(map(resolve, value))
            return fetch(value) if isinstance(value, str) else value

        return resolve(self.propensity)


def _propensity(text: str, names: Sequence[str]) -> Any:
    if match_name(text, names) or re.fullmatch(r"0,\d+", text):
        return constant_or_column(text, names, "propensity")
    items = split_list(f"[{text[1:-1]}]" if text.startswith("{") else text)
    if all(":" in item and match_name(item, names) is None for item in items):
        pairs = (item.rsplit(":", 1) for item in items)
        return {arm: constant_or_column(v.strip(), names, "propensity") for arm, v in pairs}
    values = [constant_or_column(item, names, "propensity") for item in items]
    return values[0] if len(values) == 1 else InArmOrder(values)
