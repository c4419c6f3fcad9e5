"""Group members into stacks, and train each stack under Lightning."""

import gc
import hashlib
import math
import signal
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments import LightningEnvironment

from ite_nets.nn.layers import arrays_of
from ite_nets.training.batches import Pool
from ite_nets.training.devices import fastest_products, seeded
from ite_nets.training.distributed import run_ranks
from ite_nets.training.grouping import group_into_stacks, share_out
from ite_nets.training.member import Member, stack
from ite_nets.training.module import StackModule
from ite_nets.training.monitor import Monitor, Point, Report, Tally
from ite_nets.training.quiet import quiet_lightning
from ite_nets.training.session import Session
from ite_nets.training.store import Store
from ite_nets.training.thinning import within_memory
from ite_nets.training.workers import Send, available_workers, run_jobs

STEPS_WORTH_A_PROCESS = 300
ROWS_WORTH_COLLECTING = 5_000_000


def train(members: Sequence[Member], device: torch.device, session: Session | None = None) -> None:
    """Replace each member's state by its trained one, which is on the host whatever the device."""
    session = session or Session()
    for number, member in enumerate(members):
        member.number = number
    tally = Tally(members, session)

    def receive(message: Report | tuple[list[int], dict[str, np.ndarray]]) -> None:
        if isinstance(message, Report):
            tally.add(message)
            return
        numbers, state = message
        for index, number in enumerate(numbers):
            members[number].state = {name: v[index : index + 1] for name, v in state.items()}
        tally.add(Report(numbers, math.inf))

    ranks, trained = session.devices * session.num_nodes, within_memory(members)
    if ranks == 1:
        _train_here(trained, session, device, receive)
        return
    # The callbacks stay in this process. A rank need only know whether to measure.
    own = replace(session, on_progress=None, on_scalar=session.on_scalar and (lambda *_: None))
    jobs = [partial(_train_here, share, own) for share in share_out(trained, ranks)]
    run_ranks(jobs, _identity(members), device.type, session, receive)


def _identity(members: Sequence[Member]) -> str:
    """Tells fits apart, by values that do not depend on a machine's rounding."""
    studies = {id(member.study): member.study for member in members}.values()
    data = [(s.x.shape, zlib.crc32(s.arm.tobytes()), zlib.crc32(s.y.tobytes())) for s in studies]
    plans = [(member.structure, member.stages, member.seed) for member in members]
    return hashlib.sha256(repr((data, plans)).encode()).hexdigest()


def _train_here(
    members: Sequence[Member], session: Session, device: torch.device, send: Send
) -> None:
    if not members:
        return
    is_long = max(member.stages[0].steps for member in members) >= STEPS_WORTH_A_PROCESS
    workers = available_workers(device) if is_long else 1
    stacks = group_into_stacks(members, device, workers)
    # The first optimiser takes a second of imports, which every worker would otherwise repeat.
    members[0].stages[0].build_optimizer([torch.zeros(1)])
    run_jobs([partial(_train_stack, group, device, session) for group in stacks], workers, send)


def _train_stack(
    members: Sequence[Member], device: torch.device, session: Session, send: Send
) -> None:
    if sum(len(member.train) for member in members) >= ROWS_WORTH_COLLECTING:
        gc.collect()  # Lightning's reference cycles hold the rows of the stack before.
    network = stack(members).to(device).train()
    store = Store(members, device)
    train_pool, held_out_pool = (
        Pool(store, members, network, held_out=held_out) for held_out in (False, True)
    )
    first_step, numbers = 0, [member.number for member in members]

    def report(step: int, point: Point) -> None:
        send(Report(numbers, first_step + step, point))

    for stage, schedule in enumerate(members[0].stages):
        module = StackModule(network, schedule, train_pool, held_out_pool)
        # Named by its members, as a fit resumed on other hardware may group them differently.
        name = hashlib.sha256(repr(numbers).encode()).hexdigest()
        monitor = Monitor(module, session, f"{name[:16]}-{stage}", report)
        if not monitor.resume():
            with fastest_products(_typical_product(module) if device.type == "cpu" else 0):
                _run(module, monitor, device, members[0].seed)
            module.restore_best()
            monitor.save(finished=True)
        first_step += schedule.steps
    send((numbers, arrays_of(network)))


def _typical_product(module: StackModule) -> float:
    """The multiplications in a layer's forward pass, on average."""
    sizes = [layer.weight.numel() for layer in module.layers]
    return sum(module.train_pool.counts) * sum(sizes) / len(sizes)


class _Epochs:
    """Lightning iterates over this once an epoch."""

    def __init__(self, blocks: Callable[[], Iterator[range]]) -> None:
        self.blocks = blocks

    def __iter__(self) -> Iterator[range]:
        # Lightning asks for the iterator ahead of time, so the work must wait for the first block.
        yield from self.blocks()


def _run(module: StackModule, monitor: Monitor, device: torch.device, seed: int) -> None:
    schedule = module.schedule
    # Only users' own layers, such as dropout, draw from the seeded generators.
    with quiet_lightning(), seeded(seed, device):
        trainer = pl.Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            max_epochs=math.ceil((schedule.steps - module.steps_done) / schedule.check_every),
            callbacks=[monitor],
            # Or Lightning would take a surrounding SLURM or MPI job for its own, and may refuse it.
            plugins=[LightningEnvironment()],
            barebones=True,
        )
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            with module.replaying() if monitor.session.cuda_graphs else nullcontext():
                trainer.fit(module, _Epochs(module.blocks))
        except SystemExit:
            # On Ctrl-C or SIGTERM, Lightning ignores further signals and exits the interpreter.
            signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None
    # Lightning's teardown leaves the module on the CPU.
    module.to(device)
