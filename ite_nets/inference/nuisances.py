"""Each row's observations and cross-fitted nuisances, and which rows have overlap."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ite_nets.data import memmap
from ite_nets.inference.estimates import Units

MIN_RELATIVE_PROBABILITY = 0.05
"""An arm is out of a row's reach below this fraction of the arm's overall share."""
TINY = 1e-12


def out_of_reach(propensity: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(rows, arms) bool. Judged against each arm's share, so that a small holdout passes."""
    return propensity <= MIN_RELATIVE_PROBABILITY * shares


def clip_propensity(propensity: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(rows, arms) probabilities that are safe to divide by. Only those out of reach change."""
    return np.maximum(propensity, MIN_RELATIVE_PROBABILITY * shares)


def arm_shares(arm: np.ndarray, weights: np.ndarray, arms: int) -> np.ndarray:
    """(arms,) weighted shares of the rows that have a treatment."""
    totals = np.bincount(arm + 1, weights, minlength=arms + 1)[1:]
    return totals / totals.sum()


@dataclass(frozen=True)
class DoublyRobustScore:
    """One arm's augmented inverse-probability weighted score (Robins, Rotnitzky and Zhao 1994)."""

    predicted: np.ndarray
    errors: np.ndarray
    """The outcome less the prediction, and zero where the arm's outcome was not seen."""
    error_weights: np.ndarray
    probability: np.ndarray
    """Of seeing the arm's outcome, as it was divided by."""

    def by_row(self, share: np.ndarray | float = 1) -> np.ndarray:
        """Pseudo-outcomes. A normalised score needs each row's `share` in the mean to be taken."""
        return self.predicted + self.errors * self.error_weights / np.where(share > 0, share, 1)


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
    """(rows, arms) the probability that the outcome is recorded."""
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
        """(arms,) what `poor_overlap` measures the propensities against."""
        return arm_shares(self.arm, self.weights, self.propensity.shape[1])

    @property
    def people(self) -> np.ndarray:
        """(rows,) how many each row stands for."""
        return np.ones(len(self)) if self.counts is None else self.counts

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
        """(rows, arms) the probability of being in an arm and having a recorded outcome."""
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

    def units(self, rows: np.ndarray | slice = slice(None)) -> Units:
        """The independent units of those rows, which every interval and test counts."""
        return Units(self.clusters, rows, self.counts)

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

    def given_an_outcome(self) -> Self:
        """Propensities among the rows with an outcome, and weights that let those stand for all."""
        probability = self.probability_seen
        recorded = np.maximum(probability.sum(axis=1), TINY)
        return replace(
            self,
            propensity=probability / recorded[:, None],
            observed=np.ones_like(self.observed),
            weights=self.weights / recorded,
        )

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

    def doubly_robust_score(
        self,
        arm: int,
        output: int,
        rows: np.ndarray | slice = slice(None),
        *,
        population: np.ndarray | None = None,
        min_probability: float = 0,
    ) -> DoublyRobustScore:
        """The arm's score for the chosen `rows`.

        Args:
            population: Those rows' weights in the population whose mean is wanted. The errors'
                weights are then normalised to sum to one (Hájek 1971).
            min_probability: Clips the probability, where rows without overlap are not left out.
        """
        seen = self.seen_in(arm)[rows]
        probability = self.propensity[:, arm][rows] * self.observed[:, arm][rows]
        probability = np.maximum(probability, max(min_probability, TINY))
        predicted = self.outcomes[:, arm, output][rows]
        errors = np.where(seen, self.targets[:, output][rows] - predicted, 0)
        weights = seen / probability
        if population is not None:
            weights *= population
            weights /= weights.sum() or 1
        return DoublyRobustScore(predicted, errors, weights, probability)

    def doubly_robust_outcomes(self, output: int = 0) -> np.ndarray:
        """(rows, arms) clipped scores that are not normalised, for a learner to regress on."""
        scores = self.outcomes[..., output].astype(np.float64)
        for arm, floor in enumerate(MIN_RELATIVE_PROBABILITY * self.shares_seen):
            rows = np.flatnonzero(self.arm == arm)  # Elsewhere the score is the prediction.
            score = self.doubly_robust_score(arm, output, rows, min_probability=floor)
            scores[rows, arm] = score.by_row()
        return scores

    def normalised_outcomes(
        self, rows: np.ndarray, arm: int, output: int, share: np.ndarray | None = None
    ) -> np.ndarray:
        """Scores of the mask's rows whose mean is the one that `average_effect` finds.

        That mean is taken with each row's `share`, or by default with the rows' own weights.
        """
        weights = self.weights[rows]
        score = self.doubly_robust_score(arm, output, rows, population=weights)
        return score.by_row(weights / weights.sum() if share is None else share)

    def normalised_effects(self, rows: np.ndarray, arm: int, output: int) -> np.ndarray:
        """The same for the effect against the control."""
        treated = self.normalised_outcomes(rows, arm, output)
        return treated - self.normalised_outcomes(rows, 0, output)

    def by_row(self, work: Callable[[Self], np.ndarray], rows: np.ndarray) -> np.ndarray:
        """`work(self.take(rows))` for a mask, without that copy, if it treats each row alone."""
        blocks = memmap.blocks(len(self))
        return np.concatenate([work(self.take(block).take(rows[block])) for block in blocks])

    def take(self, rows: np.ndarray | slice) -> Self:
        if not isinstance(rows, slice) and rows.dtype == bool and rows.all():
            return self
        arrays: dict[str, Any] = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **{name: values[rows] for name, values in arrays.items()})
