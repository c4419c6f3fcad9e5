"""The rows on which a ranking or a policy can be judged, reweighted to look like a trial."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ite_nets.errors import InputError
from ite_nets.inference.estimates import SMALLEST_CELL, Averager, Units
from ite_nets.inference.held_out import HonestEffects
from ite_nets.inference.nuisances import TINY, Nuisances


def robust_outcome(
    nuisances: Nuisances, rows: np.ndarray, arm: int, output: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Doubly robust stand-ins for the arm's outcome, for the chosen `rows`.

    Their mean under `weights`, by default the rows' own, is the one that `average_effect` finds.
    """
    weights = nuisances.weights[rows] if weights is None else weights
    inverse = nuisances.inverse_weights(arm)[rows]
    inverse *= weights.sum() / max(inverse.sum(), TINY) / np.maximum(weights, TINY)
    predicted = nuisances.outcomes[:, arm, output][rows]
    errors = np.where(inverse > 0, nuisances.targets[:, output][rows] - predicted, 0)
    return errors * inverse + predicted


def robust_effect(nuisances: Nuisances, rows: np.ndarray, arm: int, output: int) -> np.ndarray:
    """The same for the effect against the control."""
    return robust_outcome(nuisances, rows, arm, output) - robust_outcome(nuisances, rows, 0, output)


@dataclass(frozen=True)
class EvaluationSample:
    """Only rows with an outcome have scores, so they also stand for those without one."""

    source: Nuisances
    rows: np.ndarray
    """A mask over the source."""
    scores: HonestEffects
    averager: Averager

    @classmethod
    def of(cls, nuisances: Nuisances, scores: HonestEffects, arms: Sequence[int]) -> Self:
        """The held-out rows that have overlap for all of `arms`."""
        rows = nuisances.answerable(*arms) & nuisances.complete & (scores.fold >= 0)
        if nuisances.thinnest_arm(rows, *arms) < SMALLEST_CELL:
            raise InputError(
                f"An arm has fewer than {SMALLEST_CELL} rows that were held out and have "
                "counterparts in the other arms."
            )
        units = Units(nuisances.clusters, rows, nuisances.counts)
        size = min(units.effective_number(nuisances.inverse_weights(k)[rows]) for k in (0, *arms))
        weights = nuisances.by_row(lambda part: _given_an_outcome(part).weights, rows)
        return cls(nuisances, rows, scores.take(rows), Averager(weights, units, size))

    @property
    def nuisances(self) -> Nuisances:
        return _given_an_outcome(self.source.take(self.rows))

    def outcome(self, arm: int, output: int) -> np.ndarray:
        """(rows,) doubly robust stand-ins, to be averaged by `averager`."""
        weights = self.averager.share * len(self.averager.share)
        return robust_outcome(self.source, self.rows, arm, output, weights)


def _given_an_outcome(nuisances: Nuisances) -> Nuisances:
    recorded = np.maximum(nuisances.probability_seen.sum(axis=1), TINY)
    return replace(
        nuisances,
        propensity=nuisances.probability_seen / recorded[:, None],
        observed=np.ones_like(nuisances.observed),
        weights=nuisances.weights / recorded,
    )
