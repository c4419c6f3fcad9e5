"""A user's estimator, written outside the package, gets the whole product."""

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets import InputError
from ite_nets.registry import Registry


class LineForEachArm(ite_nets.Estimator):
    def __init__(self, *, seed=0):
        self.seed = seed

    def fit_study(self, study):
        design = np.column_stack([np.ones(len(study)), study.x])
        arms = [study.arm == arm for arm in range(study.arms)]
        self.slopes_ = np.array([np.linalg.lstsq(design[a], study.y[a])[0] for a in arms])

    def expected_outcomes(self, x):
        return (np.column_stack([np.ones(len(x)), x]) @ self.slopes_.T)[..., None]

    def export_state(self):
        return {"slopes": self.slopes_}

    def import_state(self, state, *, trust):
        self.slopes_ = state["slopes"]


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setitem(Registry.added()["estimator"], "line_for_each_arm", LineForEachArm)


def test_it_is_saved_reloaded_and_reported_on(registered, simulate, tmp_path):
    problem = simulate()
    model = problem.fit(ite_nets.create("line_for_each_arm"))
    model.save(tmp_path / "model")
    loaded = ite_nets.load(tmp_path / "model")
    assert problem.error(loaded) < 0.15
    low, high = loaded.predict_interval(problem.X)
    assert np.mean((low < problem.effect) & (problem.effect < high)) > 0.8
    assert np.median(high - low) < 1
    pd.testing.assert_frame_equal(loaded.effects(), model.effects())

    policy = loaded.policy("higher", cost=2, X=problem.X)
    findings = loaded.report(tmp_path / "report.html", policy=policy, X=problem.X)
    assert findings.contrasts[0].average.low < 2 < findings.contrasts[0].average.high
    assert findings.heterogeneity.p_value < 1e-6
    assert np.mean((policy.arms == 1) == (problem.effect > 2)) > 0.9
    assert "LineForEachArm" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_question_that_it_cannot_answer_is_refused(simulate, monkeypatch):
    monkeypatch.setattr(LineForEachArm, "estimands", ("doses",))
    with pytest.raises(InputError, match="cannot estimate effects of arms"):
        simulate().fit(LineForEachArm())


def test_effects_are_what_the_commands_write(command, simulate):
    problem = simulate()
    table = problem.X.assign(t=problem.t, y=problem.y, key=[f"k{row}" for row in range(400)])
    table.to_parquet("rows.parquet")
    data = [
        "data=table",
        "data.path=rows.parquet",
        "data.treatment=t",
        "data.outcome=y",
        "data.id=key",
    ]
    policy_keys = "policy.better=higher", "policy.cost=2"
    command("train", "model=ols2", *data, "data.features=a..c", *policy_keys, "out=run")
    command("evaluate", "run=run", "data.path=rows.parquet", "out=scored")
    model = ite_nets.create("ols2").fit(table, treatment="t", outcome="y", ids="key")
    policy = model.policy("higher", cost=2)
    for folder, X in (("run", None), ("scored", table)):
        written = pd.read_csv(f"{folder}/effects.csv", dtype={"arm": str, "recommended_arm": str})
        returned = model.effects(X, policy=policy)
        pd.testing.assert_frame_equal(returned, written, check_dtype=False, atol=1e-4)
        assert written.out_of_fold.all() == (X is None)
