"""Nearest-neighbour means in which ties are pooled, so that row order plays no part."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

TIE_ALLOWANCE = 64
"""Distinct points beyond the k-th that are searched for an equal distance."""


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
        from sklearn.neighbors import NearestNeighbors

        search, x = NearestNeighbors().fit(self.points.astype(float)), x.astype(float)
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
                last = (distances <= radius[:, None] + 1e-6).sum(axis=1) - 1
                means[choice, rows] = totals[index, last] / weights[index, last, None]
                cut_short |= last == searched - 1
            rows = rows[cut_short]
            if not len(rows) or searched == len(self.points):
                break
        return means
