"""Models that have intervals of their own can give them."""

import numpy as np
import pytest
from scipy.stats import norm

import ite_nets
from ite_nets.models.baselines.forests import CausalForest
from ite_nets.models.baselines.gaussian_process import MIN_NOISE, Prior, _kernel

pytestmark = pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")


@pytest.mark.parametrize("name", ["bart", "bcf", "cmgp", "causal_forest"])
def test_they_cover_are_informative_and_are_saved(name, simulate, quick, tmp_path):
    problem = simulate(400)
    model = problem.fit(quick(name, own_intervals=True))
    low, high = model.predict_interval(problem.X)
    assert np.mean((low <= problem.effect) & (problem.effect <= high)) > 0.7
    assert np.median(high - low) < 1.5  # The effects' own central 90% span 3.3.
    model.save(tmp_path / "model", records=False)
    loaded = ite_nets.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_interval(problem.X), (low, high), atol=1e-6)


def test_the_forests_variance_is_econmls(simulate, monkeypatch):
    problem, grown = simulate(400), []
    build = CausalForest.library_forest

    def keep(self, rows):
        grown.append(build(self, rows))
        return grown[-1]

    monkeypatch.setattr(CausalForest, "library_forest", keep)
    model = problem.fit(ite_nets.create("causal_forest", trees=100, own_intervals=True))
    low, high = model.predict_interval(problem.X)
    effect, variance = grown[0].predict_and_var(model.encode(problem.X))
    scale = np.median(model.predict(problem.X) / effect[:, 0])  # It was fitted to a scaled outcome.
    expected = 2 * norm.ppf(0.95) * scale * np.sqrt(variance.ravel())
    np.testing.assert_allclose(high - low, expected, rtol=0.02)


def test_the_gaussian_process_conditions_on_its_rows(simulate):
    problem = simulate(60)
    model = problem.fit(ite_nets.create("cmgp", own_intervals=True))
    prior, x = Prior(**model.parts_["prior"]), model.encode(problem.X).astype(float)
    points, arms = np.vstack([x, x[:1], x[:1]]), np.r_[problem.t, 0, 1]
    joint = prior.covariance([_kernel(points, points, r) for r in prior.relevances], arms, arms)
    joint[:60, :60] += np.diag(prior.noises[problem.t] + MIN_NOISE)
    posterior = joint[60:, 60:] - joint[60:, :60] @ np.linalg.solve(
        joint[:60, :60], joint[:60, 60:]
    )
    expected = 2 * norm.ppf(0.95) * problem.y.std() * np.sqrt([-1, 1] @ posterior @ [-1, 1])
    low, high = model.predict_interval(problem.X[:1])
    assert high - low == pytest.approx(expected, rel=1e-2)
