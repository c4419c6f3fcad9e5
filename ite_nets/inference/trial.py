"""The rows on which a ranking or a policy can be judged, reweighted to look like a trial."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ite_nets.errors import InputError
from ite_nets.inference.estimates import SMALLEST_CELL, Averager
from ite_nets.inference.evidence import TINY, Evidence
from ite_nets.inference.units import Units
from ite_nets.inference.untouched import Untouched


def robust_outcome(
    evidence: Evidence, rows: np.ndarray, arm: int, output: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Doubly robust stand-ins for the arm's outcome, for the chosen `rows`.

    Their mean under `weights`, by default the rows' own, is the one that `average_effect` finds.
    """
    weights = evidence.weights[rows] if weights is None else weights
    inverse = evidence.inverse_weights(arm)[rows]
    inverse *= weights.sum() / max(inverse.sum(), TINY) / np.maximum(weights, TINY)
    predicted = evidence.outcomes[:, arm, output][rows]
    errors = np.where(inverse > 0, evidence.targets[:, output][rows] - predicted, 0)
    return errors * inverse + predicted


def robust_effect(evidence: Evidence, rows: np.ndarray, arm: int, output: int) -> np.ndarray:
    """The same for the effect against the control."""
    return robust_outcome(evidence, rows, arm, output) - robust_outcome(evidence, rows, 0, output)


@dataclass(frozen=True)
class Trial:
    """Only rows with an outcome have scores, so they also stand for those without one."""

    source: Evidence
    rows: np.ndarray
    """A mask over the source."""
    scores: Untouched
    averager: Averager

    @classmethod
    def of(cls, evidence: Evidence, scores: Untouched, arms: Sequence[int]) -> Self:
        """The held-out rows that have overlap for all of `arms`."""
        rows = evidence.answerable(*arms) & evidence.complete & (scores.fold >= 0)
        if evidence.thinnest_arm(rows, *arms) < SMALLEST_CELL:
            raise InputError(
                f"An arm has fewer than {SMALLEST_CELL} rows that were held out and have "
                "counterparts in the other arms."
            )
        units = Units(evidence.clusters, rows, evidence.counts)
        size = min(units.effective_number(evidence.inverse_weights(k)[rows]) for k in (0, *arms))
        weights = evidence.by_row(lambda part: _given_an_outcome(part).weights, rows)
        return cls(evidence, rows, scores.take(rows), Averager(weights, units, size))

    @property
    def evidence(self) -> Evidence:
        return _given_an_outcome(self.source.take(self.rows))

    def outcome(self, arm: int, output: int) -> np.ndarray:
        """(rows,) doubly robust stand-ins, to be averaged by `averager`."""
        weights = self.averager.share * len(self.averager.share)
        return robust_outcome(self.source, self.rows, arm, output, weights)


def _given_an_outcome(evidence: Evidence) -> Evidence:
    recorded = np.maximum(evidence.chance_seen.sum(axis=1), TINY)
    return replace(
        evidence,
        propensity=evidence.chance_seen / recorded[:, None],
        observed=np.ones_like(evidence.observed),
        weights=evidence.weights / recorded,
    )
