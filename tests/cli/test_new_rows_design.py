"""A new file's average effects respect its design, as those of a training file do."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ite_nets.cli import main

ROLES = ["data.treatment=t", "data.outcome=y", "data.features=[x,shop]"]


def people(rows, seed):
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=rows), rng.integers(2, size=rows)
    shop = rng.choice(list("abcdefghijkl"), rows)
    return pd.DataFrame({"x": x, "shop": shop, "t": t, "y": x + t + rng.normal(size=rows)})


def visits():
    """Four nearly equal rows for each of 200 people, who are in every chunk of the file."""
    table = pd.concat([people(200, seed=1).assign(ref=[f"P{n}" for n in range(200)])] * 4)
    noise = 0.01 * np.random.default_rng(2).normal(size=(2, 800))
    return table.assign(x=table.x + noise[0], y=table.y + noise[1])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("design")
    people(300, seed=0).to_csv(folder / "old.csv", index=False)
    words = ["model=ols2", f"data.path={folder / 'old.csv'}", *ROLES, f"out={folder / 'run'}"]
    assert main(["train", *words]) == 0
    return folder / "run"


@pytest.fixture
def score(run, command, monkeypatch):
    monkeypatch.setattr("ite_nets.experiments.table_results.MAX_LINES_AT_ONCE", 256)

    def evaluate(table, out, *words):
        table.to_csv(f"{out}.csv", index=False)
        printed = command("evaluate", f"run={run}", f"data.path={out}.csv", f"out={out}", *words)
        assert pd.read_csv(f"{out}/effects.csv").effect.count() == len(table)
        results = json.loads(Path(out, "metrics.json").read_text())["models"]["ols2"]
        return results.get("average_effect", {}).get("1"), printed

    return evaluate


def test_an_id_or_a_person_that_repeats_makes_clusters(score):
    declared, _ = score(visits(), "declared", "data.clusters=ref")
    assert declared["se"] == pytest.approx(2 / 200**0.5, rel=0.3)
    by_id, printed = score(visits(), "by_id", "data.id=ref")
    assert "'ref' repeats, so the rows of each of its 200 values share a cluster" in printed
    by_name, _ = score(visits().rename(columns={"ref": "customer_id"}), "by_name")
    assert by_id == by_name == declared


def test_exact_copies_add_no_precision(score):
    average, printed = score(pd.concat([people(200, seed=1)] * 4), "copies")
    assert "600 rows are exact copies" in printed
    assert average["se"] == pytest.approx(2 / 200**0.5, rel=0.3)


def test_a_contradicted_design_stops_only_the_evaluation(score):
    table = people(400, seed=1)
    average, printed = score(table, "mismatch", "data.propensity=0.2")
    assert average is None
    assert "which chance cannot explain" in printed
    average, printed = score(table.assign(t=1 * (table.shop < "g")), "by_shop")
    assert average is None
    assert "Were whole groups assigned?" in printed


def test_a_run_saved_before_strata_counts_and_recode_still_serves(command):
    with tarfile.open(Path(__file__).parents[1] / "format_2/every_kind.tar.xz") as tar:
        wanted = [member for member in tar if member.name.startswith(("run", "table.csv"))]
        tar.extractall(members=wanted, filter="data")
    assert "strata" not in Path("run/config.yaml").read_text()
    effects = pd.read_csv("run/effects.csv").effect
    pd.read_csv("table.csv").assign(block=effects.index % 3).to_csv("new.csv", index=False)

    command("evaluate", "run=run")
    printed = command("evaluate", "run=run", "data.path=new.csv", "data.strata=block", "out=new")
    assert "Average effect on 'y'" in printed
    command("train", "init=run", "data.path=new.csv", "recipe.steps=10", "out=tuned")
    assert pd.read_csv("tuned/effects.csv").effect.count() == len(effects)
    words = ["data.path=table.csv", "data.treatment=t", "data.outcome=y", "data.features=all"]
    assert "Resuming" in command("train", *words, "model.steps=30", "model.folds=2", "out=run")
    np.testing.assert_allclose(pd.read_csv("run/effects.csv").effect, effects, rtol=1e-4)
