"""Each row's observations and cross-fitted nuisances, and which rows have overlap."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ite_nets.data import memmap

MIN_RELATIVE_PROBABILITY = 0.05
"""An arm is out of a row's reach below this fraction of the arm's overall share."""
TINY = 1e-12


def out_of_reach(propensity: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(rows, arms) bool. Judged against each arm's share, so that a small holdout passes."""
    return propensity <= MIN_RELATIVE_PROBABILITY * shares


def poor_overlap(
    propensity: np.ndarray, arm: int, versus: int = 0, *, shares: np.ndarray
) -> np.ndarray:
    """(rows,) bool: rows of a kind that is almost never found in one of the two arms."""
    unreachable = out_of_reach(propensity, shares)
    return unreachable[:, arm] | unreachable[:, versus]


def clip_propensity(propensity: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(rows, arms) chances that are safe to divide by. Only those out of reach change."""
    return np.maximum(propensity, MIN_RELATIVE_PROBABILITY * shares)


def arm_shares(arm: np.ndarray, weights: np.ndarray, arms: int) -> np.ndarray:
    """(arms,) weighted shares of the rows that have a treatment."""
    totals = np.bincount(arm + 1, weights, minlength=arms + 1)[1:]
    return totals / totals.sum()


@dataclass(frozen=True)
class Nuisances:
    """Observations and cross-fitted nuisances, in input order."""

    arm: np.ndarray
    """(rows,) 0 is the control, and -1 a missing treatment."""
    targets: np.ndarray
    """(rows, outputs), NaN where the outcome is missing."""
    propensity: np.ndarray
    """(rows, arms)."""
    outcomes: np.ndarray
    """(rows, arms, outputs) expected outcomes."""
    observed: np.ndarray
    """(rows, arms) the chance that the outcome is recorded."""
    weights: np.ndarray
    clusters: np.ndarray | None = None
    binary: bool = False
    """Whether the targets are events, so that a count of zero does not mean certainty."""
    counts: np.ndarray | None = None
    """(rows,) the independent people behind each row, where some row has more than one."""
    blocked: bool = False
    """Whether the clusters are only small groups, such as pairs, that are kept whole."""
    assigned_by_cluster: bool = False
    """Whether each cluster has a single arm, so that the arms' errors are independent."""
    groups: np.ndarray | None = None
    """(rows, factors) codes of the fixed effects."""
    offsets: np.ndarray | None = None
    """(rows, outputs) the part of `outcomes` that holds them. It has seen the row's outcome."""

    def __len__(self) -> int:
        return len(self.arm)

    @property
    def shares(self) -> np.ndarray:
        """(arms,) the yardstick of `poor_overlap`."""
        return arm_shares(self.arm, self.weights, self.propensity.shape[1])

    @property
    def eligible(self) -> np.ndarray:
        """(rows,) bool: those with a treatment and some weight, whom every estimate is about."""
        return (self.arm >= 0) & (self.weights > 0)

    @property
    def complete(self) -> np.ndarray:
        """(rows,) bool: the eligible rows with an outcome."""
        return self.eligible & ~np.isnan(self.targets[:, 0])

    @property
    def probability_seen(self) -> np.ndarray:
        """(rows, arms) the chance of being in an arm and having a recorded outcome."""
        return self.propensity * self.observed

    @property
    def shares_seen(self) -> np.ndarray:
        """(arms,) the share of rows that are in an arm and have a recorded outcome."""
        seen = np.bincount(self.arm + 1, self.weights * self.complete, self.observed.shape[1] + 1)
        return seen[1:] / self.weights[self.arm >= 0].sum()

    @property
    def mean_outcomes(self) -> np.ndarray:
        """(rows, outputs) E[y | x], over all arms."""
        return (self.propensity[..., None] * self.outcomes).sum(axis=1)

    def seen_in(self, *arms: int) -> np.ndarray:
        """(rows,) bool: the complete rows of these arms."""
        return self.complete & np.logical_or.reduce([self.arm == arm for arm in arms])

    def thinnest_arm(self, rows: np.ndarray, *arms: int) -> int:
        """The fewest complete rows of the mask in the control or in one of `arms`."""
        return min(int(np.count_nonzero(rows & self.seen_in(arm))) for arm in (0, *arms))

    def without_overlap(self, arm: int, versus: int = 0, target: str = "all") -> np.ndarray:
        """(rows,) bool. The treated need controls like them, but not the other way round."""
        pair = [arm, versus]
        shares = self.shares[pair]
        recorded = self.shares_seen[pair] / np.maximum(shares, TINY)
        unassigned = out_of_reach(self.propensity[:, pair], shares)
        unrecorded = out_of_reach(self.observed[:, pair], recorded)
        unreachable = unassigned[:, 1] | unrecorded[:, 0] | unrecorded[:, 1]
        return unreachable if target == "treated" else unreachable | unassigned[:, 0]

    def answerable(self, *arms: int) -> np.ndarray:
        """(rows,) bool: the rows that `average_effect` keeps for each of `arms`."""
        return self.eligible & ~np.logical_or.reduce([self.without_overlap(arm) for arm in arms])

    def inverse_weights(self, arm: int) -> np.ndarray:
        """(rows,) make the arm's recorded outcomes stand for all rows. Zero outside the arm."""
        probability = np.maximum(self.propensity[:, arm] * self.observed[:, arm], TINY)
        return self.seen_in(arm) * self.weights / probability

    def two_arms(self, arm: int, output: int) -> Self:
        """Complete rows of `arm` and the control, with the propensities that hold among them."""
        probability = np.maximum(self.propensity[:, [0, arm]] * self.observed[:, [0, arm]], TINY)
        return replace(
            self,
            arm=(self.arm == arm).astype(np.int64),
            targets=self.targets[:, [output]],
            propensity=probability / probability.sum(axis=1, keepdims=True),
            outcomes=self.outcomes[:, [0, arm]][..., [output]],
            observed=np.ones_like(probability),
            offsets=None if self.offsets is None else self.offsets[:, [output]],
        )

    def residuals(self) -> tuple[np.ndarray, np.ndarray]:
        """After `two_arms`: t - e(x) and y - m(x), whose slope on each other is the effect."""
        return self.arm - self.propensity[:, 1], self.targets[:, 0] - self.mean_outcomes[:, 0]

    def doubly_robust_outcomes(self, output: int = 0) -> np.ndarray:
        """(rows, arms) noisy but unbiased stand-ins for every potential outcome."""
        means = self.outcomes[..., output]
        seen = (self.arm[:, None] == np.arange(means.shape[1])) & self.complete[:, None]
        errors = np.where(seen, self.targets[:, [output]] - means, 0)
        probability = clip_propensity(self.probability_seen, self.shares_seen)
        return means + np.divide(errors, probability, out=errors, where=seen)

    def by_row(self, work: Callable[[Self], np.ndarray], rows: np.ndarray) -> np.ndarray:
        """`work(self.take(rows))` for a mask, without that copy, if it treats each row alone."""
        blocks = memmap.blocks(len(self))
        return np.concatenate([work(self.take(block).take(rows[block])) for block in blocks])

    def take(self, rows: np.ndarray | slice) -> Self:
        if not isinstance(rows, slice) and rows.dtype == bool and rows.all():
            return self
        arrays: dict[str, Any] = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **{name: values[rows] for name, values in arrays.items()})
