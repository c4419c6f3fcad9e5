from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit


@dataclass
class Problem:
    X: pd.DataFrame
    t: np.ndarray
    y: np.ndarray
    effect: np.ndarray

    def fit(self, model, **options):
        return model.fit(self.X, **{"treatment": self.t, "outcome": self.y, **options})

    def error(self, model):
        return np.sqrt(np.mean((model.predict(self.X) - self.effect) ** 2))


@pytest.fixture(scope="session")
def simulate():
    """Confounded by `a`, with an effect of 2 + b."""

    def draw(rows=400, seed=0, logit=0.0):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
        a, b, c = X.to_numpy().T
        t = 1 * (rng.random(rows) < expit(logit + 0.8 * a))
        return Problem(X, t, a + 0.5 * c + t * (2 + b) + 0.5 * rng.normal(size=rows), 2 + b)

    return draw
