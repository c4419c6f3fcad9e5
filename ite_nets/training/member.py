"""One network with its own rows and schedule, before it joins a stack."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ite_nets.data.study import Study
from ite_nets.nn.layers import arrays_of, with_members
from ite_nets.nn.network import Network
from ite_nets.training.schedule import Schedule


def index_type(rows: int) -> type:
    """Members hold an index for every row, so in large tables its width counts."""
    return np.int32 if rows < 2**31 else np.int64


@dataclass(eq=False)
class Member:
    """It holds arrays, not modules: those of thousands would keep the garbage collector busy."""

    template: Network
    """Gives the structure alone. Members may share it, so it is never changed."""
    state: dict[str, np.ndarray]
    """The member's own values, as a stack of one."""
    structure: str
    """Equal for networks that differ only in their tensors' values."""
    stages: tuple[Schedule, ...]
    study: Study
    balanced_propensity: np.ndarray
    train: np.ndarray
    held_out: np.ndarray
    """Like `train`, indices into the study. The variants of a fold share both."""
    seed: int
    label: str
    """Members with one label share one curve in TensorBoard."""
    number: int = 0
    """Its place among the members of one fit, which training assigns."""

    @property
    def network(self) -> Network:
        """A new module on the memory of `state`. Assign it back after replacing its tensors."""
        tensors = {name: torch.from_numpy(values) for name, values in self.state.items()}
        return with_members(self.template, tensors).eval()

    @network.setter
    def network(self, network: Network) -> None:
        self.template, self.state = network, arrays_of(network)

    def arm_counts(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Rows from each arm in a batch, and in the part of it that pairwise penalties see."""
        schedule = self.stages[0]
        shares = np.bincount(self.study.arm, minlength=self.study.arms) / len(self.study)
        counts = schedule.arm_counts(shares, schedule.batch_size)
        paired = schedule.arm_counts(shares, schedule.pair_rows)
        return counts, tuple(map(min, counts, paired))


def stack(members: Sequence[Member]) -> Network:
    """One network that holds a copy of each member. They must agree in structure."""
    joined = {
        name: torch.tensor(np.concatenate([member.state[name] for member in members]))
        for name in members[0].state
    }
    return with_members(members[0].template, joined).eval()
