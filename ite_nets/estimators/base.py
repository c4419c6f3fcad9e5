"""The contract that networks and classical baselines share."""

import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from ite_nets.data.folds import assign_folds
from ite_nets.data.schema import Sample, Schema, prepare
from ite_nets.data.study import Study
from ite_nets.errors import DataWarning, InputError
from ite_nets.estimators.catalog import ESTIMATORS
from ite_nets.estimators.storage import State, read_state, write_state

if TYPE_CHECKING:
    from ite_nets.training.session import Session

CROSS_FITTING_FOLDS = 5


class Estimator(BaseEstimator):
    """Turns users' columns and labels into a `Study` and back.

    A subclass stores its settings in `__init__`, `seed` among them, and implements `fit_study`
    and `expected_outcomes`. To be saved it adds `export_state` and `import_state`.
    """

    seed: int
    handles_weights: ClassVar[bool] = True
    handles_many_arms: ClassVar[bool] = True
    handles_many_classes: ClassVar[bool] = True

    def fit_study(self, study: Study) -> None:
        """Learn from rows that all have a treatment and an outcome."""
        raise NotImplementedError

    def expected_outcomes(self, x: np.ndarray) -> np.ndarray:
        """(rows, arms, outputs) means or probabilities, for encoded rows."""
        raise NotImplementedError

    def expected_effects(self, x: np.ndarray) -> np.ndarray:
        """(rows, arms, outputs) effects against the control, whose own are zero."""
        outcomes = self.expected_outcomes(x)
        return outcomes - outcomes[:, :1]

    def export_state(self) -> State:
        """All that was learned, as JSON values and numeric arrays."""
        raise InputError(f"{type(self).__name__} needs export_state and import_state to be saved.")

    def import_state(self, state: State, *, trust: bool) -> None:
        """Undo `export_state`. Unpickle nothing unless the user has passed `trust`."""
        raise NotImplementedError

    def export_settings(self) -> State:
        """Constructor arguments, as JSON values."""
        return self.get_params(deep=False)

    @classmethod
    def fit_studies(
        cls, estimators: Sequence[Self], studies: Sequence[Study], session: "Session | None" = None
    ) -> None:
        """Fit each estimator to its study. Networks do this in one stacked pass."""
        for estimator, study in zip(estimators, studies, strict=True):
            estimator.fit_study(study)

    def out_of_fold(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        """Outcomes and effects for the training rows, each from a fit that left the row out."""
        fold = assign_folds(study, CROSS_FITTING_FOLDS, self.seed)
        held_out = [fold == number for number in np.unique(fold)]
        copies = [clone(self) for _ in held_out]
        self.fit_studies(copies, [study.take(~rows) for rows in held_out])
        outcomes, effects = np.empty((2, len(study), study.arms, study.outputs))
        for copy, rows in zip(copies, held_out, strict=True):
            outcomes[rows] = copy.expected_outcomes(study.x[rows])
            effects[rows] = copy.expected_effects(study.x[rows])
        return outcomes, effects

    def fit(self, X: Any, *, treatment: Any, outcome: Any, **options: Any) -> Self:
        self.fit_study(self.adopt(prepare(X, treatment=treatment, outcome=outcome, **options)))
        return self

    def adopt(self, sample: Sample) -> Study:
        """Check that this estimator suits the sample, and return the rows to train on."""
        study, name = sample.study, type(self).__name__
        if not self.handles_weights and np.ptp(study.weights) > 0:
            raise InputError(f"{name} cannot honour row weights. Drop them or use another model.")
        if not self.handles_many_arms and study.arms > 2:
            raise InputError(f"{name} takes two arms, not {study.arms}. Use another model.")
        if not self.handles_many_classes and study.classes > 2:
            raise InputError(f"{name} cannot model an outcome of several classes.")
        self.schema_ = sample.schema
        return study.take(study.complete)

    def predict(self, X: Any) -> np.ndarray:
        return self.expected_effects(self.schema_.columns.transform(X))[:, 1, 0]

    def predict_outcomes(self, X: Any) -> pd.DataFrame:
        outcomes = self.expected_outcomes(self.schema_.columns.transform(X))
        return pd.DataFrame(outcomes[..., 0], columns=self.schema_.arms.labels)

    def save(self, path: str | PathLike[str]) -> None:
        write_state(
            Path(path),
            {
                "estimator": ESTIMATORS.name_of(type(self)),
                "settings": self.export_settings(),
                "schema": self.schema_.to_state(),
                "learned": self.export_state(),
            },
        )


def load(path: str | PathLike[str], *, trust: bool = False) -> Estimator:
    state = read_state(Path(path))
    estimator = ESTIMATORS[state["estimator"]](**state["settings"])
    estimator.schema_ = Schema.from_state(state["schema"])
    estimator.import_state(state["learned"], trust=trust)
    return estimator
