"""Tables that do not fit are read a block at a time, and train to the same weights."""

import threading
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch

import ite_nets
from ite_nets.training import batches, store, subsampling
from ite_nets.training.batches import Pool
from ite_nets.training.member import stack
from ite_nets.training.stacks import train
from ite_nets.training.store import Store

CPU = torch.device("cpu")
GPU = pytest.param(
    "cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
)


def on_disk(study, path):
    np.save(path, study.x)
    return replace(study, x=np.load(path, mmap_mode="r"))


@pytest.mark.filterwarnings("error:Training without a CUDA graph")
@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("name", ["ace", "perfect_match", "cevae"])
def test_streamed_rows_train_as_resident_ones(
    mixed_study, plan, assert_alike, name, device, tmp_path, monkeypatch
):
    studies = [on_disk(mixed_study, tmp_path / "x.npy"), replace(mixed_study, x=abs(mixed_study.x))]
    resident, streamed = (
        [member for study in studies for member in plan(study, name, keep_best=True)]
        for _ in range(2)
    )
    train(resident, torch.device(device))
    readers, features = [], Store.features

    def watched(self, rows):
        assert self.x is None
        readers.append(threading.current_thread())
        return features(self, rows)

    monkeypatch.setattr(Store, "features", watched)
    monkeypatch.setattr(store, "data_budget", lambda device: 0)
    monkeypatch.setattr(batches, "BLOCK_BYTES", {"cpu": 50_000, "cuda": 50_000})
    train(streamed, torch.device(device))
    assert_alike(resident, streamed, 0 if device == "cpu" else 1e-3)
    # Only the first block and the held-out rows are waited for.
    assert len(readers) > 6 and readers.count(threading.main_thread()) == 2


@pytest.mark.parametrize("name", ["perfect_match", "cevae"])
def test_streamed_batches_arrive_whole_on_the_device(mixed_study, plan, name, monkeypatch):
    monkeypatch.setattr(store, "data_budget", lambda device: 0)
    members, device = plan(mixed_study, name), torch.device("meta")
    network = stack(members).to(device)
    pool = Pool(Store(members, device), members, network, held_out=False)
    assert pool.order.is_cpu
    for batch in (next(pool.draw(range(2))), pool.whole):
        assert all(v.is_meta for v in vars(batch).values() if isinstance(v, torch.Tensor))


def test_a_table_beyond_memory_trains_on_a_sample_that_keeps_its_small_arm(monkeypatch):
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(40_000, 4)), 1 * (rng.random(40_000) < 0.02)
    y = x[:, 0] + t * (1 + x[:, 1]) + 0.3 * rng.normal(size=40_000)
    monkeypatch.setattr(subsampling, "free_host_memory", lambda: 2**17)
    monkeypatch.setattr(subsampling, "ENOUGH_IN_AN_ARM", 1000)
    seen, build = [], Store.__init__
    monkeypatch.setattr(Store, "__init__", lambda s, m, d: seen.extend(m) or build(s, m, d))
    model = ite_nets.create("tarnet", steps=250, batch_size=128, folds=2, device="cpu")
    with pytest.warns(ite_nets.DataWarning, match="of the 40,000 rows"):
        model.fit(x, treatment=t, outcome=y)
    sample = seen[0].study
    assert len(sample) < 5_500 and sample.arm.sum() == t.sum()
    assert np.average(sample.arm, weights=sample.weights) == pytest.approx(t.mean(), rel=0.05)
    for member, number in zip(seen, (0, 1), strict=False):
        own = model.analysis_.sample.study.y[model.fold_predictions_.fold == number]
        assert np.isin(sample.y[member.held_out], own).all()
        assert not np.isin(sample.y[member.train], own).any()
    assert np.sqrt(np.mean((model.predict(x) - 1 - x[:, 1]) ** 2)) < 0.2


def test_a_memory_map_is_never_copied_whole(mixed_study, plan, tmp_path, monkeypatch):
    rows, width = 300_000, 100
    study = mixed_study.take(np.arange(rows) % len(mixed_study))
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (rows, width))
    x[:, :4] = study.x
    study = replace(
        study,
        x=np.load(tmp_path / "x.npy", mmap_mode="r"),
        numeric=np.pad(study.numeric, (0, width - 4)),
        levels=np.pad(study.levels, (0, width - 4)),
    )
    monkeypatch.setattr(store, "data_budget", lambda device: x.nbytes / 2)
    train(plan(mixed_study), CPU)  # Imports would count as memory.
    tracemalloc.start()
    try:
        members = plan(study, batch_size=64, variants={"a": {"bins": 2}, "b": {}})
        train(members, CPU)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 2
    assert members[0].train is members[2].train and members[0].train.dtype == np.int32
    pool = Pool(Store(members, CPU), members, members[0].network, held_out=False)
    assert pool.store.x is None and pool.order.dtype == torch.int32
