"""Policies and explanations of a fitted model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets import InputError
from ite_nets.analysis.policy import Adviser, Predictions
from ite_nets.inference.policy import Utility
from ite_nets.inference.shrinkage import Shrinkage

COST = {"call": 2, "mail": 1}


@pytest.fixture(scope="module")
def table():
    """A call adds 6 in the North, and a letter 4 above an income of 50,000."""
    rng, rows = np.random.default_rng(0), 1500
    table = pd.DataFrame(
        {
            "Region": rng.choice(["North", "South", "Far East"], rows),
            "income": rng.normal(50_000, 9000, rows).round(),
            "noise": rng.normal(size=rows),
            "arm": rng.choice(["none", "call", "mail"], rows),
        },
        index=np.arange(rows)[::-1],
    )
    table["call"], table["mail"] = 6 * (table.Region == "North"), 4 * (table.income > 50_000)
    gain = table.call * (table.arm == "call") + table.mail * (table.arm == "mail")
    return table.assign(y=(gain + rng.normal(size=rows)).mask(rng.random(rows) < 0.03))


@pytest.fixture(scope="module")
def model(table):
    return ite_nets.create("ols2").fit(table.iloc[:, :3], treatment=table.arm, outcome=table.y)


def net_gain(table, arms):
    return np.mean((arms == "call") * (table.call - 2) + (arms == "mail") * (table.mail - 1))


def test_the_policy_is_nearly_the_best_and_knows_its_value(model, table):
    policy = model.policy(better="higher", cost=COST)
    best = np.maximum(np.maximum(table.call - 2, table.mail - 1), 0).mean()
    assert policy.targeting
    assert policy.arms.index.equals(table.index)
    assert net_gain(table, policy.arms) > 0.9 * best
    assert policy.value.low < net_gain(table, policy.recommend(table)) < policy.value.high
    assert (policy.values().advantage_low.dropna() > 0).all()
    assert "Region is North" in str(policy.rule)
    assert "income > 4" in str(policy.rule)
    assert policy.rule.agreement > 0.9


def test_lower_is_the_mirror_of_higher(model, table):
    mirror = ite_nets.create("ols2").fit(table.iloc[:, :3], treatment=table.arm, outcome=-table.y)
    up, down = model.policy(better="higher", cost=COST), mirror.policy(better="lower", cost=COST)
    assert up.arms.equals(down.arms)
    assert up.value.estimate == pytest.approx(down.value.estimate, abs=0.02)
    harmful = model.policy(better="lower", cost=COST, require_proof=True)
    assert not harmful.targeting
    assert set(harmful.arms) == {"none"}


def test_a_budget_is_used_and_never_passed(model, table):
    policy = model.policy(better="higher", cost=COST, budget=300)
    spent = [
        arms.map(COST).sum()
        for arms in (policy.arms, policy.recommend(table[:500]), policy.recommend(table, budget=50))
    ]
    assert all(
        limit - 2 < total <= limit for total, limit in zip(spent, (300, 100, 50), strict=True)
    )
    assert policy.decision.single_arms[1].shares == pytest.approx([0.9, 0.1, 0])


def test_without_differences_everyone_gets_one_arm_as_far_as_the_budget_goes(simulate):
    problem = simulate()
    model = problem.fit(ite_nets.create("ols1"))
    everyone = model.policy(better="higher", cost=1)
    assert set(everyone.arms) == {1}
    assert not everyone.targeting
    assert "treatment = 1 for everyone" in str(everyone)
    policy = model.policy(better="higher", cost=1, budget=100)
    assert not policy.decision.proven
    assert policy.arms.sum() == 100


def test_nobody_is_given_an_arm_that_their_kind_never_gets(simulate):
    problem = simulate(800)
    barred = (problem.X.c > 0.8).to_numpy()
    t, y = problem.t * ~barred, problem.y - problem.t * barred * problem.effect
    probability = ~barred / (1 + np.exp(-0.8 * problem.X.a))
    model = problem.fit(ite_nets.create("ols1"), treatment=t, outcome=y, propensity=probability)
    policy = model.policy(better="higher")
    assert policy.arms.tolist() == (~barred).tolist()
    assert str(policy).startswith(f"Target: treatment = 1 for {(~barred).sum()} rows")


def test_more_budget_never_earns_less_and_the_curve_knows_how_much(model, table):
    curve = model.policy(better="higher", cost=COST).curve()
    assert curve.spend.is_monotonic_increasing and curve.expected_gain.is_monotonic_increasing
    assert (curve.spend.iloc[0], curve.gain.iloc[0]) == (0, 0)
    for point in curve.iloc[[4, 10, -1]].itertuples():
        policy = model.policy(better="higher", cost=COST, budget=point.spend)
        assert policy.expected_gain * len(table) == pytest.approx(point.expected_gain)
        assert point.gain_low < net_gain(table, policy.arms) * len(table) < point.gain_high


def test_terms_by_row_come_from_a_column_or_from_values(model, table):
    priced = table.assign(price=np.where(table.noise > 0, 1.0, 20.0))
    named = model.policy(better="higher", cost={"call": "price", "mail": 9}, X=priced)
    called = (table.Region == "North") & (table.noise > 0)
    assert (named.arms == "call").equals(called)
    assert named.gain.low < 5 * called.mean() < named.gain.high
    assert (named.recommend(priced.assign(price=1)) == "call").equals(table.Region == "North")
    given = model.policy(better="higher", cost={"call": priced.price, "mail": 9})
    assert given.gain == named.gain
    assert given.recommend(table, cost=50).eq("none").all()
    valued = model.policy(better="higher", cost=COST, value=1.0 * (table.noise > 0))
    assert valued.arms[table.noise <= 0].eq("none").all()
    for policy, message in ((named, "no column 'price'"), (given, "Pass cost= again")):
        with pytest.raises(InputError, match=message):
            policy.recommend(table)


def test_a_discount_is_paid_also_to_those_who_would_have_bought_anyway():
    """The effect is 2 for all, and a discount of a fifth eats it above a baseline of 8."""
    rng = np.random.default_rng(0)
    base, t = rng.uniform(0, 16, 1000), rng.integers(2, size=1000)
    y = base + 2 * t + 0.3 * rng.normal(size=1000)
    model = ite_nets.create("ols1").fit(base[:, None], treatment=t, outcome=y)
    policy = model.policy(better="higher", outcome_cost=0.2)
    assert np.mean(policy.arms == (base < 8)) > 0.98
    assert policy.gain.low < np.maximum(2 - 0.2 * (base + 2), 0).mean() < policy.gain.high
    assert model.policy(better="higher", value={0: 1, 1: 0.8}).arms.equals(policy.arms)
    capped = model.policy(better="higher", outcome_cost=0.2, budget=200).arms
    assert (0.2 * (base + 2) * capped).sum() == pytest.approx(200, rel=0.03)


def test_a_send_list_has_one_line_for_each_person(model, table):
    policy = model.policy(better="higher", cost=COST)
    twice = pd.concat([table[:200], table[:100]]).rename_axis("person").reset_index()
    lines = policy.send_list(twice, ids="person")
    assert lines.person.tolist() == table.index[:200].tolist()
    assert lines.recommended_arm.tolist() == policy.recommend(table[:200]).tolist()
    capped = policy.send_list(twice, ids="person", budget=40)
    assert 38 < capped.expected_cost.sum() == capped.recommended_arm.map(COST).sum() <= 40
    assert policy.send_list().recommended_arm.tolist() == policy.arms.tolist()


@pytest.mark.parametrize("single_arm", [None, 1])
def test_no_rule_treats_a_row_against_its_own_interval(model, single_arm):
    """Shrinking, or one arm for all, would give both rows a call. The second's interval says no."""
    level = np.array([0.0, 1, -1]).reshape(1, 3, 1)
    adviser = Adviser(model.analysis_, Shrinkage(level, level, 0.1 + 0 * level, 0 * level[0]))
    effects = np.array([[0, -2.0, -1]] * 2)[..., None]
    margins = np.array([4.0, 1.0]).reshape(2, 1, 1)
    bounds = np.stack([effects - margins, effects + margins], axis=1)[:, :, 1:]
    rows = Predictions(effects, effects, np.full((2, 3), 1 / 3), lambda: bounds)
    free = Utility(np.ones(1), np.zeros(3))
    assert replace(adviser, single_arm=single_arm).payoffs(rows, free).choose().tolist() == [1, 0]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"better": None}, "good or bad"),
        ({"better": "more"}, "higher or lower"),
        ({"cost": -1}, "zero or more"),
        ({"cost": {"call": 1}}, "lacks 'mail'"),
        ({"cost": {"fax": 1}}, "no arm 'fax'"),
        ({"value": 0}, "above 0"),
        ({"value": float("nan")}, "must be a number"),
        ({"value": {"call": 1, "mail": 1}}, "lacks 'none'"),
        ({"cost": "noise"}, "zero or more, in every row"),
        ({"cost": [1, 2]}, "one value for each row"),
        ({"require_proof": "no"}, "true or false"),
        ({"budget": 10}, "needs cost"),
        ({"cost": COST | {"none": 1}, "budget": 10}, "is a total"),
    ],
)
def test_bad_terms_are_named(model, terms, message):
    with pytest.raises(InputError, match=message):
        model.policy(**{"better": "higher"} | terms)


def test_a_loaded_model_decides_alike_and_asks_for_its_rows(model, table, tmp_path):
    policy = model.policy(better="higher", cost=COST, budget=900)
    model.save(tmp_path / "model")
    loaded = ite_nets.load(tmp_path / "model")
    again = loaded.policy(better="higher", cost=COST, budget=900)
    assert (again.value, again.rule) == (policy.value, None)
    assert again.arms.tolist() == policy.arms.tolist()
    assert again.recommend(table).equals(policy.recommend(table))
    assert loaded.policy(better="higher", cost=COST, budget=900, X=table).rule == policy.rule
    partial = loaded.report(tmp_path / "report.html", policy=again)
    assert "as X=" in partial.comparisons[0].omitted["balance"]
    assert partial.contrasts[0].curves
    assert loaded.findings(X=table).to_dict() == model.findings().to_dict()
    for other in (table[::-1], table[:100]):
        with pytest.raises(InputError, match="training rows"):
            loaded.findings(X=other)


def test_attributions_add_up_and_name_the_original_columns(model, table):
    parts = model.attributions(table[:50], arm="call")
    assert list(parts.columns) == ["Region", "income", "noise", "(baseline)"]
    np.testing.assert_allclose(parts.sum(axis=1), model.predict(table[:50], arm="call"), atol=1e-4)
    assert ((parts.Region > 0) == (table.Region[:50] == "North")).all()
    assert [model.importances(arm=arm).index[0] for arm in COST] == ["Region", "income"]
