"""Recognising the rows that a model was trained on, so that they never count as held out."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from ite_nets.data.cells import GAP_WORDS, TRUTH, distinct, match_name, name_key
from ite_nets.data.spelling import quantities, style_of

if TYPE_CHECKING:
    from ite_nets.data.schema import Sample

GROUPS = 8
"""Columns are hashed in this many groups. A dropped column costs only its own group."""


@dataclass(frozen=True)
class _Batch:
    """The training rows of one fit."""

    groups: list[list[str]]
    outcome: str
    hashes: np.ndarray
    """(rows, groups + 1) uint32, sorted. The last is of the arm and the outcome."""
    ids: np.ndarray
    """Sorted int64 hashes; empty unless every row had an id."""

    def contains(self, sample: "Sample") -> np.ndarray:
        if not len(self.ids) or sample.ids is None:
            return self._contains_values(sample)
        ids, known = _id_hashes(sample.ids)
        found = np.isin(ids, self.ids)
        return found if known.all() else np.where(known, found, self._contains_values(sample))

    def _contains_values(self, sample: "Sample") -> np.ndarray:
        names = list(sample.frame.columns)
        present, columns = [], []
        for at, group in enumerate(self.groups):
            found = [other for name in group if (other := match_name(name, names)) is not None]
            if len(found) == len(group):
                present.append(at)
                columns.append(_group_hash(sample, found))
        # Outcomes get revised, so they serve only where rows cannot be told apart without them.
        same_outcome = sample.schema.outcome.name == self.outcome
        if same_outcome and not self._tells_apart(present) and self._tells_apart([*present, -1]):
            present.append(-1)
            columns.append(_label_hash(sample))
        if not present:
            return np.ones(len(sample.frame), dtype=bool)
        later = pd.Series(_combine(np.stack(columns, axis=1)))
        return later.isin(_combine(self.hashes[:, present])).to_numpy()

    def _tells_apart(self, groups: list[int]) -> bool:
        return len(pd.unique(_combine(self.hashes[:, groups]))) >= 0.98 * len(self.hashes)


@dataclass(frozen=True)
class SeenRows:
    batches: tuple[_Batch, ...] = ()

    @classmethod
    def of(cls, sample: "Sample") -> Self:
        rows = sample.study.complete
        names = sample.schema.columns.required
        groups = [names[start::GROUPS] for start in range(min(GROUPS, len(names)))]
        columns = [*(_group_hash(sample, group) for group in groups), _label_hash(sample)]
        hashes = np.stack(columns, axis=1)[rows]
        ids = np.empty(0, dtype=np.int64)
        if sample.ids is not None:
            hashed, known = _id_hashes(sample.ids[rows])
            ids = np.sort(hashed) if known.all() else ids
        ordered = hashes[_combine(hashes).argsort()]
        return cls((_Batch(groups, sample.schema.outcome.name, ordered, ids),))

    def union(self, other: Self) -> Self:
        return type(self)(self.batches + other.batches)

    def contains(self, sample: "Sample") -> np.ndarray:
        """(rows,) bool. A new row that cannot be told from a training row counts as one."""
        found = np.zeros(len(sample.study), dtype=bool)
        for batch in self.batches:
            found |= batch.contains(sample)
        return found

    def to_state(self) -> dict[str, Any]:
        return {"batches": [{**vars(b), "hashes": b.hashes.view(np.int32)} for b in self.batches]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        saved = state["batches"]
        return cls(tuple(_Batch(**{**b, "hashes": b["hashes"].view(np.uint32)}) for b in saved))


def _combine(hashes: np.ndarray) -> np.ndarray:
    total = np.zeros(len(hashes), dtype=np.uint64)
    for column in hashes.T:
        total = _mix(total, column)
    return total


def _mix(total: np.ndarray, column: np.ndarray) -> np.ndarray:
    total = (total ^ column) * np.uint64(0x9E3779B97F4A7C15)
    return total ^ (total >> np.uint64(29))


def _number_hash(values: np.ndarray) -> np.ndarray:
    # Single precision survives Stata, Excel and CSV alike. Adding zero removes the sign of -0.
    with np.errstate(over="ignore"):
        bits = (values.astype(np.float32) + np.float32(0)).view(np.uint32)
    return np.where(np.isnan(values), np.uint32(0xFFFFFFFF), bits)


def _text_hash(keys: list[str]) -> np.ndarray:
    return pd.util.hash_array(np.array(keys, dtype=object), categorize=False)


def _level_hash(keys: list[str]) -> np.ndarray:
    """As the number that a level spells, if any, so that a column's kind does not matter."""
    spelled = pd.Series([TRUTH.get(name, name) for name in keys], dtype=object)
    numbers = pd.to_numeric(spelled, errors="coerce").to_numpy(dtype=float)
    words = np.isnan(numbers) & np.array([name not in GAP_WORDS for name in keys], dtype=bool)
    return np.where(words, _text_hash(keys).astype(np.uint32), _number_hash(numbers))


def _group_hash(sample: "Sample", names: list[str]) -> np.ndarray:
    encodings = {name_key(c.name): c for c in sample.schema.columns.columns}
    total = np.zeros(len(sample.frame), dtype=np.uint64)
    for name in names:
        column, encoding = sample.frame[name], encodings.get(name_key(name))
        if encoding and encoding.is_quantity:
            style = style_of(column, encoding.kind, encoding.style)
            hashes = _number_hash(quantities(column, encoding.kind, style)[0])
        else:
            rows, found = distinct(column)
            hashes = _level_hash([*found, ""])[rows]
        total = _mix(total, hashes)
    return total.astype(np.uint32)


def _label_hash(sample: "Sample") -> np.ndarray:
    rows, found = distinct(pd.Series([*sample.schema.arms.labels, None], dtype=object))
    arm = _level_hash([*found, ""])[rows][sample.study.arm]
    return _combine(np.stack([arm, _number_hash(sample.study.y)], axis=1)).astype(np.uint32)


def _id_hashes(ids: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    rows, found = distinct(ids)
    return _text_hash([*found, ""]).view(np.int64)[rows], rows >= 0
