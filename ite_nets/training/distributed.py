"""One fit on several devices and machines, with Lightning's DDP strategy.

Members share no weights, so each rank trains whole members and no gradient is exchanged. Splitting
a batch instead would change the pairwise penalties. The ranks meet twice, to check that they were
given the same fit and to gather its results, so gloo serves GPUs too.

The caller starts the ranks of its machine as fresh interpreters. Lightning's own launchers would
run the caller's script again in each, or copy its tables into each.
"""

import mmap
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

import cloudpickle
import numpy as np
import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment
from lightning_fabric.strategies import DDPStrategy

from ite_nets.errors import InputError
from ite_nets.training.module import quiet_lightning
from ite_nets.training.session import Session
from ite_nets.training.workers import Send, serve, supervise

TIME_TO_JOIN = timedelta(minutes=30)
TIME_TO_FINISH = timedelta(days=7)
"""How long a rank that is done waits for the slowest. One that dies is noticed at once."""

DeviceJob = Callable[[torch.device, Send], None]
SMALLEST_MAPPED_BYTES = 2**20

Mapped = tuple[str, str, str, int, tuple[int, ...], str]
"""The arguments of `np.memmap`."""


def run_ranks(
    jobs: Sequence[DeviceJob], identity: str, kind: str, session: Session, receive: Send
) -> None:
    """Run one job on each device of `kind`. On every machine, `receive` gets what all jobs send:
    at once from its own, and at the end from the others'. `identity` must agree between machines.
    """
    environment = _environment(kind, session)
    first = int(environment["NODE_RANK"]) * session.devices
    with tempfile.TemporaryDirectory(prefix="ite_nets-") as folder:
        paths = [Path(folder, f"rank-{local}") for local in range(session.devices)]
        ranks = [
            _Rank(job, identity, kind, session.devices, session.num_nodes)
            for job in jobs[first : first + session.devices]
        ]
        pack(dict(zip(paths, ranks, strict=True)), Path(folder))
        starts = [
            partial(_start, path, environment | {"LOCAL_RANK": str(local)})
            for local, path in enumerate(paths)
        ]
        supervise(starts, len(starts), receive)


def _environment(kind: str, session: Session) -> dict[str, str]:
    """Lightning's variables for this machine's ranks."""
    if os.name != "posix":
        raise InputError("devices and num_nodes above 1 need Linux or macOS.")
    if kind == "cuda" and session.devices > (seen := torch.cuda.device_count()):
        raise InputError(f"devices is {session.devices}, but PyTorch sees {seen} CUDA device(s).")
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path)))
    if session.num_nodes == 1:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        return environment | {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": port,
            "NODE_RANK": "0",
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        }
    if missing := [v for v in ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK") if not os.getenv(v)]:
        raise InputError(
            f"num_nodes is {session.num_nodes}, so set {' and '.join(missing)} in the environment "
            "of every machine."
        )
    for name, allowed in (
        ("NODE_RANK", range(session.num_nodes)),
        ("MASTER_PORT", range(1, 2**16)),
    ):
        if not (environment[name].isdecimal() and int(environment[name]) in allowed):
            raise InputError(
                f"{name} must be from {allowed[0]} to {allowed[-1]}, not {environment[name]!r}."
            )
    return environment


class _Interpreter(subprocess.Popen):
    """Under the names that `multiprocessing` gives a process."""

    def join(self) -> None:
        self.wait()

    @property
    def exitcode(self) -> int | None:
        return self.returncode


def _start(parcel: Path, environment: dict[str, str]) -> tuple[Connection, _Interpreter]:
    reader, writer = Pipe(duplex=False)
    with writer:
        command = [sys.executable, "-P", "-m", __name__, str(parcel), str(writer.fileno())]
        # In a group of its own, a rank does not see Ctrl-C. The caller does, and ends it.
        process = _Interpreter(
            command, env=environment, pass_fds=[writer.fileno()], process_group=0
        )
    return reader, process


@dataclass
class _Rank:
    job: DeviceJob
    identity: str
    kind: str
    devices: int
    nodes: int

    def run(self, send: Send) -> None:
        strategy = DDPStrategy(
            cluster_environment=LightningEnvironment(),
            process_group_backend="gloo",
            timeout=TIME_TO_JOIN,
        )
        with quiet_lightning():
            fabric = Fabric(
                accelerator="cpu", strategy=strategy, devices=self.devices, num_nodes=self.nodes
            )
            fabric.launch()
        group = torch.distributed.new_group(timeout=TIME_TO_FINISH)

        def gather(value: object) -> list[Any]:
            values = [None] * fabric.world_size
            torch.distributed.all_gather_object(values, value, group)
            torch.distributed.barrier(group)  # No rank may leave while another still reads.
            return values

        if len(set(gather(self.identity))) > 1:
            raise InputError("The machines differ in their data, model or seed. Give all the same.")
        device = torch.device("cpu")
        if self.kind == "cuda":
            device = torch.device("cuda", fabric.local_rank)
            torch.cuda.set_device(device)
        for_other_nodes = []

        def send_and_keep(message: object) -> None:
            send(message)
            if self.nodes > 1:
                for_other_nodes.append(message)

        self.job(device, send_and_keep)
        for node, messages in gather((fabric.node_rank, for_other_nodes)):
            if fabric.local_rank == 0 and node != fabric.node_rank:
                for message in messages:
                    send(message)


def pack(parcels: dict[Path, object], folder: Path) -> None:
    """Write each parcel to its path. Large arrays go into `folder` once, unless they are files."""
    mapped: dict[int, tuple[Mapped, np.ndarray]] = {}
    for path, parcel in parcels.items():
        with path.open("wb") as file:
            _Packer(file, folder, mapped).dump(parcel)


def unpack(path: Path) -> Any:
    with path.open("rb") as file:
        return _Unpacker(file).load()


class _Packer(cloudpickle.Pickler):
    """cloudpickle carries users' own layers, which the other process may be unable to import."""

    def __init__(
        self, file: IO[bytes], folder: Path, mapped: dict[int, tuple[Mapped, np.ndarray]]
    ) -> None:
        super().__init__(file)
        self.folder, self.mapped = folder, mapped

    def persistent_id(self, value: Any) -> Mapped | None:
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            return None
        if value.nbytes < SMALLEST_MAPPED_BYTES:
            return None
        if id(value) not in self.mapped:
            saved = value
            if not _is_file(value):
                np.save(path := self.folder / f"{len(self.mapped)}.npy", value)
                saved = np.load(path, mmap_mode="r")
            assert isinstance(saved, np.memmap)
            order = "C" if saved.flags.c_contiguous else "F"
            where = str(saved.filename), saved.dtype.str, "r", saved.offset, saved.shape, order
            # The array is kept, as another could otherwise take over its id.
            self.mapped[id(value)] = where, value
        return self.mapped[id(value)][0]


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.opened: dict[Mapped, np.ndarray] = {}

    def persistent_load(self, where: Any) -> np.ndarray:
        if where not in self.opened:
            self.opened[where] = np.memmap(*where)
        return self.opened[where]


def _is_file(array: np.ndarray) -> bool:
    """Whether it is a whole mapping, with no changes of its own, of a file that still exists."""
    if not (isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap)):
        return False
    return array.mode != "c" and array.filename is not None and Path(array.filename).is_file()


if __name__ == "__main__":
    serve(lambda send: unpack(Path(sys.argv[1])).run(send), Connection(int(sys.argv[2])))
