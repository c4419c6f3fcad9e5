"""The short cuts that keep baselines quick on large tables, tried on small ones."""

from dataclasses import replace

import numpy as np
import pytest

import ite_nets
from ite_nets.inference import matching
from ite_nets.inference.matching import Donors
from ite_nets.models.baselines import balancing_regression, random_forests
from ite_nets.models.baselines.matching import HSICMatching
from ite_nets.nuisance import crossfit
from tests.studies import confounded, study_of


@pytest.mark.parametrize("dimensions", [1, 2, 9])
def test_every_search_finds_the_nearest_rows_and_their_ties(dimensions, monkeypatch):
    monkeypatch.setattr(matching, "MATCHES_AT_ONCE", 1000)
    rng, choices = np.random.default_rng(0), [1, 2, 7, 60, 99]
    points, x = rng.integers(20, size=(60, dimensions)), rng.integers(-6, 46, (40, dimensions)) / 2
    targets, weights = rng.normal(size=(60, 2)), rng.lognormal(sigma=8, size=60)
    distances = np.linalg.norm(x[:, None] - points, axis=-1)
    found = Donors.of(points, targets, weights).means(x, choices)
    for count, means in zip(choices, found, strict=True):
        near = weights * (distances <= np.sort(distances)[:, [min(count, 60) - 1]])
        np.testing.assert_allclose(means, near @ targets / near.sum(axis=1, keepdims=True))


def test_thinning_keeps_a_rare_arm_and_the_arms_shares():
    arm = np.arange(20_000) < 50
    _, sample = study_of(np.zeros((20_000, 1)), arm, arm).thinned(1000, seed=0)
    np.testing.assert_allclose(np.bincount(sample.arm), [1000, 50], rtol=0.1)
    np.testing.assert_allclose(np.bincount(sample.arm, sample.weights), [19_950, 50], rtol=0.1)


def test_coarse_columns_keep_their_order_and_rare_indicators():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.lognormal(size=30_000), np.arange(30_000) % 10_000 / 9999 // 1])
    coarse = random_forests.coarsened(x)
    assert np.array_equal(coarse[:, 1], x[:, 1])
    values = np.unique(coarse[:, 0])
    assert len(values) == 256
    for threshold in (values[:-1] + values[1:]) / 2:
        assert np.array_equal(coarse[:, 0] <= threshold, x[:, 0] <= threshold)


@pytest.mark.parametrize(
    ("name", "settings", "most"),
    [
        ("causal_forest", {}, 0.35),
        ("pto_forest", {}, 0.45),
        ("t_learner", {"learner": "forest"}, 0.45),
        ("blr", {}, 1.02),
        ("hsic_nnm", {}, 0.75),
    ],
)
def test_a_step_effect_is_still_found(name, settings, most, monkeypatch):
    monkeypatch.setattr(random_forests, "MAX_ROWS_IN_A_TREE", 500)
    monkeypatch.setattr(random_forests, "TREES_FOR_MANY_ROWS", 20)
    monkeypatch.setattr(balancing_regression, "ENOUGH_IN_AN_ARM", 200)
    monkeypatch.setattr(HSICMatching, "rows_in_an_arm", 400)
    (study, truth), model = confounded(1500), ite_nets.create(name, **settings)
    model.fit_study(study)
    assert np.sqrt(np.mean((model.expected_effects(study.x)[:, 1, 0] - truth) ** 2)) < most


@pytest.mark.parametrize(
    ("name", "settings", "gaps", "refits"),
    [
        ("constant_effect", {}, 0, 0),
        ("linear_dml", {}, 0, 0),
        ("linear_dml", {}, 3, 3),
        ("r_learner", {"learner": "linear"}, 0, 1),
        ("transformed_outcome", {}, 0, 1),
    ],
)
def test_inference_reuses_only_the_nuisances_that_it_would_fit_itself(
    name, settings, gaps, refits, monkeypatch
):
    study, model = confounded(50)[0], ite_nets.create(name, **settings)
    study = replace(study, y=np.where(np.arange(50) < gaps, np.nan, study.y))
    expected = crossfit.cross_fit(study, 0).nuisances
    model.fit_study(study.take(study.complete))
    passes, held_out = [], crossfit.held_out
    monkeypatch.setattr(crossfit, "held_out", lambda *given: passes.append(1) or held_out(*given))
    found = model.nuisances(study) or crossfit.cross_fit(study, 0)
    np.testing.assert_equal(vars(found.nuisances), vars(expected))
    assert len(passes) == refits
