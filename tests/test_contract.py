"""What every model in configs/model promises. A new config is picked up by itself."""

import inspect
import json
import subprocess
import sys

import numpy as np
import polars
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from ite_nets import DataWarning, InputError
from ite_nets.catalog import ESTIMATORS, argument_names
from ite_nets.config import choices
from ite_nets.data.encoding.schema import prepare

MODELS = choices("model")
CONSTANT = {"ols1", "psm", "constant_effect", "zero_effect", "blr", "xie_sm", "xie_ms", "xie_sd"}
"""These cannot follow an effect that varies with something other than the propensity."""

pytestmark = pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")


@pytest.fixture(scope="module", params=MODELS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def problem(simulate):
    """With a category, gaps in a column, and a column of nothing but gaps."""
    problem, rng = simulate(400), np.random.default_rng(1)
    problem.X["kind"] = rng.choice(list("ABC"), 400)
    problem.X["c"] = problem.X.c.mask(rng.random(400) < 0.1)
    problem.X["blank"] = np.nan
    return problem


@pytest.fixture(scope="module")
def trained(problem, quick):
    """On one sample, so that they share the nuisances and the interval model, as in a run."""
    models, sample = {}, prepare(problem.X, treatment=problem.t, outcome=problem.y)

    def get(name):
        if name not in models:
            models[name] = quick(name, seed=3)
            models[name].fit_samples([models[name]], [sample])
        return models[name]

    return get


@pytest.fixture
def model(name, trained):
    return trained(name)


@pytest.mark.parametrize("kind", list(ESTIMATORS))
def test_the_catalog_knows_its_arguments(kind):
    assert set(argument_names(kind)) == set(inspect.signature(ESTIMATORS[kind]).parameters)


def unless_zero(name, effect):
    return effect * (name != "zero_effect")


def test_it_finds_a_known_effect_under_confounding(name, model, problem):
    effect = model.predict(problem.X)
    assert effect.shape == (400,)
    assert effect.mean() == pytest.approx(unless_zero(name, 2), abs=0.35)
    if name not in CONSTANT:
        # BNN's joint head is slow to learn an interaction with the arm.
        assert problem.error(model) < (0.95 if name == "bnn" else 0.85) * problem.effect.std()


def test_outcomes_have_a_column_for_each_arm_and_differ_by_the_effect(model, problem):
    rows = problem.X.iloc[[7, 3]]
    outcomes = model.predict_outcomes(rows)
    assert (list(outcomes.columns), list(outcomes.index)) == ([0, 1], [7, 3])
    np.testing.assert_allclose(
        outcomes[1] - outcomes[0], model.predict(problem.X)[[7, 3]], atol=1e-4
    )
    assert model.predict(problem.X[:0]).shape == (0,)


def test_intervals_hold_the_estimate_and_mostly_the_truth(name, model, problem):
    (low, high), effect = model.predict_interval(problem.X), model.predict(problem.X)
    assert ((low <= effect) & (effect <= high)).all()
    assert np.mean((low <= problem.effect) & (problem.effect <= high)) > 0.8
    # An interval is stretched to hold the estimate, so a wrong model pays in width, not coverage.
    widest = 3.0 if name == "zero_effect" else 1.6 if name in CONSTANT else 1.3
    assert np.mean(high - low) < widest


def test_a_varying_effect_is_detected(name, model):
    """The columns show it whatever the model. Only a model that follows it can rank the rows."""
    test = model.heterogeneity_test()
    assert 0 <= test.p_value < 0.01
    assert (test.ranking_p_value < 0.01) == (name not in CONSTANT)


def test_it_follows_scikit_learns_conventions(model, problem):
    copy = clone(model)
    assert copy.get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        copy.predict(problem.X)


def test_columns_are_matched_by_name(model, problem):
    shuffled = problem.X.iloc[:, ::-1].assign(extra=1)
    np.testing.assert_array_equal(model.predict(shuffled), model.predict(problem.X))
    as_polars = polars.from_pandas(problem.X)
    np.testing.assert_array_equal(model.predict(as_polars), model.predict(problem.X))
    with pytest.raises(InputError, match=r"missing here: '?b"):
        model.predict(problem.X.drop(columns="b"))


def test_levels_keep_their_codes_and_surprises_are_counted(model, problem):
    only_c = (problem.X.kind == "C").to_numpy()
    expected = model.predict(problem.X)[only_c]
    np.testing.assert_allclose(model.predict(problem.X[only_c]), expected, atol=1e-4)
    with pytest.warns(DataWarning, match=r"in 5 of the rows") as caught:
        effect = model.predict(problem.X[:5].assign(kind="D", a=np.nan))
    assert len(caught) == 2
    assert np.isfinite(effect).all()


def test_arm_labels_do_not_matter(name, model, problem, quick):
    labels = np.where(problem.t, "email", "no email")
    with pytest.raises(InputError, match="Which is the control"):
        problem.fit(quick(name), treatment=labels)
    with pytest.raises(InputError, match="Which is the control"):
        problem.fit(quick(name), treatment=problem.t + 1)
    named = problem.fit(quick(name, seed=3), treatment=labels, control="no email")
    np.testing.assert_array_equal(named.predict(problem.X, arm="email"), model.predict(problem.X))


def test_bad_input_is_refused_before_training(name, problem, quick):
    spend = np.resize([0, 123.4, 300], 400)
    for options, message in [
        ({"treatment": np.zeros(400)}, r"only 0 \(400 rows\)"),
        ({"treatment": np.arange(400) < 3}, "too small"),
        ({"outcome": np.ones(400)}, "every usable row"),
        ({"outcome": np.r_[problem.y[1:], np.inf]}, "finite"),
        ({"outcome": problem.y[1:]}, "399"),
        ({"outcome": spend, "event": 300}, "is an amount"),
    ]:
        with pytest.raises(InputError, match=message):
            problem.fit(quick(name), **options)


def test_a_rare_arm_and_missing_labels_give_finite_effects(name, simulate, quick):
    problem = simulate(600, logit=-3.7)
    assert problem.t.sum() < 30
    y, t = problem.y.copy(), problem.t + 1.0
    y[:20], t[20:30] = np.nan, np.nan
    effect = problem.fit(quick(name), treatment=t, outcome=y, control=1).predict(problem.X)
    assert effect.mean() == pytest.approx(unless_zero(name, 2), abs=1.2)


def test_a_binary_outcome_gives_differences_of_probabilities(name, quick):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(1000, 2)), np.arange(1000) % 2
    converted = rng.permuted(np.arange(500)[:, None] < [50, 100], axis=0).ravel()
    answers = np.where(converted, "yes", "no")
    model = quick(name).fit(X, treatment=t == 1, outcome=answers, propensity=0.5)
    assert model.predict(X).mean() == pytest.approx(unless_zero(name, 0.1), abs=0.05)
    risks = model.predict_outcomes(np.r_[X, 10 * X]).to_numpy()
    assert 0 <= risks.min() <= risks.max() <= 1


def test_no_overlap_gives_finite_effects_and_says_so(name, simulate, quick):
    problem = simulate(200)
    t = 1 * (problem.X.a > 0).to_numpy()
    model = problem.fit(quick(name), treatment=t, propensity=t)
    assert np.isfinite(model.predict(problem.X)).all()
    with pytest.raises(InputError, match="Overlap fails for 200 of 200 rows"):
        model.average_effect()


def test_several_arms_and_weights_are_honoured_or_refused(name, quick):
    rng = np.random.default_rng(0)
    X, arm, counted = rng.normal(size=(450, 2)), np.arange(450) % 3, rng.random(450) < 0.5
    y = X[:, 0] + np.array([0, 2, -2])[arm] * counted + 0.3 * rng.normal(size=450)
    model = quick(name)
    options = {
        "treatment": np.array(["control", "up", "down"])[arm],
        "outcome": y,
        "weights": np.where(counted, 1, 0.01),
    }
    if not (model.handles_weights and model.handles_many_arms):
        with pytest.raises(InputError, match="another model"):
            model.fit(X, **options)
        return
    model.fit(X, **options)
    effects = [model.predict(X, arm=label).mean() for label in ("up", "down")]
    assert effects == pytest.approx(unless_zero(name, np.array([2, -2])), abs=0.5)
    with pytest.raises(InputError, match="Set arm="):
        model.predict(X)


def test_several_classes_get_an_effect_each(name, quick):
    rng = np.random.default_rng(0)
    X, t = rng.normal(size=(400, 2)), np.arange(400) % 2
    y = np.where(rng.random(400) < 0.3, "c", np.where(t, "b", "a"))
    model = quick(name)
    if not model.handles_many_classes:
        with pytest.raises(InputError, match="several classes"):
            model.fit(X, treatment=t, outcome=y)
        return
    effects = model.fit(X, treatment=t, outcome=y).predict(X).mean(0)
    assert effects == pytest.approx(unless_zero(name, np.array([-0.7, 0.7, 0])), abs=0.15)
    np.testing.assert_allclose(model.predict_outcomes(X)[1].sum(axis=1), 1, atol=1e-4)


FRESH_PROCESS = """
import json, sys
import pandas as pd
from sklearn.base import clone
import ite_nets

frame, results = pd.read_parquet("rows.parquet"), {}
for name in sys.argv[1:]:
    loaded = ite_nets.load(f"{name}.safetensors")
    again = clone(loaded).fit(frame, treatment="t", outcome="y")
    results[name] = [model.predict(frame).tolist() for model in (loaded, again)]
    results[name].append([loaded.average_effect().estimate, loaded.heterogeneity_test().statistic])
    results[name].append([bound.tolist() for bound in loaded.predict_interval(frame)])
print(json.dumps(results))
"""


@pytest.mark.slow
def test_a_new_process_gets_the_same_from_the_file_and_from_the_seed(trained, problem, tmp_path):
    problem.X.assign(t=problem.t, y=problem.y).to_parquet(tmp_path / "rows.parquet")
    statistics = {name: trained(name).heterogeneity_test().statistic for name in MODELS}
    for name in MODELS:
        trained(name).save(tmp_path / f"{name}.safetensors")
    arguments = [sys.executable, "-c", FRESH_PROCESS, *MODELS]
    printed = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    for name, (loaded, again, (average, statistic), bounds) in json.loads(printed.stdout).items():
        expected = trained(name).predict(problem.X)
        np.testing.assert_allclose(loaded, expected, atol=1e-9, rtol=0, err_msg=name)
        np.testing.assert_allclose(again, expected, atol=1e-9, rtol=0, err_msg=name)
        assert average == trained(name).average_effect().estimate == pytest.approx(2, abs=0.25)
        # Most models share their average effect. The ranking and the bounds are each one's own.
        assert statistic == pytest.approx(statistics[name], abs=1e-6), name
        own = trained(name).predict_interval(problem.X)
        np.testing.assert_allclose(bounds, own, atol=1e-6, rtol=0, err_msg=name)


@pytest.mark.parametrize("name", ["auto", "causal_forest"])
def test_an_arm_that_the_features_decide_gives_no_wild_effects(name, simulate, quick):
    problem = simulate(1000)
    problem.X["flag"] = t = 1 * (problem.X.c > 0).to_numpy()
    y = problem.y + (t - problem.t) * problem.effect
    model = problem.fit(quick(name), treatment=t, outcome=y)
    assert model.predict(problem.X).mean() == pytest.approx(2, abs=0.75)
    assert problem.error(model) < 1.3 * problem.effect.std()
