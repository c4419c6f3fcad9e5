"""Policies, reports and the choice of columns on the command line."""

import html
import json
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import ite_nets
from ite_nets.cli import main
from ite_nets.experiments import table_run

ROOT = Path(__file__).parents[2]
FIRST, NEXT = (ROOT / "examples" / f"{name}.csv" for name in ("campaign", "campaign_next"))
ROLES = [
    "data.treatment=group",
    "data.outcome=spend",
    "data.features=[age, member,days_since_purchase]",
]
TRAIN = ["train", "model=ols2", f"data.path={FIRST}", *ROLES]
POLICY = ["policy.better=higher", "policy.value=0.5", "policy.cost=[email:2]"]


def results(folder, model="ols2"):
    return json.loads(Path(folder, "metrics.json").read_text())["models"][model]


def report(folder):
    return Path(folder, "report.html").read_text(encoding="utf-8")


def emailed(folder):
    return pd.read_csv(Path(folder, "effects.csv")).recommended_arm == "email"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert main([*TRAIN, *POLICY, f"out={folder}"]) == 0
    return folder


def test_a_run_recommends_arms_and_the_report_repeats_it(run, command):
    table, effects = pd.read_csv(FIRST), pd.read_csv(run / "effects.csv")
    clear = (effects.effect - 4).abs() > 1
    assert emailed(run)[clear].equals(effects.effect[clear] > 4)
    assert (pd.read_csv(run / "send_list.csv").recommended_arm == "email").equals(emailed(run))
    assert "Spend against gain" in report(run)
    assert emailed(run)[table.member == "yes"].all()
    assert effects.effect.between(effects.effect_low, effects.effect_high).all()
    assert results(run)["heterogeneity"]["p_value"] < 0.001
    assert results(run)["policy"]["targeting"]
    words = shlex.split(html.unescape(re.search("<pre>(.*)</pre>", report(run))[1]))
    printed = command(*words[1:], "out=again")
    assert "Target: " in printed and "If member is yes: email" in printed
    assert report("again") == report(run)


def test_other_terms_need_no_training(run, command):
    shutil.copytree(run, "copy")
    saved = Path("copy/models/ols2/1.safetensors")
    before = saved.stat().st_mtime_ns
    command(*TRAIN, *POLICY, "policy.budget=200", "out=copy")
    assert (emailed("copy").sum(), saved.stat().st_mtime_ns) == (100, before)
    assert "not available" not in report("copy")
    command("evaluate", f"run={run}", "out=again")
    assert results("again").items() <= results(run).items()
    assert "No targeting" in command("evaluate", f"run={run}", "policy.better=lower")


def test_new_rows_share_one_budget_across_chunks(run, command, monkeypatch):
    monkeypatch.setattr("ite_nets.experiments.table_results.MAX_LINES_AT_ONCE", 64)
    pd.read_csv(NEXT).drop(columns="spend").sort_values("member").to_csv("new.csv", index=False)
    scoring = ["evaluate", f"run={run}", "data.path=new.csv"]
    command(*scoring, "out=free")
    effect = pd.read_csv("free/effects.csv").effect
    policy = ite_nets.load(run / "models/ols2/1.safetensors").policy("higher", value=0.5, cost=2)
    new = pd.read_csv("new.csv")
    assert emailed("free").equals(policy.recommend(new) == "email")
    command(*scoring, "policy.budget=60", "out=capped")
    assert emailed("capped").sum() == 30
    assert emailed("capped").equals(policy.recommend(new, budget=60) == "email")
    assert effect[emailed("capped")].min() >= effect[~emailed("capped")].max()


def test_a_cost_may_be_a_column_that_is_no_feature(command):
    for name, path in (("old", FIRST), ("new", NEXT)):
        table = pd.read_csv(path)[:400]
        table.assign(price=99 * (table.index % 2)).to_csv(f"{name}.csv", index=False)
    words = ["model=ols2", "data.path=old.csv", *ROLES, *POLICY[:2], "policy.cost=price"]
    command("train", *words, "out=run")
    pd.read_csv("new.csv").drop(columns="spend").to_csv("new.csv", index=False)
    command("evaluate", "run=run", "data.path=new.csv", "out=scored")
    for name, folder in (("old", "run"), ("new", "scored")):
        table = pd.read_csv(f"{name}.csv")
        members = table.member == "yes"
        assert emailed(folder)[members].equals(table.price[members] == 0)
    assert len(pd.read_csv("scored/send_list.csv")) == 400


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["policy.cost=1"], "policy.better=higher or"),
        (["policy.better=up"], "policy.better=higher or"),
        (["policy.price=1"], "policy.cost"),
        (["policy.better=lower", "policy.cost=cheap"], "must be a number"),
        (["policy.better=lower", "policy.cost=[sms:1]"], "no arm 'sms'"),
        (["policy.better=lower", "policy.budget=5"], "needs cost"),
        (["adjust=magic"], "magic"),
    ],
)
def test_bad_terms_stop_the_run_before_it_starts(command, tmp_path, words, message):
    assert message in command(*TRAIN, *words, code=2)
    assert not list(tmp_path.iterdir())


def test_an_impossible_policy_or_report_loses_nothing_else(command, monkeypatch):
    pd.read_csv(FIRST)[:16].to_csv("few.csv", index=False)
    words = ["train", "model=ols2,ols1", "data.path=few.csv", *ROLES, *POLICY, "out=run"]
    assert "No policy is possible" in command(*words)
    assert pd.read_csv("run/effects.csv").recommended_arm.isna().all()
    assert "No recommendation is possible" in report("run")
    assert "The models compared" in report("run")
    monkeypatch.setattr(table_run, "write_report", lambda *_: 1 / 0)
    assert "The run is saved" in command(*words)


def test_adjust_goes_in_front_of_any_model(command):
    printed = command(*TRAIN, "adjust=true", *POLICY, "out=run")
    assert "member" in results("run")["adjustment"]["columns"]
    assert "Target: " in printed
    assert "Which columns were adjusted for" in report("run")
    assert "not available" not in report("run")
    command("evaluate", "run=run", f"data.path={NEXT}", "out=scored")
    assert emailed("scored").any()
    assert "adjust is" in command(*TRAIN, "out=run", code=2)


def test_a_given_graph_serves_the_default_model_and_a_benchmark_takes_a_search(command):
    Path("graph.txt").write_text("member -> spend\ngroup -> spend\nage -> group")
    words = [TRAIN[0], *TRAIN[2:], "recipe.steps=100", "adjust=graph.txt", "out=run"]
    assert "age: Dropped" in command(*words)
    assert pd.read_csv("run/effects.csv").effect_low.notna().all()
    assert "Resuming" in command(*words)
    words = ["model=tarnet", "recipe.steps=30", "data.realizations=101", "adjust.resamples=0"]
    command("train", *words, "adjust.before=all", "out=benchmark")
    assert "Which columns were adjusted for" in report("benchmark")


def test_a_run_of_the_last_release_resumes(command):
    shutil.copytree(ROOT / "tests/format_1/run", "old")
    models = "model=ace,x_learner,causal_forest,hsic_nnm"
    options = "model.trees=4 model.learner=lightgbm model.effect_learner=linear"
    recipe = "recipe.steps=60 recipe.folds=2 recipe.encoder_widths=[4] recipe.head_widths=[2]"
    words = [models, "data.realizations=101", *options.split(), *recipe.split(), "out=old"]
    assert "Resuming" in command("train", *words)
    assert "One repeat cannot tell" in report("old")


def test_benchmarks_and_experiments_get_a_report(command):
    words = ["model=ols2,ols1", "data=ihdp", "data.realizations=101-103"]
    command("train", *words, "out=run")
    assert "ols2 leads" in report("run")
    assert "ols1 is better in 0 of 3 repeats" in report("run")
    command("train", "experiment=ace_table", *words, "out=study")
    assert "data:image/png" in report("study")
    assert "data=table" in command("train", *words, "policy.better=higher", code=2)
