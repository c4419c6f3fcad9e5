"""Group members into stacks, and train each stack under Lightning."""

import gc
import hashlib
import math
import signal
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments import LightningEnvironment

from ite_nets.nn.layers import arrays_of
from ite_nets.training.batches import MAX_CHECKED_ROWS, Pool
from ite_nets.training.devices import fastest_products, seeded, stack_budget
from ite_nets.training.distributed import run_ranks
from ite_nets.training.member import Member, stack
from ite_nets.training.module import StackModule, quiet_lightning
from ite_nets.training.monitor import Monitor, Point, Report, Tally
from ite_nets.training.session import Session
from ite_nets.training.store import Store
from ite_nets.training.subsampling import within_memory
from ite_nets.training.workers import Send, available_workers, run_jobs

STEPS_WORTH_A_PROCESS = 300
ROWS_WORTH_COLLECTING = 5_000_000
FLOATS_IN_CACHE = 4_000_000
"""Parameters and activations. On a CPU, a larger stack is slower."""
FLOATS_OF_OVERHEAD = 1_000_000
"""Python costs a step about as much as this many floats do."""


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


def group_into_stacks(
    members: Sequence[Member], device: torch.device, workers: int = 1
) -> list[list[Member]]:
    """Few stacks, but none too large and enough for the workers. The longest come first."""
    if device.type == "cpu":
        return _split(members, workers, lambda member: _floats(member) / FLOATS_IN_CACHE)
    budget = stack_budget(device)
    return _split(members, workers, lambda member: peak_bytes(member) / budget)


def share_out(members: Sequence[Member], devices: int) -> list[list[Member]]:
    """Each device's members. It does not depend on free memory, so all machines agree on it."""
    shares: list[list[Member]] = [[] for _ in range(devices)]
    loads = [0.0] * devices
    for group in _split(members, devices, lambda member: 0):
        idlest = loads.index(min(loads))
        shares[idlest] += group
        loads[idlest] += _work(group)
    return shares


def peak_bytes(member: Member) -> int:
    """A generous estimate of what one member needs on a GPU, apart from its data."""
    schedule, study = member.stages[0], member.study
    layers = [module.weight for module in member.template.regularized()]
    widths = [sum(weight.shape[1:]) for weight in layers]
    # Values, gradients, Adam's two moments, the best values, and temporaries.
    weights = 8 * sum(weight.numel() for weight in layers)
    # Values and gradients, once in the graphs' memory and once in the eager steps before them.
    rows = schedule.batch_size * (study.arms if schedule.match_neighbours else 1)
    activations = 4 * rows * sum(widths)
    # A look at all rows keeps no activations, and measures pairs among three times as many rows.
    checked = 4 * min(len(study), study.arms * MAX_CHECKED_ROWS) * max(widths)
    pairs = 16 * (3 * min(schedule.pair_rows, schedule.batch_size)) ** 2
    return 4 * (weights + activations + checked + pairs)


def _split(
    members: Sequence[Member], workers: int, share_of_room: Callable[[Member], float]
) -> list[list[Member]]:
    groups: dict[Hashable, list[Member]] = defaultdict(list)
    for member in members:
        groups[member.structure, member.stages, member.arm_counts()].append(member)
    total, stacks = sum(map(_work, groups.values())), []
    for group in groups.values():
        to_fit = len(group) * share_of_room(max(group, key=lambda member: len(member.study)))
        to_share = workers * _work(group) / total
        count = min(math.ceil(max(to_fit, to_share - 0.25, 1)), len(group))
        stacks += [group[start::count] for start in range(count)]
    return sorted(stacks, key=_work, reverse=True)


def _floats(member: Member) -> int:
    layers = [module.weight for module in member.template.regularized()]
    rows = member.stages[0].batch_size
    return sum(weight.numel() + rows * sum(weight.shape[1:]) for weight in layers)


def _work(group: Sequence[Member]) -> float:
    floats = len(group) * _floats(group[0]) + FLOATS_OF_OVERHEAD
    return floats * sum(stage.steps for stage in group[0].stages)
