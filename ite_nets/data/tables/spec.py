"""The command line's settings for a table, and the columns of a file that they point to."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, make_dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from ite_nets.data.encoding.cells import find_name, match_name
from ite_nets.data.encoding.column_kinds import Column
from ite_nets.data.encoding.design import InArmOrder
from ite_nets.data.roles import COLUMN_SETTINGS, READING_OPTIONS, REQUIRED, ROLES
from ite_nets.data.tables.dialect import Dialect
from ite_nets.data.tables.reading import TableFile
from ite_nets.data.tables.selection import constant_or_column, split_list
from ite_nets.errors import InputError

_SETTINGS = [
    *(role.setting for name, role in ROLES.items() if name not in REQUIRED),
    *READING_OPTIONS,
]
_RolesAndOptions: Any = make_dataclass(
    "_RolesAndOptions", [(name, str | None, None) for name in _SETTINGS], frozen=True, kw_only=True
)


@dataclass(frozen=True)
class TableSpec(_RolesAndOptions):
    """Every setting exactly as typed; configs/data/table.yaml explains them."""

    path: str | None = None
    treatment: str | None = None
    outcome: str | None = None
    features: str | None = None
    exclude: str | None = None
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
class Roles:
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
