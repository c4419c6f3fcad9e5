"""The three methods of Xie, Brand and Jann (2012), which estimate E[effect | e(x)].

They show whether those who are likelier to be treated gain more, and see no other heterogeneity.
All are reconstructions from the description by Tran et al., not checked against the paper. The
propensity is a ridge logistic regression, and curves stay level beyond the rows that support them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ite_nets.data.study import Study
from ite_nets.inference.matching import counterparts
from ite_nets.models.baselines.common import Baseline
from ite_nets.models.trees.rows import NodeEffect
from ite_nets.nuisance.crossfit import fit_propensity

KNOTS = 100
MATCHES = 5
MIN_OF_AN_ARM = 5
"""In a stratum."""
MIN_HALVINGS = 2
BALANCED_T = 2


@dataclass(frozen=True)
class Curve:
    knots: np.ndarray
    values: np.ndarray

    def __call__(self, score: np.ndarray) -> np.ndarray:
        return np.interp(score, self.knots, self.values)


def local_linear(
    score: np.ndarray, y: np.ndarray, weights: np.ndarray, knots: np.ndarray, bandwidth: float
) -> Curve:
    """A Gaussian-kernel line at each knot. Rows are pooled in narrow cells to keep it linear."""
    cell = np.unique(np.round(score / bandwidth * 20), return_inverse=True)[1]
    mass = np.bincount(cell, weights)
    position, mean = (np.bincount(cell, weights * values) / mass for values in (score, y))
    offset = (position - knots[:, None]) / bandwidth
    # Relative to the nearest cell, so that a knot far from every row does not underflow.
    kernel = mass * np.exp(((offset**2).min(axis=1, keepdims=True) - offset**2) / 2)
    kernel /= kernel.sum(axis=1, keepdims=True)
    centre = (kernel * offset).sum(axis=1)
    offset -= centre[:, None]
    # A little ridge levels the line where the nearby rows share one score.
    slope = (kernel * offset) @ mean / ((kernel * offset**2).sum(axis=1) + 0.01)
    return Curve(knots, kernel @ mean - slope * centre)


class PropensityCurve(Baseline):
    """A subclass gives the effect as a curve over the propensity."""

    handles_many_arms = False
    is_quick = True

    def fit_effect(self, study: Study, score: np.ndarray, y: np.ndarray) -> Curve:
        raise NotImplementedError

    def learn(self, study: Study) -> dict[str, Any]:
        propensity = fit_propensity(study, self.seed, members=["linear"])
        score = propensity.predict(study.x)[:, 1]
        knots = np.linspace(score.min(), score.max(), KNOTS)
        return {
            "propensity": propensity,
            "control": [_smooth(study, score, y, study.arm == 0, knots) for y in study.targets.T],
            "effects": [self.fit_effect(study, score, y) for y in study.targets.T],
        }

    def raw_outcomes(self, x: np.ndarray) -> np.ndarray:
        return self._read("control", x)

    def raw_effects(self, x: np.ndarray) -> np.ndarray:
        return self._read("effects", x)

    def _read(self, curves: str, x: np.ndarray) -> np.ndarray:
        score = self.parts_["propensity"].predict(x)[:, 1]
        return np.column_stack([curve(score) for curve in self.parts_[curves]])[:, None]


class XieSM(PropensityCurve):
    """Stratification-multilevel: a variance-weighted line through the strata's effects, by rank.

    Departures: strata are halved twice, and then until the arms' mean propensities agree; the
    columns' own balance is not tested. A stratum's variances are shrunk towards those of all rows.
    """

    def fit_effect(self, study: Study, score: np.ndarray, y: np.ndarray) -> Curve:
        y = y - y.mean()  # Variances come from sums of squares.
        strata = _strata(study, score, np.arange(len(study)))
        overall = _contrast(study, y, np.arange(len(study))).variances
        effects, variances = np.empty((2, len(strata)))
        for rank, rows in enumerate(strata):
            own = _contrast(study, y, rows)
            # A stratum without events would otherwise get an infinite weight.
            shrunk = own.variances * own.sizes + overall * MIN_OF_AN_ARM
            shrunk /= own.sizes + MIN_OF_AN_ARM
            effects[rank], variances[rank] = own.effect.item(), (shrunk / own.sizes).sum()
        ranks = np.arange(len(strata))
        if len(strata) > 1:
            precision = np.maximum(variances, 1e-12 * y.var() or 1) ** -0.5
            effects[:] = np.polyval(np.polyfit(ranks, effects, 1, w=precision), ranks)
        ends = np.ravel([(score[rows].min(), score[rows].max()) for rows in strata])
        return Curve(ends, effects.repeat(2))


class XieMS(PropensityCurve):
    """Matching-smoothing: a local linear curve through the differences of matched outcomes.

    Each row in the common support, of either arm, is matched to its five nearest in the other arm.
    The bandwidth is a rule of thumb.
    """

    def fit_effect(self, study: Study, score: np.ndarray, y: np.ndarray) -> Curve:
        matched = counterparts(score[:, None], study.arm, y[:, None], study.weights, MATCHES)
        differences = (2 * study.arm - 1) * (y - matched[:, 0])
        knots = _common_support(study, score)
        return _smooth(study, score, differences, (knots[0] <= score) & (score <= knots[-1]), knots)


class XieSD(PropensityCurve):
    """Smoothing-differencing: the gap between the arms' local linear curves of the outcome.

    Both use one rule-of-thumb bandwidth, so that their smoothing biases tend to cancel.
    """

    def fit_effect(self, study: Study, score: np.ndarray, y: np.ndarray) -> Curve:
        knots = _common_support(study, score)
        control, treated = (_smooth(study, score, y, study.arm == arm, knots) for arm in (0, 1))
        return Curve(knots, treated.values - control.values)


def _smooth(
    study: Study, score: np.ndarray, y: np.ndarray, rows: np.ndarray, knots: np.ndarray
) -> Curve:
    bandwidth = max(2 * score.std() * np.bincount(study.arm).min() ** -0.2, 1e-9)
    return local_linear(score[rows], y[rows], study.weights[rows], knots, bandwidth)


def _common_support(study: Study, score: np.ndarray) -> np.ndarray:
    """Knots over the scores that both arms reach, or else across the gap between the arms."""
    arms = [score[study.arm == arm] for arm in (0, 1)]
    low, high = sorted([max(own.min() for own in arms), min(own.max() for own in arms)])
    return np.linspace(low, high, KNOTS)


def _contrast(study: Study, values: np.ndarray, rows: np.ndarray) -> NodeEffect:
    return NodeEffect.of(study.arm[rows], values[rows], study.weights[rows])


def _strata(study: Study, score: np.ndarray, rows: np.ndarray, depth: int = 0) -> list[np.ndarray]:
    """Row numbers for each stratum, in order of the score."""
    gap = _contrast(study, score, rows)
    if depth >= MIN_HALVINGS and gap.effect**2 <= BALANCED_T**2 * gap.effect_variance:
        return [rows]
    # Cutting at the rarer arm's median leaves that arm in both halves.
    rarer = study.arm[rows] == gap.counts.argmin()
    low = score[rows] <= np.median(score[rows[rarer]])
    halves = rows[low], rows[~low]
    if not all(_contrast(study, score, half).holds(MIN_OF_AN_ARM) for half in halves):
        return [rows]
    return [stratum for half in halves for stratum in _strata(study, score, half, depth + 1)]
