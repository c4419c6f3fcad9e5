"""The survey's experiments from the command line, at a tiny scale."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets.catalog import ESTIMATORS
from ite_nets.data import scm
from ite_nets.experiments.plans import plan_survey
from ite_nets.experiments.survey import run, surrogates
from ite_nets.experiments.survey.repeat import (
    BenchmarkSplits,
    RepeatScorer,
    TableSplits,
    protocol_models,
)
from ite_nets.models import adjusted
from ite_nets.models.baselines.linear import OLS2

ROOT = Path(__file__).parents[2]
SMALL = ["data.rows=300", "data.variables=6", "data.edge_probability=0.5", "data.mediators=1"]
SYNTHETIC = ["train", "experiment=survey_synthetic", *SMALL]
QUICK = [*SYNTHETIC, "model=ols2,ols1", "scale=3"]


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    monkeypatch.setattr(run, "cpu_count", lambda: 1)


def scores(folder):
    return pd.read_csv(Path(folder, "scores.csv")).set_index(["method", "repeat"])


def test_every_model_is_scored_after_one_search(command, monkeypatch):
    searches, choose = [], adjusted.choose_columns

    def counting(study, schema, settings, seed):
        searches.append((len(study), settings.graph is None))
        return choose(study, schema, settings, seed)

    monkeypatch.setattr(adjusted, "choose_columns", counting)
    printed = command(*SYNTHETIC, "scale=1", "recipe.steps=10", "model.trees=4", "out=run")
    assert searches == [(240, True), (240, False)]
    assert scores("run").sqrt_pehe.count() == 17
    assert "No fit failed" in printed
    for text in (printed, Path("run/results.md").read_text(), Path("run/report.html").read_text()):
        assert all(f"Table {number}." in text for number in (2, 3, 4, 5))
    assert Path("run/figure.png").exists()


@pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")
def test_scores_are_those_of_the_public_models(command):
    command(*QUICK, "out=run")
    setting = {"rows": 300, "variables": 6, "edge_probability": 0.5, "mediators": 1}
    for repeat in scm.load(realizations=[1, 2, 3], **setting).repeats:
        train, test = repeat.train, repeat.test
        for name, adjust in {
            "ols2": None,
            "ols2+learned": True,
            "ols2+known": repeat.graph,
        }.items():
            model = ite_nets.create("ols2", adjust=adjust)
            model.fit(train.features, treatment=train.treatment, outcome=train.outcome)
            error = np.sqrt(np.mean((model.predict(test.features) - test.truth.effect) ** 2))
            assert scores("run").sqrt_pehe[name, repeat.number] == pytest.approx(error, rel=1e-4)


def test_an_interrupted_run_goes_on_to_the_same_results(command, monkeypatch):
    command(*QUICK, "out=whole")
    played, play = [], RepeatScorer.record

    def interrupted_once(scorer, number):
        played.append(number)
        if played == [1, 2]:
            raise KeyboardInterrupt
        return play(scorer, number)

    monkeypatch.setattr(RepeatScorer, "record", interrupted_once)
    assert "To resume" in command(*QUICK, "out=run", code=130)
    with Path("run/repeats.jsonl").open("a") as journal:
        journal.write('{"data":"scm","repeat":2,"sett')
    assert "Resuming" in command(*QUICK, "out=run")
    assert played == [1, 2, 2, 3]
    for name in ("scores.csv", "results.md"):
        assert Path("run", name).read_text() == Path("whole", name).read_text()
    for change in ("seed=1", "data.modifiers=0", "learned=none", "adjust.penalty=1"):
        assert "holds another run" in command(*QUICK, change, "out=run", code=2)


class Fragile(OLS2):
    def fit_study(self, study):
        if study.y[0] > study.y[1]:
            raise FloatingPointError("It broke.")
        super().fit_study(study)


def test_a_failure_is_counted(command, monkeypatch):
    monkeypatch.setitem(ESTIMATORS._own, "fragile", Fragile)
    words = [*SYNTHETIC, "learned=none", "out=run"]
    printed = command(*words, "model=ols2,fragile", "scale=5")
    failures = pd.read_csv("run/failures.csv")
    assert 0 < len(failures) < 5
    assert f"fragile failed on {len(failures)} of 5 repeats" in printed
    assert set(failures.reason) == {"This failed unexpectedly (FloatingPointError: It broke.)."}
    counts = pd.read_csv("run/rmse.csv").set_index(["column", "row"]).repeats["all"]
    assert (counts["ols2"], counts["fragile"]) == (5, 5 - len(failures))

    # A run with nothing to show says why, and leaves its folder to the corrected command.
    hopeless = [*SYNTHETIC, f"data.realizations={failures.repeat[0]}", "out=none"]
    assert "It broke" in command(*hopeless, "model=fragile", code=2)
    command(*hopeless, "model=ols2")


def test_every_metric_tells_a_poor_model_from_a_good_one(command):
    words = ["data=scm", "data.variables=4", "data.edge_probability=0.5", "data.rows=1500"]
    words += ["data.mediators=0", "data.modifiers=1", "data.noise_scale=0.5", "learned=none"]
    command(
        "train", "experiment=survey_metrics", "model=ols2,zero_effect", "scale=1", *words, "out=r"
    )
    correlations = pd.read_csv("r/correlations.csv").query("column == 'scm'").set_index("row")
    assert "auto_r_loss" in correlations.index
    assert correlations["mean"].tolist() == [1] * 6


def test_tau_risk_is_the_papers_and_its_nuisances_never_see_test_outcomes():
    (series,) = plan_survey({"experiment": "survey_ihdp", "data.realizations": "101"}).series
    split = BenchmarkSplits(series).split(101)
    # A constant training outcome fixes m(x), and a known propensity e(x).
    train = replace(split.train.study, y=np.full(len(split.train.study), 2.0))
    test = replace(split.test, propensity=np.tile([0.75, 0.25], (len(split.test), 1)))
    effects = np.zeros((len(test), 2, 1))
    effects[:, 1] = 4
    risk = surrogates.regression_surrogates(train, test, series)(effects)["tau_risk"]
    assert risk == pytest.approx(np.mean((test.y - 2 - (test.arm - 0.25) * 4) ** 2), rel=1e-5)


def test_ihdp_is_ranked_both_ways(command):
    words = ["model=zero_effect,ols2", "data.realizations=101-102", "learned=none", "out=run"]
    command("train", "experiment=survey_ihdp", *words)
    ranks = pd.read_csv("run/ranks.csv").set_index(["row", "column"])["mean"]
    assert ranks["ols2"].to_dict() == {"ihdp RMSE": 1, "ihdp tau-risk": 1}


def test_a_table_with_three_arms_gaps_and_clusters(command):
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=300), rng.integers(3, size=300)
    y = np.where(np.arange(300) < 20, np.nan, x + 3 * arm + rng.normal(size=300))
    pd.DataFrame({"x": x, "arm": arm, "y": y, "site": np.arange(300) // 6}).to_csv("t.csv")
    words = {"experiment": "survey_ihdp", "data.path": "t.csv", "data.features": "[x]"}
    words |= {"data.treatment": "arm", "data.outcome": "y", "data.clusters": "site"}
    splits = TableSplits(plan_survey(words).series[0])
    folds = [splits.split(number) for number in range(1, 6)]
    assert sorted(np.concatenate([fold.test.y for fold in folds])) == pytest.approx(sorted(y[20:]))
    assert all(not set(f.test.clusters) & set(f.train.study.clusters) for f in folds)

    words = ["train", *map("=".join, words.items()), "model=zero_effect,causal_tree,t_learner"]
    words += ["model.learner=linear", "scale=1"]
    assert "'z'" in command(*words, "adjust.before=[z]", "out=run", code=2)
    command(*words, "out=run")
    risks = scores("run").tau_risk.droplevel("repeat")
    assert risks.count() == 6
    assert risks[["causal_tree", "t_learner", "t_learner+learned"]].max() < risks["zero_effect"] / 2
    assert "RMSE" not in Path("run/results.md").read_text()


def test_the_protocols_options_yield_to_the_users():
    def models(**words):
        words = {key.replace("__", "."): text for key, text in words.items()}
        return protocol_models(plan_survey(words).series[0], "cpu")

    assert models(experiment="survey_synthetic")["x_learner"].effect_learner == "linear"
    assert models(experiment="survey_ihdp")["dr_learner"].learner == "forest"
    changed = models(experiment="survey_ihdp", model__learner="lightgbm", recipe__steps="7")
    assert changed["s_learner"].learner == "lightgbm"
    assert changed["tarnet"].resolved_recipe().base["steps"] == 7
    assert models(experiment="survey_ihdp", recipe="paper")["bnn"].settings is None
    models(experiment="survey_ihdp", model="auto,tarnet")


def test_the_papers_scale():
    series = plan_survey({"experiment": "survey_metrics", "scale": "paper"}).series
    assert [len(each.numbers) for each in series] == [11_000, 1_000]
    assert series[0].config.data.options["rows"] == 10_000


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("scal=3", "scale"),
        ("scale=0", "paper"),
        ("learned=forest", "causal_forest"),
        ("data=jobs", "scm"),
        ("data.row=3", "data.rows"),
        ("data.mediators=-1", "data.mediators must be"),
        ("model.lerner=linear", "model.learner"),
        ("policy.better=higher", "no effect"),
        ("adjust=a -> t -> y", "graph of its own"),
    ],
)
def test_bad_words_are_refused_before_any_work(command, word, expected):
    assert expected in command("train", "experiment=survey_synthetic", word, "out=run", code=2)
    assert not Path("run").exists()


def test_a_typo_is_refused_without_heavy_imports():
    code = (
        "import json, sys; from ite_nets.cli import main;"
        "code = main(['train', 'experiment=survey_synthetic', 'scal=3']);"
        "print(json.dumps([code, sorted({'torch', 'pandas', 'sklearn'} & set(sys.modules))]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT)
    assert json.loads(printed) == [2, []]
