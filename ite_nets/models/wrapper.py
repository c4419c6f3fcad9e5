"""What estimators share that make a choice, and then answer through the model that they chose."""

from typing import Any

import numpy as np
import pandas as pd

from ite_nets.analysis.analysis import Analysis
from ite_nets.data.study import Study
from ite_nets.estimator import Estimator
from ite_nets.inference.heterogeneity import EarlierEvidence
from ite_nets.model import Model


class Wrapper(Estimator):
    """A subclass implements `fit_studies`, which sets `chosen_`."""

    chosen_: Estimator

    @property
    def best_(self) -> Estimator:
        """The chosen model, ready for raw rows."""
        return self.chosen_

    def attach(self, analysis: Analysis) -> None:
        super().attach(analysis)
        self.chosen_.attach(analysis)

    def fit_study(self, study: Study) -> None:
        self.fit_studies([self], [study])

    def candidates(self) -> pd.DataFrame:
        """Those of the model inside, if it is `auto` or a network."""
        return self.best_.candidates()

    def expected_outcomes(self, x: np.ndarray) -> np.ndarray:
        return self.chosen_.expected_outcomes(self.narrow(x))

    def expected_effects(self, x: np.ndarray) -> np.ndarray:
        return self.chosen_.expected_effects(self.narrow(x))

    def outcomes_and_effects(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.chosen_.outcomes_and_effects(self.narrow(x))

    def earlier_evidence(self) -> dict[tuple[int, int], EarlierEvidence]:
        return self.chosen_.earlier_evidence()

    def interval_model(self, study: Study) -> Model | None:
        model = self.chosen_.interval_model(study)
        return self if model is self.chosen_ else model

    def effect_bounds(
        self, x: np.ndarray, effects: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.chosen_.effect_bounds(x, effects, level)

    def place_on(self, device: str) -> None:
        self.chosen_.place_on(device)

    def method_name(self) -> str:
        return self.chosen_.method_name()

    def hyperparameters(self) -> dict[str, str]:
        return self.chosen_.hyperparameters()

    def fitted_parts(self) -> list[Any]:
        return self.chosen_.fitted_parts()

    def holds_rows(self) -> bool:
        return self.chosen_.holds_rows()

    def check_finetunable(self) -> None:
        self.chosen_.check_finetunable()

    def embedding(self, x: np.ndarray) -> np.ndarray | None:
        return self.chosen_.embedding(self.narrow(x))
