"""One fitted tree: its splits, and an estimate in every node."""

from dataclasses import dataclass

import numpy as np

from ite_nets.data.indicators import OneHot
from ite_nets.models.trees.criteria import at_thresholds
from ite_nets.models.trees.forest import descend
from ite_nets.models.trees.rows import NodeEffect, TreeRows


@dataclass(frozen=True)
class Splits:
    """Node 0 is the root, and children come after their parents."""

    feature: np.ndarray
    """(nodes,) negative at a leaf."""
    threshold: np.ndarray
    """(nodes,) a bin while the tree is fitted, and an encoded value afterwards."""
    children: np.ndarray
    """(nodes, 2) for rows at or below the threshold, and above it."""

    def __len__(self) -> int:
        return len(self.feature)

    @property
    def inner(self) -> np.ndarray:
        return np.flatnonzero(self.feature >= 0)

    def leaves(self, x: np.ndarray) -> np.ndarray:
        """(rows,) the node at which each row ends."""
        return descend(x, np.zeros(1, np.intp), self.feature, self.threshold, self.children)[0]

    def sums(self, rows: TreeRows) -> np.ndarray:
        """(TERMS, levels, nodes) over the rows that pass through each node."""
        sums = rows.sums(self.leaves(rows.bins), len(self))
        for node in self.inner[::-1]:
            sums[..., node] = sums[..., self.children[node]].sum(axis=-1)
        return sums

    def pruned(self, kept: np.ndarray) -> "Splits":
        """With only the splits marked in `kept`, which must include their ancestors."""
        stays = np.zeros(len(self), bool)
        stays[0] = stays[self.children[kept]] = True
        children = np.where(kept[:, None], (stays.cumsum() - 1)[self.children], -1)
        feature = np.where(kept, self.feature, -1)
        return Splits(feature[stays], self.threshold[stays], children[stays])

    def unbinned(self, edges: np.ndarray) -> "Splits":
        threshold = np.zeros(len(self))
        threshold[self.inner] = edges[self.feature[self.inner], self.threshold[self.inner]]
        return Splits(self.feature, threshold, self.children)


@dataclass(frozen=True)
class Tree:
    spread: OneHot
    splits: Splits
    effects: np.ndarray
    """(nodes,) in the outcome's units."""
    thresholds: np.ndarray
    """(nodes,) the highest level of the dose that counts as untreated."""
    counts: np.ndarray | None
    """(nodes,) training rows, of every sample."""

    @classmethod
    def estimate(
        cls,
        spread: OneHot,
        splits: Splits,
        rows: TreeRows,
        estimating: np.ndarray,
        scale: float,
        thresholds: np.ndarray | None = None,
    ) -> "Tree":
        """Effects from the `estimating` rows. A node with too few of them takes its parent's."""
        everyone = NodeEffect(splits.sums(rows))
        thresholds = np.zeros(len(splits), np.intp) if thresholds is None else thresholds.copy()
        # Where nothing was chosen, there is nothing to be honest about.
        nothing_chosen = len(splits) == 1 and rows.levels == 2
        own = everyone if nothing_chosen else NodeEffect(splits.sums(rows.take(estimating)))
        effects, usable = (at_thresholds(each, thresholds) for each in (own.effect, own.holds()))
        if not usable[0]:
            effects[0] = everyone.effect[thresholds[0], 0]
        for parent in splits.inner:
            lacking = splits.children[parent][~usable[splits.children[parent]]]
            effects[lacking], thresholds[lacking] = effects[parent], thresholds[parent]
        counts = everyone.counts[:, 0].sum(axis=0).astype(np.int64)
        return cls(spread, splits.unbinned(rows.edges), scale * effects, thresholds, counts)

    def leaves(self, x: np.ndarray) -> np.ndarray:
        return self.splits.leaves(self.spread(x))

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.effects[self.leaves(x)]
