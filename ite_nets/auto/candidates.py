"""The models of the effect among which `auto` chooses. docs/auto.md shows how to add one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from ite_nets.auto.binning import BinnedRows
from ite_nets.auto.features import Features, propensity_against_control
from ite_nets.auto.learners import (
    CrossFitted,
    Folds,
    Predictor,
    cross,
    cross_trees,
    fit_constant,
    fit_linear,
)
from ite_nets.auto.sparse import fit_sparse
from ite_nets.catalog import ESTIMATORS
from ite_nets.config import choices, is_file_name
from ite_nets.data.folds import assign_folds
from ite_nets.data.study import Study
from ite_nets.errors import InputError, warn
from ite_nets.inference.residual import ResidualProblem
from ite_nets.model import Model, from_state, to_state
from ite_nets.models.baselines import learners
from ite_nets.models.factory import create
from ite_nets.nuisance.blend import MIN_ROWS_FOR_TREES
from ite_nets.registry import Registry
from ite_nets.storage.files import State
from ite_nets.storage.parts import PARTS

CANDIDATES: Registry["Candidate"] = Registry(
    "candidate",
    {
        name: f"{__name__}:{name.title()}Candidate"
        for name in ("networks", "constant", "linear", "sparse", "trees")
    },
)
register_candidate = CANDIDATES.register


@dataclass(frozen=True)
class Task:
    """The effect of one arm on one output. With no folds, one model is fitted to all rows."""

    study: Study
    features: Features
    problem: ResidualProblem
    folds: Folds
    arm: int
    output: int
    device: str


@PARTS.register("learned effect")
@dataclass(frozen=True)
class LearnedEffect:
    model: CrossFitted
    relative: bool = False
    """Whether the model gives a multiple of the outcome's scale."""

    @property
    def predictors(self) -> list[Predictor]:
        return [each for each in (self.model.whole, *self.model.by_fold) if each]

    def predict(self, features: Features) -> np.ndarray:
        return self._scaled(self.model.predict(features.rows), features)

    def predict_by_fold(self, features: Features) -> np.ndarray:
        return self._scaled(self.model.predict_by_fold(features.rows), features)

    def held_out(self, task: Task) -> np.ndarray:
        return self._scaled(task.folds.held_out(self.model), task.features)

    def _scaled(self, values: np.ndarray, features: Features) -> np.ndarray:
        return values * features.scale if self.relative else values


@PARTS.register("network effect")
@dataclass(frozen=True)
class NetworkEffect:
    arm: int
    relative: ClassVar[bool] = False
    predictors: ClassVar[list[Predictor]] = []

    def predict(self, features: Features) -> np.ndarray:
        return self.predict_by_fold(features).mean(0)

    def predict_by_fold(self, features: Features) -> np.ndarray:
        return features.networks[..., self.arm] - features.networks[..., 0]

    def held_out(self, task: Task) -> np.ndarray:
        return self.predict(task.features)


EffectModel = LearnedEffect | NetworkEffect


@dataclass
class Candidate:
    """A subclass implements `fit`, or else `cross_fit`. Its own fields are its options."""

    name: str
    prior: float = 1.0
    relative: bool = False
    """Model the effect as a multiple of the outcome's scale, if the noise follows that."""
    description: ClassVar[str] = "A registered candidate"
    variance_power: ClassVar[float] = 0.5

    def describe(self) -> str:
        if self.relative:
            return f"{self.description}, scaled by the outcome's size"
        return self.description

    def suits(self, task: Task) -> bool:
        return True

    def fit(self, rows: BinnedRows, problem: ResidualProblem) -> Predictor:
        raise NotImplementedError

    def cross_fit(self, task: Task) -> EffectModel:
        return LearnedEffect(cross(self.fit, task.folds, self.posed(task)), self.relative)

    def posed(self, task: Task) -> ResidualProblem:
        """The R-loss, with rows weighted by a power of their inverse variance.

        The full power is efficient, but tilts a model that is too simple toward the quiet rows.
        """
        problem, features = task.problem, task.features
        if not self.relative:
            weights = problem.weights / features.variance**self.variance_power
            return replace(problem, weights=weights)
        scaled = problem.treatment_residual * features.scale
        weights = problem.weights / features.variance
        return replace(problem, treatment_residual=scaled, weights=weights)


class NetworksCandidate(Candidate):
    description = "Networks"

    def cross_fit(self, task: Task) -> EffectModel:
        return NetworkEffect(task.arm)


class ConstantCandidate(Candidate):
    description = "One effect for all rows"
    variance_power = 0.0
    fit = staticmethod(fit_constant)


class LinearCandidate(Candidate):
    description = "A line in every column"
    fit = staticmethod(fit_linear)


class SparseCandidate(Candidate):
    description = "A few curves, steps and products"
    fit = staticmethod(fit_sparse)


class TreesCandidate(Candidate):
    description = "Boosted trees"

    def suits(self, task: Task) -> bool:
        return len(task.study) >= MIN_ROWS_FOR_TREES

    def cross_fit(self, task: Task) -> EffectModel:
        folds = task.folds
        if not folds.count:  # Boosting stops on held-out rows.
            folds = replace(folds, fold=assign_folds(task.study, 3, folds.seed))
        return LearnedEffect(cross_trees(folds, self.posed(task)), self.relative)


@PARTS.register("fitted regressor")
@dataclass(frozen=True)
class FittedRegressor(Predictor):
    centre: float
    scale: float
    model: learners.Regression
    keeps_rows: bool

    def predict(self, rows: BinnedRows) -> np.ndarray:
        return self.centre + self.scale * self.model.predict(rows.x) if len(rows) else np.empty(0)

    def holds_rows(self) -> bool:
        return self.keeps_rows


@dataclass(kw_only=True)
class RegressorCandidate(Candidate):
    """Regresses the standardised pseudo-outcome, less the constant effect, on the features."""

    learner: learners.Learner

    def describe(self) -> str:
        return f"{self.learner} on the R-loss"

    def cross_fit(self, task: Task) -> EffectModel:
        model = cross(partial(self._fit, task), task.folds, self.posed(task))
        return LearnedEffect(model, self.relative)

    def _fit(self, task: Task, rows: BinnedRows, problem: ResidualProblem) -> Predictor:
        centre = problem.constant()
        target = problem.pseudo_outcome(centre)
        weights = problem.information / problem.information.mean()
        scale = float(np.sqrt(np.mean(weights * target**2))) or 1.0
        numeric = np.r_[task.study.numeric, True]
        levels = np.r_[task.study.levels, 0]
        study = Study(rows.x, numeric, levels, np.zeros(len(rows), int), target, 1, 0, weights)
        if not learners.takes_weights(self.learner):
            study = study.unweighted(task.folds.seed)
        model = learners.fit_learner(
            self.learner, study, study.y / scale, binary=False, seed=task.folds.seed
        )
        return FittedRegressor(centre, scale, model, learners.keeps_rows(self.learner))


@PARTS.register("fitted estimator")
@dataclass(frozen=True)
class FittedEstimator(Predictor):
    model: Model

    def predict(self, rows: BinnedRows) -> np.ndarray:
        return self.model.expected_effects(np.ascontiguousarray(rows.x[:, :-1]))[:, 1, 0]

    def holds_rows(self) -> bool:
        return self.model.holds_rows()

    def place_on(self, device: str) -> None:
        self.model.place_on(device)

    def to_state(self) -> State:
        return to_state(self.model)

    @classmethod
    def restore(cls, state: State, *, trust: bool) -> Self:
        return cls(from_state(state, trust=trust))


@dataclass(kw_only=True)
class EstimatorCandidate(Candidate):
    """Any model that `create` takes. Its fits without each fold are averaged."""

    model: str
    options: dict[str, Any]

    def describe(self) -> str:
        return f"The estimator {self.model}"

    def suits(self, task: Task) -> bool:
        try:
            self._create(task).check_suits(_two_arms(task))
        except InputError as error:
            warn([f"auto leaves out the candidate {self.name}. {error}"])
            return False
        return True

    def cross_fit(self, task: Task) -> EffectModel:
        study = _two_arms(task)
        fold = task.folds.fold[task.problem.weights > 0]
        studies = [study.take(fold != number) for number in range(task.folds.count)] or [study]
        models = [self._create(task) for _ in studies]
        models[0].fit_studies(models, studies)
        return LearnedEffect(CrossFitted([FittedEstimator(model) for model in models], None))

    def _create(self, task: Task) -> Model:
        return create(self.model, **{"seed": task.folds.seed, "device": task.device} | self.options)


def _two_arms(task: Task) -> Study:
    """The rows of the task's arm and the control, with its one output as the outcome."""
    study = task.study.take(task.problem.weights > 0)
    if (known := study.propensity) is not None:
        probability = propensity_against_control(known, task.arm, 0.0)
        study = replace(study, propensity=np.column_stack([1 - probability, probability]))
    y = study.targets[:, task.output]
    return replace(study, arm=study.arm.clip(0, 1), y=y, arms=2, classes=min(study.classes, 2))


def candidate_of(name: str, line: Any) -> Candidate:
    """From one line of a budget: a prior, what to `use`, or a mapping of both and the options."""
    if not isinstance(line, Mapping | None):
        line = {"prior": line} if isinstance(line, Real) else {"use": line}
    options = dict(line or {})
    use = options.pop("use", name)
    prior = options.pop("prior", 1.0)
    if not (isinstance(prior, Real) and 0 < float(prior) < np.inf):
        raise InputError(f"The candidate {name} needs a prior weight above 0, not {prior!r}.")
    prior = float(prior)
    models = [*choices("model"), *filter(ESTIMATORS.is_users, ESTIMATORS)]
    try:
        if use in list(CANDIDATES):
            return CANDIDATES[use](name, prior, **options)
        if use in models or is_file_name(str(use)):
            create(use, **options)
            return EstimatorCandidate(name, prior, model=use, options=options)
        relative = options.pop("relative", False)
        return RegressorCandidate(name, prior, relative, learner=learners.regressor(use, options))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The candidate {name} cannot be used. {error} A candidate is a model's name, a "
            f"scikit-learn regressor, or one of: {', '.join(CANDIDATES)}."
        ) from error
