"""Tuning a constant in the code never changes what a saved model answers."""

import importlib
import json
import pkgutil
import re
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ite_nets
from tests.freeze_format import ask

ARCHIVE = Path(__file__).parent / "format_2" / "every_kind.tar.xz"
LAYERS = ("analysis", "auto", "data", "inference", "models", "nn", "nuisance", "training")
EXEMPT = re.compile(
    # The sizes of blocks and caches, which are about speed and memory.
    r"\w*_AT_ONCE|_?BLOCK_(ROWS|CELLS)|\w*BYTES\w*|_ALIGNMENT|CELLS|CELLS_IN_A_UNIT"
    # Facts of the calendar, positions in a tuple, and the file's own version.
    r"|SECONDS_A_DAY|DAYS_A_YEAR|FIRST_ARM|FORMAT_VERSION"
)

pytestmark = pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")


def changed(value):
    """Other numbers of the same kind, or None for what holds no numbers."""
    if isinstance(value, bool):
        return None
    if isinstance(value, int):
        return value + 1 + value // 2
    if isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
        return value * 0.7
    if isinstance(value, tuple | dict) and value:
        items = [changed(each) for each in (value.values() if isinstance(value, dict) else value)]
        if all(item is not None for item in items):
            return dict(zip(value, items, strict=True)) if isinstance(value, dict) else tuple(items)
    return None


def constants():
    for layer in LAYERS:
        package = importlib.import_module(f"ite_nets.{layer}")
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            module = importlib.import_module(found.name)
            for name, value in vars(module).items():
                if name.isupper() and not EXEMPT.fullmatch(name) and changed(value) is not None:
                    yield module, name, changed(value)


def answers(path, rows, contrast):
    model = ite_nets.load(path)
    found = {}
    for question in ("predict", "outcomes", "interval", "propensity"):
        try:
            found[question] = ask(model, question, rows, **contrast)
        except ite_nets.InputError:  # Saved without records.
            return found
    return found | {"overlap": model.poor_overlap(rows, arm=contrast.get("arm"))}


def test_frozen_models_ignore_the_constants(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as tar:
        tar.extractall(tmp_path, filter="data")
    rows = pd.read_parquet(tmp_path / "rows.parquet")
    rows.loc[0, "age"] = 400  # Beyond every clipping limit.
    expected = json.loads((tmp_path / "expected.json").read_text())
    del expected["trigger_tree.safetensors"]
    before = {name: answers(tmp_path / name, rows, expected[name]["contrast"]) for name in expected}
    for module, name, value in list(constants()):
        monkeypatch.setattr(module, name, value)
    for name, then in before.items():
        now = answers(tmp_path / name, rows, expected[name]["contrast"])
        for question, answer in then.items():
            np.testing.assert_allclose(
                now[question], answer, 1e-6, 1e-6, err_msg=f"{name} {question}"
            )


def test_a_new_model_keeps_the_constants_that_it_was_fitted_with(
    quick, simulate, tmp_path, monkeypatch
):
    problem = simulate()
    usual = problem.fit(quick("auto", steps=10)).predict_interval(problem.X)
    with monkeypatch.context() as patch:
        patch.setitem(importlib.import_module("ite_nets.auto.intervals").FACTORS, "constant", 20.0)
        model = problem.fit(quick("auto", steps=10))
        wider = model.predict_interval(problem.X)
        model.save(tmp_path / "model")
    assert (np.diff(wider, axis=0) > np.diff(usual, axis=0)).all()
    np.testing.assert_allclose(ite_nets.load(tmp_path / "model").predict_interval(problem.X), wider)
