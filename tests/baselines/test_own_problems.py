"""Xie's methods, BLR and the Gaussian process, each on a problem made for it."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit

import ite_nets
from ite_nets.catalog import ESTIMATORS
from ite_nets.errors import InputError
from ite_nets.models.baselines import gaussian_process
from ite_nets.models.baselines.balancing_regression import Balancing
from ite_nets.models.baselines.gaussian_process import Prior
from tests.studies import confounded, study_of


def error(name, study, truth, **settings):
    model = ite_nets.create(name, **settings)
    model.fit_study(study)
    return np.sqrt(np.mean((model.expected_effects(study.x)[:, 1:, 0].T - truth) ** 2))


@pytest.mark.parametrize(
    ("name", "bends", "most"), [("xie_sm", 0, 0.25), ("xie_ms", 1, 0.2), ("xie_sd", 1, 0.2)]
)
def test_an_effect_that_follows_the_propensity(name, bends, most):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 3))
    propensity = expit(x[:, 0] - x[:, 1] / 2)
    truth = 16 * (propensity - 0.5) ** 2 if bends else 4 * propensity
    arm = rng.random(4000) < propensity
    study = study_of(x, arm, 3 * propensity + arm * truth + rng.normal(size=4000) / 2)
    assert error(name, study, truth) < most < truth.std() / 3


def test_balancing_moves_weight_off_the_imbalanced_feature_and_keeps_the_effect():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3))
    arm = rng.random(600) < expit(1.5 * x[:, 0])
    study = study_of(x, arm, x.sum(axis=1) + 2 * arm + rng.normal(size=600) / 2)
    models = [ite_nets.create("blr", balance=balance) for balance in (0, 1)]
    for model in models:
        model.fit_study(study)
        np.testing.assert_allclose(model.expected_effects(study.x)[:, 1], 2, atol=0.15)
    free, balanced = (model.parts_["feature_weights"][0] for model in models)
    assert balanced.sum() == pytest.approx(1)
    assert balanced[0] < free[0] / 2


def test_the_gaussian_process_learns_curved_effects_of_three_arms_from_blocks(monkeypatch):
    monkeypatch.setattr(gaussian_process, "BLOCK_ROWS", 100)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 5))
    arm = (rng.random(600) < expit(x[:, 0])) * rng.integers(1, 3, 600)
    effects = np.stack([np.zeros(600), np.sin(2 * x[:, 1]), x[:, 2]])
    y = np.cos(x[:, 0]) + effects[arm, np.arange(600)] + rng.normal(size=600) / 5
    assert error("cmgp", study_of(x, arm, y), effects[1:]) < 0.2


@pytest.mark.parametrize(("name", "most"), [("cmgp", 10_000), ("bcf", 100_000), ("knn", 200_000)])
def test_a_row_limit_is_stated_with_a_model_to_use_instead(name, most):
    model, study = ESTIMATORS[name](), confounded(most + 1)[0]
    model.check_suits(study.take(np.arange(most)))
    with pytest.raises(InputError, match=f"up to {most:,} rows.* use .*auto"):
        model.check_suits(study)


def test_written_gradients_match_finite_differences():
    study, rng = confounded(40)[0], np.random.default_rng(0)
    x, matched = study.x.astype(float), rng.normal(size=40)
    for objective, start in [
        (lambda p: Prior.of(p, 2).surprise(x, study.arm, study.y), Prior.start(3, 2)),
        (lambda p: Balancing(study, x, study.y, matched).objective(p, 2, 0.5), np.zeros(8)),
    ]:
        point = start + rng.normal(size=len(start)) / 3
        expected = approx_fprime(point, lambda p, objective=objective: objective(p)[0], 1e-7)
        np.testing.assert_allclose(objective(point)[1], expected, atol=1e-4)
