"""Whether held-out rows that a model ranks higher have larger effects: calibration, Qini, TOC."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ite_nets.errors import InputError
from ite_nets.inference.estimates import SMALLEST_CELL, Averager, Estimate
from ite_nets.inference.held_out import TIE_WIDTH, HonestEffects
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
    def of(
        cls,
        nuisances: Nuisances,
        scores: HonestEffects,
        arms: Sequence[int],
        *,
        cross_fitted: bool = True,
    ) -> Self:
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
        averager = Averager(weights, units, size, cross_fitted=cross_fitted)
        return cls(nuisances, rows, scores.take(rows), averager)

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


@dataclass(frozen=True)
class Paired:
    """One figure for two rankings of the same rows."""

    ours: Estimate
    theirs: Estimate
    difference: Estimate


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
            factor = (1 + (sample.averager.inflation - 1) * (1 - share)) ** 0.5
            centre, reach = effect.estimate, factor * (effect.high - effect.low) / 2
            measured = Estimate(centre, factor * effect.se, centre - reach, centre + reach)
        predicted = weights[inside] @ sample.scores.effects[inside, arm, output] / share
        groups.append(CalibrationGroup(share, float(predicted), measured))
    return groups


def calibration_slope(sample: EvaluationSample, arm: int, output: int) -> Estimate | None:
    """Of the doubly robust scores on the predicted effects, within folds. None if those tie."""
    share = sample.averager.share
    raw = sample.scores.effects[:, arm, output]
    predicted = _centred(sample, raw)
    variance = share @ predicted**2
    if variance**0.5 <= TIE_WIDTH * np.abs(raw).max():
        return None
    measured = _centred(sample, sample.outcome(arm, output) - sample.outcome(0, output))
    slope = share @ (predicted * measured) / variance
    errors = predicted * (measured - slope * predicted) / variance
    return sample.averager.mean(slope + errors, learned=errors)


def curves(
    sample: EvaluationSample, arm: int, output: int, *, lowest_first: bool = False
) -> Curves:
    averager = sample.averager
    effects = sample.outcome(arm, output) - sample.outcome(0, output)
    overall = float(averager.share @ effects)
    effects = _centred(sample, effects)
    ranks = sample.scores.ranks(arm, output)
    order = _Order(-ranks if lowest_first else ranks, averager.share)

    def excess(priority: np.ndarray) -> Estimate:
        return averager.mean(priority * effects, learned=priority * effects)

    steps = _steps(sample, arm, MAX_STEPS)
    fractions = (np.arange(1, steps + 1) / steps).tolist()
    qini, toc = [], []
    for fraction in fractions:
        above = excess(order.treated(fraction) - fraction)
        chord = fraction * overall
        qini.append(
            Estimate(chord + above.estimate, above.se, chord + above.low, chord + above.high)
        )
        toc.append(above.times(1 / fraction))
    return Curves(fractions, qini, toc, excess(order.priority))


class PairedRankings:
    """Two orders of the same rows, highest first, and what each collects of the rows' `gains`.

    Both are ranked within the same folds. Only `ours` counts as learned from the other folds.
    """

    def __init__(
        self, sample: EvaluationSample, ours: np.ndarray, theirs: np.ndarray, gains: np.ndarray
    ) -> None:
        self._averager = sample.averager
        self._overall = float(sample.averager.share @ gains)
        self._gains = _centred(sample, gains)
        both = HonestEffects(sample.scores.fold, np.column_stack([ours, theirs])[:, :, None])
        self._orders = [_Order(both.ranks(side), sample.averager.share) for side in (0, 1)]

    def area(self) -> Paired:
        """Between each Qini curve and its chord."""
        return self._paired(*(order.priority for order in self._orders))

    def gain(self, fraction: float) -> Paired:
        """For each row of all, if only this first fraction is treated."""
        ours, theirs = (order.treated(fraction) - fraction for order in self._orders)
        return self._paired(ours, theirs, fraction * (self._overall + self._gains))

    def _paired(
        self, ours: np.ndarray, theirs: np.ndarray, chord: np.ndarray | float = 0
    ) -> Paired:
        mean = self._averager.mean
        ours = ours * self._gains
        theirs = theirs * self._gains
        lead = ours - theirs
        # What was learned from noise is a part both of our order and of its distance from theirs.
        difference = min(mean(lead, ours), mean(lead, lead), key=lambda each: each.se)
        return Paired(mean(chord + ours, ours), mean(chord + theirs), difference)


class _Order:
    """Each row's place in the queue, by weight and with the highest rank first."""

    def __init__(self, ranks: np.ndarray, share: np.ndarray) -> None:
        tie = np.unique(-ranks.round(12), return_inverse=True)[1]
        mass = np.bincount(tie, share)
        self._start = (mass.cumsum() - mass)[tie]
        self._width = mass[tie]

    @property
    def priority(self) -> np.ndarray:
        """(rows,) from a half for the first to minus a half for the last."""
        return 0.5 - self._start - self._width / 2

    def treated(self, fraction: float) -> np.ndarray:
        """(rows,) within the first fraction. Tied rows enter together, each by the same part."""
        return ((fraction - self._start) / self._width).clip(0, 1)


def _centred(sample: EvaluationSample, values: np.ndarray) -> np.ndarray:
    """Less the mean of each row's fold."""
    centred = values.astype(float)
    for rows in sample.scores.folds():
        centred[rows] -= np.average(values[rows], weights=sample.averager.share[rows])
    return centred


def _steps(sample: EvaluationSample, arm: int, most: int) -> int:
    return int(np.clip(sample.source.thinnest_arm(sample.rows, arm) // ROWS_IN_A_GROUP, 1, most))
