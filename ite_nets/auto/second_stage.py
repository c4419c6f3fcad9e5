"""All that `auto` fits on top of its networks: the outcome's level, and each arm's effect.

`members` is always the networks' (folds, rows, arms, outputs) outcomes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ite_nets.auto.binning import BinnedRows
from ite_nets.auto.budget import NETWORKS
from ite_nets.auto.candidates import (
    Candidate,
    EffectModel,
    LinearCandidate,
    NetworksCandidate,
    SparseCandidate,
    Task,
)
from ite_nets.auto.features import FeatureMap, Features, Regressions
from ite_nets.auto.intervals import IntervalModel
from ite_nets.auto.learners import Folds, Predictor, cross, cross_trees
from ite_nets.auto.sparse import fit_sparse
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.inference.residual import ResidualProblem
from ite_nets.nuisance.blend import MIN_ROWS_FOR_TREES
from ite_nets.nuisance.crossfit import PropensityModel, sum_to_one
from ite_nets.nuisance.probabilities import outcomes_from, possible_effects
from ite_nets.nuisance.stacking import MIN_WEIGHT, q_aggregation
from ite_nets.storage.parts import PARTS

VAGUE_ERROR = 0.4
"""In noise SDs, the standard error of a constant effect at which the R-loss is half trusted."""


@PARTS.register("baseline")
@dataclass(frozen=True)
class OutcomeModel:
    """The outcome's level. What the networks miss of it is noise, and under confounding bias."""

    weights: dict[str, float]
    models: dict[str, Predictor]
    """Of the control outcome. The `pilots` add a first estimate of each arm's effect."""
    pilots: list[Predictor]

    def outcomes(self, rows: BinnedRows, networks: np.ndarray) -> np.ndarray:
        """(rows, arms). Use their mean under the propensities, not their differences."""
        outcomes = self.weights.get(NETWORKS, 0) * networks
        if self.models:
            plain = rows.without_last_column()
            pilots = [pilot.predict(rows) for pilot in self.pilots]
            effects = np.column_stack([np.zeros(len(rows)), *pilots])
            for name, model in self.models.items():
                outcomes += self.weights[name] * (model.predict(plain)[:, None] + effects)
        return outcomes


def fit_outcome_model(
    regressions: Regressions, folds: Folds, names: list[str]
) -> tuple[OutcomeModel, np.ndarray]:
    """The model, and its out-of-fold (rows, arms) outcomes."""
    networks = regressions.networks
    learners: dict[str, Callable] = {"sparse": partial(cross, fit_sparse)}
    if len(networks) >= MIN_ROWS_FOR_TREES:
        learners["trees"] = cross_trees
    if not learners.keys() & names:
        return OutcomeModel({NETWORKS: 1.0}, {}, []), networks.copy()
    plain = replace(folds, rows=folds.rows.without_last_column())
    errors = regressions.of_outcome(regressions.errors(networks))
    corrected = networks + plain.held_out(cross(fit_sparse, plain, errors, whole=False))[:, None]
    pilots = []
    for arm in range(1, regressions.study.arms):
        effect = regressions.of_effect(corrected, arm)
        weights = effect.weights / regressions.features.variance
        pilots.append(cross(fit_sparse, folds, replace(effect, weights=weights)))
    effects = np.column_stack([np.zeros(len(networks)), *map(folds.held_out, pilots)])
    control = regressions.of_outcome(regressions.errors(effects))
    models = {name: learners[name](plain, control) for name in names if name in learners}
    outcomes = {name: plain.held_out(model)[:, None] + effects for name, model in models.items()}
    if NETWORKS in names:
        outcomes[NETWORKS] = networks
    factual = np.array([regressions.y - regressions.errors(each) for each in outcomes.values()])
    judged = folds.judging(regressions.of_outcome(regressions.y))
    shares = q_aggregation(judged, factual, [1.0 for _ in outcomes])[0]
    share_of = dict(zip(outcomes, shares.tolist(), strict=True))
    kept = {name: model.whole or model for name, model in models.items() if share_of[name]}
    model = OutcomeModel(share_of, kept, [pilot.whole or pilot for pilot in pilots])
    return model, np.tensordot(shares, np.array(list(outcomes.values())), 1)


@PARTS.register("effect")
@dataclass(frozen=True)
class Effect:
    """One arm's effect on one output, as a weighted mean of candidates."""

    descriptions: dict[str, str]
    priors: dict[str, float]
    weights: dict[str, float]
    errors: dict[str, float]
    """Each candidate's held-out R-loss."""
    gaps: dict[str, float]
    """The same above the best candidate's, in standard errors."""
    models: dict[str, EffectModel]
    """Those with weight."""
    intervals: IntervalModel
    holds_rows: bool
    """Whether any candidate's fit does, so that privacy does not depend on the weights."""

    def predict(self, features: Features) -> np.ndarray:
        return self._blend([model.predict(features) for model in self.models.values()])

    def with_half_width(
        self, features: Features, propensity: np.ndarray, arm: int, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        values = [model.predict(features) for model in self.models.values()]
        effect = self._blend(values)
        disagreement = self._blend([(each - effect) ** 2 for each in values])
        by_fold = (model.predict_by_fold(features) for model in self.models.values())
        jackknife = self._blend([self.intervals.jackknife_variance(each) for each in by_fold])
        by_row = self.intervals.row_variance(features, propensity, arm)
        return effect, self.intervals.half_width(jackknife, disagreement, by_row, level)

    def _blend(self, values: Sequence[np.ndarray]) -> np.ndarray:
        pairs = zip(self.models, values, strict=True)
        return np.sum([self.weights[name] * each for name, each in pairs], axis=0)


def fit_effect(task: Task, candidates: Sequence[Candidate]) -> tuple[Effect, np.ndarray]:
    """The effect, and its out-of-fold values."""
    names = [candidate.name for candidate in candidates]
    models = {candidate.name: candidate.cross_fit(task) for candidate in candidates}
    values = np.array([model.held_out(task) for model in models.values()])
    for name in np.array(names)[~np.isfinite(values).all(1)]:
        raise InputError(f"The candidate {name} predicts effects that are not finite. Drop it.")
    priors = np.array([candidate.prior for candidate in candidates])
    judged = task.folds.judging(Candidate("judge").posed(task))
    shares, errors, gaps = q_aggregation(judged, values, priors.tolist())
    if NETWORKS in names:
        trust = _trust(task.problem)
        shares = trust * shares + (1 - trust) * (np.array(names) == NETWORKS)
    weights = dict(zip(names, shares.tolist(), strict=True))
    blended = shares @ values
    effect = Effect(
        descriptions={candidate.name: candidate.describe() for candidate in candidates},
        priors=dict(zip(names, (priors / priors.sum()).tolist(), strict=True)),
        weights=weights,
        errors=dict(zip(names, errors.tolist(), strict=True)),
        gaps=dict(zip(names, gaps.tolist(), strict=True)),
        models={name: model for name, model in models.items() if weights[name]},
        intervals=IntervalModel.of(task.problem, task.features.rows, blended, task.study.clusters),
        holds_rows=any(p.holds_rows() for model in models.values() for p in model.predictors),
    )
    return effect, blended


def _trust(problem: ResidualProblem) -> float:
    """The R-loss's say in the weights. Without overlap it fixes nothing, and the networks rule."""
    variance = problem.weights @ problem.information / problem.information.sum() ** 2
    trust = 1 / (1 + (variance / VAGUE_ERROR**2) ** 2)
    return float(trust if MIN_WEIGHT <= trust <= 1 - MIN_WEIGHT else round(trust))


@PARTS.register("output")
@dataclass(frozen=True)
class Output:
    feature_map: FeatureMap
    outcome_model: OutcomeModel
    effects: list[Effect]
    """One for each arm but the control."""


@PARTS.register("second stage")
@dataclass(frozen=True)
class SecondStage:
    outputs: list[Output]
    propensity: PropensityModel
    classes: int

    @property
    def effects(self) -> list[Effect]:
        return [effect for output in self.outputs for effect in output.effects]

    def expected_effects(self, x: np.ndarray, members: np.ndarray) -> np.ndarray:
        effects = np.zeros(members.shape[1:])
        for number, output, features in self._features(x, members):
            for arm, effect in enumerate(output.effects, start=1):
                effects[:, arm, number] = effect.predict(features)
        return possible_effects(effects, self.classes)

    def outcomes_and_effects(self, x: np.ndarray, members: np.ndarray) -> np.ndarray:
        """(2, rows, arms, outputs)"""
        outcomes, effects = np.zeros((2, *members.shape[1:]))
        for number, output, features in self._features(x, members):
            networks = features.networks.mean(0)
            outcomes[..., number] = output.outcome_model.outcomes(features.rows, networks)
            for arm, effect in enumerate(output.effects, start=1):
                effects[:, arm, number] = effect.predict(features)
        return reconciled(outcomes, effects, self.propensity.predict(x), self.classes)

    def bounds(self, x: np.ndarray, members: np.ndarray, level: float) -> np.ndarray:
        """(2, rows, arms, outputs) the lower and upper ones on the effects."""
        found = np.zeros((2, *members.shape[1:]))
        propensity = self.propensity.predict(x)
        for number, output, features in self._features(x, members):
            for arm, effect in enumerate(output.effects, start=1):
                found[:, :, arm, number] = effect.with_half_width(features, propensity, arm, level)
        effects = possible_effects(found[0], self.classes)
        return np.array([effects - found[1], effects + found[1]])

    def _features(
        self, x: np.ndarray, members: np.ndarray
    ) -> Iterator[tuple[int, Output, Features]]:
        for number, output in enumerate(self.outputs):
            yield number, output, output.feature_map.features(x, members[..., number])


@dataclass(frozen=True)
class StageFitter:
    """Fits second stages. `networks` are (rows, arms, outputs) outcomes for a study's rows."""

    outcome_models: list[str]
    standard: list[Candidate]
    added: list[Candidate]
    propensity: PropensityModel
    seed: int
    device: str

    def fit(
        self, study: Study, networks: np.ndarray, fold: np.ndarray
    ) -> tuple[SecondStage, np.ndarray]:
        """The stage, and its out-of-fold outcomes and effects, from the networks' own."""
        propensity = self._propensity(study)
        outcomes, effects = np.zeros((2, *networks.shape))
        outputs = []
        for number in range(study.outputs):
            regressions = Regressions(study, number, networks[..., number], propensity)
            features = regressions.features
            is_uneven = regressions.feature_map.noise.is_uneven
            folds = Folds(features.rows, fold, self.seed)
            model, outcomes[..., number] = fit_outcome_model(
                regressions, folds, self.outcome_models
            )
            outputs.append(Output(regressions.feature_map, model, []))
            for arm in range(1, study.arms):
                problem = regressions.of_effect(outcomes[..., number], arm)
                task = Task(study, features, problem, folds, arm, number, self.device)
                offered = [c for c in self.standard + self.added if is_uneven or not c.relative]
                suited = [c for c in offered if c.suits(task)] or [NetworksCandidate(NETWORKS)]
                effect, effects[:, arm, number] = fit_effect(task, suited)
                outputs[number].effects.append(effect)
        held_out = reconciled(outcomes, effects, propensity, study.classes)
        return SecondStage(outputs, self.propensity, study.classes), held_out

    def fit_honest(
        self, stage: SecondStage, study: Study, networks: np.ndarray
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """From rows and their network outcomes to effects that know only `study`.

        They average the networks, a sparse and a linear model and the added candidates, by their
        priors. No weights are learned, as the `networks` are in sample here and would win them.
        """
        propensity = self._propensity(study)
        feature_maps = []
        models = []
        for number, output in enumerate(stage.outputs):
            regressions = Regressions(study, number, networks[..., number], propensity)
            feature_maps.append(regressions.feature_map)
            features = regressions.features
            relative = regressions.feature_map.noise.is_uneven
            plain = features.rows.without_last_column()
            errors = regressions.of_outcome(regressions.errors(regressions.networks))
            corrected = regressions.networks + fit_sparse(plain, errors).predict(plain)[:, None]
            no_folds = Folds(features.rows, np.full(len(study), -1), self.seed)
            for arm, effect in enumerate(output.effects, start=1):
                problem = regressions.of_effect(corrected, arm)
                task = Task(study, features, problem, no_folds, arm, number, self.device)
                candidates = [
                    NetworksCandidate(NETWORKS),
                    SparseCandidate("sparse", relative=relative),
                    LinearCandidate("linear", relative=relative),
                    *(candidate for candidate in self.added if candidate.name in effect.weights),
                ]
                total = sum(candidate.prior for candidate in candidates)
                models += [(arm, number, c.prior / total, c.cross_fit(task)) for c in candidates]

        def predict(x: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
            rows = [each.features(x, outcomes[None, ..., k]) for k, each in enumerate(feature_maps)]
            effects = np.zeros(outcomes.shape)
            for arm, number, weight, model in models:
                effects[:, arm, number] += weight * model.predict(rows[number])
            return possible_effects(effects, study.classes)

        return predict

    def _propensity(self, study: Study) -> np.ndarray:
        """The R-loss needs no held-out propensities, since they owe nothing to the outcomes."""
        known = study.propensity
        if known is not None and not np.isnan(known).any():
            return known
        fitted = self.propensity.predict(study.x)
        return fitted if known is None else np.where(np.isnan(known), fitted, known)


def reconciled(
    outcomes: np.ndarray, effects: np.ndarray, propensity: np.ndarray, classes: int
) -> np.ndarray:
    """Outcomes that differ by the effects, and keep their mean under the propensities."""
    effects = possible_effects(effects, classes)
    control = (propensity[..., None] * (outcomes - effects)).sum(1, keepdims=True)
    if classes:
        control = control.clip(0, 1) if classes == 2 else sum_to_one(control)
    return np.array([outcomes_from(control, effects, classes), effects])
