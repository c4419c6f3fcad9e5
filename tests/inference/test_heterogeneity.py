from dataclasses import replace

import numpy as np
import pytest

from ite_nets.data.encoding.schema import prepare
from ite_nets.inference.evidence import Evidence
from ite_nets.inference.heterogeneity import heterogeneity_test
from ite_nets.inference.untouched import Untouched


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
    evidence = Evidence(arm, y[:, None], halves, means, 2 * halves, np.ones(rows), clusters)
    taken = np.arange(rows).repeat(copies)
    scores = Untouched(fold, effects).take(taken)
    return heterogeneity_test(evidence.take(taken), scores, [(1, 0)]).p_value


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
        return model.records_.untouched

    before = scores(problem.y)
    own = before.fold == 1
    after = scores(np.where(own, -3 * problem.y, problem.y))
    np.testing.assert_allclose(after.effects[own], before.effects[own], atol=1e-6)
    assert not np.allclose(after.effects[~own], before.effects[~own], atol=1e-3)
