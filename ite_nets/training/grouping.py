"""Which members share a stack, and which stacks a device."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import torch

from ite_nets.training.batches import MOST_CHECKED_ROWS
from ite_nets.training.devices import stack_budget
from ite_nets.training.member import Member

FLOATS_IN_CACHE = 4_000_000
"""Parameters and activations. On a CPU, a larger stack is slower."""
FLOATS_OF_OVERHEAD = 1_000_000
"""Python costs a step about as much as this many floats do."""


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
    for stack in _split(members, devices, lambda member: 0):
        idlest = loads.index(min(loads))
        shares[idlest] += stack
        loads[idlest] += _work(stack)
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
    checked = 4 * min(len(study), study.arms * MOST_CHECKED_ROWS) * max(widths)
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
