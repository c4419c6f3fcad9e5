"""With the limits lowered, small tables take the path of large ones."""

import errno
import mmap
import os
import stat
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets.cli import main
from ite_nets.data import memmap
from ite_nets.data.encoding import columns, schema
from ite_nets.data.encoding.fingerprints import Fingerprints
from ite_nets.data.encoding.schema import prepare
from ite_nets.data.tables.loading import TableSpec, load_table
from ite_nets.errors import InputError
from ite_nets.nuisance import crossfit

ROWS = 600
on_linux = pytest.mark.skipif(not Path("/proc/self").exists(), reason="reads /proc")


def lower_limits(monkeypatch, rows=128):
    monkeypatch.setattr(memmap, "MAX_BYTES_IN_MEMORY", 256)
    monkeypatch.setattr(memmap, "MAPPED_BYTES", 32 * rows)
    monkeypatch.setattr(memmap, "BLOCK_ROWS", rows)
    monkeypatch.setattr(columns, "_BLOCK_ROWS", rows)


def is_on_disk(array):
    while isinstance(array, np.ndarray | memoryview):
        array = array.obj if isinstance(array, memoryview) else array.base
    return isinstance(array, mmap.mmap)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    amount, t = rng.normal(size=ROWS), rng.integers(2, size=ROWS)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=ROWS), "D")
    gappy = {
        "amount": amount.astype(np.float32),
        "visits": pd.array(rng.integers(9, size=ROWS), "Int64"),
        "joined": days,
        "called": days.tz_localize("Asia/Tokyo"),
        # Only the last cell shows that the day comes first.
        "renewed": [f"{1 + i % 12:02}/{1 + i % 7:02}/2021" for i in range(ROWS - 1)]
        + ["25/01/2021"],
        "price": [f"{value:.2f}".replace(".", ",") for value in rng.random(ROWS)],
        "region": pd.Categorical(rng.choice(["north", "south", "west"], ROWS)),
        "shop": rng.choice([f"shop {k}" for k in range(40)], ROWS),
        "y": amount + t + rng.normal(size=ROWS),
    }
    table = pd.DataFrame(gappy)
    gaps = rng.random(table.shape) < 0.05
    gaps[-1] = False
    return table.mask(gaps).assign(t=t, person=[f"p{i}" for i in range(ROWS)])


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_file_on_disk_equals_one_in_memory(frame, suffix, tmp_path, monkeypatch):
    path = tmp_path / f"table.{suffix}"
    getattr(frame, f"to_{suffix}")(path, index=False)
    spec = TableSpec(str(path), "t", "y", "all", id="person")
    small = load_table(spec)
    seen = Fingerprints.of(small.sample).batches[0]
    lower_limits(monkeypatch)
    monkeypatch.setattr("ite_nets.data.tables.reading.BLOCK_ROWS", 100)
    large = load_table(spec)

    assert not is_on_disk(small.sample.study.x) and is_on_disk(large.sample.study.x)
    assert all(is_on_disk(large.sample.frame[name].values) for name in ("amount", "joined"))
    assert (large.sample.schema, large.sample.notes) == (small.sample.schema, small.sample.notes)
    pd.testing.assert_frame_equal(large.sample.frame, small.sample.frame, check_exact=True)
    pd.testing.assert_series_equal(large.ids, small.ids)
    np.testing.assert_equal(vars(large.sample.study), vars(small.sample.study))
    np.testing.assert_equal(Fingerprints.of(large.sample).batches[0].to_state(), seen.to_state())


def test_a_model_on_disk_equals_one_in_memory(frame, tmp_path, monkeypatch):
    def results():
        model = ite_nets.create("auto", budget="fast", steps=20)
        model.fit(frame, treatment="t", outcome="y", ids="person").save(tmp_path / "model")
        effect = ite_nets.load(tmp_path / "model").average_effect()
        return [model.predict(frame), *model.predict_interval(frame), effect.estimate, effect.se]

    # Products round by the shape of their block, so both fits get the same blocks.
    monkeypatch.setattr(memmap, "BLOCK_ROWS", 256)
    small = results()
    lower_limits(monkeypatch, 256)
    np.testing.assert_equal(results(), small)


def test_effects_written_in_blocks_equal_those_written_whole(frame, tmp_path, monkeypatch):
    frame.to_parquet(path := tmp_path / "table.parquet")
    data = [f"path={path}", "treatment=t", "outcome=y", "features=all", "id=person"]
    words = ["train", "model=ols2", "data=table", *(f"data.{word}" for word in data)]
    words += ["policy.better=higher", "policy.cost=0.5", "policy.budget=50"]

    def effects(out):
        assert main([*words, f"out={out}"]) == 0
        assert (out / "report.html").exists()
        return pd.read_csv(out / "effects.csv")

    whole = effects(tmp_path / "whole")
    lower_limits(monkeypatch, 256)
    pd.testing.assert_frame_equal(effects(tmp_path / "blocks"), whole, atol=1e-5)


def test_new_rows_carry_their_surprises(frame, monkeypatch):
    learned = prepare(frame, treatment="t", outcome="y").schema
    new = frame.assign(region="east")
    x, unseen = learned.columns.encode(new)
    lower_limits(monkeypatch)
    sample = learned.apply(new, treatment="t", outcome="y")
    assert sample.unseen == unseen and unseen["region", "unseen levels"] == ROWS
    np.testing.assert_array_equal(sample.study.x, x)


def test_memory_holds_a_few_columns_but_never_the_table(monkeypatch):
    X = np.random.default_rng(0).standard_normal((20_000, 100), np.float32)
    t, y = np.arange(len(X)) % 2, np.sin(np.arange(len(X)))
    lower_limits(monkeypatch, 2_000)
    tracemalloc.start()
    sample = prepare(X, treatment=t, outcome=y)
    sample.study.take(t == 0)
    sample.schema.columns.transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_changing_an_array_after_the_fit_changes_nothing():
    X = np.random.default_rng(0).normal(size=(50, 2))
    sample = prepare(X, treatment=np.arange(50) % 2, outcome=X[:, 0] ** 2)
    X[:] = 0
    assert sample.frame.to_numpy().all()


def test_a_sampled_nuisance_keeps_a_rare_arm_and_its_share(monkeypatch):
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    study = prepare(X, treatment=np.arange(len(X)) < 100, outcome=X[:, 0] ** 2).study
    monkeypatch.setattr(crossfit, "ENOUGH_ROWS", 2_000)
    monkeypatch.setattr(crossfit, "ENOUGH_IN_AN_ARM", 100)
    learned_from, fit_blend = [], crossfit.fit_blend

    def watched(sample, *arguments, **options):
        learned_from.append(np.bincount(sample.arm))
        return fit_blend(sample, *arguments, **options)

    monkeypatch.setattr(crossfit, "fit_blend", watched)
    probabilities = crossfit.fit_propensity(study, 0).predict(study.x)
    assert learned_from[0][1] == 100 and learned_from[0][0] == pytest.approx(2_000, rel=0.1)
    assert probabilities[:, 1].mean() == pytest.approx(0.005, rel=0.15)


@on_linux
def test_scratch_files_are_private_nameless_and_freed(tmp_path, monkeypatch):
    def open_files():
        return [fd for fd in Path("/proc/self/fd").iterdir() if tmp_path in fd.resolve().parents]

    lower_limits(monkeypatch)
    monkeypatch.setattr(memmap, "scratch_folder", lambda: tmp_path)
    array = memmap.empty((100_000,))
    array[:] = 7
    memmap.trim()
    [file] = open_files()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and not list(tmp_path.iterdir())
    assert (array == 7).all()
    del array
    assert not open_files()


def test_a_temporary_folder_in_memory_is_passed_over(tmp_path, monkeypatch):
    mounts = tmp_path / "mounts"
    monkeypatch.setattr(memmap, "_MOUNTS", mounts)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    mounts.write_text("disk / ext4 rw 0 0\n")
    assert memmap.scratch_folder() == tmp_path
    mounts.write_text(f"disk / ext4 rw 0 0\ntmpfs {tmp_path.parent} tmpfs rw 0 0\n")
    assert memmap.scratch_folder() != tmp_path


@on_linux
def test_too_little_disk_or_memory_is_explained(frame, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    lower_limits(monkeypatch)
    monkeypatch.setattr(os, "posix_fallocate", full)
    with pytest.raises(InputError, match="Set TMPDIR"):
        prepare(frame, treatment="t", outcome="y")
    monkeypatch.setattr(schema, "MIN_BYTES_A_ROW", 2**40)
    with pytest.raises(InputError, match="has the memory to train on"):
        prepare(frame, treatment="t", outcome="y")
