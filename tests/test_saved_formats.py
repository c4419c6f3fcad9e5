"""Files written in earlier formats must keep opening. Add new ones; never regenerate these."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ite_nets
from tests.freeze_format import ask, open_model

FORMAT_1 = Path(__file__).parent / "format_1"
ARCHIVES = {
    path.parent.name: path for path in sorted(FORMAT_1.parent.glob("format_*/every_kind.tar.xz"))
}
"""Written by `freeze_format.py`."""


def test_a_run_of_format_1_gives_its_scores_again(command):
    command("evaluate", f"run={FORMAT_1 / 'run'}", "out=again")
    then, now = (
        json.loads((folder / "metrics.json").read_text())["models"]
        for folder in (FORMAT_1 / "run", Path("again"))
    )
    for name, scores in then.items():
        expected = scores["out"]["sqrt_pehe"]["mean"]
        assert now[name]["out"]["sqrt_pehe"]["mean"] == pytest.approx(expected, rel=1e-4)


def test_a_model_of_format_1_opens_whole():
    model, rows = ite_nets.load(FORMAT_1 / "table.safetensors"), pd.read_csv(FORMAT_1 / "table.csv")
    np.testing.assert_allclose(model.predict(rows), rows.effect, rtol=1e-4)
    assert model.average_effect().estimate == pytest.approx(rows.average[0])


@pytest.mark.parametrize("name", ["auto", "ct_l"])
def test_a_model_of_format_2_opens_whole(name):
    folder = FORMAT_1.with_name("format_2")
    model, rows = ite_nets.load(folder / f"{name}.safetensors"), pd.read_csv(folder / "rows.csv")
    low, _ = model.predict_interval(rows)
    np.testing.assert_allclose(model.predict(rows), rows[f"{name}_effect"], rtol=1e-4)
    np.testing.assert_allclose(low, rows[f"{name}_low"], atol=1e-3)
    assert model.heterogeneity_test().p_value == pytest.approx(rows[f"{name}_p"][0])
    proven = model.policy("higher", require_proof=True)
    assert proven.value.estimate == pytest.approx(rows[f"{name}_value"][0])
    assert proven.value.low < model.policy("higher").value.estimate < proven.value.high


def frozen_files():
    """`expected.json` comes first in an archive, so that collecting tests unpacks nothing else."""
    for version, archive in ARCHIVES.items():
        with tarfile.open(archive) as tar:
            for name, expected in json.load(tar.extractfile(tar.next())).items():
                yield pytest.param(version, name, expected, id=f"{version}-{Path(name).stem}")


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    for version, archive in ARCHIVES.items():
        with tarfile.open(archive) as tar:
            tar.extractall(folder / version, filter="data")
    return folder


@pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")
@pytest.mark.parametrize(("version", "name", "expected"), list(frozen_files()))
def test_every_kind_gives_its_numbers_also_when_saved_anew(
    version, name, expected, frozen, tmp_path
):
    rows = pd.read_parquet(frozen / version / "rows.parquet")
    # Saved before it is asked anything, as a model that someone only converts.
    old = open_model(frozen / version / name)
    old.save(tmp_path / name)
    for label, model in {"as frozen": old, "saved anew": open_model(tmp_path / name)}.items():
        for question, answer in expected["answers"].items():
            found = ask(model, question, rows, **expected["contrast"])
            message = f"{question}, {label}"
            np.testing.assert_allclose(found, answer, rtol=1e-4, atol=1e-5, err_msg=message)


@pytest.mark.parametrize("version", [version for version in ARCHIVES if version != "format_1"])
def test_a_frozen_table_run_scores_new_rows_as_it_did(version, frozen, command):
    shutil.copytree(frozen / version / "run", "run")
    command("evaluate", "run=run", f"data.path={frozen / version / 'next.csv'}", "out=again")
    then = pd.read_csv(frozen / version / "scored" / "effects.csv")
    # The overlap flag is a judgement that later releases may make more strictly.
    then, now = then.drop(columns="poor_overlap"), pd.read_csv("again/effects.csv")
    pd.testing.assert_frame_equal(now[then.columns], then, rtol=1e-4, atol=1e-5)
