"""How one file spells its numbers and dates, judged from all of its rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import pandas as pd

from ite_nets.data.encoding.cells import Note, is_text
from ite_nets.data.encoding.column_kinds import Column
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.data.encoding.frames import keep_columns
from ite_nets.data.encoding.parsing import INFERRED_STYLES, STYLES, SpellingClues, respell
from ite_nets.data.threads import map_threads, stream_threads
from ite_nets.errors import unknown

_NOTES = {
    "point": "with a decimal point",
    "comma": "with a decimal comma",
    "dmy": "day first",
    "mdy": "month first",
    "thousands": "with a point between thousands",
    "ymd": "year first",
}


@dataclass(frozen=True)
class Dialect:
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
        evidence = {
            name: SpellingClues(kind, name not in known or known[name].reads_extended)
            for name, kind in kinds.items()
            if kind in STYLES
        }
        for frame in frames:
            columns = [frame[name] for name in evidence]
            map_threads(lambda cells: evidence[cells.name].add(cells), columns, len(frame))
        styles, notes, last_years = {}, [], {}
        for name, found in evidence.items():
            shown = {s for e in evidence.values() if e.kind == found.kind for s in e.shown_styles}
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
