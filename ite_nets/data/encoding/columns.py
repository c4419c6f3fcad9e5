"""The encoding of a whole frame, learned from training rows and saved with the model."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.data import memmap
from ite_nets.data.encoding.cells import Note, blank, listing, match_name
from ite_nets.data.encoding.column_kinds import Cells, Column, Feature, learn_column
from ite_nets.data.encoding.frames import as_frame, has_names, numbered
from ite_nets.data.threads import map_threads, stream_threads
from ite_nets.errors import InputError, warn

MAX_FEATURES = 20_000
_BLOCK_ROWS = 40_000
_BLOCK_CELLS = 40_000_000
_KIND_NAMES = {
    "number": "Numbers",
    "flag": "Yes or no",
    "date": "Dates",
    "category": "Categories",
    "codes": "Categories with many levels",
}

UnseenValues = Counter[tuple[str, str]]
"""Cells by (column, what was unexpected about them)."""


@dataclass(frozen=True)
class ColumnEncoder:
    columns: list[Column]
    inputs: list[str]
    """Every column offered in training, in order, including those left out."""
    missing: list[str]

    @cached_property
    def _features(self) -> list[Feature]:
        features = [feature for column in self.columns for feature in column.features]
        return features or [Feature("(no features)")]

    @property
    def feature_names(self) -> list[str]:
        names: dict[str, None] = {}
        for name, *_ in self._features:
            while name in names:
                name += "'"
            names[name] = None
        return list(names)

    @property
    def numeric(self) -> np.ndarray:
        return np.array([feature.numeric for feature in self._features], dtype=bool)

    @property
    def levels(self) -> np.ndarray:
        return np.array([feature.levels for feature in self._features], dtype=np.int64)

    @property
    def required(self) -> list[str]:
        return [column.name for column in self.columns]

    def transform(self, X: Any) -> np.ndarray:
        """(rows, features) float32, finite."""
        return self.encode(X)[0]

    def encode_or_warn(self, X: Any) -> np.ndarray:
        """The same, with a warning for each kind of cell that training did not prepare for."""
        x, unseen = self.encode(X)
        warn(describe_unseen(unseen))
        return x

    def encode(self, X: Any) -> tuple[np.ndarray, UnseenValues]:
        frame = self.select(X)
        raw = [column for _, column in frame.items()]

        def read(column: Column, values: pd.Series) -> Cells | None:
            if column.reads_row_by_row(values):
                return None
            return column.coded(column.read(blank(values, self.missing)))

        return self._fill(len(frame), raw, memmap.keep(map(read, self.columns, raw), _size))

    def select(self, X: Any) -> pd.DataFrame:
        """The required columns of X, under their training names."""
        frame = as_frame(X, self.inputs, self.required)
        if not self.columns:
            return frame.iloc[:, :0]
        if not has_names(X) and frame.shape[1] not in (len(self.inputs), len(self.columns)):
            raise InputError(
                f"X has {frame.shape[1]} columns, but the model was trained on "
                f"{len(self.inputs)}: {listing(self.inputs)}. Pass those, in that order."
            )
        names = list(frame.columns)
        if self.inputs == numbered(len(names)) and not set(names) & set(self.inputs):
            frame, names = frame.set_axis(self.inputs, axis=1), self.inputs
        if names == self.required:
            return frame
        # Indexing by a list would copy the columns.
        return pd.concat([frame[name] for name in self.locate(names)], axis=1, keys=self.required)

    def locate(self, names: Sequence[str]) -> list[str]:
        """What each required column is called among `names`."""
        found = _shared(self, names)
        if absent := [name for name in self.required if name not in found]:
            raise InputError(
                f"The model needs columns that are missing here: {listing(absent, 40)}. "
                "Add them, or fine-tune the model on the columns that you have."
            )
        return [found[name] for name in self.required]

    def _fill(
        self, rows: int, raw: Sequence[pd.Series], read: Sequence[Cells | None]
    ) -> tuple[np.ndarray, UnseenValues]:
        """Columns that have not been `read` are read here, a block at a time."""
        if not self.columns:
            return np.zeros((rows, 1), np.float32), Counter()
        x = memmap.empty((rows, len(self._features)), np.float32)
        ends = np.cumsum([len(column.features) for column in self.columns])
        size = min(_BLOCK_ROWS, _BLOCK_CELLS // x.shape[1])

        def cells_of(at: int, block: slice) -> Cells:
            memmap.trim()
            if (cells := read[at]) is not None:
                return cells.take(block)
            values = raw[at] if rows <= size else raw[at].iloc[block]
            return self.columns[at].read(blank(values, self.missing))

        def fill_block(block: slice) -> UnseenValues:
            by_feature = np.empty(x[block].shape[::-1], dtype=np.float32)
            parts = zip(self.columns, np.split(by_feature, ends[:-1]), strict=True)
            counts = {
                (column.name, what): count
                for at, (column, out) in enumerate(parts)
                for what, count in column.encode(cells_of(at, block), out)
            }
            for at in range(0, len(x[block]), 1024):  # Strips that fit the cache.
                x[block][at : at + 1024] = by_feature[:, at : at + 1024].T
            return Counter(counts)

        counts = map_threads(fill_block, memmap.blocks(rows, size), min(rows, _BLOCK_ROWS))
        return x, sum(counts, Counter())

    def to_state(self) -> dict[str, Any]:
        columns = [{**asdict(c), "means": [list(pair) for pair in c.means]} for c in self.columns]
        return {"columns": columns, "inputs": self.inputs, "missing": self.missing}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        columns = [
            Column(**{**c, "means": [tuple(pair) for pair in c["means"]]}) for c in state["columns"]
        ]
        return cls(columns, state["inputs"], state["missing"])


def feature_spans(columns: Sequence[Column]) -> list[np.ndarray]:
    """Where each column's features lie in the encoded rows."""
    bounds = np.cumsum([0, *(len(column.features) for column in columns)])
    return [np.arange(start, end) for start, end in pairwise(bounds)]


def _size(cells: Cells | None) -> int:
    return 0 if cells is None else cells.nbytes


def _shared(encoder: ColumnEncoder, names: Sequence[str]) -> dict[str, str]:
    """The encoder's columns that are among `names`, and what they are called there."""
    exact = set(names)
    spare = sorted(exact - set(encoder.inputs))
    found = {name: name if name in exact else match_name(name, spare) for name in encoder.required}
    return {name: other for name, other in found.items() if other is not None}


def learn_columns(
    frame: pd.DataFrame,
    trainable: np.ndarray,
    categorical: Collection[str],
    missing: list[str],
    source: ColumnEncoder | None,
    named: Collection[str] = (),
) -> tuple[ColumnEncoder, np.ndarray, list[Note]]:
    """The encoder of the trainable rows, the features of all rows, and notes on the choices."""
    rows = slice(None) if trainable.all() else trainable
    inherited: dict[str, Column] = {}
    notes = []
    if source is not None:
        shared = _shared(source, list(frame.columns))
        inherited = {shared[c.name]: c for c in source.columns if c.name in shared}
        if absent := [name for name in source.required if name not in shared]:
            notes.append(Note(f"Columns of the source model that are absent: {listing(absent)}."))

    def learn(raw: pd.Series) -> tuple[Column, Cells] | str:
        values = blank(raw, missing)
        if (known := inherited.get(raw.name)) is None:
            return learn_column(values, rows, raw.name in categorical, raw.name in named)
        cells = known.read(values)
        return known.extended(cells.take(rows)), cells

    columns: list[Column] = []
    used: list[pd.Series] = []
    groups = defaultdict(list)

    def learn_all() -> Iterator[Cells | None]:
        offered = [raw for _, raw in frame.items()]
        for raw, learned in zip(offered, stream_threads(learn, offered, len(frame)), strict=True):
            if isinstance(learned, str):
                groups[f"Left out as {learned}"].append(raw.name)
                continue
            column, cells = learned
            columns.append(column)
            used.append(raw)
            groups[_KIND_NAMES[column.kind]].append(raw.name)
            if column.gap_rate:
                groups["Gaps filled in and marked"].append(raw.name)
            yield None if column.reads_row_by_row(raw) else column.coded(cells)

    read = memmap.keep(learn_all(), _size)
    notes += [Note(f"{title}: {listing(names, 30)}.") for title, names in groups.items()]
    inputs = [inherited[name].name if name in inherited else name for name in frame.columns]
    encoder = ColumnEncoder(columns, inputs, missing)
    _check_width(encoder, notes)
    x, unseen = encoder._fill(len(frame), used, read)
    return encoder, x, notes + describe_unseen(unseen)


def describe_unseen(unseen: UnseenValues) -> list[Note]:
    return [
        Note(f"Column {name!r}: {what} in {n:,} of the rows.") for (name, what), n in unseen.items()
    ]


def _check_width(encoder: ColumnEncoder, notes: list[Note]) -> None:
    features = len(encoder.numeric)
    if encoder.inputs and not encoder.columns:
        mend = (
            "Add a column that varies and was measured before treatment. For a trial without any, "
            "leave out X (data.features=none)."
        )
        raise InputError(" ".join(["There are no usable features.", *notes, mend]))
    if features > MAX_FEATURES:
        raise InputError(
            f"{features:,} features exceed the limit of {MAX_FEATURES:,}. Train on fewer columns."
        )
