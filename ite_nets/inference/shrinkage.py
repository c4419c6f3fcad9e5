"""A model's effects, shrunk toward the average effect by what held-out rows support.

shrunk = level + slope * (effect - the model's mean effect). The slope is that of the best linear
predictor of the true effect (Chernozhukov, Demirer, Duflo and Fernández-Val 2018).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ite_nets.inference.held_out import SHARED_TRAINING_INFLATION
from ite_nets.inference.heterogeneity import Pair
from ite_nets.inference.nuisances import TINY
from ite_nets.inference.ranking import EvaluationSample

SLOPE_PRIOR_SD = 0.4
"""Around 1. The more a model's effects vary, the more precisely the rows overrule this prior."""
MIN_SLOPE = 0.01
"""Above zero, so that a budget follows the model's order, which is no worse than drawing lots."""
CLEAR_SHIFT = 2.0
"""In standard errors, how far new rows must lie from a fine-tuned model's mean to move it."""


@dataclass(frozen=True)
class Shrinkage:
    """The first axis has each fold's estimate from the other folds, and last that from all rows."""

    centre: np.ndarray
    """(folds + 1, arms, outputs) the model's mean effect, in the fold itself."""
    level: np.ndarray
    slope: np.ndarray
    level_se: np.ndarray
    """(arms, outputs)"""

    @classmethod
    def learn(cls, sample: EvaluationSample, *, finetuned: bool = False) -> Self:
        """A `finetuned` model's mean rests on earlier rows too, and so stays unless refuted."""
        fold, effects = sample.scores.fold, sample.scores.effects
        share = sample.averager.share
        mass = np.bincount(fold, share)
        centre, level, slope = np.zeros((3, len(mass) + 1, *effects.shape[1:]))
        level_se = np.zeros(effects.shape[1:])
        for output in range(effects.shape[2]):
            control = sample.outcome(0, output)
            for arm in range(1, effects.shape[1]):
                at = slice(None), arm, output
                sums = np.bincount(fold, share * effects[at])
                centre[at] = np.append(np.where(mass, sums / (mass + TINY), sums.sum()), sums.sum())
                scores = sample.outcome(arm, output) - control
                level[at] = _others(fold, share * scores) / _others(fold, share)
                level_se[arm, output] = sample.averager.mean(scores).se
                slope[at] = _slopes(sample, effects[at] - centre[fold, arm, output], arm, output)
        if finetuned:
            shift = level - centre[-1]
            kept = 1 - (CLEAR_SHIFT * level_se) ** 2 / np.maximum(shift**2, TINY**2)
            level = centre[-1] + kept.clip(0) * shift
        return cls(centre, level, slope, level_se)

    def apply(
        self, effects: np.ndarray, fold: np.ndarray | None = None, *, held_out: bool = False
    ) -> np.ndarray:
        """Out-of-fold effects need their `fold`. If `held_out`, its outcomes have no say."""
        own = -1 if fold is None else np.where(fold < len(self.centre), fold, -1)
        source = own if held_out else -1
        return self.level[source] + self.slope[source] * (effects - self.centre[own])


def _others(fold: np.ndarray, values: np.ndarray, folds: int = 0) -> np.ndarray:
    """(folds + 1,) the sum without each fold, and then over all. A lone fold stands for itself."""
    sums = np.bincount(fold, values, folds)
    left_out = sums if fold.min() < fold.max() else 0 * sums
    return sums.sum() - np.append(left_out, 0)


def _slopes(sample: EvaluationSample, centred: np.ndarray, arm: int, output: int) -> np.ndarray:
    """(folds + 1,) posterior means, from the residual regression on the `centred` effects."""
    rows = sample.rows & sample.source.seen_in(0, arm)
    pair = Pair(sample.source, rows, arm, output)
    inside = rows[sample.rows]
    fold, folds = sample.scores.fold[inside], sample.scores.fold.max() + 1
    weighted = pair.weights * pair.treatment
    centred = centred[inside] - (weighted * pair.treatment) @ centred[inside] / pair.information
    information = weighted * pair.treatment * centred**2
    score = weighted * centred * pair.errors
    if not (total := information.sum()):
        return np.ones(folds + 1)
    terms = score - information * score.sum() / total
    # A few rows that carry the slope also fit it, so their own errors would understate the noise.
    usual = (weighted * centred) ** 2 @ (pair.usual_noise() / pair.people)
    variance = SHARED_TRAINING_INFLATION * max(pair.variance(terms), usual)
    prior = variance / total / SLOPE_PRIOR_SD**2
    slopes = (_others(fold, score, folds) + prior) / (_others(fold, information, folds) + prior)
    return slopes.clip(MIN_SLOPE, 1)
