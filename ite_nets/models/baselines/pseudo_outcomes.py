"""Estimators that regress a noisy stand-in for each row's effect, built from cross-fitting."""

from dataclasses import replace
from typing import Any

import numpy as np

from ite_nets.data.study import Study
from ite_nets.inference.nuisances import Nuisances
from ite_nets.models.baselines.common import Baseline, grid
from ite_nets.models.baselines.learners import Learner, Regression, fit_learner
from ite_nets.models.baselines.outcome_learners import fit_each_arm
from ite_nets.nuisance.blend import fit_blend
from ite_nets.nuisance.crossfit import (
    CrossFit,
    fit_propensity,
    gather_nuisances,
    held_out,
    held_out_outcomes,
)

MIN_RESIDUAL = 1e-4
ENOUGH_FOR_THE_CONTROL = 100_000
"""Rows of each arm, in the regression that gives only the level of the outcomes."""


class UsesNuisances(Baseline):
    """Learns from out-of-fold nuisances, which inference then need not fit again."""

    nuisances_: Nuisances | None = None

    def outcome_means(self, study: Study) -> np.ndarray:
        return held_out_outcomes(study, self.seed)

    def has_shared_means(self) -> bool:
        """Whether `outcome_means` are those of the shared cross-fitter."""
        return True

    def cross_fit(self, study: Study) -> Nuisances:
        self.nuisances_ = gather_nuisances(study, self.outcome_means(study), self.seed)
        return self.nuisances_

    def nuisances(self, study: Study) -> CrossFit | None:
        nuisances = self.nuisances_
        # Fitting saw neither incomplete rows nor fixed effects.
        if nuisances is None or len(nuisances) < len(study) or study.fixed_effects is not None:
            return None
        if not self.has_shared_means():
            nuisances = replace(nuisances, outcomes=held_out_outcomes(study, self.seed))
        return CrossFit(nuisances, fit_propensity(study, self.seed))


class TwoStage(UsesNuisances):
    """Cross-fits the nuisances, then calls `fit_effect` for each arm and output.

    The control's outcome comes from a separate regression, which plays no part in the effects.
    """

    takes_any_nuisances = False
    """Whether a caller, such as the survey, may hand `fit_effect` nuisances of its own."""

    def fit_effect(self, study: Study, nuisances: Nuisances, arm: int, output: int) -> Regression:
        raise NotImplementedError

    def learn(self, study: Study) -> dict[str, Any]:
        nuisances = self.cross_fit(study)
        _, sample = study.thinned(ENOUGH_FOR_THE_CONTROL, self.seed)
        return {
            "effects": [
                [self.fit_effect(study, nuisances, arm, output) for output in range(study.outputs)]
                for arm in range(1, study.arms)
            ],
            "control": [
                fit_blend(sample, target, binary=study.classes > 0, seed=self.seed, by_arm=True)
                for target in sample.targets.T
            ],
        }

    def raw_outcomes(self, x: np.ndarray) -> np.ndarray:
        return grid([self.parts_["control"]], x)

    def raw_effects(self, x: np.ndarray) -> np.ndarray:
        return grid(self.parts_["effects"], x)


def residuals(
    study: Study, nuisances: Nuisances, arm: int, output: int
) -> tuple[Study, np.ndarray, np.ndarray]:
    """The rows of `arm` and the control, with their t - e(x) and y - m(x)."""
    rows, pair = against_control(study, nuisances, arm, output)
    return rows, treatment_residual(pair), pair.residuals()[1]


def against_control(
    study: Study, nuisances: Nuisances, arm: int, output: int
) -> tuple[Study, Nuisances]:
    """The rows of `arm` and the control, and their evidence as a study of two arms."""
    rows = (study.arm == 0) | (study.arm == arm)
    return study.take(rows), nuisances.take(rows).two_arms(arm, output)


def treatment_residual(pair: Nuisances) -> np.ndarray:
    return pair.arm - pair.propensity[:, 1].clip(MIN_RESIDUAL, 1 - MIN_RESIDUAL)


def r_loss_problem(
    study: Study, nuisances: Nuisances, arm: int, output: int
) -> tuple[Study, np.ndarray]:
    """Reweighted rows and a target whose weighted squared error is the R-loss."""
    rows, treatment, outcome = residuals(study, nuisances, arm, output)
    weights = rows.weights * treatment**2
    return replace(rows, weights=weights / weights.mean()), outcome / treatment


class DRLearner(TwoStage):
    """Regresses doubly robust scores (Kennedy 2023).

    Departures: five folds feed one final regression, and propensities out of reach are clipped.
    With `learner="auto"` the outcome means are the shared cross-fitter's.
    """

    takes_any_nuisances = True

    def __init__(
        self, *, learner: Learner = "auto", effect_learner: Learner = "auto", seed: int = 0
    ) -> None:
        self.learner = learner
        self.effect_learner = effect_learner
        self.seed = seed

    def has_shared_means(self) -> bool:
        return self.learner == "auto"

    def outcome_means(self, study: Study) -> np.ndarray:
        if self.has_shared_means():
            return super().outcome_means(study)

        def predict(train: Study, x: np.ndarray) -> np.ndarray:
            return grid(fit_each_arm(self.learner, train, self.seed), x)

        return held_out(study, study.complete, self.seed, predict)

    def pseudo_outcome(
        self, study: Study, nuisances: Nuisances, arm: int, output: int
    ) -> tuple[Study, np.ndarray]:
        scores = nuisances.doubly_robust_outcomes(output)
        return study, scores[:, arm] - scores[:, 0]

    def fit_effect(self, study: Study, nuisances: Nuisances, arm: int, output: int) -> Regression:
        rows, target = self.pseudo_outcome(study, nuisances, arm, output)
        return fit_learner(self.effect_learner, rows, target, binary=False, seed=self.seed)


class RLearner(DRLearner):
    """Minimises the R-loss (Nie and Wager 2021).

    Departures: m(x) is the propensity-weighted mix of the arms' means, and each of several arms is
    set against the control in turn.
    """

    def pseudo_outcome(
        self, study: Study, nuisances: Nuisances, arm: int, output: int
    ) -> tuple[Study, np.ndarray]:
        return r_loss_problem(study, nuisances, arm, output)


class TransformedOutcome(DRLearner):
    """Regresses y (t - e) / (e (1 - e)) (Athey and Imbens 2016).

    Departures: y is centred on its mean, and e is cross-fitted and clipped.
    """

    takes_any_nuisances = False

    def __init__(self, *, effect_learner: Learner = "auto", seed: int = 0) -> None:
        self.effect_learner = effect_learner
        self.seed = seed

    def has_shared_means(self) -> bool:
        return False

    def outcome_means(self, study: Study) -> np.ndarray:
        mean = np.average(study.targets, axis=0, weights=study.weights)
        return np.tile(mean, (len(study), study.arms, 1))
