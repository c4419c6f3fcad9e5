"""The rows on which a ranking or a policy can be judged, reweighted to look like a trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ite_nets.errors import InputError
from ite_nets.inference.estimates import SMALLEST_CELL, Averager
from ite_nets.inference.held_out import HonestEffects
from ite_nets.inference.nuisances import Nuisances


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
        units = nuisances.units(rows)
        size = min(units.effective_number(nuisances.inverse_weights(k)[rows]) for k in (0, *arms))
        weights = nuisances.by_row(lambda part: part.given_an_outcome().weights, rows)
        return cls(nuisances, rows, scores.take(rows), Averager(weights, units, size))

    @property
    def nuisances(self) -> Nuisances:
        return self.source.take(self.rows).given_an_outcome()

    def outcome(self, arm: int, output: int) -> np.ndarray:
        """(rows,) doubly robust stand-ins, to be averaged by `averager`."""
        return self.source.normalised_outcomes(self.rows, arm, output, self.averager.share)
