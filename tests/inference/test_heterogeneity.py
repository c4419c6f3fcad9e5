from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from ite_nets.data.encoding.schema import prepare
from ite_nets.inference.described import Binned
from ite_nets.inference.held_out import HonestEffects
from ite_nets.inference.heterogeneity import clearest_interaction, contrast_tests
from ite_nets.inference.nuisances import Nuisances


def p_value(rng, slope, columns=10, rows=1000, copies=1):
    """Scores come from least squares on the other folds, whose noise the folds thus share."""
    x, arm = rng.normal(size=(rows, columns)), rng.integers(2, size=rows)
    y, fold = arm * (1 + slope * x[:, 0]) + rng.normal(size=rows), np.arange(rows) % 5
    design, effects = np.column_stack([np.ones(rows), x]), np.zeros((rows, 2, 1))
    for own in fold == np.arange(5)[:, None]:
        slopes = np.linalg.lstsq(design[~own], ((y - 0.5) / (arm - 0.5))[~own])[0]
        effects[own, 1, 0] = design[own] @ slopes
    halves, means = np.full((rows, 2), 0.5), np.tile([[0.0], [1.0]], (rows, 1, 1))
    clusters = np.arange(rows) if copies > 1 else None
    nuisances = Nuisances(arm, y[:, None], halves, means, 2 * halves, np.ones(rows), clusters)
    taken = np.arange(rows).repeat(copies)
    scores = HonestEffects(fold, effects).take(taken)
    return contrast_tests(nuisances.take(taken), scores, [(1, 0)])[0].p_value


@pytest.mark.parametrize("options", [{"columns": 1}, {}, {"rows": 200, "copies": 5}])
def test_a_constant_effect_is_rarely_rejected(options):
    rng = np.random.default_rng(0)
    assert np.mean([p_value(rng, 0, **options) < 0.05 for _ in range(300)]) <= 0.07


def test_a_small_slope_is_usually_found():
    rng = np.random.default_rng(0)
    assert np.mean([p_value(rng, 0.3, rows=2000) < 0.05 for _ in range(50)]) >= 0.9


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("auto", {}),
        ("tarnet", {"variants": {"a": {}, "b": {"bins": 4}}}),
        ("tarnet", {"keep_best": True, "check_every": 10}),
        ("tarnet", {"grid": {"gate": [0.5, 2.0]}}),
        ("x_learner", {}),
    ],
)
def test_a_fold_s_scores_ignore_its_outcomes(name, options, quick, simulate):
    problem = simulate(300)
    sample = prepare(problem.X, treatment=problem.t, outcome=problem.y)

    def scores(y):
        model = quick(name, **options | ({} if name == "x_learner" else {"steps": 40}))
        model.fit_samples([model], [replace(sample, study=replace(sample.study, y=y))])
        return model.analysis_.held_out.honest

    before = scores(problem.y)
    own = before.fold == 1
    after = scores(np.where(own, -3 * problem.y, problem.y))
    np.testing.assert_allclose(after.effects[own], before.effects[own], atol=1e-6)
    assert not np.allclose(after.effects[~own], before.effects[~own], atol=1e-3)


def column_test(rng, effect, trait=None, rows=1000):
    """The joined test, with true nuisances and a model that ranks nothing."""
    x, level = rng.normal(size=rows), rng.choice(5, rows, p=[0.5, 0.3, 0.1, 0.08, 0.02])
    clusters, probability, weights = None, expit(x), np.ones(rows)
    noise, draw = rng.normal(size=rows), rng.random(rows)
    if trait == "uneven noise":
        weights = rng.lognormal(0, 0.7, rows)
        noise *= np.exp(x / 2) * (1 + 3 * (level == 3))
    if trait == "few clusters":
        clusters, probability = np.arange(rows) % 16, np.full(rows, 0.5)
        x, draw, noise = x[clusters], clusters % 2, noise + rng.normal(size=16)[clusters]
    control = x + 2 * (level == 4)
    if trait == "rare events":
        probability, control = np.full(rows, 0.85), expit(x - 4.5)
    arm = 1 * (draw < probability)
    tau = effect(x, level) + np.zeros(rows)
    y = control + arm * tau + noise
    if trait == "rare events":
        y = 1.0 * (rng.random(rows) < control + arm * tau)
    means = np.column_stack([control, control + tau.mean()])[..., None]
    propensity = np.column_stack([1 - probability, probability])
    design = weights, clusters, trait == "rare events"
    nuisances = Nuisances(arm, y[:, None], propensity, means, np.ones((rows, 2)), *design)
    cuts = np.quantile(x, np.arange(1, 16) / 16)
    columns = [
        Binned("x", cuts.searchsorted(x), [f"{cut:.1f}" for cut in cuts] + [""], x),
        Binned("level", level, list("ABCDE")),
    ]
    found = {(1, 0): clearest_interaction(columns, nuisances, 1, 0)}
    flat = HonestEffects(np.arange(rows) % 5, np.zeros((rows, 2, 1)))
    return contrast_tests(nuisances, flat, [(1, 0)], found)[0]


@pytest.mark.parametrize("trait", [None, "uneven noise", "few clusters", "rare events"])
def test_the_columns_rarely_reject_a_constant_effect(trait):
    rng = np.random.default_rng(0)
    tests = [column_test(rng, lambda x, level: 0.01, trait) for _ in range(300)]
    assert np.mean([test.interaction.p_value < 0.05 for test in tests]) <= 0.06


@pytest.mark.parametrize(
    ("effect", "column"),
    [
        (lambda x, level: 1.5 * (level == 2), "level"),
        (lambda x, level: 0.4 * x, "x"),
        (lambda x, level: 1.0 * (abs(x) < 0.6), "x"),
    ],
)
def test_a_level_a_trend_and_a_hump_are_found_and_named(effect, column):
    rng = np.random.default_rng(0)
    tests = [column_test(rng, effect) for _ in range(40)]
    assert np.mean([t.p_value < 0.05 and t.interaction.column == column for t in tests]) >= 0.9


def test_the_difference_that_could_be_missed_is_found_most_of_the_time_and_half_of_it_is_not():
    rng = np.random.default_rng(0)
    size = column_test(rng, lambda x, level: 1).detectable_difference

    def power(step):
        tests = [column_test(rng, lambda x, level: step * (level == 0)) for _ in range(100)]
        return np.mean([test.p_value < 0.05 for test in tests])

    assert power(size / 2) < 0.4 and power(size) > 0.75
