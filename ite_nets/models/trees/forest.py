"""Fitted trees as plain arrays, which can be saved whichever library grew them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from ite_nets.data.indicators import OneHot

CELLS_AT_ONCE = 50_000
"""Rows times trees in one descent, few enough to stay in the processor's cache."""


@dataclass(frozen=True)
class Forest:
    """Predicts the sum of its leaves' totals over the sum of their masses."""

    spread: OneHot
    roots: np.ndarray
    feature: np.ndarray
    """(nodes,) negative at a leaf."""
    threshold: np.ndarray
    children: np.ndarray
    """(nodes, 2) for rows at or below the threshold, and above it."""
    totals: np.ndarray
    masses: np.ndarray
    least_mass: float = 0.0
    fallback: float = 0.0
    """Where a row's leaves fall short of `least_mass`, this value makes up the rest."""

    @classmethod
    def of(
        cls,
        spread: OneHot,
        trees: Sequence[Any],
        totals: Sequence[np.ndarray] | None = None,
        masses: Sequence[np.ndarray] | None = None,
    ) -> "Forest":
        """From scikit-learn's or EconML's `tree_` objects. By default, their mean."""
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum(sizes) - sizes
        children = [np.column_stack([tree.children_left, tree.children_right]) for tree in trees]
        return cls(
            spread,
            roots,
            np.concatenate([tree.feature for tree in trees]).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]),
            (np.concatenate(children) + roots.repeat(sizes)[:, None]).astype(np.int32),
            np.concatenate(totals or [tree.value for tree in trees]).ravel(),
            np.ones(sum(sizes)) if masses is None else np.concatenate(masses).ravel(),
        )

    def predict(self, x: np.ndarray) -> np.ndarray:
        x, step = self.spread(x), max(CELLS_AT_ONCE // len(self.roots), 1)
        jobs = (delayed(self._pool_leaves)(x[i : i + step]) for i in range(0, len(x), step))
        return np.concatenate(Parallel(n_jobs=-1, require="sharedmem")(jobs))

    def _pool_leaves(self, x: np.ndarray) -> np.ndarray:
        by_tree = descend(x, self.roots, self.feature, self.threshold, self.children)
        total, mass = self.totals[by_tree].sum(axis=0), self.masses[by_tree].sum(axis=0)
        short = (self.least_mass - mass).clip(0)
        total, mass = total + short * self.fallback, mass + short
        return np.divide(total, mass, out=np.zeros(len(x)), where=mass > 0)


def descend(
    x: np.ndarray,
    roots: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
) -> np.ndarray:
    """(trees, rows) the leaf that each row reaches from each root."""
    cells, children = x.ravel(), children.ravel()
    leaves = roots.repeat(len(x))
    moving, node = np.arange(len(leaves)), leaves.copy()
    row_start = np.tile(np.arange(len(x)) * x.shape[1], len(roots))
    while len(moving):
        feature = features.take(node)
        if feature.min() < 0:
            leaves[moving] = node
            inner = np.flatnonzero(feature >= 0)
            moving, node, feature = moving.take(inner), node.take(inner), feature.take(inner)
            row_start = row_start.take(inner)
        above = cells.take(row_start + feature) > thresholds.take(node)
        node = children.take(2 * node + above).astype(np.intp)
    return leaves.reshape(len(roots), len(x))
