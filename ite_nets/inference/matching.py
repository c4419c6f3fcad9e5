"""Nearest-neighbour means in which ties are pooled, so that row order plays no part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ite_nets.data.memmap import blocks

TIE = 1e-6
"""Distances that differ by less are equal."""
TIE_ALLOWANCE = 64
"""Distinct points beyond the k-th that are searched for an equal distance."""
MAX_DIMENSIONS_FOR_A_TREE = 8
"""With more, a k-d tree visits most points anyway, and is slower than trying them all."""
MATCHES_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Donors:
    """The rows of one arm, with identical ones merged."""

    points: np.ndarray
    """(points, dimensions)."""
    counts: np.ndarray
    weights: np.ndarray
    totals: np.ndarray
    """(points, outputs) weighted sums of outcomes."""

    @classmethod
    def of(
        cls, x: np.ndarray, targets: np.ndarray, weights: np.ndarray, most: int | None = None
    ) -> "Donors":
        """With `most`, keep only a fixed random sample of that many distinct points."""
        as_bytes = np.ascontiguousarray(x).view(f"V{x.itemsize * x.shape[1]}").ravel()
        _, first, point, counts = np.unique(
            as_bytes, return_index=True, return_inverse=True, return_counts=True
        )
        totals = np.column_stack([np.bincount(point, weights * column) for column in targets.T])
        keep = np.sort(np.random.default_rng(0).permutation(len(first))[:most])
        return cls(x[first[keep]], counts[keep], np.bincount(point, weights)[keep], totals[keep])

    def means(self, x: np.ndarray, neighbors: Sequence[int]) -> np.ndarray:
        """(neighbors, rows, outputs) means of that many nearest rows, and of any that tie."""
        x, points = x.astype(float), self.points.astype(float)
        if x.shape[1] == 1:
            return self._means_on_a_line(points[:, 0], x[:, 0], neighbors)
        from sklearn.neighbors import NearestNeighbors

        algorithm = "auto" if x.shape[1] <= MAX_DIMENSIONS_FOR_A_TREE else "brute"
        search = NearestNeighbors(algorithm=algorithm).fit(points)
        parts = blocks(len(x), 1 + MATCHES_AT_ONCE // max(neighbors))
        return np.hstack([self._searched_means(search, x[rows], neighbors) for rows in parts])

    def _means_on_a_line(
        self, points: np.ndarray, x: np.ndarray, neighbors: Sequence[int]
    ) -> np.ndarray:
        """The nearest rows are a run of the sorted ones, so bisection finds them."""
        by_point, by_x = points.argsort(), x.argsort()
        points, x = points[by_point], x[by_x]
        owner = np.arange(len(points)).repeat(self.counts[by_point])
        line = points[owner]
        # The added row lets a run end after the last point.
        terms = np.pad(np.column_stack([self.weights, self.totals])[by_point], [(0, 1), (0, 0)])
        means = np.empty((len(neighbors), len(x), self.totals.shape[1]))
        for choice, count in enumerate(np.minimum(neighbors, len(line))):
            first = ((line[:-count] + line[count:]) / 2).searchsorted(x)
            last = first + count - 1
            radius = np.maximum(x - line[first], line[last] - x) + TIE
            ends = [
                points.searchsorted(x - radius).clip(min=owner[first] - TIE_ALLOWANCE),
                points.searchsorted(x + radius, "right").clip(max=owner[last] + TIE_ALLOWANCE),
            ]
            # Every second sum spans the gap between two runs, which sorting `x` has kept short.
            sums = np.add.reduceat(terms, np.ravel(ends, order="F"))[::2]
            means[choice, by_x] = sums[:, 1:] / sums[:, :1]
        return means

    def _searched_means(self, search: Any, x: np.ndarray, neighbors: Sequence[int]) -> np.ndarray:
        means, rows = np.empty((len(neighbors), len(x), self.totals.shape[1])), np.arange(len(x))
        for extra in (1, TIE_ALLOWANCE):
            searched = min(max(neighbors) + extra, len(self.points))
            distances, nearest = search.kneighbors(x[rows], searched)
            counts, weights, totals = (
                each[nearest].cumsum(axis=1) for each in (self.counts, self.weights, self.totals)
            )
            index, cut_short = np.arange(len(rows)), np.zeros(len(rows), bool)
            for choice, count in enumerate(neighbors):
                radius = distances[index, (counts[:, :-1] < count).sum(axis=1)]
                last = (distances <= radius[:, None] + TIE).sum(axis=1) - 1
                means[choice, rows] = totals[index, last] / weights[index, last, None]
                cut_short |= last == searched - 1
            rows = rows[cut_short]
            if not len(rows) or searched == len(self.points):
                break
        return means


def counterparts(
    x: np.ndarray,
    treated: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    neighbors: int = 1,
    most: int | None = None,
) -> np.ndarray:
    """(rows, outputs) the mean of each row's nearest rows in the other of two arms."""
    matched = np.empty(targets.shape)
    for own in (treated == 1, treated == 0):
        donors = Donors.of(x[~own], targets[~own], weights[~own], most)
        matched[own] = donors.means(x[own], [neighbors])[0]
    return matched
