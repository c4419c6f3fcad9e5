import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets import InputError
from ite_nets.catalog import ESTIMATORS
from ite_nets.storage import files
from ite_nets.storage.parts import PARTS


@pytest.fixture(scope="module")
def problem(simulate):
    return simulate()


@pytest.fixture(scope="module")
def model(problem, quick):
    return problem.fit(quick("ace"))


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def test_a_loaded_model_can_be_saved_again_whole(model, problem, path):
    ite_nets.load(path).save(path)
    loaded = ite_nets.load(path)
    pd.testing.assert_frame_equal(loaded.candidates(), model.candidates())
    pd.testing.assert_frame_equal(
        loaded.predict_propensity(problem.X), model.predict_propensity(problem.X)
    )
    assert loaded.average_effect(by=problem.X.b > 0) == model.average_effect(by=problem.X.b > 0)


def test_a_loaded_model_notices_groups_in_another_order(problem, path):
    with pytest.raises(InputError, match="another order"):
        ite_nets.load(path).average_effect(by=(problem.X.b > 0).sort_values())


def test_a_recipe_file_is_saved_with_the_model(problem, tmp_path):
    (recipe := tmp_path / "mine.yaml").write_text("steps: 7\nfolds: 2")
    problem.fit(ite_nets.create("ace", recipe=str(recipe))).save(tmp_path / "model")
    recipe.unlink()
    loaded = ite_nets.load(tmp_path / "model").set_params(folds=3)
    assert [loaded.resolved_recipe().base[key] for key in ("steps", "folds")] == [7, 3]


def test_without_records_no_outcome_is_in_the_file(model, problem, path):
    assert problem.y[0].tobytes() in files.private_path(path).read_bytes()
    model.save(path, records=False)
    assert list(path.parent.iterdir()) == [path]
    assert problem.y[0].tobytes() not in path.read_bytes()
    loaded = ite_nets.load(path)
    np.testing.assert_array_equal(loaded.predict(problem.X), model.predict(problem.X))
    with pytest.raises(InputError, match="were not saved"):
        loaded.average_effect()


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:]],
    ids=["cut", "empty", "one bit"],
)
def test_damage_is_noticed(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        ite_nets.load(path)


def test_a_newer_format_is_refused(model, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "FORMAT_VERSION", files.FORMAT_VERSION + 1)
        model.save(path)
    with pytest.raises(InputError, match="Upgrade"):
        ite_nets.load(path)


def test_a_file_cannot_name_code_to_run(path, tmp_path):
    files.write_model(path, files.read_model(path) | {"estimator": "pathlib:Path"}, private={})
    with pytest.raises(InputError, match="Unknown estimator"):
        ite_nets.load(path)

    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    path.write_bytes(pickle.dumps(Touch()))
    with pytest.raises(InputError, match="not a saved model"):
        ite_nets.load(path)
    assert not (tmp_path / "ran").exists()


def test_a_failed_write_leaves_the_old_file(model, path, monkeypatch):
    before, write = path.read_bytes(), files.save_file

    def half(arrays, scratch, metadata):
        write(arrays, scratch, metadata=metadata)
        scratch.write_bytes(scratch.read_bytes()[:100])
        raise files.SafetensorError("disk full")

    monkeypatch.setattr(files, "save_file", half)
    with pytest.raises(OSError, match="disk full"):
        model.save(path)
    assert path.read_bytes() == before
    assert sorted(path.parent.iterdir()) == [path, files.private_path(path)]


def test_an_unregistered_class_is_told_only_of_a_decorator_that_exists():
    own = type("Own", (), {})
    with pytest.raises(ite_nets.InputError, match=r"Own with ite_nets\.register_estimator "):
        ESTIMATORS.name_of(own)
    with pytest.raises(ite_nets.InputError, match="Turn it into JSON values and arrays"):
        PARTS.name_of(own)
