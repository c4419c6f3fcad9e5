"""Fresh seeded fits give the numbers in `pinned_fits.json`, so moving code can be shown harmless.

After a change that is meant to move them, write them again and review the difference:

    ITE_NETS_REWRITE_PINS=1 python -m pytest -n0 tests/test_pinned_fits.py
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import ite_nets
from tests.freeze_format import FEATURES, GRAPH, ask, fit, model_names, smallest, table

PINS = Path(__file__).with_name("pinned_fits.json")
REWRITE = os.environ.get("ITE_NETS_REWRITE_PINS") == "1"
EVERYTHING = ("predict", "interval", "average", "statistic", "policy_value")
TOLERANCE = 1e-3
"""Relative, and absolute near zero; effects here are about 1. Rounding differs between CPUs."""
LOOSER = {"blr": 2e-2}
"""Its effect moves by 0.5% under another CPU's instructions."""

pytestmark = pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")

ROWS = table()
DESIGNED = ROWS.assign(site=np.arange(len(ROWS)) % 4, people=1 + np.arange(len(ROWS)) % 3)
CASES = {
    "auto_default_budget": lambda: fit(ite_nets.create("auto", device="cpu"), table(400)),
    "auto_three_arms_binary": lambda: fit(on_cpu("auto"), ROWS, "arm", "bought_by_arm"),
    "auto_finetuned": lambda: fit(fit(on_cpu("auto"), ROWS), table(120, 1), method="finetune"),
    "auto_strata": lambda: fit(on_cpu("auto"), DESIGNED, strata="site"),
    "auto_counts": lambda: fit(on_cpu("auto"), DESIGNED, outcome="bought", counts="people"),
    "tuned": lambda: fit(on_cpu("tarnet", grid={"head_decay": [1.0, 30.0]}), ROWS),
    "adjusted_given": lambda: fit(on_cpu("ols2", adjust=GRAPH), ROWS),
    "adjusted_learned": lambda: fit(on_cpu("auto", adjust=True), ROWS),
}
ASKED_EVERYTHING = {"auto", "ace", "x_learner", *CASES}
NAMES = [*model_names(), *CASES]


def on_cpu(name, **options):
    return smallest(name, seed=7, device="cpu", **options)


def answers(name):
    model = CASES[name]() if name in CASES else fit(on_cpu(name), ROWS)
    rows, arm = table(6, seed=2)[FEATURES], "email" if name == "auto_three_arms_binary" else None
    questions = EVERYTHING if name in ASKED_EVERYTHING else ["predict"]
    return {question: ask(model, question, rows, arm) for question in questions}


def rewrite(name, found):
    assert "PYTEST_XDIST_WORKER" not in os.environ, "Rewrite the pins with -n0."
    pins = json.loads(PINS.read_text()) if PINS.exists() else {}
    pins[name] = {question: answer.round(6).tolist() for question, answer in found.items()}
    lines = [f'"{each}": {json.dumps(pins[each])}' for each in NAMES if each in pins]
    PINS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


@pytest.mark.parametrize("name", NAMES)
def test_a_seeded_fit_gives_its_pinned_numbers(name):
    found = answers(name)
    if REWRITE:
        rewrite(name, found)
    pinned = json.loads(PINS.read_text()).get(name, {})
    assert pinned.keys() == found.keys(), "Pin it with ITE_NETS_REWRITE_PINS=1."
    tolerance = LOOSER.get(name, TOLERANCE)
    for question, answer in found.items():
        assert np.isfinite(answer).all(), question
        np.testing.assert_allclose(answer, pinned[question], tolerance, tolerance, err_msg=question)
