"""Every metric that the rows at hand allow, by name."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
from torchmetrics import Metric

from ite_nets.data.indicators import OneHot
from ite_nets.data.study import Part, Study
from ite_nets.inference.nuisances import Nuisances, clip_propensity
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
WITHOUT_TRUTH = ("nn_pehe", "tau_risk", "cfcv", "ipw_risk", "plugin_risk", "qini", "auuc", "rate")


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
    effect: np.ndarray, study: Study, nuisances: Nuisances, arm: int = 1, output: int = 0
) -> dict[str, float]:
    """Scores on the complete rows of `arm` and the control; none if either has no such row.

    The effects must come from one model. Pooled out-of-fold effects would be ranked wrongly, as
    a fold's level of prediction runs against its own outcomes.
    """
    if not nuisances.thinnest_arm(nuisances.complete, arm):
        return {}
    return Surrogates(study, nuisances, arm, output).score(effect, WITHOUT_TRUTH)


class Surrogates:
    """The complete rows of one arm and the control, ready to score any number of models."""

    def __init__(self, study: Study, nuisances: Nuisances, arm: int, output: int) -> None:
        self.study = study
        self.rows = nuisances.seen_in(0, arm)
        self.pair = nuisances.take(self.rows).two_arms(arm, output)

    def score(self, effect: np.ndarray, names: Iterable[str]) -> dict[str, float]:
        effect = effect[self.rows]
        pair = self.pair
        t, y, e = pair.arm, pair.targets[:, 0], pair.propensity[:, 1]
        clipped = clip_propensity(pair.propensity, pair.shares)
        robust = np.diff(pair.doubly_robust_outcomes())[:, 0]
        # A constant effect that is a difference of two outcomes must tie, despite rounding.
        priority = effect.astype(np.float32)
        ranked = priority, t, y, None if math.isclose(e.min(), e.max()) else robust
        inputs: dict[str, Callable[[], tuple]] = {
            "nn_pehe": lambda: (NearestNeighborPEHE(), effect, t, y, self._matched),
            "tau_risk": lambda: (TauRisk(), effect, t, y, e, pair.mean_outcomes),
            "cfcv": lambda: (CFCV(), effect, robust),
            "ipw_risk": lambda: (IPWRisk(), effect, t, y, clipped[:, 1] / clipped.sum(axis=1)),
            "plugin_risk": lambda: (PluginRisk(), effect, np.diff(pair.outcomes, axis=1)),
            "qini": lambda: (Qini(), *ranked),
            "auuc": lambda: (AUUC(), *ranked),
            "rate": lambda: (RATE(), priority, robust),
        }
        return {name: _score(*inputs[name](), pair.weights) for name in names}

    @cached_property
    def _matched(self) -> np.ndarray:
        x = self.study.x[self.rows]
        features = OneHot.of(x, self.study.levels)(x)
        return matched_outcomes(features, self.pair.arm, self.pair.targets[:, 0])


def _score(metric: Metric, *inputs: np.ndarray | None) -> float:
    metric.update(*inputs)
    return float(metric.compute())
