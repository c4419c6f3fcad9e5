"""Designs other than independent rows get the textbook's answer, or a question."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ite_nets
from benchmarks import designs
from ite_nets import InputError
from ite_nets.data.encoding.schema import prepare
from ite_nets.data.tables.loading import TableSpec, load_table
from ite_nets.inference.effects import average_effect
from ite_nets.nuisance.crossfit import held_out_nuisances

pytestmark = pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")


def draw_of(design, seed=5000):
    return designs.DESIGNS[design](np.random.default_rng(seed))


def effect_of(X=None, **keywords):
    return average_effect(held_out_nuisances(prepare(X, **keywords).study, 0), arm=1)


def trial(rows, seed=0):
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=rows), rng.integers(2, size=rows)
    return pd.DataFrame({"x": x, "t": t, "y": x + t + rng.normal(size=rows)})


@pytest.mark.parametrize("design", sorted(set(designs.DESIGNS) - {"confounded_clusters"}))
def test_the_average_effect_agrees_with_the_classical_analysis(design):
    draw = draw_of(design)
    found = effect_of(draw.features, **draw.keywords)
    estimate, width = draw.classical
    assert found.estimate == pytest.approx(estimate, abs=width / 3)
    # With 30 clusters of unequal size, the classical interval is too narrow.
    assert 0.85 < (found.high - found.low) / width < (2.5 if design == "cluster_trial" else 1.2)
    assert not found.trimmed


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("auto", {"budget": "fast"}),
        ("tarnet", {"steps": 200}),
        ("ols2", {}),
        ("dr_learner", {}),
        ("cmgp", {"iterations": 5}),
    ],
)
def test_strata_also_leave_the_rows_effects_unconfounded(model, options):
    frame, keywords, _ = designs.schools(np.random.default_rng(0), 40, 20)
    fitted = ite_nets.create(model, **options).fit(frame[["age"]], strata=frame.site, **keywords)
    assert fitted.predict(frame).mean() == pytest.approx(0.3, abs=0.6)  # Unadjusted, it is 3.3.
    assert fitted.average_effect().estimate == pytest.approx(0.3, abs=0.2)


def test_pairs_without_features_give_the_paired_t_interval():
    keywords = draw_of("pairs").keywords
    y, t = keywords["outcome"], keywords["treatment"]
    found = effect_of(**keywords)
    expected = stats.ttest_rel(y[t == 1], y[t == 0]).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected, abs=1e-6)


def test_a_subgroup_that_cuts_across_pairs_keeps_its_own_effect(tmp_path):
    rng = np.random.default_rng(0)
    pair, t, old = np.arange(4000) // 2, np.arange(4000) % 2, rng.random(4000) < 0.5
    y = 3 * rng.normal(size=2000)[pair] + 2 * t * old + rng.normal(size=4000)
    ite_nets.create("ols1").fit(treatment=t, outcome=y, strata=pair).save(tmp_path / "model")
    effects = ite_nets.load(tmp_path / "model").average_effect(by=old)
    assert effects[True].estimate == pytest.approx(2, abs=0.2)
    assert effects[False].estimate == pytest.approx(0, abs=0.2)
    assert effects[True].se == pytest.approx((2 / 500) ** 0.5, rel=0.15)


def test_a_shift_of_a_whole_stratum_changes_no_estimate():
    frame, keywords, _ = designs.schools(np.random.default_rng(0), 8, 30)
    shifted = keywords["outcome"] + 100 * np.sin(frame.site.to_numpy())
    before = effect_of(**keywords, strata=frame.site)
    after = effect_of(**keywords | {"outcome": shifted}, strata=frame.site)
    assert (after.estimate, after.se) == pytest.approx((before.estimate, before.se))


def test_strata_with_one_arm_each_are_taken_for_clusters():
    with pytest.raises(InputError, match="clusters="):
        prepare(
            trial(200), treatment=np.arange(200) // 100, outcome="y", strata=np.arange(200) // 5
        )


def test_measurements_are_not_taken_for_codes():
    rng = np.random.default_rng(0)
    age, visits = rng.integers(18, 90, 20_000), rng.poisson(3, 20_000)
    t = rng.random(20_000) < 0.2 + 0.5 * (age > 65)
    y = np.sin(age / 8) + 3 * (age > 65) + (visits - 3) ** 2 + rng.normal(size=20_000)
    study = prepare(pd.DataFrame({"age": age, "visits": visits}), treatment=t, outcome=y).study
    assert study.fixed_effects is None
    assert study.clusters is None


def test_a_repeating_person_is_a_cluster_however_it_is_given(tmp_path):
    draw = draw_of("repeated_ids")
    t, y, person = draw.keywords.values()
    expected = effect_of(draw.features, treatment=t, outcome=y, clusters=person)
    table = draw.features.assign(customer_id=person, t=t, y=y)
    assert effect_of(draw.features, **draw.keywords) == expected
    assert effect_of(table, treatment="t", outcome="y") == expected
    table.to_csv(tmp_path / "panel.csv", index=False)
    spec = TableSpec(str(tmp_path / "panel.csv"), "t", "y", features="age,week")
    assert np.array_equal(load_table(spec).sample.study.clusters, person)


@pytest.mark.parametrize("coarse", ["features", "outcome", "none"])
def test_copied_rows_do_not_narrow_the_interval(coarse):
    table = trial(300)
    table = {
        "features": table.assign(x=table.x.round()),
        "outcome": table.assign(y=table.y > 0),
        "none": table.drop(columns="x"),
    }[coarse]
    once = effect_of(table, treatment="t", outcome="y")
    thrice = effect_of(pd.concat([table] * 3), treatment="t", outcome="y")
    assert thrice.se == pytest.approx(once.se, rel=0.1)


def test_rows_that_are_equal_by_chance_stay_independent():
    table = trial(3000)
    table = table.assign(x=table.x.round(1), y=table.y.round())
    assert prepare(table, treatment="t", outcome="y").study.clusters is None


@pytest.mark.parametrize("column", ["school", "funding"])
def test_a_treatment_that_whole_groups_got_is_asked_about(column, tmp_path):
    draw = draw_of("cluster_trial")
    t, y, school = draw.keywords.values()
    table = draw.features.assign(school=[f"S{each}" for each in school], t=1 * t, y=y)
    with pytest.raises(InputError, match=f"same '{column}'.*clusters="):
        prepare(table[["score", column]], treatment=t, outcome=y)
    prepare(table[["score", column]], treatment=t, outcome=y, clusters=school)
    table[["score", column, "t", "y"]].to_csv(path := tmp_path / "schools.csv", index=False)
    with pytest.raises(InputError, match=f"same '{column}'.*clusters="):
        load_table(TableSpec(str(path), "t", "y", features="score"))
    load_table(TableSpec(str(path), "t", "y", features="score", exclude=column))


def test_a_stated_propensity_does_not_hide_groups_that_were_assigned_in_order():
    table = trial(800).assign(site=np.arange(800) // 20, t=np.arange(800) // 400)
    with pytest.raises(InputError, match=r"same 'site'.*clusters="):
        prepare(table, treatment="t", outcome="y", propensity=0.5)


def test_the_propensities_of_a_cluster_trial_stay_near_a_half():
    for seed in range(5):
        draw = draw_of("cluster_trial", seed)
        nuisances = held_out_nuisances(prepare(draw.features, **draw.keywords).study, 0)
        assert nuisances.propensity[:, 1].std() < 0.15
        assert nuisances.answerable(1).all()


@pytest.mark.parametrize("people", [1_000, 1_000_000_000])
def test_counts_give_the_interval_of_two_proportions(people):
    counts = np.array([0.4, 0.1, 0.35, 0.15]) * people
    found = effect_of(treatment=[0, 0, 1, 1], outcome=[0, 1, 0, 1], counts=counts)
    assert found.estimate == pytest.approx(0.1)
    assert found.se == pytest.approx(((0.16 + 0.21) / (people / 2)) ** 0.5, rel=0.01)


def test_counts_beside_a_total_for_each_cell_are_asked_about():
    table = pd.DataFrame({"arm": [0, 1], "sales": [310, 352], "visitors": [10_000, 10_000]})
    with pytest.raises(InputError, match="a mean or a total"):
        prepare(table, treatment="arm", outcome="sales", counts="visitors")
    with pytest.raises(InputError, match="whole number"):
        prepare(table, treatment="arm", outcome="sales", counts=[1.5, 2])


@pytest.mark.parametrize(("model", "options"), [("auto", {"budget": "fast"}), ("t_learner", {})])
def test_a_trial_without_features_gives_the_difference_in_means(model, options):
    table = trial(200)
    fitted = ite_nets.create(model, **options).fit(treatment=table.t, outcome=table.y)
    welch = stats.ttest_ind(table.y[table.t == 1], table.y[table.t == 0], equal_var=False)
    low, high = welch.confidence_interval()
    found = fitted.average_effect()
    assert found.estimate == pytest.approx((low + high) / 2)
    assert found.high - found.low == pytest.approx(high - low, rel=0.02)
    assert fitted.predict(table) == pytest.approx(found.estimate, abs=0.1)


def test_a_propensity_that_the_arms_contradict_stops_the_run():
    table, rng = trial(2000), np.random.default_rng(1)
    with pytest.raises(InputError, match=r"80\.0% of the rows get 1 in 't', but"):
        prepare(table, treatment="t", outcome="y", propensity=0.8)
    true = np.where(table.x > 0, 0.8, 0.2)
    table["t"] = rng.random(2000) < true
    prepare(table, treatment="t", outcome="y", propensity=true)
    with pytest.raises(InputError, match="with a high propensity"):
        prepare(table, treatment="t", outcome="y", propensity=1 - true)


def test_a_right_propensity_passes_with_unequal_clusters_and_sampled_arms():
    for seed in range(30):
        draw = draw_of("cluster_trial", seed)
        prepare(draw.features, **draw.keywords, propensity=0.5)
    table = trial(4000)
    table = table[(table.t == 1) | (table.index % 4 == 0)]
    prepare(table, treatment="t", outcome="y", propensity=0.5, weights=4 - 3 * table.t)
