"""The expected squared error of a row's effect.

No one source covers it: refits miss what shrinkage hides, and candidates can agree in error. The
factors were fitted to the interval score on development draws of the simulations.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from ite_nets.auto.binning import SUMMARY_ROWS
from ite_nets.auto.learners import spread_of
from ite_nets.auto.problem import Features
from ite_nets.auto.regression import BinnedRows, ResidualProblem, design_effects
from ite_nets.storage.parts import PARTS

JACKKNIFE = 1.0
DISAGREEMENT = 1.3
CONSTANT = 2.0
LEVERAGE = 1.0
OVERLAP = 0.5
NOVELTY = 0.25
"""The share of the effect's own variance that is added one SD beyond the training rows."""
MIN_OF_EFFECT, MIN_OF_NOISE = 0.08, 0.04
"""In SDs of each. No number of rows removes the error of bins and of a fixed set of shapes."""
MIN_SPREAD = 0.05
"""Added to each direction's variance, so that a rare flag does not make a row novel."""
USUAL_BLANKS = 0.02
CALIBRATED_LEVEL, CALIBRATED_FOLDS, TAIL_FREEDOM = 0.9, 5, 5


@PARTS.register("doubt")
@dataclass(frozen=True)
class IntervalModel:
    constant_variance: float
    """That of the estimate of a constant effect: the unit of all that the rows cannot resolve."""
    effect_variance: float
    least_variance: float
    usual_overlap: float
    centre: np.ndarray
    whitening: np.ndarray
    edge: float
    """The distance from the centre within which nearly all training rows lie."""
    blank_variances: np.ndarray
    """(columns,) how much the effect varies with each. An unseen level or a new gap hides that."""

    @classmethod
    def of(
        cls,
        problem: ResidualProblem,
        view: Features,
        effects: np.ndarray,
        clusters: np.ndarray | None,
    ) -> Self:
        score, total = problem.score(effects), problem.mass.sum()
        variance = score @ score * design_effects(score[:, None], clusters)[0] / total**2
        counted = np.flatnonzero(problem.weights)
        sample = counted[:: 1 + len(counted) // SUMMARY_ROWS]
        rows = view.rows.take(sample)
        centre, covariance = spread_of(rows, problem.mass[sample] + 1e-12)
        sizes, axes = np.linalg.eigh(covariance)
        whitening = (axes / np.sqrt(sizes.clip(0) + MIN_SPREAD)).astype(np.float32)
        edge = np.quantile(_distance(rows, centre, whitening), 0.99)
        overlap = total / problem.weights.sum()
        blanks = _blank_variances(rows, effects[sample])
        noise = np.average((problem.outcome - problem.dose * effects) ** 2, weights=problem.weights)
        least = min(MIN_OF_EFFECT**2 * effects.var(), MIN_OF_NOISE**2 * noise)
        variances = float(variance), effects.var(), least
        return cls(*variances, overlap, centre, whitening, float(edge), blanks)

    def variance(
        self,
        view: Features,
        probability: np.ndarray,
        jackknife: np.ndarray,
        disagreement: np.ndarray,
    ) -> np.ndarray:
        distance = _distance(view.rows, self.centre, self.whitening)
        unresolved = (
            CONSTANT
            + LEVERAGE * distance**2 / len(self.centre)
            + OVERLAP * self.usual_overlap / (probability * (1 - probability))
        )
        noise = np.maximum(view.variance, view.scale**2)
        beyond = (distance - self.edge).clip(0) ** 2
        return (
            JACKKNIFE * jackknife
            + DISAGREEMENT * disagreement
            + self.constant_variance * (noise * unresolved + beyond)
            + self.least_variance
            + NOVELTY * self.effect_variance * beyond
            + np.minimum((view.rows.x == 0) @ self.blank_variances, 2 * self.effect_variance)
        )


def jackknife_variance(by_fold: np.ndarray) -> np.ndarray:
    """(rows,) from (folds, rows). The fewer the folds, the more often chance makes it too small."""
    freedom = len(by_fold) - 1
    return freedom * by_fold.var(0) * ((CALIBRATED_FOLDS - 1) / freedom) ** 0.5


def half_width(variance: np.ndarray, level: float) -> np.ndarray:
    """Errors have heavier tails than a normal's, so other levels follow Student's t."""
    calibrated, wanted = stdtrit(TAIL_FREEDOM, (1 + np.array([CALIBRATED_LEVEL, level])) / 2)
    return np.sqrt(variance) * ndtri((1 + CALIBRATED_LEVEL) / 2) * wanted / calibrated


def _blank_variances(rows: BinnedRows, effects: np.ndarray) -> np.ndarray:
    """Unknown values are encoded as exactly zero. Where training saw many, they are no surprise."""
    centred, variances = effects - effects.mean(), np.zeros(len(rows.codes))
    for column in np.flatnonzero((rows.x == 0).mean(0) < USUAL_BLANKS):
        codes = rows.codes[column]
        counts = np.bincount(codes)
        between = (np.bincount(codes, centred) ** 2 / counts.clip(1)).sum()
        variances[column] = max(between - np.count_nonzero(counts) * centred.var(), 0) / len(rows)
    return variances


def _distance(rows: BinnedRows, centre: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    offsets = (rows.x.clip(-1e3, 1e3) - centre.astype(np.float32)) * ~rows.grid.unordered
    return np.linalg.norm(offsets @ whitening, axis=1).astype(float)
