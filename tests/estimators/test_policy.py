"""Policies and explanations of a fitted model."""

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets import InputError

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
    harmful = model.policy(better="lower", cost=COST)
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
    assert set(model.policy(better="higher", cost=1).arms) == {1}
    policy = model.policy(better="higher", cost=1, budget=100)
    assert not policy.targeting
    assert policy.arms.sum() == 100


def test_nobody_is_given_an_arm_that_their_kind_never_gets(simulate):
    problem = simulate(800)
    barred = (problem.X.c > 0.8).to_numpy()
    t, y = problem.t * ~barred, problem.y - problem.t * barred * problem.effect
    probability = ~barred / (1 + np.exp(-0.8 * problem.X.a))
    model = problem.fit(ite_nets.create("ols1"), treatment=t, outcome=y, propensity=probability)
    assert model.policy(better="higher").arms.tolist() == (~barred).tolist()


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
