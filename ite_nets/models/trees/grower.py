"""Growing a tree one depth at a time, and cost-complexity pruning on held-out rows.

Every node's candidate splits are scored from histograms, so a depth costs one pass over the rows.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from scipy import sparse

from ite_nets.data.folds import assign_folds
from ite_nets.data.study import Study
from ite_nets.models.trees.criteria import (
    Heterogeneity,
    InteractionCriterion,
    LeafSize,
    at_thresholds,
)
from ite_nets.models.trees.rows import TERMS, NodeEffect, TreeRows
from ite_nets.models.trees.tree import Splits

MIN_GAIN = 1e-9
"""Outcomes are standardised, so a smaller gain is rounding error."""
CELLS_AT_ONCE = 100_000
"""Histogram cells in one block of features, few enough to stay in the processor's cache."""
ENTRIES_AT_ONCE = 4_000_000
PRICES = 100
ENOUGH_HELD_OUT_ROWS = 20_000
"""Once this many rows have been held out, the remaining folds are skipped."""


class Criterion(Protocol):
    def gain(
        self, parent: Sequence[NodeEffect], left: Sequence[NodeEffect], right: Sequence[NodeEffect]
    ) -> np.ndarray:
        """What each candidate split is worth, or NaN if it is not allowed.

        Each argument has a contrast for each of the samples that the grower was given.
        """


def grow(
    samples: Sequence[TreeRows], criterion: Criterion, max_depth: int
) -> tuple[Splits, np.ndarray]:
    """Split while the criterion gains. Returns the tree, and each node's gain."""
    open_rows = [_OpenRows(rows) for rows in samples]
    depths = []
    nodes = first_child = 1
    for depth in range(max_depth + 1):
        gain = np.zeros(nodes)
        feature = np.full(nodes, -1)
        cut = np.zeros(nodes, np.intp)
        if depth < max_depth:
            _find_splits(open_rows, criterion, gain, feature, cut)
        divided = feature >= 0
        left_child = 2 * (divided.cumsum() - 1)
        children = np.where(divided[:, None], first_child + left_child[:, None] + [0, 1], -1)
        depths.append((feature, cut, children, gain))
        if not divided.any():
            break
        for rows in open_rows:
            rows.descend(feature, cut, left_child)
        nodes = 2 * int(divided.sum())
        first_child += nodes
    feature, cut, children, gain = map(np.concatenate, zip(*depths, strict=True))
    return Splits(feature, cut, children), gain


class _OpenRows:
    """The rows of one sample that are in nodes which may still be split."""

    def __init__(self, rows: TreeRows) -> None:
        self.bins, self.level, self.terms = rows.bins, rows.level, rows.terms()
        self.levels, self.bin_counts = rows.levels, np.isfinite(rows.edges).sum(axis=1) + 1
        self.node = np.zeros(len(rows), np.intp)

    def feature_blocks(self, nodes: int) -> Iterator[tuple[np.ndarray, int]]:
        """Features that vary, and their most bins. Like goes with like, so indicators are cheap."""
        waiting = np.argsort(-self.bin_counts, kind="stable")[: np.sum(self.bin_counts > 1)]
        while len(waiting):
            bin_count = int(self.bin_counts[waiting[0]])
            by_cells = CELLS_AT_ONCE // (nodes * self.levels * bin_count)
            alike = np.sum(self.bin_counts[waiting] * 4 > bin_count)
            width = max(min(by_cells, ENTRIES_AT_ONCE // len(self.node), alike), 1)
            yield waiting[:width], bin_count
            waiting = waiting[width:]

    def cumulative_sums(self, nodes: int, features: np.ndarray, bin_count: int) -> np.ndarray:
        """(TERMS, levels, nodes, features, bins) over the rows at or below each bin."""
        bins = self.bins.take(features, axis=1)
        rows, width = bins.shape
        shape = (self.levels, nodes, width, bin_count)
        cell = ((self.level * nodes + self.node) * width * bin_count)[:, None] + bins
        cell += np.arange(width) * bin_count
        # One sparse product adds up all the terms, where bincount would make a pass for each.
        membership = sparse.csc_array(
            (np.ones(cell.size), cell.ravel(), np.arange(rows + 1) * width), (np.prod(shape), rows)
        )
        sums = np.ascontiguousarray((membership @ self.terms).T).reshape(TERMS, *shape)
        return sums.cumsum(axis=-1, out=sums)

    def descend(self, feature: np.ndarray, cut: np.ndarray, left_child: np.ndarray) -> None:
        going = feature[self.node] >= 0
        if not going.all():
            self.bins, self.level = self.bins[going], self.level[going]
            self.terms, self.node = self.terms[going], self.node[going]
        above = self.bins[np.arange(len(self.node)), feature[self.node]] > cut[self.node]
        self.node = left_child[self.node] + above


def _find_splits(
    samples: Sequence[_OpenRows],
    criterion: Criterion,
    gain: np.ndarray,
    feature: np.ndarray,
    cut: np.ndarray,
) -> None:
    """Fill in each node's best split, where there is one."""
    nodes = len(gain)
    for features, bin_count in samples[0].feature_blocks(nodes):
        sums = [rows.cumulative_sums(nodes, features, bin_count) for rows in samples]
        gains = criterion.gain(
            [NodeEffect(below[..., -1:]) for below in sums],
            [NodeEffect(below[..., :-1]) for below in sums],
            [NodeEffect(below[..., -1:] - below[..., :-1]) for below in sums],
        )
        gains = np.fmax(gains, 0).reshape(nodes, -1)
        best = gains.max(axis=1)
        better = best > gain + MIN_GAIN
        offset, cut[better] = np.divmod(gains[better].argmax(axis=1), bin_count - 1)
        gain[better], feature[better] = best[better], features[offset]


def growing_and_estimating(study: Study, honest: bool, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Masks of two halves, or of all rows twice."""
    growing = assign_folds(study, 2 if honest else 1, seed) == 0
    return growing, ~growing if honest else growing


def cross_validated_tree(
    study: Study, rows: TreeRows, criterion: Heterogeneity, max_depth: int, seed: int
) -> Splits:
    """Pruned at the price whose trees best predict the effects in held-out folds."""
    splits, gains = grow([rows], criterion, max_depth)
    if len(splits) == 1:
        return splits
    fold = assign_folds(study, 5, seed)
    prices = _prices(gains)
    scores = np.zeros(PRICES)
    scored = 0
    for number in np.unique(fold):
        held_out = fold == number
        if held_out.all() or scored >= ENOUGH_HELD_OUT_ROWS:
            break
        training = rows.take(~held_out)
        tree, tree_gains = grow([training], criterion, max_depth)
        # Gains grow with the rows, so the price must too.
        kept = _worth_their_price(tree, tree_gains, prices * len(training) / len(rows))
        scores += _held_out_gains(tree, criterion, training, rows.take(held_out)) @ kept
        scored += held_out.sum()
    return splits.pruned(_worth_their_price(splits, gains, prices)[:, _best(scores)])


def validated_interaction_tree(
    growing: TreeRows, validating: TreeRows, leaf: LeafSize, max_depth: int, split_cost: float
) -> Splits:
    """The subtree whose squared t statistics in `validating` most exceed `split_cost` each."""
    splits, gains = grow([growing], InteractionCriterion(leaf), max_depth)
    if len(splits) == 1:
        return splits
    sums, kept = splits.sums(validating), _worth_their_price(splits, gains, _prices(gains))
    left, right = ([NodeEffect(sums[..., side])] for side in splits.children.T)
    confirmed = np.nan_to_num(
        InteractionCriterion(LeafSize(1)).gain([NodeEffect(sums)], left, right)
    )
    return splits.pruned(kept[:, _best((confirmed - split_cost) @ kept)])


def _prices(gains: np.ndarray) -> np.ndarray:
    """From one that leaves only the root, down to one that prunes nothing."""
    finite = np.geomspace(gains.max(), gains[gains > 0].min() / 2, PRICES - 1)
    return np.r_[np.inf, finite]


def _best(scores: np.ndarray) -> int:
    """Of prices that tie, the root's if it is among them, or else the middle one."""
    tied = np.flatnonzero(scores >= scores.max() - MIN_GAIN)
    return 0 if tied[0] == 0 else int(tied[len(tied) // 2])


def _worth_their_price(splits: Splits, gains: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """(nodes, prices) bool: the splits of the subtree with the most gain less price."""
    profit = np.zeros((len(splits), len(prices)))
    for node in splits.inner[::-1]:
        below = profit[splits.children[node]].sum(axis=0)
        profit[node] = np.maximum(gains[node] - prices + below, 0)
    kept = profit > 0
    for node in splits.inner:
        kept[splits.children[node]] &= kept[node]
    return kept


def _held_out_gains(
    splits: Splits, criterion: Heterogeneity, training: TreeRows, held_out: TreeRows
) -> np.ndarray:
    """(nodes,) how far each split lowers the held-out sum of w (y - mean - τ (t - share))².

    The mean and the treated share are the root's, so that only a change in τ or in the dose
    threshold, and none in the outcome's level, can earn anything.
    """
    fitted, seen = NodeEffect(splits.sums(training)), NodeEffect(splits.sums(held_out))
    share = fitted.masses[1, :, :1] / fitted.mass[:, :1]
    centred = np.stack([-share, 1 - share])
    totals = seen.totals - np.average(training.y, weights=training.weights) * seen.masses
    covariance, variance = (centred * totals).sum(axis=0), (centred**2 * seen.masses).sum(axis=0)
    explained = fitted.effect * (2 * covariance - fitted.effect * variance)
    explained = at_thresholds(explained, criterion.thresholds(fitted))
    return np.nan_to_num(explained[splits.children].sum(axis=1) - explained)
