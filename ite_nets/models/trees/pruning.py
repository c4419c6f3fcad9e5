"""Cost-complexity pruning, with the price of a split chosen on held-out rows."""

import numpy as np

from ite_nets.data.folds import assign_folds
from ite_nets.data.study import Study
from ite_nets.models.trees.criteria import (
    Heterogeneity,
    InteractionCriterion,
    LeafSize,
    at_thresholds,
)
from ite_nets.models.trees.grower import MIN_GAIN, grow
from ite_nets.models.trees.rows import NodeEffect, TreeRows
from ite_nets.models.trees.tree import Splits

PRICES = 100
ENOUGH_HELD_OUT_ROWS = 20_000
"""Once this many rows have been held out, the remaining folds are skipped."""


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
    prices, scores, scored = _prices(gains), np.zeros(PRICES), 0
    for number in np.unique(fold):
        held_out = fold == number
        if held_out.all() or scored >= ENOUGH_HELD_OUT_ROWS:
            break
        training = rows.take(~held_out)
        trial, trial_gains = grow([training], criterion, max_depth)
        # Gains grow with the rows, so the price must too.
        kept = _worth_their_price(trial, trial_gains, prices * len(training) / len(rows))
        scores += _held_out_gains(trial, criterion, training, rows.take(held_out)) @ kept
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
