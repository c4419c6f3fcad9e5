"""What a split is worth. N is a node's weight, and τ its difference of means."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ite_nets.models.trees.rows import MIN_FOR_A_VARIANCE, NodeEffect

MIN_VARIANCE = 1e-12
TRIGGER_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class LeafSize:
    rows: int

    def allows(self, node: NodeEffect) -> np.ndarray:
        """A quarter of the rows on each side, so that no effect rests on a stray few."""
        return node.holds(max(self.rows / 4, MIN_FOR_A_VARIANCE), self.rows)


@dataclass(frozen=True)
class Heterogeneity:
    """Athey and Imbens's score of a node: N τ², less `variance_penalty` N Var(τ)."""

    leaf: LeafSize
    variance_penalty: float = 0.0

    def gain(
        self, parent: Sequence[NodeEffect], left: Sequence[NodeEffect], right: Sequence[NodeEffect]
    ) -> np.ndarray:
        gain = _separation(left[0], right[0])
        if self.variance_penalty:
            gain -= self.variance_penalty * _added_variance(parent[0], left[0], right[0])
        return np.where(self.leaf.allows(left[0]) & self.leaf.allows(right[0]), gain, np.nan)[0]

    def thresholds(self, node: NodeEffect) -> np.ndarray:
        """Which dose threshold each node uses. Two arms leave no choice."""
        return np.zeros(node.effect.shape[1:], np.intp)


@dataclass(frozen=True)
class Trigger(Heterogeneity):
    """The same score, with each node at its own best dose threshold."""

    def gain(
        self, parent: Sequence[NodeEffect], left: Sequence[NodeEffect], right: Sequence[NodeEffect]
    ) -> np.ndarray:
        return self._score(left[0]) + self._score(right[0]) - self._score(parent[0])

    def thresholds(self, node: NodeEffect) -> np.ndarray:
        # The largest raw effect would mostly be noise, at a threshold with few rows on one side.
        assured = np.abs(node.effect) - TRIGGER_STANDARD_ERRORS * np.sqrt(node.effect_variance)
        return np.where(self.leaf.allows(node), assured, -np.inf).argmax(axis=0)

    def _score(self, node: NodeEffect) -> np.ndarray:
        scores = node.mass * (node.effect**2 - self.variance_penalty * node.effect_variance)
        scores = np.where(self.leaf.allows(node), scores, np.nan)
        return at_thresholds(scores, self.thresholds(node))


@dataclass(frozen=True)
class Validated:
    """Tran and Zheleva's score: (1 - λ) N τ² - λ N |τ - τ in a second sample|.

    The honest variants also subtract `variance_penalty` N Var(τ).
    """

    leaf: LeafSize
    validation_weight: float
    variance_penalty: float = 0.0

    def gain(
        self, parent: Sequence[NodeEffect], left: Sequence[NodeEffect], right: Sequence[NodeEffect]
    ) -> np.ndarray:
        def cost(node: Sequence[NodeEffect]) -> np.ndarray:
            growing, validating = node
            allowed = self.leaf.allows(growing) & validating.holds()
            difference = np.abs(growing.effect - validating.effect)
            return np.where(allowed, growing.mass * difference, np.nan)

        gain = (1 - self.validation_weight) * _separation(left[0], right[0])
        gain -= self.validation_weight * (cost(left) + cost(right) - cost(parent))
        if self.variance_penalty:
            gain -= self.variance_penalty * _added_variance(parent[0], left[0], right[0])
        return gain[0]


@dataclass(frozen=True)
class InteractionCriterion:
    """Su's squared t statistic for the interaction of the split with the treatment."""

    leaf: LeafSize

    def gain(
        self, parent: Sequence[NodeEffect], left: Sequence[NodeEffect], right: Sequence[NodeEffect]
    ) -> np.ndarray:
        allowed = self.leaf.allows(left[0]) & self.leaf.allows(right[0])
        sizes = np.where(allowed, np.concatenate([left[0].sizes, right[0].sizes]), np.nan)
        variances = np.concatenate([left[0].variances, right[0].variances])
        pooled = ((sizes - 1) * variances).sum(axis=0) / (sizes - 1).sum(axis=0)
        variance = np.maximum(pooled, MIN_VARIANCE) * (1 / sizes).sum(axis=0)
        return ((left[0].effect - right[0].effect) ** 2 / variance)[0]


def honest_penalty(growing: np.ndarray, estimating: np.ndarray) -> float:
    """From the samples' masks: 1 for the bias of τ², plus the estimating sample's variance.

    Zero for an adaptive tree, whose samples overlap.
    """
    if (growing & estimating).any():
        return 0.0
    return float(1 + growing.sum() / max(estimating.sum(), 1))


def at_thresholds(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """From (levels - 1, ...) to (...)."""
    return np.take_along_axis(values, thresholds[None], axis=0)[0]


def _separation(left: NodeEffect, right: NodeEffect) -> np.ndarray:
    """The children's N τ² less the parent's, whose τ is taken as their weighted mean.

    The parent's own difference of means departs from that mean when the children's treated shares
    differ, and a large common effect would then pay for splits that find no heterogeneity.
    """
    return (left.effect - right.effect) ** 2 * left.mass * right.mass / (left.mass + right.mass)


def _added_variance(parent: NodeEffect, left: NodeEffect, right: NodeEffect) -> np.ndarray:
    children = left.mass * left.effect_variance + right.mass * right.effect_variance
    return children - parent.mass * parent.effect_variance
