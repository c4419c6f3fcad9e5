"""Rows as the grower sees them, and the sums that stand for any set of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ite_nets.data.binning import cut_points

TERMS = 5
"""Each row adds 1, w, w², wy and wy² to the sums of its level of treatment."""
MAX_BINS = 256
MIN_FOR_A_VARIANCE = 1.5
"""Effective rows. Two rows pass even if their weights differ a little."""


@dataclass(frozen=True)
class TreeRows:
    bins: np.ndarray
    """(rows, features) uint8: how many of the feature's `edges` lie below the row."""
    edges: np.ndarray
    """(features, bins - 1) candidate thresholds, padded with infinity."""
    level: np.ndarray
    """(rows,) the rank of the dose; for two arms, 0 or 1."""
    levels: int
    y: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, level: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Self:
        bins = np.empty(x.shape[::-1], np.uint8)
        edges = np.full((x.shape[1], MAX_BINS - 1), np.inf)
        for feature, column in enumerate(x.T):
            column = column.astype(np.float64)
            cuts = cut_points(np.sort(column), MAX_BINS)
            bins[feature] = cuts.searchsorted(column)
            edges[feature, : len(cuts)] = cuts
        return cls(bins.T.copy(), edges, level, int(level.max()) + 1, y, weights / weights.mean())

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray) -> Self:
        chosen = {name: getattr(self, name)[rows] for name in ("bins", "level", "y", "weights")}
        return replace(self, **chosen)

    def terms(self) -> np.ndarray:
        """(rows, TERMS)."""
        return np.column_stack(_terms(self.y, self.weights))

    def sums(self, group: np.ndarray | int = 0, groups: int = 1) -> np.ndarray:
        """(TERMS, levels, groups)."""
        cell, cells = self.level * groups + group, self.levels * groups
        sums = [np.bincount(cell, term, cells) for term in _terms(self.y, self.weights)]
        return np.reshape(sums, (TERMS, self.levels, groups))


class NodeEffect:
    """Rows at or above each dose threshold, against those below it. Two arms have one threshold.

    From sums of shape (TERMS, levels, ...), the attributes have shape (2, levels - 1, ...) for the
    two sides, or (levels - 1, ...) for both together. An empty side gives NaN.
    """

    def __init__(self, sums: np.ndarray) -> None:
        if sums.shape[1] == 2:
            sides = sums[:, :, None]
        else:
            below = sums.cumsum(axis=1)
            sides = np.stack([below[:, :-1], below[:, -1:] - below[:, :-1]], axis=1)
        self.counts, self.masses, self._squared_weights, self.totals, self._squares = sides

    @classmethod
    def of(cls, arm: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Self:
        """Of one set of rows in two arms."""
        return cls(np.array([np.bincount(arm, term, 2) for term in _terms(y, weights)]))

    @cached_property
    def mass(self) -> np.ndarray:
        return self.masses[0] + self.masses[1]

    @cached_property
    def sizes(self) -> np.ndarray:
        """Kish's effective numbers of rows."""
        return np.minimum(_ratio(self.masses**2, self._squared_weights), self.counts)

    @cached_property
    def means(self) -> np.ndarray:
        return _ratio(self.totals, self.masses)

    @cached_property
    def variances(self) -> np.ndarray:
        """Of single outcomes, unbiased."""
        spread = np.maximum(_ratio(self._squares, self.masses) - self.means**2, 0)
        return _ratio(spread * self.sizes, self.sizes - 1)

    @cached_property
    def effect(self) -> np.ndarray:
        return self.means[1] - self.means[0]

    @cached_property
    def effect_variance(self) -> np.ndarray:
        return _ratio(self.variances, self.sizes).sum(axis=0)

    def holds(self, on_each_side: float = MIN_FOR_A_VARIANCE, in_all: int = 0) -> np.ndarray:
        """Whether there are that many effective rows on each side, and that many rows in all."""
        return (self.sizes.min(axis=0) >= on_each_side) & (self.counts.sum(axis=0) >= in_all)


def _terms(y: np.ndarray, w: np.ndarray) -> list[np.ndarray]:
    return [np.ones(len(y)), w, w * w, w * y, w * y * y]


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)
