"""Every metric that the rows at hand allow, by name."""

import math

import numpy as np
from torchmetrics import Metric

from ite_nets.data.indicators import Spread
from ite_nets.data.study import Part, Study
from ite_nets.inference.evidence import Evidence
from ite_nets.inference.overlap import clip_propensity
from ite_nets.metrics.experiment import ExperimentalATTError, PolicyRisk
from ite_nets.metrics.ranking import AUUC, RATE, Qini
from ite_nets.metrics.surrogates import (
    CFCV,
    IPWRisk,
    NearestNeighborPEHE,
    PluginRisk,
    TauRisk,
    matched_outcomes,
)
from ite_nets.metrics.truth import ATEError, ATTError, DecisionAccuracy, RootPEHE

HIGHER_IS_BETTER = frozenset({"decision_accuracy", "qini", "auuc", "rate"})


def score_part(effect: np.ndarray, part: Part) -> dict[str, float]:
    """Scores against the part's truth."""
    scores = {}
    if (truth := part.truth.effect) is not None:
        scores["sqrt_pehe"] = _score(RootPEHE(), effect, truth)
        scores["ate_error"] = _score(ATEError(), effect, truth)
        scores["att_error"] = _score(ATTError(), effect, truth, part.treatment)
        if truth.any():
            scores["decision_accuracy"] = _score(DecisionAccuracy(), effect, truth)
    if (randomized := part.truth.randomized) is not None:
        experiment = effect[randomized], part.treatment[randomized], part.outcome[randomized]
        scores["policy_risk"] = _score(PolicyRisk(), *experiment)
        scores.setdefault("att_error", _score(ExperimentalATTError(), *experiment))
    return scores


def score_without_truth(
    effect: np.ndarray, study: Study, evidence: Evidence, arm: int = 1, output: int = 0
) -> dict[str, float]:
    """Scores on the complete rows of `arm` and the control; none if either has no such row.

    The effects must come from one model. Pooled out-of-fold effects would be ranked wrongly, as
    a fold's level of prediction runs against its own outcomes.
    """
    rows = _compared_rows(evidence, arm)
    if not rows.any():
        return {}
    pair, effect = evidence.take(rows).two_arms(arm, output), effect[rows]
    randomized = math.isclose(pair.propensity[:, 1].min(), pair.propensity[:, 1].max())
    x, y = study.x[rows], pair.targets[:, 0]
    matched = matched_outcomes(Spread.of(x, study.levels)(x), pair.arm, y)
    return {
        "nn_pehe": _score(NearestNeighborPEHE(), effect, pair.arm, y, matched, pair.weights),
        **_nuisance_scores(effect, pair, randomized=randomized),
    }


def _nuisance_scores(effect: np.ndarray, pair: Evidence, *, randomized: bool) -> dict[str, float]:
    t, y, weights, means = pair.arm, pair.targets[:, 0], pair.weights, pair.outcomes[..., 0]
    clipped = clip_propensity(pair.propensity, pair.shares)
    propensity = clipped[:, 1] / clipped.sum(axis=1)
    mean_outcome = pair.mean_outcomes[:, 0]
    robust = np.diff(pair.doubly_robust_outcomes())[:, 0]
    # A constant effect that is a difference of two outcomes must tie, despite rounding.
    priority = effect.astype(np.float32)
    ranked = priority, t, y, None if randomized else robust, weights
    return {
        "tau_risk": _score(TauRisk(), effect, t, y, pair.propensity[:, 1], mean_outcome, weights),
        "cfcv": _score(CFCV(), effect, robust, weights),
        "ipw_risk": _score(IPWRisk(), effect, t, y, propensity, weights),
        "plugin_risk": _score(PluginRisk(), effect, means[:, 1] - means[:, 0], weights),
        "qini": _score(Qini(), *ranked),
        "auuc": _score(AUUC(), *ranked),
        "rate": _score(RATE(), priority, robust, weights),
    }


def _compared_rows(evidence: Evidence, arm: int) -> np.ndarray:
    control, treated = (evidence.complete & (evidence.arm == k) for k in (0, arm))
    return (control | treated) & control.any() & treated.any()


def _score(metric: Metric, *inputs: np.ndarray | None) -> float:
    metric.update(*inputs)
    return float(metric.compute())
