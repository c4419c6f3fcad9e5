"""The two ways in which a metric gathers batches: running means, or whole columns."""

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from ite_nets.errors import InputError

Values = Tensor | np.ndarray
"""(rows,) numbers."""


def columns(*values: Values | None) -> tuple[Tensor, ...]:
    """Float64 vectors of one length. None, as for absent weights, becomes ones."""
    given = [_vector(value) for value in values if value is not None]
    if len({len(vector) for vector in given}) > 1:
        raise InputError(f"A metric's inputs differ in length: {[len(v) for v in given]}.")
    remaining = iter(given)
    return tuple(torch.ones_like(given[0]) if v is None else next(remaining) for v in values)


def _vector(value: Values) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach().double().reshape(-1)
    return torch.from_numpy(np.array(value, dtype=np.float64)).reshape(-1)


class RunningMeans(Metric):
    """Keeps weighted means of `slots` quantities. A NaN spoils its mean, so divergence shows."""

    higher_is_better: bool | None = False
    full_state_update = False
    slots = 1
    totals: Tensor
    masses: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("totals", "masses"):
            self.add_state(name, torch.zeros(self.slots, dtype=torch.float64), "sum")

    def add(self, values: Tensor, weights: Tensor, slot: int = 0) -> None:
        self.totals[slot] += values @ weights
        self.masses[slot] += weights.sum()

    @property
    def means(self) -> Tensor:
        return self.totals / self.masses

    def compute(self) -> Tensor:
        return self.means[0]


class RankedSums(Metric):
    """Keeps every row, to sum its quantities from the highest predicted effect down."""

    higher_is_better = True
    full_state_update = False
    rows: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.add_state("rows", [], "cat")

    def add(self, effect: Tensor, *quantities: Tensor) -> None:
        self.rows.append(torch.stack([effect, *quantities], dim=1))

    def cumulative_sums(self) -> Tensor:
        """(quantities, distinct effects): tied rows enter together."""
        rows = dim_zero_cat(self.rows)
        rows = rows[rows[:, 0].argsort(descending=True)]
        ends = rows[:, 0].unique_consecutive(return_counts=True)[1].cumsum(0) - 1
        # A prediction that is not a number has no rank, and must not pass for one.
        return (rows[:, 1:].cumsum(0)[ends] + 0 * rows[:, 0].sum()).T
