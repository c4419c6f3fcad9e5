"""Comparisons and grids on a real Ray cluster on loopback."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ite_nets.training.cluster import connect

pytest.importorskip("ray")

SMALL = "recipe.steps=40", "recipe.folds=2", "data.realizations=1-4"
FRAGILE = '''
import os
from pathlib import Path
import numpy as np
import ite_nets

@ite_nets.register_estimator("fragile")
class Fragile(ite_nets.Estimator):
    """Notes each fit, and kills its process in the third."""

    def __init__(self, seed=0):
        self.seed = seed

    def fit_study(self, study):
        log = Path(LOG)
        with log.open("a") as file:
            print(study.y[0], file=file)
        if len(log.read_text().split()) >= 3 and not log.with_suffix(".died").exists():
            log.with_suffix(".died").write_text(str(study.y[0]))
            os.kill(os.getpid(), 9)
        self.means_ = np.bincount(study.arm, study.y) / np.bincount(study.arm)

    def expected_outcomes(self, x):
        return np.tile(self.means_[:, None], (len(x), 1, 1))
'''


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with connect("local") as started:
        yield started


def errors(folder):
    models = json.loads(Path(folder, "metrics.json").read_text())["models"]
    return {name: found["out"]["sqrt_pehe"]["values"] for name, found in models.items()}


def test_a_comparison_with_a_grid_agrees_with_one_process(command):
    words = "train", "model=tarnet,ols2,knn", *SMALL, "grid.neighbors=[1,5]"
    command(*words, "out=here")
    command(*words, "out=there", "trainer.ray=local")
    for name, values in errors("here").items():
        np.testing.assert_allclose(errors("there")[name], values, rtol=1e-3)
    assert any(Path("there/tensorboard/tarnet/curved").iterdir())
    assert "Resuming" in command(*words, "out=there")


def test_a_table_gets_the_same_effects(command, simulate):
    problem = simulate(200)
    problem.X.assign(t=problem.t, y=problem.y).to_csv("rows.csv", index=False)
    roles = "data.path=rows.csv", "data.treatment=t", "data.outcome=y", "data.features=all"
    for out, more in (("here", ()), ("there", ("trainer.ray=local",))):
        command("train", "model=auto", *SMALL[:2], *roles, f"out={out}", *more)
    here, there = (pd.read_csv(f"{out}/effects.csv").effect for out in ("here", "there"))
    np.testing.assert_allclose(there, here, atol=1e-3)


def test_a_killed_worker_costs_only_the_fit_that_it_was_on(command, tmp_path):
    log = tmp_path / "fits.txt"
    Path("fragile.py").write_text(FRAGILE.replace("LOG", repr(str(log))))
    command(
        "train", "plugins=fragile.py", "model=fragile", SMALL[2], "out=run", "trainer.ray=local"
    )
    fits, interrupted = log.read_text().split(), log.with_suffix(".died").read_text()
    assert len(errors("run")["fragile"]) == len(set(fits)) == 4
    assert fits.count(interrupted) == 2
    assert all(fits.count(fit) == 1 for fit in fits[:2])


def test_bad_hardware_settings_are_refused(command):
    assert "above 0" in command("train", "trainer.devices=0", code=2)
    assert "not both" in command("train", "trainer.devices=2", "trainer.ray=local", code=2)
