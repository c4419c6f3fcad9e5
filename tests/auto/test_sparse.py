"""The second stage's models, on problems whose answer is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from ite_nets.auto.binning import BinnedRows, Grid, count_below
from ite_nets.auto.features import VarianceFunction
from ite_nets.auto.learners import Folds, cross, fit_constant, fit_linear
from ite_nets.auto.sparse import Blocks, Shapes, fit_sparse
from ite_nets.inference.residual import ResidualProblem, design_effects
from ite_nets.nuisance.stacking import q_aggregation


def binned(x, unordered=()):
    x = x.astype(np.float32)
    grid = Grid.of(x, np.isin(np.arange(x.shape[1]), unordered))
    return BinnedRows(x, grid.codes(x), grid)


def trial(effect, rng, columns):
    dose = rng.choice([-0.5, 0.5], len(effect))
    outcome = dose * effect + rng.normal(size=len(effect))
    return ResidualProblem(dose, outcome, np.ones(len(effect)), np.ones(columns))


def error(model, rows, effect):
    return np.sqrt(np.mean((model.predict(rows) - effect) ** 2))


@pytest.mark.parametrize(
    "shape",
    [
        lambda x: x[:, 3],
        lambda x: 2.0 * (x[:, 5] > 0.4),
        lambda x: 1.5 * np.sin(2 * x[:, 0]),
        lambda x: x[:, 1] * x[:, 7],
        lambda x: 3.0 * (x[:, 2] > 0) * (x[:, 4] < 0.5),
    ],
)
def test_one_shape_is_found_among_thirty_columns(shape):
    rng = np.random.default_rng(0)
    rows = binned(rng.normal(size=(3000, 30)))
    effect = shape(rows.x)
    assert error(fit_sparse(rows, trial(effect, rng, 30)), rows, effect) < 0.25 * effect.std()


def test_one_level_of_a_category_is_set_apart():
    rng = np.random.default_rng(0)
    rows = binned(np.column_stack([rng.integers(20, size=3000), rng.normal(size=3000)]), [0])
    effect = 3.0 * (rows.x[:, 0] == 7)
    assert error(fit_sparse(rows, trial(effect, rng, 2)), rows, effect) < 0.2 * effect.std()


@pytest.mark.parametrize("fit", [fit_sparse, fit_linear])
def test_noise_gives_almost_a_constant(fit):
    spreads = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rows = binned(rng.normal(size=(1000, 10)))
        spreads.append(fit(rows, trial(np.ones(1000), rng, 10)).predict(rows).std())
    standard_error = 2 / 1000**0.5
    assert np.mean(spreads) < 0.6 * standard_error


def test_one_wild_outcome_makes_no_term():
    rng = np.random.default_rng(0)
    rows = binned(rng.normal(size=(1000, 5)))
    problem = trial(np.zeros(1000), rng, 5)
    problem.response[rows.x[:, 0].argmax()] = 60
    assert np.ptp(fit_sparse(rows, problem).predict(rows)) < 1


@pytest.mark.parametrize("fit", [fit_sparse, fit_linear])
@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.floats(-50, 50))
def test_the_outcome_s_unit_and_a_constant_effect_change_nothing(fit, power, shift):
    rng, unit = np.random.default_rng(0), 10**power
    rows = binned(rng.normal(size=(500, 4)))
    problem = trial(rows.x[:, 0] + (rows.x[:, 1] > 0), rng, 4)
    outcome = unit * (problem.response + shift * problem.treatment_residual)
    moved = ResidualProblem(problem.treatment_residual, outcome, problem.weights, problem.inflation)
    expected = fit(rows, problem).predict(rows)
    np.testing.assert_allclose(fit(rows, moved).predict(rows) / unit - shift, expected, atol=1e-3)


def test_a_step_s_odds_are_the_ratio_of_two_normal_densities():
    rng = np.random.default_rng(0)
    rows = binned(rng.integers(2, size=(60, 1)))
    y, codes, bins = rows.x[:, 0] + rng.normal(size=60), rows.codes[0], rows.grid.bins
    mass, variance = np.bincount(codes, minlength=bins)[None] * 1.0, 0.3
    blocks = Blocks.under(-1, np.ones(bins), 1, 1.0)
    shapes = Shapes(rows.grid, blocks, mass, mass, np.array([variance]))
    probability = shapes.posterior(np.bincount(codes, y, bins)[None])[1][0]
    step = 2 * (codes - codes.mean())
    with_step = multivariate_normal(cov=np.eye(60) + variance * np.outer(step, step)).pdf(y)
    odds = with_step / multivariate_normal(cov=np.eye(60)).pdf(y)
    assert probability == pytest.approx(odds / (1 + odds))


@pytest.mark.parametrize("learner", [fit_constant, fit_linear, fit_sparse])
def test_a_fold_s_values_ignore_its_own_outcomes(learner):
    rng = np.random.default_rng(0)
    rows = binned(rng.normal(size=(400, 3)))
    folds, problem = Folds(rows, np.arange(400) % 4, 0), trial(rows.x[:, 0], rng, 3)
    before = folds.held_out(cross(learner, folds, problem))
    problem.response[folds.fold == 2] += 5
    changed = folds.held_out(cross(learner, folds, problem)) != before
    np.testing.assert_array_equal(changed, folds.fold != 2)


def test_weights_follow_the_nuisances_and_otherwise_the_prior():
    rng = np.random.default_rng(0)
    effect, other = rng.normal(size=(2, 4000))
    problem = trial(effect, rng, 1)
    weights, errors, gaps = q_aggregation(problem, np.array([effect, 0 * effect]), [1, 10])
    assert weights[0] > 0.97
    assert errors == pytest.approx([1, 1.25], abs=0.05)
    assert gaps == pytest.approx([0, 1000**0.5 / 2], abs=2)
    alike = q_aggregation(problem, np.array([effect, effect]), [1, 3])[0]
    assert alike == pytest.approx([0.25, 0.75], abs=0.01)
    opposed = q_aggregation(problem, np.array([effect + other, effect - other]), [1, 1])[0]
    assert opposed == pytest.approx([0.5, 0.5], abs=0.05)


def test_the_noise_curve_follows_a_spread_that_grows_with_the_level():
    rng = np.random.default_rng(0)
    level, noise = rng.uniform(1, 4, 5000), rng.normal(size=5000)
    curve = VarianceFunction.of(level * (1 + noise), level, level * noise, binary=False)
    assert curve.is_uneven
    assert curve.scale(3.0) / curve.scale(1.5) == pytest.approx(2, rel=0.15)
    assert not VarianceFunction.of(level + noise, level, noise, binary=False).is_uneven


def test_copies_of_a_row_inflate_the_variance_by_their_number():
    scores, clusters = np.random.default_rng(0).normal(size=(50, 2)), np.arange(50).repeat(4)
    assert design_effects(scores.repeat(4, axis=0), clusters) == pytest.approx([4, 4])


@pytest.mark.parametrize("scale", [1e-4, 1, 300])
def test_the_quick_binning_equals_a_binary_search(scale):
    rng = np.random.default_rng(0)
    cuts = np.sort(scale * rng.standard_normal(200)).astype(np.float32)
    edges = np.r_[cuts, np.full(55, np.inf, np.float32)]
    near = [cuts, np.nextafter(cuts, -np.inf), np.nextafter(cuts, np.inf)]
    values = np.concatenate([*near, scale * rng.standard_cauchy(5000)], dtype=np.float32)
    assert (count_below(edges, values) == edges.searchsorted(values)).all()
