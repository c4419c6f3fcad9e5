"""The shape of one tree, apart from what its nodes estimate."""

from dataclasses import dataclass

import numpy as np

from ite_nets.estimators.trees.forest import descend
from ite_nets.estimators.trees.rows import Rows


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

    def sums(self, rows: Rows) -> np.ndarray:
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
