"""The meta-learners of Künzel et al. (2019), which start from regressions of the outcome."""

from dataclasses import replace
from typing import Any

import numpy as np

from ite_nets.data.study import Study
from ite_nets.models.baselines.common import Baseline, grid, require_every_arm
from ite_nets.models.baselines.learners import (
    BLENDS,
    Learner,
    Regression,
    fit_learner,
    fit_named_blend,
)
from ite_nets.nuisance.crossfit import fit_propensity


def fit_outcomes(learner: Learner, study: Study, seed: int) -> list[Regression]:
    """A regression for each output."""
    binary = study.classes > 0
    return [fit_learner(learner, study, y, binary=binary, seed=seed) for y in study.targets.T]


def fit_each_arm(learner: Learner, study: Study, seed: int) -> list[list[Regression]]:
    require_every_arm(study)
    return [fit_outcomes(learner, study.take(study.arm == arm), seed) for arm in range(study.arms)]


def with_arm(x: np.ndarray, arm: np.ndarray | int, arms: int) -> np.ndarray:
    """`x`, then an indicator for each arm but the control."""
    return np.hstack([x, np.eye(arms, dtype=x.dtype)[np.broadcast_to(arm, len(x)), 1:]])


class SLearner(Baseline):
    """One regression, with the arms as features.

    Departure: in the built-in ridge each arm has a free intercept and shrunken slopes of its own.
    """

    def __init__(self, *, learner: Learner = "auto", seed: int = 0) -> None:
        self.learner = learner
        self.seed = seed

    def learn(self, study: Study) -> dict[str, Any]:
        if isinstance(self.learner, str) and self.learner in BLENDS:
            options = {"binary": study.classes > 0, "seed": self.seed, "by_arm": True}
            blends = [fit_named_blend(self.learner, study, y, **options) for y in study.targets.T]
            return {"blends": blends, "arms": study.arms}
        added = (0, study.arms - 1)
        joint = replace(
            study,
            x=with_arm(study.x, study.arm, study.arms),
            numeric=np.pad(study.numeric, added),
            levels=np.pad(study.levels, added),
        )
        return {"models": fit_outcomes(self.learner, joint, self.seed), "arms": study.arms}

    def raw_outcomes(self, x: np.ndarray) -> np.ndarray:
        arms = self.parts_["arms"]
        if "blends" in self.parts_:
            return np.dstack([blend.predict_arms(x) for blend in self.parts_["blends"]])
        return np.hstack([grid([self.parts_["models"]], with_arm(x, k, arms)) for k in range(arms)])


class TLearner(Baseline):
    """One regression for each arm."""

    def __init__(self, *, learner: Learner = "auto", seed: int = 0) -> None:
        self.learner = learner
        self.seed = seed

    def learn(self, study: Study) -> list[list[Regression]]:
        return fit_each_arm(self.learner, study, self.seed)

    def raw_outcomes(self, x: np.ndarray) -> np.ndarray:
        return grid(self.parts_, x)


class XLearner(Baseline):
    """Regresses each arm's imputed effects, and mixes the two by the propensity."""

    def __init__(
        self, *, learner: Learner = "auto", effect_learner: Learner = "auto", seed: int = 0
    ) -> None:
        self.learner = learner
        self.effect_learner = effect_learner
        self.seed = seed

    def learn(self, study: Study) -> dict[str, Any]:
        outcomes = fit_each_arm(self.learner, study, self.seed)

        def imputed(own: int, other: int) -> list[Regression]:
            rows = study.take(study.arm == own)
            effects = np.sign(own - other) * (rows.targets - grid([outcomes[other]], rows.x)[:, 0])
            return [
                fit_learner(self.effect_learner, rows, effect, binary=False, seed=self.seed)
                for effect in effects.T
            ]

        return {
            "control": outcomes[0],
            "on_controls": [imputed(0, arm) for arm in range(1, study.arms)],
            "on_treated": [imputed(arm, 0) for arm in range(1, study.arms)],
            "propensity": fit_propensity(study, self.seed),
        }

    def raw_outcomes(self, x: np.ndarray) -> np.ndarray:
        return grid([self.parts_["control"]], x)

    def raw_effects(self, x: np.ndarray) -> np.ndarray:
        probability = np.maximum(self.parts_["propensity"].predict(x), 1e-12)[..., None]
        share = probability[:, 1:] / (probability[:, 1:] + probability[:, :1])
        on_controls, on_treated = (grid(self.parts_[k], x) for k in ("on_controls", "on_treated"))
        return share * on_controls + (1 - share) * on_treated
