"""The plug-in protocol: what a method implements, on encoded rows. `Estimator` adds the rest."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from ite_nets.catalog import ESTIMATORS
from ite_nets.data.folds import assign_folds
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.inference.held_out import HeldOut
from ite_nets.inference.heterogeneity import EarlierEvidence
from ite_nets.nuisance.crossfit import CrossFit
from ite_nets.report.findings import Concern
from ite_nets.storage.files import State
from ite_nets.training.session import Session

REFITTING_FOLDS = 5


class Model(BaseEstimator):
    """A subclass stores its settings in `__init__`, `seed` among them, and implements `fit_study`
    and `expected_outcomes`. To be saved it adds `export_state` and `import_state`. Every other
    method has a default.

    Predictions are (rows, arms, outputs), with the control first.
    """

    seed: int
    estimands: ClassVar[tuple[str, ...]] = ("arms",)
    """The causal questions that it can answer. It refuses the others."""
    handles_weights: ClassVar[bool] = True
    handles_many_arms: ClassVar[bool] = True
    handles_many_classes: ClassVar[bool] = True
    submits_own_tasks: ClassVar[bool] = False
    """Whether `fit_studies` spreads its work over the session's cluster itself."""

    # Fitting

    def fit_study(self, study: Study) -> None:
        """Learn from rows that all have a treatment and an outcome."""
        raise NotImplementedError

    @classmethod
    def fit_studies(
        cls, estimators: Sequence[Self], studies: Sequence[Study], session: Session | None = None
    ) -> None:
        """Fit each estimator to its study. Networks do this in one stacked pass."""
        for estimator, study in zip(estimators, studies, strict=True):
            estimator.fit_study(study)

    def studies_at_once(self) -> int:
        """How many `fit_studies` should be given: enough to keep the hardware busy."""
        return 1

    def check_settings(self) -> None:
        """Raise `InputError` for settings that no data could make work."""

    def check_suits(self, study: Study) -> None:
        """Raise `InputError` for a study that it cannot fit."""
        name = type(self).__name__
        if study.estimand not in self.estimands:
            raise InputError(f"{name} cannot estimate effects of {study.estimand}.")
        if not self.handles_weights and np.ptp(study.weights[study.complete]) > 0:
            raise InputError(f"{name} cannot honour row weights. Drop them or use another model.")
        if not self.handles_many_arms and study.arms > 2:
            raise InputError(f"{name} takes two arms, not {study.arms}. Use another model.")
        if not self.handles_many_classes and study.classes > 2:
            raise InputError(f"{name} cannot model an outcome of several classes.")

    # Predicting

    def expected_outcomes(self, x: np.ndarray) -> np.ndarray:
        """Means or probabilities."""
        raise NotImplementedError

    def expected_effects(self, x: np.ndarray) -> np.ndarray:
        """Effects against the control, whose own are zero."""
        outcomes = self.expected_outcomes(x)
        return outcomes - outcomes[:, :1]

    def outcomes_and_effects(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both at once. Override it where one pass over the rows gives the two."""
        return self.expected_outcomes(x), self.expected_effects(x)

    def narrow(self, x: np.ndarray) -> np.ndarray:
        """Encoded rows with only what the model may use, which its interval model gets too."""
        return x

    def place_on(self, device: str) -> None:
        """Predict there from now on, if it can use a device at all."""

    # What the analysis asks of a fitted model. `study` holds the rows that it was fitted to.

    def held_out(self, study: Study) -> HeldOut:
        """Each row's predictions from a fit that left it out. The default refits on folds."""
        fold = assign_folds(study, REFITTING_FOLDS, self.seed)
        left_out = [fold == number for number in np.unique(fold)]
        copies = [clone(self) for _ in left_out]
        self.fit_studies(copies, [study.take(~rows) for rows in left_out])
        outcomes, effects = np.empty((2, len(study), study.arms, study.outputs))
        for copy, rows in zip(copies, left_out, strict=True):
            outcomes[rows], effects[rows] = copy.outcomes_and_effects(study.x[rows])
        return HeldOut(fold, outcomes, effects, honest_effects=effects)

    def nuisances(self, study: Study) -> CrossFit | None:
        """Its own, for a `study` that has the incomplete rows too. None takes the shared ones."""
        return None

    def earlier_evidence(self) -> dict[tuple[int, int], EarlierEvidence]:
        """By (arm, output), what other rows than its own showed of differences in the effect."""
        return {}

    def interval_model(self, study: Study) -> "Model | None":
        """The model whose `effect_bounds` serve: itself, or another. None takes the shared one."""
        return None

    def effect_bounds(
        self, x: np.ndarray, effects: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Its own intervals, stretched to hold `effects`, or NaN if it has none."""
        return effects * np.nan, effects * np.nan

    def method_name(self) -> str:
        """For the report."""
        return type(self).__name__

    def selection(self) -> dict[str, Any]:
        """What the fit chose, as `metrics.json` holds it: columns, a grid's point, candidates."""
        return {}

    def hyperparameters(self) -> dict[str, str]:
        """The settings that TensorBoard's HParams table shows."""
        return {}

    def embedding(self, x: np.ndarray) -> np.ndarray | None:
        """(rows, width) the representation that TensorBoard draws, if it learns one."""
        return None

    def fitted_parts(self) -> list[Any]:
        """What a prediction passes through in turn, for an exporter to translate."""
        return [self]

    def fit_concerns(self) -> list[Concern]:
        """Doubts that the fit itself raised."""
        return []

    # Saving

    def export_settings(self) -> State:
        """Constructor arguments, as JSON values."""
        return self.get_params(deep=False)

    def export_state(self) -> State:
        """All that was learned, as JSON values and numeric arrays."""
        raise InputError(f"{type(self).__name__} needs export_state and import_state to be saved.")

    def import_state(self, state: State, *, trust: bool) -> None:
        """Undo `export_state`. Unpickle nothing unless the user has passed `trust`."""
        raise NotImplementedError

    def holds_rows(self) -> bool:
        """Whether that state gives training rows away, so that it belongs in the private file."""
        return False


def to_state(model: Model) -> State:
    return {
        "estimator": ESTIMATORS.name_of(type(model)),
        "settings": model.export_settings(),
        "learned": model.export_state(),
    }


def from_state(state: State, *, trust: bool) -> Any:
    model = ESTIMATORS[state["estimator"]](**state["settings"])
    model.import_state(state["learned"], trust=trust)
    return model
