"""Real ranks, over gloo on loopback."""

import os
import socket
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

from ite_nets import InputError, register_penalty
from ite_nets.nn import Penalty
from ite_nets.training import distributed
from ite_nets.training.session import Session
from ite_nets.training.stacks import share_out, train

CPU = torch.device("cpu")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface"),
]
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=two_gpus)])
def test_two_devices_give_the_fit_and_the_curves_of_one(
    mixed_study, plan, assert_alike, device, tmp_path, monkeypatch
):
    @register_penalty(f"signed_on_{device}")
    class Signed(Penalty):
        """No other process can import this."""

        def forward(self, forward):
            (tmp_path / f"{os.getpid()}.pid").touch()
            return forward.representation.square().mean((1, 2))

    def fit(devices):
        members = plan(mixed_study, folds=4, penalties={f"signed_on_{device}": 0.1})
        points, shares = [], []
        session = Session(tmp_path / str(devices), 0, shares.append, lambda *p: points.append(p))
        train(members, torch.device(device), replace(session, devices=devices))
        assert shares == sorted(shares) and shares[-1] == 1
        return members, [point[2:] for point in points if point[1] == "held_out/factual"]

    monkeypatch.setattr(distributed, "SMALLEST_MAPPED_BYTES", 500)
    (alone, curve), (shared, shared_curve) = fit(1), fit(2)
    assert_alike(alone, shared, 1e-4 if device == "cpu" else 1e-3)
    np.testing.assert_allclose(shared_curve, curve, rtol=1e-3)
    assert len(list(tmp_path.glob("*.pid"))) == 3
    assert len(list((tmp_path / "2").glob("*.pt"))) == 2


def test_each_of_two_machines_ends_with_the_whole_fit(mixed_study, plan, assert_alike, monkeypatch):
    """A thread plays each machine's caller, and starts a rank of its own."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    cluster = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    for name, value in (cluster | {"NODE_RANK": "0"}).items():
        monkeypatch.setenv(name, value)
    environment = distributed._environment

    def own_environment(*arguments):
        return environment(*arguments) | {"NODE_RANK": threading.current_thread().name}

    monkeypatch.setattr(distributed, "_environment", own_environment)
    alone, *fits = (plan(mixed_study) for _ in range(3))
    train(alone, CPU)
    machines = [
        threading.Thread(target=train, args=(fit, CPU, Session(num_nodes=2)), name=str(node))
        for node, fit in enumerate(fits)
    ]
    for machine in machines:
        machine.start()
    for machine in machines:
        machine.join()
    for fit in fits:
        assert_alike(alone, fit, 1e-4)


def test_devices_get_whole_stacks_where_that_is_even(mixed_study, plan):
    members = plan(mixed_study, variants={"a": {}, "b": {"link": True}})
    assert sorted([m.label for m in own] for own in share_out(members, 2)) == [["a"] * 2, ["b"] * 2]
    assert [len(own) for own in share_out(members, 5)] == [1, 1, 1, 1, 0]


def test_a_table_on_disk_is_handed_over_by_name(tmp_path):
    values = np.random.default_rng(0).normal(size=(2000, 200))
    np.save(tmp_path / "x.npy", values)
    x, folder = np.load(tmp_path / "x.npy", mmap_mode="r"), tmp_path / "parcels"
    folder.mkdir()
    parcel = [x, x[500:], values.T, x]
    distributed.pack({folder / "a": parcel, folder / "b": parcel}, folder)
    opened = distributed.unpack(folder / "b")
    assert str(opened[0].filename) == str(x.filename) and opened[3] is opened[0]
    assert len(list(folder.glob("*.npy"))) == 2
    for before, after in zip(parcel, opened, strict=True):
        np.testing.assert_array_equal(after, before)


def test_a_cluster_that_cannot_work_is_refused(mixed_study, plan, monkeypatch):
    for options in ({"devices": 0}, {"devices": "2"}, {"num_nodes": 1.5}, {"num_nodes": True}):
        with pytest.raises(InputError, match="whole number above 0"):
            Session(**options)
    members = plan(mixed_study)
    with pytest.raises(InputError, match="devices is 99, but PyTorch sees"):
        train(members, torch.device("cuda", 0), Session(devices=99))
    monkeypatch.delenv("NODE_RANK", raising=False)
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", "29500")
    with pytest.raises(InputError, match="set NODE_RANK in the environment"):
        train(members, CPU, Session(num_nodes=2))
    monkeypatch.setenv("NODE_RANK", "2")
    with pytest.raises(InputError, match="NODE_RANK must be from 0 to 1, not '2'"):
        train(members, CPU, Session(num_nodes=2))
