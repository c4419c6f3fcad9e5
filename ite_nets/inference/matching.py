"""Nearest-neighbour means in which ties are pooled, so that row order plays no part."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

TIE_ALLOWANCE = 16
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
        points, point, counts = np.unique(x, axis=0, return_inverse=True, return_counts=True)
        point = point.ravel()
        totals = np.column_stack([np.bincount(point, weights * column) for column in targets.T])
        keep = np.sort(np.random.default_rng(0).permutation(len(points))[:most])
        return cls(points[keep], counts[keep], np.bincount(point, weights)[keep], totals[keep])

    def means(self, x: np.ndarray, neighbors: Sequence[int]) -> np.ndarray:
        """(neighbors, rows, outputs) means of that many nearest rows, and any as near as the last."""
        from sklearn.neighbors import NearestNeighbors

        searched = min(max(neighbors) + TIE_ALLOWANCE, len(self.points))
        search = NearestNeighbors(n_neighbors=searched, n_jobs=-1).fit(self.points.astype(float))
        distances, nearest = search.kneighbors(x.astype(float))
        counts, weights, totals = (
            values[nearest].cumsum(axis=1) for values in (self.counts, self.weights, self.totals)
        )
        rows, means = np.arange(len(x)), []
        for count in neighbors:
            radius = distances[rows, (counts[:, :-1] < count).sum(axis=1)]
            last = (distances <= radius[:, None] + 1e-6).sum(axis=1) - 1
            means.append(totals[rows, last] / weights[rows, last, None])
        return np.array(means)
