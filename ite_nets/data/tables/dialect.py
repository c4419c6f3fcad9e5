"""How one file spells its numbers and dates, judged from all of its rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import pandas as pd

from ite_nets.data.encoding.cells import is_text
from ite_nets.data.encoding.frames import keep_columns
from ite_nets.data.encoding.spelling import STYLES, Evidence, respell
from ite_nets.data.threads import map_threads, stream_threads
from ite_nets.errors import unknown

_NOTES = {
    "point": "with a decimal point",
    "comma": "with a decimal comma",
    "dmy": "day first",
    "mdy": "month first",
}


@dataclass(frozen=True)
class Dialect:
    styles: dict[str, tuple[str, str | None]]
    """The kind and style of each column of numbers or dates."""
    notes: list[str]

    @classmethod
    def survey(
        cls,
        frames: Iterable[pd.DataFrame],
        kinds: Mapping[str, str],
        chosen: Mapping[str, str | None],
        separator: str | None,
    ) -> Self:
        """A column in doubt follows the user's choice for its kind, else the other columns."""
        for kind, style in chosen.items():
            if style not in (None, *STYLES[kind]):
                raise unknown(f"{kind} style", style, STYLES[kind])
        evidence = {name: Evidence(kind) for name, kind in kinds.items() if kind in STYLES}
        for frame in frames:
            columns = [frame[name] for name in evidence]
            map_threads(lambda cells: evidence[cells.name].add(cells), columns, len(frame))
        styles, notes = {}, []
        for name, found in evidence.items():
            shown = {s for e in evidence.values() if e.kind == found.kind for s in e.votes}
            likely = next(iter(shown)) if len(shown) == 1 else None
            if not shown and separator != ";":
                likely = found.plain_style
            style = found.settle(name, likely, chosen[found.kind])
            styles[name] = found.kind, style
            if style and found.doubtful and not found.votes and style != found.plain_style:
                notes.append(f"Column {name!r}: read {found.doubtful[1]!r} {_NOTES[style]}.")
        return cls(styles, notes)

    def typed(self, frame: pd.DataFrame) -> pd.DataFrame:
        text = [cells for name, cells in frame.items() if name in self.styles and is_text(cells)]
        read = stream_threads(lambda c: respell(c, *self.styles[c.name]), text, len(frame))
        return pd.DataFrame(dict(frame.items()) | keep_columns(read), copy=False)
