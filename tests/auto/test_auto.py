import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ite_nets
from ite_nets import InputError
from ite_nets.data import simulated
from ite_nets.data.encoding.schema import prepare
from ite_nets.nn import Penalty

pytestmark = pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")


def fast(**options):
    return ite_nets.create("auto", **{"budget": "fast", "steps": 200} | options)


def fit_all(parts):
    samples = [prepare(p.features, treatment=p.treatment, outcome=p.outcome) for p in parts]
    models = [fast() for _ in parts]
    models[0].fit_samples(models, samples)
    return models


@pytest.fixture(scope="module")
def problem(simulate):
    return simulate(1000)


@pytest.fixture(scope="module")
def model(problem):
    return problem.fit(fast())


def test_steps_and_products_are_found_and_named():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2000, 6)), columns=["age", "dose", *"wxyz"])
    t, effect = 1 * (rng.random(2000) < expit(X.w)), 2 * (X.age > 0.3) * X.dose
    y = 3 * (X.w > 0) + X.x * X.y + t * effect + rng.normal(size=2000)
    model = fast().fit(X, treatment=t, outcome=y)
    assert np.sqrt(np.mean((model.predict(X) - effect) ** 2)) < 0.25 * effect.std()
    candidates = model.candidates()
    assert candidates.weight.sum() == pytest.approx(1)
    assert candidates.index[0] == "sparse"
    assert "age by dose" in candidates.why["sparse"]
    assert "clear gap" in candidates.why["constant"]


def test_a_constant_effect_stays_nearly_constant():
    repeats = [simulated.draw("constant", number) for number in range(101, 107)]
    pairs = zip(fit_all([repeat.train for repeat in repeats]), repeats, strict=True)
    effects = np.array([model.predict(repeat.test.features) for model, repeat in pairs])
    assert effects.mean() == pytest.approx(0.5, abs=0.12)
    assert effects.std(1).mean() < 0.08


def test_row_intervals_cover_about_as_often_as_they_say():
    repeats = [simulated.draw(name, n) for name in ("smooth", "steps") for n in range(101, 105)]
    covered = {0.5: [], 0.9: []}
    for model, repeat in zip(fit_all([repeat.train for repeat in repeats]), repeats, strict=True):
        for level, found in covered.items():
            low, high = model.predict_interval(repeat.test.features, level)
            found += [(low <= repeat.test.truth.effect) & (repeat.test.truth.effect <= high)]
    assert 0.82 < np.mean(covered[0.9]) < 0.97
    assert 0.35 < np.mean(covered[0.5]) < 0.65


def test_intervals_widen_with_poor_overlap_and_with_novelty(model):
    rows = pd.DataFrame({"a": [0, -2.8, 0, 0], "b": 0.0, "c": [0, 0, 5, 50]})
    low, high = model.predict_interval(rows)
    usual, without_overlap, unusual, absurd = high - low
    assert without_overlap > 1.3 * usual
    assert absurd > unusual > 2 * usual


def test_a_bad_level_or_budget_is_refused(model, problem):
    for level in (0, 90, "high"):
        with pytest.raises(InputError, match="between 0 and 1"):
            model.predict_interval(problem.X, level)
    for options, message in [
        ({"budget": "fastest"}, "fast"),
        ({"budget": {"effects": {"spares": 1}}}, "sparse"),
        ({"budget": {"effects": {"sparse": 0}}}, "above 0"),
        ({"budget": {"stage_rows": "many"}}, "must be like"),
        ({"recipe": "paper"}, "model=ace"),
    ]:
        with pytest.raises(InputError, match=message):
            ite_nets.create("auto", **options)


def test_the_average_effect_rests_on_auto_s_own_held_out_outcomes(model):
    records = model.analysis_
    outcomes, _ = model.out_of_fold(records.sample.study)
    np.testing.assert_array_equal(records.nuisances.outcomes, outcomes)
    effect = model.average_effect()
    assert effect.low < 2 < effect.high


def test_saving_keeps_intervals_reasons_and_the_test(model, problem, tmp_path):
    for records in (False, True):
        model.save(tmp_path / "model", records=records)
        loaded = ite_nets.load(tmp_path / "model")
        np.testing.assert_allclose(
            loaded.predict_interval(problem.X), model.predict_interval(problem.X)
        )
        pd.testing.assert_frame_equal(
            loaded.predict_outcomes(problem.X), model.predict_outcomes(problem.X)
        )
        pd.testing.assert_frame_equal(loaded.candidates(), model.candidates())
    assert loaded.heterogeneity_test() == model.heterogeneity_test()


def test_fine_tuning_takes_new_and_returning_rows(model, problem, simulate):
    new = simulate(150, seed=1)
    tuned = model.finetune(new.X, treatment=new.t, outcome=new.y)
    assert problem.error(tuned) < problem.error(new.fit(fast()))
    X, t, y = pd.concat([problem.X, new.X]), np.r_[problem.t, new.t], np.r_[problem.y, new.y]
    refreshed = model.finetune(X, treatment=t, outcome=y)
    assert problem.error(refreshed) < 0.15
    assert refreshed.heterogeneity_test().rows == 150
    again = model.finetune(problem.X, treatment=problem.t, outcome=problem.y)
    assert np.isfinite(again.predict_interval(problem.X)).all()
    assert problem.error(again) < 0.15
    with pytest.raises(InputError, match="No row could be held out"):
        again.heterogeneity_test()


def test_rows_beyond_the_stage_s_sample_are_held_out_too(simulate):
    problem = simulate(3000)
    budget = {"stage_rows": 1000, "propensity_rows": 500}
    model = problem.fit(fast(budget=budget, folds=2, variants={"only": {}}))
    effects = model.out_of_fold(model.analysis_.sample.study)[1][:, 1, 0]
    assert np.sqrt(np.mean((effects - problem.effect) ** 2)) < 0.2


@pytest.mark.parametrize("rows", [10, 24, 70])
def test_the_smallest_tables_give_finite_answers(rows):
    rng = np.random.default_rng(0)
    X, t = np.column_stack([rng.normal(size=rows), np.ones(rows)]), np.arange(rows) % 2
    for y in (X[:, 0] + t, 1.0 * t, np.arange(rows) == 0):
        model = fast(steps=30).fit(X, treatment=t, outcome=y)
        assert np.isfinite(model.predict_interval(X)).all()
        assert 0 <= model.heterogeneity_test().p_value <= 1


def test_the_suite_draws_what_its_regimes_say():
    for name, regime in simulated.REGIMES.items():
        part = simulated.draw(name, 1).train
        assert part.features.shape == (regime.rows, regime.columns)
        spread = (regime.treated * (1 - regime.treated) / regime.rows) ** 0.5
        assert part.treatment.mean() == pytest.approx(regime.treated, abs=4 * spread)
        if regime.confounding == 0:
            arms = [part.outcome[part.treatment == arm] for arm in (0, 1)]
            se = sum(arm.var() / len(arm) for arm in arms) ** 0.5
            gap = arms[1].mean() - arms[0].mean()
            assert gap == pytest.approx(part.truth.effect.mean(), abs=3 * se)
    first, second = (simulated.draw("smooth", n).test.truth.effect for n in (1, 2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


def test_fine_tuning_keeps_terms_that_only_the_second_stage_had_found():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(4200, 8)), columns=list("abcdefgh"))
    t, effect = rng.integers(2, size=4200), np.sign(X.a) * X.b + (X.c > 0.5)
    rows = X.assign(t=t, y=X.d + t * effect + rng.normal(size=4200))
    source = fast(steps=50).fit(rows[:4000], treatment="t", outcome="y")
    # The columns move, one goes, and the outcome gets another unit.
    new = rows[4000:].iloc[:, ::-1].drop(columns="h").assign(y=lambda frame: 100 * frame.y)
    tuned = source.finetune(new, treatment="t", outcome="y")
    assert tuned.candidates().index[0] == "source"
    assert np.sqrt(np.mean((tuned.predict(X) / 100 - effect) ** 2)) < 0.4 * effect.std()


@pytest.mark.parametrize("levels", [6, 50])
def test_intervals_allow_for_a_modifier_that_is_unknown(levels):
    rng = np.random.default_rng(0)
    kind, size, t = (
        rng.integers(levels, size=3000),
        rng.normal(size=3000),
        rng.integers(2, size=3000),
    )
    X = pd.DataFrame({"kind": [f"k{k}" for k in kind], "size": size})
    effect = 2 * rng.normal(size=levels)[kind] + size
    model = fast().fit(X, treatment=t, outcome=t * effect + rng.normal(size=3000))
    for hidden in (X.assign(kind="new"), X.assign(size=np.nan)):
        low, high = model.predict_interval(hidden)
        assert np.mean((low <= effect) & (effect <= high)) > 0.8


@ite_nets.register_penalty("blindness")
class Blindness(Penalty):
    """Makes every row's representation the same, which leaves a network only a constant effect."""

    def forward(self, forward):
        return forward.representation.var(1).sum(1)


def networks_against_constant(model):
    errors = model.candidates().held_out_error
    return errors["networks"] / errors["constant"]


@pytest.mark.parametrize("budget", ["fast", "default", "best"])
def test_a_penalty_of_the_user_s_reaches_every_budget(budget, simulate, model):
    """A single variant that escaped it would learn the effect, and take the others' weight."""
    blinded = fast(budget=budget, steps=100, folds=2, penalties={"blindness": 1e6})
    assert networks_against_constant(model) < 0.7
    assert networks_against_constant(simulate(300).fit(blinded)) > 0.9


def test_the_default_budget_is_accurate_on_new_rows():
    """The effect has a curve and a step, so that the best line misses half of its spread."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2600, 5)), columns=list("abcde"))
    t, effect = 1 * (rng.random(2600) < expit(0.8 * X.a)), 1 + np.sin(2 * X.b) + 1.5 * (X.c > 0)
    y = X.a + 0.5 * X.d**2 + t * effect + 0.5 * rng.normal(size=2600)
    model = ite_nets.create("auto").fit(X[:600], treatment=t[:600], outcome=y[:600])
    new, truth = X[600:], effect[600:]
    assert np.sqrt(np.mean((model.predict(new) - truth) ** 2)) < 0.35 * truth.std()
    low, high = model.predict_interval(new)
    assert np.mean((low <= truth) & (truth <= high)) > 0.8
    assert np.mean(high - low) < 1.5 * truth.std()
    assert model.average_effect().estimate == pytest.approx(effect[:600].mean(), abs=0.15)
