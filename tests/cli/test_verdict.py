"""One verdict in the terminal, `metrics.json`, the report and the saved model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import ite_nets

TRAIN = ["train", "model=ols2", "data.path=t.csv", "data.treatment=t", "data.outcome=y", "out=run"]


def results(folder):
    return json.loads(Path(folder, "metrics.json").read_text())["models"]["ols2"]


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    age, t = rng.uniform(40, 60, rows), rng.integers(2, size=rows)
    y = np.maximum(age - 55 + t + rng.normal(size=rows), 0)
    return pd.DataFrame({"age": age, "t": t, "y": y})


def test_every_output_has_the_same_concerns_and_new_rows_get_their_own(command):
    training = table(600)
    training.loc[(training.t == 1) & (training.index % 3 == 0), "y"] = np.nan
    training.loc[0, ["age", "y"]] = 90, np.nan
    training.to_csv("t.csv", index=False)
    printed = command(*TRAIN, "data.features=age", "data.propensity=0.5")
    [concern] = ite_nets.load("run/models/ols2/1.safetensors").concerns(warn=False)
    assert (concern.kind, results("run")["verdict"]) == ("attrition", "caution")
    assert [each["message"] for each in results("run")["concerns"]] == [concern.message]
    assert concern.message in Path("run/report.html").read_text(encoding="utf-8")
    for text in (printed, command("evaluate", "run=run", "out=again")):
        assert f"Can this data say? With caution.\n  {concern.message}" in text
    assert results("again")["concerns"] == results("run")["concerns"]

    new = table(400, seed=1)
    new.loc[:4, "t"] = np.nan
    new.loc[17, "y"] = 1e9
    new.loc[390:, "age"] = 75
    new.to_csv("new.csv", index=False)
    assert "row 17 " in command("evaluate", "run=run", "data.path=new.csv", "out=new")
    assert [(c["kind"], c["rows"]) for c in results("new")["concerns"]] == [("influence", [17])]
    for folder, flagged in (("run", [0]), ("new", list(range(390, 400)))):
        effects = pd.read_csv(f"{folder}/effects.csv")
        assert effects.row[effects.poor_overlap].tolist() == flagged
        assert effects[["outcome_control", "outcome_treated"]].min(axis=None) == 0
        difference = effects.outcome_treated - effects.outcome_control
        np.testing.assert_allclose(difference, effects.effect, atol=1e-4)


def test_the_terminal_gives_the_effect_on_the_treated_where_only_they_have_overlap(command):
    rows = table(1200)
    rows["t"] *= rows.age > 55
    rows["y"] = 2 * rows.t + np.random.default_rng(1).normal(size=1200)
    rows.to_csv("t.csv", index=False)
    printed = command(*TRAIN, "data.features=age")
    treated = results("run")["effect_on_treated"]["1"]
    assert treated["low"] < 2 < treated["high"]
    assert any(line.split()[:2] == ["1", "treated"] for line in printed.splitlines())


def test_counted_rows_get_a_line_each_and_are_evaluated_as_people(command):
    cells = pd.MultiIndex.from_product([[0, 1]] * 3, names=["old", "t", "y"]).to_frame(index=False)
    cells.assign(n=[400, 100, 250, 250, 400, 100, 400, 100]).to_csv("t.csv", index=False)
    command(*TRAIN, "data.features=old", "data.counts=n")
    effects = pd.read_csv("run/effects.csv")
    assert effects.row.tolist() == list(range(8))
    np.testing.assert_allclose(effects.effect, 0.3 * (1 - cells.old), atol=0.05)
    command("evaluate", "run=run", "data.path=t.csv", "out=new")
    for folder in ("run", "new"):
        effect = results(folder)["average_effect"]["1"]
        np.testing.assert_allclose([effect["low"], effect["high"]], [0.113, 0.187], atol=0.005)
