"""Group members into stacks, and train each stack under Lightning."""

import hashlib
import logging
import math
import signal
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager

import pytorch_lightning as pl
import torch

from ite_nets.nn.batch import Batch
from ite_nets.nn.layers import select, stack
from ite_nets.training.batches import Pool, Resident
from ite_nets.training.devices import fastest_products
from ite_nets.training.member import Member
from ite_nets.training.module import StackModule
from ite_nets.training.monitor import Monitor, Tally
from ite_nets.training.session import Session

FLOATS_IN_A_STACK = {"cpu": 4_000_000, "cuda": 400_000_000}
"""Parameters and activations. On a CPU, a larger stack falls out of the cache."""


def train(members: Sequence[Member], device: torch.device, session: Session | None = None) -> None:
    """Replace each member's network with the trained one, on the CPU."""
    tally = Tally(members, session or Session())
    with fastest_products():
        for number, group in enumerate(group_into_stacks(members, device)):
            _train_stack(group, device, tally, number)


def group_into_stacks(members: Sequence[Member], device: torch.device) -> Iterator[list[Member]]:
    groups: dict[Hashable, list[Member]] = defaultdict(list)
    for member in members:
        groups[member.structure, member.stages, member.arm_counts()].append(member)
    for group in groups.values():
        layers = [module.weight for module in group[0].network.regularized()]
        rows = group[0].stages[0].batch_size
        floats = sum(weight.numel() + rows * sum(weight.shape[1:]) for weight in layers)
        stacks = math.ceil(len(group) * floats / FLOATS_IN_A_STACK[device.type])
        # Threads take whole members, so an even number keeps them equally busy.
        size = 2 * math.ceil(len(group) / stacks / 2)
        yield from (group[start : start + size] for start in range(0, len(group), size))


def _train_stack(
    members: Sequence[Member], device: torch.device, tally: Tally, number: int
) -> None:
    network = stack([member.network for member in members]).to(device).train()
    resident = Resident(members, device)
    train_pool, held_out_pool = (
        Pool(resident, members, network, held_out=held_out) for held_out in (False, True)
    )
    labels = [member.label for member in members]
    tally.waiting.subtract(labels)
    # A resumed fit on another device groups its members differently, and must not mix them up.
    identity = hashlib.sha256(repr([(m.label, m.seed) for m in members]).encode()).hexdigest()[:12]
    first_step = 0
    for stage, schedule in enumerate(members[0].stages):
        module = StackModule(network, schedule, train_pool, held_out_pool)
        monitor = Monitor(module, labels, tally, first_step, f"{number}-{identity}-{stage}")
        if not monitor.resume():
            _run(module, monitor, device, members[0].seed)
            module.restore_best()
            monitor.save(finished=True)
        first_step += schedule.steps
        tally.finished_steps += schedule.steps * len(members)
    tally.report_progress(0)
    network.cpu().eval()
    for index, member in enumerate(members):
        member.network = select(network, slice(index, index + 1))


class _Epochs:
    """Lightning iterates over this once an epoch."""

    def __init__(self, batches: Callable[[], Iterator[Batch]]) -> None:
        self.batches = batches

    def __iter__(self) -> Iterator[Batch]:
        # Lightning asks for the iterator ahead of time, so the work must wait for the first batch.
        yield from self.batches()


def _run(module: StackModule, monitor: Monitor, device: torch.device, seed: int) -> None:
    schedule = module.schedule
    with _quiet_lightning(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        # Only users' own layers, such as dropout, draw from this generator.
        torch.manual_seed(seed)
        trainer = pl.Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            max_epochs=math.ceil((schedule.steps - module.steps_done) / schedule.check_every),
            callbacks=[monitor],
            barebones=True,
        )
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            trainer.fit(module, _Epochs(module.batches))
        except SystemExit:
            # On Ctrl-C or SIGTERM, Lightning ignores further signals and exits the interpreter.
            signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None
    # Lightning's teardown leaves the module on the CPU.
    module.to(device)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    loggers += [logging.getLogger(f"{logger.name}.utilities.rank_zero") for logger in loggers]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
