"""Estimators that regress a noisy stand-in for each row's effect, built from cross-fitting."""

from dataclasses import replace
from typing import Any

import numpy as np

from ite_nets.data.study import Study
from ite_nets.estimators.baselines.common import Baseline, grid
from ite_nets.estimators.baselines.learners import Learner, Regression, fit_learner
from ite_nets.estimators.baselines.outcome_learners import fit_each_arm
from ite_nets.estimators.crossfit import (
    CrossFit,
    fit_propensity,
    gather_evidence,
    held_out,
    held_out_outcomes,
)
from ite_nets.estimators.regression.blend import fit_blend
from ite_nets.inference.evidence import Evidence

LEAST_RESIDUAL = 1e-4
ENOUGH_FOR_THE_CONTROL = 100_000
"""Rows of each arm, in the regression that gives only the level of the outcomes."""


class CrossFitted(Baseline):
    """Learns from out-of-fold nuisances, which inference then need not fit again."""

    evidence_: Evidence | None = None

    def outcome_means(self, study: Study) -> np.ndarray:
        return held_out_outcomes(study, self.seed)

    def has_shared_means(self) -> bool:
        """Whether `outcome_means` are those of the shared cross-fitter."""
        return True

    def cross_fit(self, study: Study) -> Evidence:
        self.evidence_ = gather_evidence(study, self.outcome_means(study), self.seed)
        return self.evidence_

    def nuisances(self, study: Study) -> CrossFit:
        evidence = self.evidence_
        # Fitting saw neither incomplete rows nor fixed effects.
        if evidence is None or len(evidence) < len(study) or study.fixed_effects is not None:
            return super().nuisances(study)
        if not self.has_shared_means():
            evidence = replace(evidence, outcomes=held_out_outcomes(study, self.seed))
        return CrossFit(evidence, fit_propensity(study, self.seed))


class TwoStage(CrossFitted):
    """Cross-fits the nuisances, then calls `fit_effect` for each arm and output.

    The control's outcome comes from a separate regression, which plays no part in the effects.
    """

    def fit_effect(self, study: Study, evidence: Evidence, arm: int, output: int) -> Regression:
        raise NotImplementedError

    def learn(self, study: Study) -> dict[str, Any]:
        evidence = self.cross_fit(study)
        _, sample = study.thinned(ENOUGH_FOR_THE_CONTROL, self.seed)
        return {
            "effects": [
                [self.fit_effect(study, evidence, arm, output) for output in range(study.outputs)]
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
    study: Study, evidence: Evidence, arm: int, output: int
) -> tuple[Study, np.ndarray, np.ndarray]:
    """The rows of `arm` and the control, with their t - e(x) and y - m(x)."""
    rows, pair = against_control(study, evidence, arm, output)
    return rows, treatment_residual(pair), pair.residuals()[1]


def against_control(
    study: Study, evidence: Evidence, arm: int, output: int
) -> tuple[Study, Evidence]:
    """The rows of `arm` and the control, and their evidence as a study of two arms."""
    rows = (study.arm == 0) | (study.arm == arm)
    return study.take(rows), evidence.take(rows).two_arms(arm, output)


def treatment_residual(pair: Evidence) -> np.ndarray:
    return pair.arm - pair.propensity[:, 1].clip(LEAST_RESIDUAL, 1 - LEAST_RESIDUAL)


def r_loss_problem(
    study: Study, evidence: Evidence, arm: int, output: int
) -> tuple[Study, np.ndarray]:
    """Reweighted rows and a target whose weighted squared error is the R-loss."""
    rows, treatment, outcome = residuals(study, evidence, arm, output)
    weights = rows.weights * treatment**2
    return replace(rows, weights=weights / weights.mean()), outcome / treatment


class DRLearner(TwoStage):
    """Regresses doubly robust scores (Kennedy 2023).

    Departures: five folds feed one final regression, and propensities out of reach are clipped.
    With `learner="auto"` the outcome means are the shared cross-fitter's.
    """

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
        self, study: Study, evidence: Evidence, arm: int, output: int
    ) -> tuple[Study, np.ndarray]:
        scores = evidence.doubly_robust_outcomes(output)
        return study, scores[:, arm] - scores[:, 0]

    def fit_effect(self, study: Study, evidence: Evidence, arm: int, output: int) -> Regression:
        rows, target = self.pseudo_outcome(study, evidence, arm, output)
        return fit_learner(self.effect_learner, rows, target, binary=False, seed=self.seed)


class RLearner(DRLearner):
    """Minimises the R-loss (Nie and Wager 2021).

    Departures: m(x) is the propensity-weighted mix of the arms' means, and each of several arms is
    set against the control in turn.
    """

    def pseudo_outcome(
        self, study: Study, evidence: Evidence, arm: int, output: int
    ) -> tuple[Study, np.ndarray]:
        return r_loss_problem(study, evidence, arm, output)


class TransformedOutcome(DRLearner):
    """Regresses y (t - e) / (e (1 - e)) (Athey and Imbens 2016).

    Departures: y is centred on its mean, and e is cross-fitted and clipped.
    """

    def __init__(self, *, effect_learner: Learner = "auto", seed: int = 0) -> None:
        self.effect_learner = effect_learner
        self.seed = seed

    def has_shared_means(self) -> bool:
        return False

    def outcome_means(self, study: Study) -> np.ndarray:
        mean = np.average(study.targets, axis=0, weights=study.weights)
        return np.tile(mean, (len(study), study.arms, 1))
