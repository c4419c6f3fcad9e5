"""The expected squared error of a row's effect.

No one source covers it: refits miss what shrinkage hides, and candidates can agree in error. The
factors were fitted to the interval score on development draws of the simulations.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from ite_nets.auto.binning import SUMMARY_ROWS, BinnedRows
from ite_nets.auto.features import MIN_PROBABILITY, Features, propensity_against_control
from ite_nets.auto.learners import weighted_moments
from ite_nets.inference.residual import ResidualProblem, design_effects
from ite_nets.storage.parts import PARTS

FACTORS = {
    "jackknife": 1.0,
    "disagreement": 1.3,
    "constant": 2.0,
    "leverage": 1.0,
    "overlap": 0.5,
    "novelty": 0.25,  # The share of the effect's variance added one SD beyond the training rows.
    "unknown_values": 2.0,  # The most that they add, in variances of the effect.
    "min_probability": MIN_PROBABILITY,
    "level": 0.9,  # The level and the number of folds at which these were fitted.
    "folds": 5,
    "tail_freedom": 5,  # Errors have heavy tails, so other levels follow Student's t.
}
MIN_OF_EFFECT, MIN_OF_NOISE = 0.08, 0.04
"""In SDs of each. No number of rows removes the error of bins and of a fixed set of shapes."""
MIN_SPREAD = 0.05
"""Added to each direction's variance, so that a rare flag does not make a row novel."""
USUAL_BLANKS = 0.02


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
    """(columns,) the effect's variance along each, which an unknown value hides."""
    factors: dict[str, float]
    """`FACTORS`, as they were when it was fitted."""

    @classmethod
    def of(
        cls,
        problem: ResidualProblem,
        rows: BinnedRows,
        effects: np.ndarray,
        clusters: np.ndarray | None,
    ) -> Self:
        score = problem.score(effects)
        total = problem.information.sum()
        counted = np.flatnonzero(problem.weights)
        sample = counted[:: 1 + len(counted) // SUMMARY_ROWS]
        rows = rows.take(sample)
        centre, covariance = weighted_moments(rows, problem.information[sample] + 1e-12)
        sizes, axes = np.linalg.eigh(covariance)
        whitening = (axes / np.sqrt(sizes.clip(0) + MIN_SPREAD)).astype(np.float32)
        noise = np.average(problem.errors(effects) ** 2, weights=problem.weights)
        design_effect = design_effects(score[:, None], clusters)[0]
        return cls(
            constant_variance=float(score @ score * design_effect / total**2),
            effect_variance=effects.var(),
            least_variance=min(MIN_OF_EFFECT**2 * effects.var(), MIN_OF_NOISE**2 * noise),
            usual_overlap=total / problem.weights.sum(),
            centre=centre,
            whitening=whitening,
            edge=float(np.quantile(_distance(rows, centre, whitening), 0.99)),
            blank_variances=_blank_variances(rows, effects[sample]),
            factors=dict(FACTORS),
        )

    def jackknife_variance(self, by_fold: np.ndarray) -> np.ndarray:
        """(rows,) from (folds, rows). With few folds it is often too small by chance."""
        freedom = len(by_fold) - 1
        return freedom * by_fold.var(0) * ((self.factors["folds"] - 1) / freedom) ** 0.5

    def row_variance(self, features: Features, propensity: np.ndarray, arm: int) -> np.ndarray:
        """(rows,) what noise, leverage, poor overlap and novelty add to the candidates' spread."""
        factors = self.factors
        probability = propensity_against_control(propensity, arm, factors["min_probability"])
        distance = _distance(features.rows, self.centre, self.whitening)
        unresolved = (
            factors["constant"]
            + factors["leverage"] * distance**2 / len(self.centre)
            + factors["overlap"] * self.usual_overlap / (probability * (1 - probability))
        )
        noise = np.maximum(features.variance, features.scale**2)
        beyond = (distance - self.edge).clip(0) ** 2
        unknown = (features.rows.x == 0) @ self.blank_variances
        return (
            self.constant_variance * (noise * unresolved + beyond)
            + self.least_variance
            + factors["novelty"] * self.effect_variance * beyond
            + np.minimum(unknown, factors["unknown_values"] * self.effect_variance)
        )

    def half_width(
        self, jackknife: np.ndarray, disagreement: np.ndarray, by_row: np.ndarray, level: float
    ) -> np.ndarray:
        factors = self.factors
        variance = factors["jackknife"] * jackknife + factors["disagreement"] * disagreement
        quantiles = (1 + np.array([factors["level"], level])) / 2
        calibrated, wanted = stdtrit(factors["tail_freedom"], quantiles)
        return np.sqrt(variance + by_row) * ndtri(quantiles[0]) * wanted / calibrated


def _blank_variances(rows: BinnedRows, effects: np.ndarray) -> np.ndarray:
    """Unknown values are encoded as exactly zero. Where training saw many, they are no surprise."""
    centred = effects - effects.mean()
    variances = np.zeros(len(rows.codes))
    for column in np.flatnonzero((rows.x == 0).mean(0) < USUAL_BLANKS):
        codes = rows.codes[column]
        counts = np.bincount(codes)
        between = (np.bincount(codes, centred) ** 2 / counts.clip(1)).sum()
        variances[column] = max(between - np.count_nonzero(counts) * centred.var(), 0) / len(rows)
    return variances


def _distance(rows: BinnedRows, centre: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    offsets = (rows.x.clip(-1e3, 1e3) - centre.astype(np.float32)) * ~rows.grid.unordered
    return np.linalg.norm(offsets @ whitening, axis=1).astype(float)
