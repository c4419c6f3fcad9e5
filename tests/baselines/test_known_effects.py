"""Each baseline recovers what its method can, and keeps probabilities in bounds."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import clone

from ite_nets.catalog import ESTIMATORS
from ite_nets.errors import InputError
from ite_nets.models.baselines import common
from tests.studies import confounded, study_of

QUICK = {"bart": {"burn_in": 0, "draws": 10}, "bcf": {"burn_in": 0, "draws": 10}}
QUICK["causal_forest"] = QUICK["pto_forest"] = {"trees": 50}
QUICK["cmgp"] = {"iterations": 10}
# A constant scores 1, and the raw difference in means 1.3.
MAX_ERROR = {
    "ols1": 1.02,
    "ols2": 0.65,
    "knn": 0.65,
    "psm": 1.1,
    "hsic_nnm": 0.75,
    "s_learner": 0.35,
    "t_learner": 0.35,
    "x_learner": 0.35,
    "dr_learner": 0.35,
    "r_learner": 0.35,
    "transformed_outcome": 0.65,
    "causal_tree": 0.55,
    "interaction_tree": 0.55,
    "ct_l": 0.45,
    "ct_hl": 0.55,
    "ct_hv": 0.45,
    "causal_forest": 0.35,
    "pto_forest": 0.45,
    "linear_dml": 0.65,
    "xie_sm": 1.05,
    "xie_ms": 1.05,
    "xie_sd": 1.05,
    "blr": 1.02,
    "cmgp": 0.5,
    "bart": 0.35,
    "bcf": 0.35,
    "constant_effect": 1.02,
}


def fitted(name, study, **settings):
    if name in ("bart", "bcf"):
        pytest.importorskip("stochtree")
    model = ESTIMATORS[name](**QUICK.get(name, {}), **settings)
    model.fit_study(study)
    return model


@pytest.mark.parametrize("name", MAX_ERROR)
def test_a_step_effect_under_confounding(name):
    new, truth = confounded(500, seed=1)
    errors = fitted(name, confounded(800)[0]).expected_effects(new.x)[:, 1, 0] - truth
    assert np.sqrt(np.mean(errors**2)) < MAX_ERROR[name]
    assert abs(errors.mean()) < 0.2


@pytest.mark.parametrize("name", MAX_ERROR)
def test_a_risk_of_10_against_20_percent(name):
    row = np.arange(600)
    arm, x = row % 2, np.random.default_rng(0).normal(size=(600, 2))
    study = study_of(x, arm, row // 2 % 10 <= arm, classes=2, propensity=np.full((600, 2), 0.5))
    model = fitted(name, study)
    assert model.expected_effects(study.x)[:, 1].mean() == pytest.approx(0.1, abs=0.04)
    far = 50 * study.x
    outcomes = model.expected_outcomes(far)
    assert 0 <= outcomes.min() <= outcomes.max() <= 1
    np.testing.assert_allclose(outcomes - outcomes[:, :1], model.expected_effects(far), atol=1e-9)


@pytest.mark.parametrize("name", ["ols1", "x_learner", "r_learner", "hsic_nnm"])
def test_classes_sum_to_one_in_every_arm(name):
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=(54, 2)), np.arange(54) % 3
    model = fitted(name, study_of(x, arm, (arm + (x[:, 0] > 1)) % 3, classes=3))
    outcomes, effects = model.expected_outcomes(9 * x), model.expected_effects(9 * x)
    assert outcomes.min() >= 0
    np.testing.assert_allclose(outcomes.sum(axis=-1), 1)
    np.testing.assert_allclose(outcomes - outcomes[:, :1], effects, atol=1e-9)
    assert model.expected_effects(x)[:, 1, 1].mean() > 0.4


@pytest.mark.parametrize("name", ["ols2", "knn", "t_learner", "causal_forest"])
def test_codes_are_categories(name):
    rng = np.random.default_rng(0)
    codes, arm = rng.integers(1, 31, 1500), rng.integers(0, 2, 1500)
    x, effect = np.column_stack([rng.normal(size=1500), codes]), 2.0 * (codes % 2)
    study = study_of(x, arm, arm * effect + rng.normal(size=1500) / 5, levels=[0, 31])
    study = replace(study, propensity=np.full((1500, 2), 0.5))
    errors = fitted(name, study).expected_effects(study.x)[:, 1, 0] - effect
    assert np.abs(errors).mean() < 0.5


@pytest.mark.parametrize("name", [name for name in MAX_ERROR if ESTIMATORS[name].handles_weights])
def test_weights_choose_the_population(name):
    rng = np.random.default_rng(0)
    arm, counts = np.arange(200) % 2, np.arange(200) // 2 % 2 == 1
    y, weights = arm * np.where(counts, 3, -3), np.where(counts, 1.98, 0.02)
    design = {"weights": weights, "propensity": np.full((200, 2), 0.5)}
    study = study_of(rng.normal(size=(200, 1)), arm, y, **design)
    assert fitted(name, study).expected_effects(study.x)[:, 1].mean() == pytest.approx(3, abs=0.4)


@pytest.mark.parametrize("name", [*MAX_ERROR, "zero_effect"])
def test_four_rows_in_each_arm(name):
    x = np.random.default_rng(0).normal(size=(8, 2))
    study = study_of(x, np.arange(8) % 2, np.arange(8))
    try:
        model = fitted(name, study)
    except InputError:
        assert name in ("bart", "bcf")
    else:
        assert np.isfinite(model.expected_outcomes(study.x)).all()
        assert model.expected_outcomes(study.x[:0]).shape == (0, 2, 1)


def test_an_honest_tree_finds_few_leaves_and_an_adaptive_one_works_too():
    study, truth = confounded(800)
    for honest in (True, False):
        effects = fitted("causal_tree", study, honest=honest).expected_effects(study.x)[:, 1, 0]
        assert 2 <= len(np.unique(effects)) <= 4
        assert np.abs(effects - truth).mean() < 0.2


def test_worker_processes_give_the_same_fits(monkeypatch):
    monkeypatch.setattr(common, "cpu_count", lambda: 2)
    monkeypatch.setattr(common, "MIN_ROWS_FOR_PROCESSES", 0)
    studies = [confounded(100, seed)[0] for seed in range(2)]
    alone = [fitted("x_learner", study) for study in studies]
    together = [clone(model) for model in alone]
    type(alone[0]).fit_studies(together, studies)
    for pair in zip(alone, together, strict=True):
        assert np.array_equal(*(model.expected_effects(studies[0].x) for model in pair))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("knn", {"neighbors": 0}),
        ("cmgp", {"iterations": None}),
        ("bcf", {"draws": 1}),
        ("pto_forest", {"smooth": "no"}),
        ("blr", {"balance": np.inf}),
        ("t_learner", {"learner": "xgb"}),
        ("x_learner", {"effect_learner": "LinearSVC"}),
    ],
)
def test_bad_settings_are_refused(name, settings):
    with pytest.raises(InputError, match=r"must be|learner"):
        ESTIMATORS[name](**settings).check_settings()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "stochtree", None)
    with pytest.raises(InputError, match=r"\[bayes\]"):
        ESTIMATORS["bcf"]().check_settings()
