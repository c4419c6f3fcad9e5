"""What estimators share that make a choice, and then answer through the model that they chose."""

import numpy as np
import pandas as pd

from ite_nets.data.study import Study
from ite_nets.estimators.base import Estimator


class Wrapper(Estimator):
    """A subclass implements `fit_studies`, which sets `chosen_`."""

    chosen_: Estimator

    @property
    def best_(self) -> Estimator:
        """The chosen model, ready for raw rows."""
        if not hasattr(self.chosen_, "schema_"):
            self.chosen_.schema_, self.chosen_.records_ = self.schema_, self.records_
        return self.chosen_

    def narrow(self, x: np.ndarray) -> np.ndarray:
        """Encoded rows as the chosen model takes them."""
        return x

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


def chosen(model: Estimator) -> Estimator:
    """The model behind any choice of columns or of a grid's point."""
    return chosen(model.best_) if isinstance(model, Wrapper) else model
