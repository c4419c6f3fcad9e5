"""All that `auto` fits on top of its networks, for every arm and output.

`members` is always the networks' (folds, rows, arms, outputs) outcomes.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from ite_nets.auto.budget import RELATIVE, SOURCE, Budget
from ite_nets.auto.effect import Effect, fit_effect, posed_for, unit
from ite_nets.auto.learners import FITS, Folds
from ite_nets.auto.outcome_model import OutcomeModel, fit_outcome_model
from ite_nets.auto.problem import FeatureMap, Features, Problem, propensity_against_control
from ite_nets.auto.sparse import FOUND, Sparse
from ite_nets.auto.warm_start import WarmStart
from ite_nets.data.study import Study
from ite_nets.nuisance.crossfit import PropensityModel, sum_to_one
from ite_nets.nuisance.probabilities import outcomes_from, possible_effects
from ite_nets.storage.parts import PARTS


@PARTS.register("output")
@dataclass(frozen=True)
class Output:
    frame: FeatureMap
    baseline: OutcomeModel
    effects: list[Effect]
    """One for each arm but the control."""

    def contrasts(self, members: np.ndarray) -> Iterator[tuple[int, Effect, np.ndarray]]:
        for arm, effect in enumerate(self.effects, start=1):
            yield arm, effect, members[..., arm] - members[..., 0]


@PARTS.register("second stage")
@dataclass(frozen=True)
class SecondStage:
    outputs: list[Output]
    propensity: PropensityModel
    classes: int

    def predict(
        self, x: np.ndarray, members: np.ndarray, *, with_outcomes: bool = False
    ) -> list[np.ndarray]:
        """The (rows, arms, outputs) effects, after the outcomes if those are asked for."""
        outcomes, effects = np.zeros((2, *members.shape[1:]))
        for number, output, own, view in self._views(x, members):
            for arm, effect, networks in output.contrasts(own):
                effects[:, arm, number] = effect.predict(view, networks)
            if with_outcomes:
                outcomes[..., number] = output.baseline.outcomes(view.rows, own.mean(0))
        if not with_outcomes:
            return [possible_effects(effects, self.classes)]
        return _reconciled(outcomes, effects, self.propensity.predict(x), self.classes)

    def effects_and_variances(self, x: np.ndarray, members: np.ndarray) -> list[np.ndarray]:
        """The (rows, arms, outputs) effects, and their expected squared errors."""
        found, propensity = np.zeros((2, *members.shape[1:])), self.propensity.predict(x)
        for number, output, own, view in self._views(x, members):
            for arm, effect, networks in output.contrasts(own):
                probability = propensity_against_control(propensity, arm)
                found[:, :, arm, number] = effect.with_variance(view, networks, probability)
        return [possible_effects(found[0], self.classes), found[1]]

    def warm_starts(
        self, features: list[int], arms: list[int], prior: float
    ) -> dict[tuple[int, int], WarmStart]:
        """By new arm and output. The lists hold each new one's number here, or -1."""
        found = {}
        for (number, output), (arm, old) in product(enumerate(self.outputs), enumerate(arms)):
            if arms[0] != 0 or old <= 0:
                continue
            effect, grid = output.effects[old - 1], output.frame.grid
            for name in sorted(effect.models, key=effect.weights.__getitem__):
                model = effect.models[name].whole
                if isinstance(model, Sparse) and model.inclusion.sum() > FOUND:
                    label = RELATIVE * name.startswith(RELATIVE) + SOURCE
                    columns, share = [*features, len(grid.edges) - 1], effect.weights[name]
                    found[arm, number] = WarmStart(label, prior * share, model, grid, columns)
        return found

    def _views(
        self, x: np.ndarray, members: np.ndarray
    ) -> Iterator[tuple[int, Output, np.ndarray, Features]]:
        for number, output in enumerate(self.outputs):
            own = members[..., number]
            yield number, output, own, output.frame.view(x, own.mean(0))


def fit_second_stage(
    study: Study,
    networks: np.ndarray,
    fold: np.ndarray,
    assignment: PropensityModel,
    plan: Budget,
    seed: int,
    warm_starts: Mapping[tuple[int, int], WarmStart],
) -> tuple[SecondStage, list[np.ndarray]]:
    """The stage, and its out-of-fold outcomes and effects, from the `networks`' own."""
    propensity, outputs = _propensity(study, assignment), []
    outcomes, effects = np.zeros((2, *networks.shape))
    for number in range(study.outputs):
        problem = Problem(study, number, networks[..., number], propensity)
        folds = Folds(problem.view.rows, fold, seed)
        baseline, outcomes[..., number] = fit_outcome_model(problem, folds, plan.baselines)
        by_arm = []
        for arm in range(1, study.arms):
            warm_start = warm_starts.get((arm, number))
            effect, values = fit_effect(
                problem, outcomes[..., number], arm, folds, plan.effects, warm_start
            )
            effects[:, arm, number] = values
            by_arm.append(effect)
        outputs.append(Output(problem.frame, baseline, by_arm))
    held_out = _reconciled(outcomes, effects, propensity, study.classes)
    return SecondStage(outputs, assignment, study.classes), held_out


def untouched_effects(
    train: Study, fitted: np.ndarray, assignment: PropensityModel
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """From rows and one fold's network outcomes to effects that know only `train`.

    They average the networks', a sparse and a linear model. No weights are learned, as the
    networks, whose `fitted` outcomes are in sample here, would win them unfairly.
    """
    propensity, frames, models = _propensity(train, assignment), [], []
    for number in range(train.outputs):
        problem = Problem(train, number, fitted[..., number], propensity)
        rows, plain = problem.view.rows, problem.view.rows.without_last_column()
        missed = FITS["sparse"](plain, problem.of_baseline(problem.errors(problem.networks)))
        mended = problem.networks + missed.predict(plain)[:, None]
        frames.append(problem.frame)
        for arm, learner in product(range(1, train.arms), ("sparse", "linear")):
            name = RELATIVE * problem.frame.noise.is_uneven + learner
            regression = posed_for(name, problem.of_effect(mended, arm), problem.view)
            models.append((number, arm, name, FITS[learner](rows, regression)))

    def predict(x: np.ndarray, networks: np.ndarray) -> np.ndarray:
        effects = networks - networks[:, :1]
        views = [frame.view(x, networks[..., number]) for number, frame in enumerate(frames)]
        for number, arm, name, model in models:
            effects[:, arm, number] += model.predict(views[number].rows) * unit(name, views[number])
        return possible_effects(effects / 3, train.classes)

    return predict


def _propensity(study: Study, model: PropensityModel) -> np.ndarray:
    """The R-loss needs no held-out propensities, since they owe nothing to the outcomes."""
    known = study.propensity
    if known is None:
        return model.predict(study.x)
    return (
        np.where(np.isnan(known), model.predict(study.x), known) if np.isnan(known).any() else known
    )


def _reconciled(
    outcomes: np.ndarray, effects: np.ndarray, propensity: np.ndarray, classes: int
) -> list[np.ndarray]:
    """Outcomes that differ by the effects, and keep their mean under the propensities."""
    effects = possible_effects(effects, classes)
    control = (propensity[..., None] * (outcomes - effects)).sum(1, keepdims=True)
    if classes:
        control = control.clip(0, 1) if classes == 2 else sum_to_one(control)
    return [outcomes_from(control, effects, classes), effects]
