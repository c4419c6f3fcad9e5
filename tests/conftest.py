import os
from dataclasses import dataclass

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ite_nets
from ite_nets.catalog import option_names
from ite_nets.cli import main
from ite_nets.models.baselines import learners, pseudo_outcomes
from ite_nets.nuisance import crossfit
from ite_nets.nuisance.blend import fit_blend


def pytest_configure(config):
    """The workers inherit these. Their threads would otherwise spin against each other's."""
    if config.getoption("numprocesses"):
        os.environ.update(OMP_NUM_THREADS="1", LOKY_MAX_CPU_COUNT="1")


@pytest.fixture(scope="session", autouse=True)
def repeated_regressions_are_fitted_once():
    """Dozens of models fit the same seeded nuisances to the same rows."""
    fits = {}

    def fit_once(study, target, **options):
        if len(study) > 5_000:
            return fit_blend(study, target, **options)
        key = joblib.hash((study, target, options))
        if key not in fits:
            fits[key] = fit_blend(study, target, **options)
        return fits[key]

    with pytest.MonkeyPatch.context() as patch:
        for module in (crossfit, learners, pseudo_outcomes):
            patch.setattr(module, "fit_blend", fit_once)
        yield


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


QUICK_NETWORK = {"steps": 150, "folds": 2, "variants": {"only": {"link": True}}}
QUICK = {
    "bart": {"burn_in": 10, "draws": 20},
    "bcf": {"burn_in": 10, "draws": 20},
    "causal_forest": {"trees": 40},
    "cmgp": {"iterations": 10},
    "pto_forest": {"trees": 30},
}


@pytest.fixture(scope="session")
def quick():
    """`create`, with a small budget."""

    def create(name, **options):
        is_network = "recipe" in option_names(name)
        budget = (QUICK_NETWORK if is_network else {}) | QUICK.get(name, {})
        return ite_nets.create(name, **budget | options)

    return create


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run `ite-nets` in a scratch folder. Returns what it printed, having checked the exit code."""
    monkeypatch.chdir(tmp_path)

    def run(*words, code=0):
        returned = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert returned == code, printed.err
        return printed.err if code else printed.out

    return run
