"""The file that may be shared holds nobody's data, and does most things without the private one."""

import json
import shutil
import stat
import sys

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

import ite_nets
from ite_nets import DataWarning, InputError

ROWS = 613
RARE = ["kuru", "progeria"]
pytestmark = pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")


def patients(seed=0, rare=RARE):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"patient": [f"case-{seed}-{row}" for row in range(ROWS)]})
    table["age"] = rng.uniform(20, 80, ROWS)
    table["diagnosis"] = rng.choice(["asthma", "diabetes"], ROWS)
    table.loc[: 3 * len(rare) - 1, "diagnosis"] = np.repeat(rare, 3)
    table["t"] = rng.integers(2, size=ROWS)
    return table.assign(y=table.age / 10 + table.t * table.age / 40 + rng.normal(size=ROWS))


def fit(model, table, method="fit"):
    return getattr(model, method)(table, treatment="t", outcome="y", ids="patient")


def alone(path):
    (folder := path.parent / "shared").mkdir(exist_ok=True)
    return shutil.copy(path, folder)


@pytest.fixture(scope="module", params=["auto", "x_learner"])
def saved(request, quick, tmp_path_factory):
    model = fit(quick(request.param), patients())
    model.save(path := tmp_path_factory.mktemp("saved") / "model.safetensors")
    return model, path


def test_the_file_holds_no_row_no_value_for_each_row_and_no_rare_label(saved):
    _, path = saved
    table, content = patients(), path.read_bytes()
    with safe_open(path, "numpy") as file:
        arrays = [file.get_tensor(name) for name in file.keys()]  # noqa: SIM118
        assert json.loads(file.metadata()["state"])["estimator"]
    assert not any(ROWS in array.shape for array in arrays)
    assert not any(value.tobytes() in content for value in table.y.to_numpy())
    assert not any(word.encode() in content for word in [*RARE, "case-0-"])
    assert b"asthma" in content


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes.")
def test_only_the_owner_can_read_the_private_file(saved):
    _, path = saved
    assert stat.S_IMODE(path.with_name(f"{path.name}.private").stat().st_mode) == 0o600


def test_alone_it_predicts_flags_and_reports_its_average_effects(saved):
    model, path = saved
    loaded, rows = ite_nets.load(alone(path)), patients(1, rare=["asthma"])
    rows.loc[0, "age"] = 500
    pd.testing.assert_frame_equal(
        loaded.effects(rows, ids="patient"), model.effects(rows), check_dtype=False
    )
    assert loaded.poor_overlap(rows).nonzero()[0].tolist() == [0]
    for options in ({}, {"level": 0.8, "target": "treated"}, {"scale": "ratio"}):
        assert loaded.average_effect(**options) == model.average_effect(**options)
    assert loaded.concerns() == model.concerns()
    pd.testing.assert_frame_equal(loaded.drift(rows), model.drift(rows))
    assert loaded.poor_overlap(patients()[:6]).all()  # A withheld level is an unseen one.
    with pytest.raises(InputError, match="private file"):
        loaded.policy("higher")


def test_with_both_files_nothing_is_lost(saved):
    model, path = saved
    loaded = ite_nets.load(path)
    np.testing.assert_array_equal(loaded.predict(patients()), model.predict(patients()))
    pd.testing.assert_frame_equal(loaded.effects(), model.effects(), check_dtype=False)
    assert loaded.effects().patient.tolist() == patients().patient.tolist()
    assert loaded.heterogeneity_test() == model.heterogeneity_test()
    assert loaded.policy("higher").value == model.policy("higher").value


def test_what_was_called_before_saving_changes_neither_file(tmp_path):
    first, second = (fit(ite_nets.create("ols2"), patients()) for _ in range(2))
    second.policy("higher")
    second.predict_interval(patients())
    second.set_params(seed=5)
    for name, model in (("first", first), ("second", second)):
        model.save(tmp_path / name)
    for suffix in ("", ".private"):
        with (
            safe_open(tmp_path / f"first{suffix}", "numpy") as one,
            safe_open(tmp_path / f"second{suffix}", "numpy") as other,
        ):
            assert one.metadata()["sha256"] == other.metadata()["sha256"]


def test_fine_tuning_works_alone_and_gives_no_rare_label_away(quick, tmp_path):
    fit(quick("tarnet"), patients()).save(path := tmp_path / "model")
    later = patients(1, rare=["fatal insomnia"])
    for source in (ite_nets.load(path), ite_nets.load(alone(path))):
        tuned = fit(source, later, "finetune")
        assert tuned.predict(later).mean() == pytest.approx(1.25, abs=0.3)
        tuned.save(tmp_path / "tuned", records=False)
        content = (tmp_path / "tuned").read_bytes()
        assert not any(word.encode() in content for word in [*RARE, "fatal insomnia"])


def test_a_rare_class_of_the_outcome_is_withheld(tmp_path):
    table = patients()
    model = ite_nets.create("ols1").fit(table[["age"]], treatment=table.t, outcome=table.diagnosis)
    model.save(path := tmp_path / "model")
    assert b"kuru" not in path.read_bytes()
    assert "kuru" in ite_nets.load(path).predict_outcomes(table)[0]


@pytest.mark.parametrize(
    ("name", "options", "needs_both"),
    [
        ("knn", {}, True),
        ("knn", {"grid": {"neighbors": [3, 9]}}, True),
        ("cmgp", {"iterations": 2}, True),
        ("t_learner", {"learner": KNeighborsRegressor()}, True),
        ("t_learner", {"learner": Ridge()}, False),
    ],
)
def test_a_model_that_is_its_rows_needs_both_files(name, options, needs_both, tmp_path):
    table = patients()
    model = fit(ite_nets.create(name, **options), table)
    model.save(path := tmp_path / "model", records=False)
    assert not any(value.tobytes() in path.read_bytes() for value in table.y.to_numpy())
    np.testing.assert_allclose(ite_nets.load(path, trust=True).predict(table), model.predict(table))
    if needs_both:
        with pytest.raises(InputError, match="needs both files"):
            ite_nets.load(alone(path))
    else:
        ite_nets.load(alone(path))


def test_another_models_private_file_is_not_used(saved, tmp_path):
    _, path = saved
    table = patients(2, rare=["asthma"])
    fit(ite_nets.create("ols1"), table).save(other := tmp_path / "other", records=False)
    shutil.copy(f"{path}.private", f"{other}.private")
    with pytest.warns(DataWarning, match="another model"):
        loaded = ite_nets.load(other)
    with pytest.raises(InputError, match="were not saved"):
        loaded.effects()
