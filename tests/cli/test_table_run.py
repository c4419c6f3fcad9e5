import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets.cli import main
from ite_nets.experiments import table_results

EXAMPLES = Path(__file__).parents[2] / "examples"
FIRST, NEXT = (f"data.path={EXAMPLES / name}.csv" for name in ("campaign", "campaign_next"))
ROLES = ["data=table", "data.treatment=group", "data.outcome=spend", "data.id=customer_id"]
QUICK = ["recipe.steps=200", "recipe.folds=2", "recipe.variants={only: {bins: 4, offset_decay: 1}}"]
DEFAULT = ["train", FIRST, *ROLES, "data.features=age..past_spend", *QUICK]
TRAIN = [*DEFAULT, "model=ace"]
COLUMNS = [
    "arm",
    "effect",
    "effect_low",
    "effect_high",
    "outcome_control",
    "outcome_treated",
    "propensity",
    "poor_overlap",
    "out_of_fold",
]


def read(path):
    return pd.read_csv(path, dtype={"customer_id": str})


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert main([*TRAIN, f"out={folder}"]) == 0
    return folder


def test_effects_keep_the_order_and_ids_and_are_out_of_fold(run):
    table, effects = read(EXAMPLES / "campaign.csv"), read(run / "effects.csv")
    assert list(effects.columns) == ["customer_id", *COLUMNS]
    assert effects.customer_id.equals(table.customer_id)
    assert effects.out_of_fold.equals(table.spend.notna() & table.group.notna())
    truth = 2 + 8 * (table.member == "yes") + 4 * (table.days_since_purchase <= 60)
    assert effects.effect.corr(truth) > 0.7
    average = metrics(run)["models"]["ace"]["average_effect"]["email"]
    assert average["low"] < truth.mean() < average["high"]
    final = ite_nets.load(run / "models/ace/1.safetensors").predict(table)
    assert (np.abs(final - effects.effect)[effects.out_of_fold] > 1e-4).mean() > 0.99


def test_evaluate_and_resuming_give_the_same_again(run, command):
    before = (run / "effects.csv").read_bytes()
    command("evaluate", f"run={run}", "out=again")
    again = metrics("again")["models"]["ace"]
    assert again.items() <= metrics(run)["models"]["ace"].items()
    command(*TRAIN, f"out={run}")
    assert (run / "effects.csv").read_bytes() == before
    assert "its data differs" in command(
        *[NEXT if w == FIRST else w for w in TRAIN], f"out={run}", code=2
    )


def test_people_go_into_tensorboard_only_on_request(run, command):
    assert not list(run.rglob("*.tsv"))
    command(*TRAIN, "trainer.log_rows=true", "out=logged")
    assert list(Path("logged").rglob("tensors.tsv"))


def test_features_must_be_named(command, tmp_path):
    printed = command("train", FIRST, *ROLES, code=2)
    assert "data.features=[age," in printed
    assert not list(tmp_path.iterdir())


def test_new_rows_without_outcomes_are_scored_in_chunks(run, command, monkeypatch):
    monkeypatch.setattr(table_results, "MAX_LINES_AT_ONCE", 64)
    table = read(EXAMPLES / "campaign_next.csv").drop(columns=["group", "spend", "opened"])
    table.loc[:2, "region"], table.loc[0, "customer_id"] = "Moon", "=1+1"
    table.iloc[:, ::-1].to_csv("new (1), é.csv", sep=";", decimal=",", index=False)
    printed = command("evaluate", f"run={run}", "data.path=new (1), é.csv", "out=scored")
    assert "in 3 of the rows" in printed
    effects = read("scored/effects.csv")
    assert effects.customer_id.tolist() == ["'=1+1", *table.customer_id[1:]]
    with pytest.warns(ite_nets.DataWarning):
        expected = ite_nets.load(run / "models/ace/1.safetensors").predict(table)
    np.testing.assert_allclose(effects.effect, expected, atol=1e-3)
    assert metrics("scored")["models"]["ace"].keys() == {"drift", "verdict", "concerns"}


def test_rows_that_come_back_are_scored_but_not_evaluated(run, command):
    old, new = (read(EXAMPLES / f"{name}.csv") for name in ("campaign", "campaign_next"))
    pd.concat([old.dropna(subset=["spend", "group"])[:300], new]).to_csv(
        "refreshed.csv", index=False
    )
    command("evaluate", f"run={run}", "data.path=refreshed.csv", "out=both")
    command("evaluate", f"run={run}", NEXT, "out=new")
    both, fresh = metrics("both"), metrics("new")
    assert both["rows"] == {"scored": 300 + len(new), "trained_on": 300}
    errors = [scores["models"]["ace"]["out"]["factual_rmse"]["mean"] for scores in (both, fresh)]
    assert errors[0] == pytest.approx(errors[1])
    assert fresh["models"]["ace"]["out"]["qini"]["mean"] > 0


def test_a_missing_column_is_named_and_nothing_is_written(run, command):
    read(EXAMPLES / "campaign_next.csv").drop(columns="age").to_csv("less.csv", index=False)
    assert "age" in command("evaluate", f"run={run}", "data.path=less.csv", "out=x", code=2)
    assert not Path("x").exists()
    assert "another run" in command("evaluate", f"run={run}", NEXT, f"out={run}", code=2)


def test_fine_tuning_needs_only_the_new_file_and_leaves_the_source(run, command):
    before = {path: path.read_bytes() for path in run.rglob("*.*") if path.is_file()}
    command("train", f"init={run}", "data=table", NEXT, "out=tuned")
    assert before == {path: path.read_bytes() for path in before}
    assert read("tuned/effects.csv").customer_id.equals(
        read(EXAMPLES / "campaign_next.csv").customer_id
    )
    results = metrics("tuned")["models"]["ace"]
    assert results["refit_candidates"]["only"]["weight"] < 0.7
    assert all(each["rows"] > 100 for each in results["source_comparison"].values())
    assert results["candidates"]["refit"]["weight"] < 0.5
    assert "fine-tuned from" in Path("tuned/report.html").read_text(encoding="utf-8")
    assert "another run" in command("train", f"init={run}", NEXT, f"out={run}", code=2)


def test_a_comparison_over_arms_and_classes_has_a_line_for_each(command):
    rng = np.random.default_rng(0)
    arm = rng.choice(["none", "A, [b]", "2024"], 450)
    result = np.where(rng.random(450) < 0.8, np.where(arm == "2024", "won", "lost"), "open")
    pd.DataFrame({"x": rng.normal(size=450), "1e5": arm, "result": result}).to_parquet("t.parquet")
    roles = ["data.path=t.parquet", "data.treatment=1e5", "data.outcome=result", "data.features=x"]
    printed = command("train", "model=ols2,bcf,tarnet", *roles, *QUICK, "out=run")
    assert "bcf failed" in printed
    effects = pd.read_csv("run/effects.csv")
    assert list(effects.columns[:4]) == ["row", "model", "arm", "class"]
    assert effects.row.tolist() == np.repeat(range(450), 12).tolist()
    means = effects.groupby(["model", "arm", "class"]).effect.mean()
    for model in ("ols2", "tarnet"):
        assert means[model]["2024"].to_dict() == pytest.approx(
            {"lost": -0.8, "open": 0, "won": 0.8}, abs=0.12
        )
        assert means[model]["A, [b]"].abs().max() < 0.12
    average = metrics("run")["models"]["ols2"]["average_effect"]["2024: won"]
    assert average["estimate"] == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize(
    "refresh",
    [
        lambda table: table.assign(customer_id="C" + table.customer_id),
        lambda table: table.drop(columns="customer_id").assign(age=table.age + 1, member="yes"),
    ],
    ids=["new ids", "new values"],
)
def test_refreshed_rows_are_still_recognised(run, command, refresh):
    table = read(EXAMPLES / "campaign.csv").dropna(subset=["spend", "group"])[:200]
    refresh(table).to_csv("refreshed.csv", index=False)
    command("evaluate", f"run={run}", "data.path=refreshed.csv", "out=scored")
    assert metrics("scored")["rows"]["trained_on"] == 200
    assert "out" not in metrics("scored")["models"]["ace"]


def test_lookalike_rows_and_an_absent_arm_leave_the_average_effect_right(command):
    rng = np.random.default_rng(0)
    for name, arms in (("old", ["control", "a", "b"]), ("new", ["control", "b"])):
        visits, arm = rng.integers(0, 9, 1500) ** (1 + (name == "new")), rng.choice(arms, 1500)
        y = (arm == "b") * (visits > 8) * 4 + rng.integers(3, size=1500)
        pd.DataFrame({"visits": visits, "t": arm, "y": y}).to_csv(f"{name}.csv", index=False)
    roles = ["data.treatment=t", "data.outcome=y", "data.features=visits"]
    command("train", "model=ols2", "data.path=old.csv", *roles, "out=run")
    assert "look alike" in command("evaluate", "run=run", "data.path=new.csv", "out=scored")
    [(arm, average)] = metrics("scored")["models"]["ols2"]["average_effect"].items()
    assert (arm, average["estimate"]) == ("b", pytest.approx(4 * np.mean(visits > 8), abs=0.15))


def test_an_unknown_arm_stops_only_the_evaluation(run, command):
    read(EXAMPLES / "campaign_next.csv").assign(group="pending").to_csv("new.csv", index=False)
    assert "no evaluation" in command("evaluate", f"run={run}", "data.path=new.csv", "out=scored")
    assert read("scored/effects.csv").effect.notna().sum() == 400
    assert "fixed by" in command("evaluate", f"run={run}", NEXT, "data.control=email", code=2)


@pytest.mark.parametrize("sign", ["£", "€"])
def test_amounts_in_a_windows_file_are_amounts(run, command, sign):
    table = read(EXAMPLES / "campaign_next.csv").drop(columns="spend")
    table.to_csv("clean.csv", index=False)
    dirty = table.assign(past_spend=table.past_spend.map(f"{sign}{{}}".format, na_action="ignore"))
    dirty.to_csv("signs.csv", index=False, encoding="cp1252")
    dirty.assign(Größe="groß").to_csv("words.csv", index=False, encoding="cp1252")
    for name in ("clean", "signs", "words"):
        command("evaluate", f"run={run}", f"data.path={name}.csv", f"out={name}")
        assert read(f"{name}/effects.csv").equals(read("clean/effects.csv"))
    table.assign(past_spend="lots").to_csv("wrong.csv", index=False)
    assert "no row has one" in command("evaluate", f"run={run}", "data.path=wrong.csv", code=2)


def test_a_refused_run_leaves_its_folder_free(run, command):
    assert "two folds" in command("train", f"init={run}", NEXT, "recipe.folds=1", "out=x", code=2)
    printed = command(*DEFAULT, "model=knn", "grid.neighbors=[1,16]", "out=x")
    assert "knn chose neighbors=16" in printed


def test_a_new_file_may_have_its_own_code_for_a_gap(run, command):
    table = read(EXAMPLES / "campaign_next.csv").drop(columns="spend")
    table.loc[:4, "age"] = np.nan
    table.to_csv("gaps.csv", index=False)
    table.fillna({"age": -99}).to_csv("codes.csv", index=False)
    command("evaluate", f"run={run}", "data.path=gaps.csv", "out=gaps")
    command("evaluate", f"run={run}", "data.path=codes.csv", "data.missing=-99", "out=codes")
    assert read("codes/effects.csv").equals(read("gaps/effects.csv"))
