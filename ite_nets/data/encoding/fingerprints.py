"""Recognising the rows that a model was trained on, so that they never count as held out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.data import memmap
from ite_nets.data.binning import distinct_values
from ite_nets.data.encoding.cells import (
    MISSING_WORDS,
    TRUTH,
    distinct,
    key,
    label_key,
    match_name,
    name_key,
)
from ite_nets.data.encoding.schema import Sample

GROUPS = 8
"""Columns are hashed in this many groups. A dropped column costs only its own group."""
LABEL = -1
TELLS_APART = 0.98
"""A share of distinct training rows."""
MAX_COLLISION_PROBABILITY = 1e-4
"""Below this, a later row with some of a training row's values is taken to be that row."""
RARE_LABEL = 0.01
"""An arm and outcome that at most this share of the rows have do not come back by chance."""
LABELS_KEPT = 0.98
"""Rows whose features changed were merely revised if this share keep their arm and outcome."""


@dataclass(frozen=True)
class _Batch:
    """The training rows of one fit."""

    groups: list[list[str]]
    outcome: str
    hashes: np.ndarray
    """(rows, groups + 1) uint32, sorted. The last is of the arm and the outcome."""
    ids: np.ndarray
    """Int64 hashes; empty unless every row had an id."""
    exact_ids: bool = False
    """Whether the ids 2.1 and 2.10 have different hashes, which they had not up to 0.3.0."""
    ids_by_row: bool = False
    """Whether `ids` are in the order of `hashes`. Up to 0.3.0 they were sorted apart."""

    def contains(self, sample: Sample) -> np.ndarray:
        """Values that single out a training row always count. Others count only without ids."""
        later = self._comparable_hashes(sample)
        groups = [at for at in later if at != LABEL]
        labelled = [LABEL] if LABEL in later else []
        # A refreshed export may have revised a column, or all but one, or the outcome.
        views = [groups, *([g for g in groups if g != left] for left in groups), labelled]
        views += [[at, *labelled] for at in groups]
        found = np.zeros(len(sample.study), dtype=bool)
        for view in views:
            if self._singles_out(view):
                found |= self._matches(view, later)
        if len(self.ids) and sample.ids is not None:
            ids, known = _id_hashes(sample.ids, self.exact_ids)
            returning = known & _among(ids, self._sorted_ids)
            found |= returning
            rows = np.flatnonzero(returning)
            if self.ids_by_row and groups and labelled and len(rows):
                own = {at: hashes[rows] for at, hashes in later.items()}
                found[rows] = ~self._observed_anew(ids[rows], own)
        else:
            known = np.zeros(len(found), dtype=bool)
        # Outcomes get revised, so they serve only where rows cannot be told apart without them.
        if self._distinct_share(groups) < TELLS_APART <= self._distinct_share(groups + labelled):
            groups += labelled
        return found | (~known & (self._matches(groups, later) if groups else True))

    def _observed_anew(self, ids: np.ndarray, later: dict[int, np.ndarray]) -> np.ndarray:
        """Which rows of known ids have changed features and an outcome of their own.

        A common outcome, such as no purchase, often comes back by chance, and setting those rows
        aside would select on the outcome. So rows with as many changes are judged together.
        """
        groups = [at for at in later if at != LABEL]
        changes = np.sum([~self._id_had(ids, at, later[at]) for at in groups], axis=0)
        same_label = self._id_had(ids, LABEL, later[LABEL])
        kept = np.bincount(changes, same_label) / np.bincount(changes).clip(1)
        labels, counts = np.unique(self.hashes[:, LABEL], return_counts=True)
        common = labels[counts > max(RARE_LABEL * len(self.hashes), 1)]
        revised = (kept[changes] >= LABELS_KEPT) | (same_label & ~np.isin(later[LABEL], common))
        anew = (changes > 0) & ~revised
        if self._singles_out(groups):  # Ids that are row numbers may have moved to other rows.
            anew &= ~self._matches(groups, later)
        return anew

    def _id_had(self, ids: np.ndarray, at: int, values: np.ndarray) -> np.ndarray:
        """Whether a training row with each id had that hash in the group `at`."""
        if at not in self._by_id:
            self._by_id[at] = np.sort(_mix(self.ids.view(np.uint64), self.hashes[:, at]))
        return _among(_mix(ids.view(np.uint64), values), self._by_id[at])

    @cached_property
    def _by_id(self) -> dict[int, np.ndarray]:
        return {}

    @cached_property
    def _sorted_ids(self) -> np.ndarray:
        return np.sort(self.ids)

    def _comparable_hashes(self, sample: Sample) -> dict[int, np.ndarray]:
        """The sample's hashes of the groups that it has whole, and of its arm and outcome."""
        names, hashes = list(sample.frame.columns), {}
        for at, group in enumerate(self.groups):
            found = [other for name in group if (other := match_name(name, names)) is not None]
            if len(found) == len(group):
                hashes[at] = _group_hash(sample, found)
        if sample.schema.outcome.name == self.outcome:
            hashes[LABEL] = _label_hash(sample)
        return hashes

    def _matches(self, view: list[int], later: dict[int, np.ndarray]) -> np.ndarray:
        return _among(_combine(np.stack([later[at] for at in view], axis=1)), self._distinct(view))

    def _singles_out(self, view: list[int]) -> bool:
        """The first test takes the groups to be independent, and the second checks on that."""
        probability = len(self.hashes) * self._collision_probabilities[view].prod()
        return probability < MAX_COLLISION_PROBABILITY and self._distinct_share(view) >= TELLS_APART

    @cached_property
    def _collision_probabilities(self) -> np.ndarray:
        """For each group, the probability that two people share its values."""
        counts = [np.unique(column, return_counts=True)[1] for column in self.hashes.T]
        return np.array([n @ (n - 1) + 2 for n in counts]) / len(self.hashes) ** 2

    def _distinct_share(self, view: list[int]) -> float:
        return len(self._distinct(view)) / len(self.hashes)

    def _distinct(self, view: list[int]) -> np.ndarray:
        if tuple(view) not in self._views:
            self._views[tuple(view)] = distinct_values(np.sort(_combine(self.hashes[:, view])))
        return self._views[tuple(view)]

    @cached_property
    def _views(self) -> dict[tuple[int, ...], np.ndarray]:
        return {}

    def to_state(self) -> dict[str, Any]:
        hashes = self.hashes.view(np.int32)
        ids = {"ids": self.ids, "exact_ids": self.exact_ids, "ids_by_row": self.ids_by_row}
        return {"groups": self.groups, "outcome": self.outcome, "hashes": hashes, **ids}


@dataclass(frozen=True)
class Fingerprints:
    batches: tuple[_Batch, ...] = ()

    @classmethod
    def of(cls, sample: Sample) -> Self:
        rows = sample.study.complete
        names = sample.schema.columns.required
        groups = [names[start::GROUPS] for start in range(min(GROUPS, len(names)))]
        hashes = memmap.empty((len(groups) + 1, int(rows.sum())), np.uint32).T
        for at, group in enumerate(groups):
            hashes[:, at] = _group_hash(sample, group)[rows]
        hashes[:, LABEL] = _label_hash(sample)[rows]
        order = _combine(hashes).argsort()
        ids = np.empty(0, dtype=np.int64)
        if sample.ids is not None:
            hashed, known = _id_hashes(sample.ids[rows], exact=True)
            ids = hashed[order] if known.all() else ids
        ordered = memmap.take_rows(hashes, order)
        outcome = sample.schema.outcome.name
        return cls((_Batch(groups, outcome, ordered, ids, exact_ids=True, ids_by_row=True),))

    def union(self, other: Self) -> Self:
        return type(self)(self.batches + other.batches)

    def contains(self, sample: Sample) -> np.ndarray:
        """(rows,) bool. A new row that cannot be told from a training row counts as one."""
        found = np.zeros(len(sample.study), dtype=bool)
        for batch in self.batches:
            found |= batch.contains(sample)
        return found

    def to_state(self) -> dict[str, Any]:
        return {"batches": [batch.to_state() for batch in self.batches]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        saved = state["batches"]
        return cls(tuple(_Batch(**{**b, "hashes": b["hashes"].view(np.uint32)}) for b in saved))


def _among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """`np.isin` would sort all the training rows again for each chunk of new ones."""
    order, found = values.argsort(), np.empty(len(values), bool)
    wanted = values[order]  # In order, the searches stay in the cache.
    found[order] = ordered[ordered.searchsorted(wanted).clip(max=len(ordered) - 1)] == wanted
    return found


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
    words = np.isnan(numbers) & np.array([name not in MISSING_WORDS for name in keys], dtype=bool)
    return np.where(words, _text_hash(keys).astype(np.uint32), _number_hash(numbers))


def _group_hash(sample: Sample, names: list[str]) -> np.ndarray:
    encodings = {name_key(c.name): c for c in sample.schema.columns.columns}
    total = np.zeros(len(sample.frame), dtype=np.uint64)
    for name in names:
        column, encoding = sample.frame[name], encodings.get(name_key(name))
        if encoding and encoding.is_quantity:
            hashes = _number_hash(encoding.parse(column)[0])
        else:
            rows, found = distinct(column)
            hashes = _level_hash([*found, ""])[rows]
        total = _mix(total, hashes)
        memmap.trim()
    return total.astype(np.uint32)


def _label_hash(sample: Sample) -> np.ndarray:
    rows, found = distinct(pd.Series([*sample.schema.arms.labels, None], dtype=object))
    arm = _level_hash([*found, ""])[rows][sample.study.arm]
    return _combine(np.stack([arm, _number_hash(sample.study.y)], axis=1)).astype(np.uint32)


def _id_hashes(ids: pd.Series, exact: bool) -> tuple[np.ndarray, np.ndarray]:
    hashes, known = np.empty(len(ids), np.int64), np.empty(len(ids), bool)
    for block in memmap.blocks(len(ids)):
        rows, found = distinct(ids.iloc[block], label_key if exact else key)
        hashes[block], known[block] = _text_hash([*found, ""]).view(np.int64)[rows], rows >= 0
    return hashes, known
