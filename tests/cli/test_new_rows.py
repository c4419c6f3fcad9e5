"""What evaluate.py says of a new file is about that file, and agrees with Python."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets.cli import main

WORDS = [
    *("model=ols2", "data.treatment=t", "data.outcome=y", "data.compare=old"),
    *("policy.better=higher", "policy.cost=1"),
]


def trial(rows, seed, slope=1, mean=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(mean, size=rows)
    t = rng.integers(2, size=rows)
    y = t * (1 + slope * x) + 0.5 * rng.normal(size=rows)
    return pd.DataFrame({"x": x, "old": -x, "t": t, "y": y})


def results(folder):
    return json.loads(Path(folder, "metrics.json").read_text())["models"]["ols2"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cycle")
    trial(500, seed=0).to_csv(folder / "old.csv", index=False)
    words = [*WORDS, f"data.path={folder / 'old.csv'}", "data.features=all"]
    assert main(["train", *words, f"out={folder / 'run'}"]) == 0
    return folder / "run"


@pytest.fixture
def score(run, command, monkeypatch):
    monkeypatch.setattr("ite_nets.experiments.table_results.MAX_LINES_AT_ONCE", 256)

    def evaluate(table, *words):
        table.to_csv("new.csv", index=False)
        printed = command("evaluate", f"run={run}", "data.path=new.csv", "out=new", *words)
        return results("new"), printed

    return evaluate


def test_the_other_scores_are_compared_and_are_no_feature(run, command):
    assert ite_nets.load(run / "models/ols2/1.safetensors").schema_.columns.required == ["x"]
    lead = results(run)["comparison"]["by_arm"]["1"]["qini"]["difference"]
    assert lead["low"] < 1 / np.pi**0.5 < lead["high"]
    words = [*WORDS, f"data.path={run.parent / 'old.csv'}", "data.features=[x,old]"]
    assert "cannot be a feature" in command("train", *words, code=2)


def test_a_policy_that_loses_on_the_new_file_is_said_to(run, score):
    table = trial(600, seed=1, slope=-1)
    found, printed = score(table, "policy.budget=150")
    assert "The policy loses on these rows." in printed
    assert "theirs is the better order" in printed
    assert not any(line in printed for line in results(run)["policy"]["summary"])
    treated = pd.read_csv("new/effects.csv").recommended_arm == 1
    gain = found["policy"]["backtest"]["gain"]
    assert treated.sum() == 150 and gain["low"] < -table.x[treated].sum() / 600 < gain["high"]

    model = ite_nets.load(run / "models/ols2/1.safetensors")
    policy = model.policy("higher", cost=1)
    roles = {"treatment": "t", "outcome": "y", "budget": 150}
    assert asdict(policy.backtest(table, **roles).gain) == pytest.approx(gain)
    profit = found["comparison"]["by_arm"]["1"]["profit"]["difference"]
    compared = model.compare("old", X=table, policy=policy, **roles)
    assert asdict(compared.profit.difference) == pytest.approx(profit)


def test_costs_by_row_come_from_the_new_file(score):
    table = trial(600, seed=1).assign(price=np.tile([0, 9], 300))
    found, _ = score(table, "policy.cost=price")
    treated = pd.read_csv("new/effects.csv").recommended_arm == 1
    assert treated[::2].mean() > 0.7 and not treated[1::2].any()
    gain = found["policy"]["backtest"]["gain"]
    assert gain["low"] < (treated * (1 + table.x)).mean() < gain["high"] < gain["low"] + 0.3


def test_without_outcomes_the_gain_is_expected_of_these_rows_and_drift_is_told(score):
    table = trial(600, seed=1, mean=1)[["x"]]
    found, printed = score(table)
    assert found["policy"]["expected_total"] == pytest.approx(table.x.clip(0).sum(), rel=0.1)
    assert found["policy"]["backtest"] is None
    assert [each["kind"] for each in found["concerns"]] == ["drift", "drift"]
    assert found["verdict"] == "caution"
    assert all(each["message"] in printed for each in found["concerns"])
    assert found["drift"][0]["shift"] == pytest.approx(1, abs=0.15)
