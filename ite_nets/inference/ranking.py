"""Whether held-out rows that a model ranks higher have larger effects: calibration, Qini, TOC."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ite_nets.errors import InputError
from ite_nets.inference.estimates import SMALLEST_CELL, Averager, Estimate
from ite_nets.inference.held_out import SHARED_TRAINING_INFLATION, HonestEffects
from ite_nets.inference.nuisances import Nuisances
from ite_nets.inference.subgroups import group_effect

MAX_GROUPS = 5
ROWS_IN_A_GROUP = 25
"""Of the thinner arm, in a calibration group or a step of a curve."""
MAX_STEPS = 20


@dataclass(frozen=True)
class EvaluationSample:
    """The rows on which a ranking or a policy is judged, reweighted to look like a trial.

    Only rows with an outcome have scores, so they also stand for those without one.
    """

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


@dataclass(frozen=True)
class CalibrationGroup:
    share: float
    predicted: float
    measured: Estimate | None
    """None where an arm has too few rows in the group."""


@dataclass(frozen=True)
class Curves:
    """Bands are pointwise, and show the uncertainty of the distance from a random order."""

    fractions: list[float]
    qini: list[Estimate]
    """The change in the mean outcome of all rows, if only this first fraction is treated."""
    toc: list[Estimate]
    """The average effect in this first fraction, less that of all rows."""
    area: Estimate
    """Between the Qini curve and its chord."""


def calibration(sample: EvaluationSample, arm: int, output: int) -> list[CalibrationGroup]:
    """From the lowest predicted effects to the highest, ranked within folds. Ties stay together."""
    count = _steps(sample, arm, MAX_GROUPS)
    group = (sample.scores.ranks(arm, output) * count).astype(int)
    weights = sample.averager.share
    nuisances = sample.nuisances
    groups = []
    for number in np.unique(group):
        inside = group == number
        share, measured = float(weights[inside].sum()), None
        if effect := group_effect(nuisances, inside, arm, output):
            # Only the group's distance from the overall effect depends on the learned order.
            factor = (1 + (SHARED_TRAINING_INFLATION - 1) * (1 - share)) ** 0.5
            centre, reach = effect.estimate, factor * (effect.high - effect.low) / 2
            measured = Estimate(centre, factor * effect.se, centre - reach, centre + reach)
        predicted = weights[inside] @ sample.scores.effects[inside, arm, output] / share
        groups.append(CalibrationGroup(share, float(predicted), measured))
    return groups


def curves(
    sample: EvaluationSample, arm: int, output: int, *, lowest_first: bool = False
) -> Curves:
    averager = sample.averager
    effects = sample.outcome(arm, output) - sample.outcome(0, output)
    overall = float(averager.share @ effects)
    for rows in sample.scores.folds():
        effects[rows] -= np.average(effects[rows], weights=averager.share[rows])
    ranks = sample.scores.ranks(arm, output)
    tie = np.unique((ranks if lowest_first else -ranks).round(12), return_inverse=True)[1]
    mass = np.bincount(tie, averager.share)
    start, width = (mass.cumsum() - mass)[tie], mass[tie]

    def excess(priority: np.ndarray) -> Estimate:
        return averager.mean(priority * effects, learned=priority * effects)

    steps = _steps(sample, arm, MAX_STEPS)
    fractions = (np.arange(1, steps + 1) / steps).tolist()
    qini, toc = [], []
    for fraction in fractions:
        # Tied rows enter together, each by the same part.
        above = excess(((fraction - start) / width).clip(0, 1) - fraction)
        chord = fraction * overall
        qini.append(
            Estimate(chord + above.estimate, above.se, chord + above.low, chord + above.high)
        )
        toc.append(above.times(1 / fraction))
    return Curves(fractions, qini, toc, excess(0.5 - start - width / 2))


def _steps(sample: EvaluationSample, arm: int, most: int) -> int:
    return int(np.clip(sample.source.thinnest_arm(sample.rows, arm) // ROWS_IN_A_GROUP, 1, most))
