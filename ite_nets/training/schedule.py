"""How a network is trained, as opposed to what it is."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch

from ite_nets.training.optimizers import OPTIMIZERS

WARM_UP_STEPS = 30
RATE_CURVES: dict[str, Callable[[int, int], float]] = {
    "cosine": lambda step, steps: (
        min(1, (step + 1) / WARM_UP_STEPS) * (1 + math.cos(math.pi * step / steps)) / 2
    ),
    "stairs": lambda step, steps: 0.97 ** (step // 100),
    "flat": lambda step, steps: 1.0,
}


@dataclass(frozen=True)
class Schedule:
    """See `configs/recipe/default.yaml` for the meaning of each setting."""

    steps: int
    batch_size: int
    arm_block: int
    optimizer: str
    learning_rate: float
    rate_curve: str
    prior_ramp: float
    clip: float
    pair_rows: int
    pair_interval: int
    check_every: int
    keep_best: bool
    patience: int
    tf32: bool
    match_neighbours: int = 0
    """From the model's config. If positive, rows bring matches from the other arms to a batch."""

    def build_optimizer(self, parameters: Iterable[torch.Tensor]) -> torch.optim.Optimizer:
        return OPTIMIZERS[self.optimizer](parameters, lr=self.learning_rate)

    def rate(self, step: int) -> float:
        return self.learning_rate * RATE_CURVES[self.rate_curve](step, self.steps)

    def prior_share(self, step: int) -> float:
        """A gate that shuts before the network has found its column's use never reopens."""
        return min((step + 1) / (self.prior_ramp * self.steps + 1), 1)

    def pair_factor(self, step: int) -> int:
        """Pairwise terms come on every `pair_interval`-th step, at that many times the weight."""
        return 0 if step % self.pair_interval else self.pair_interval

    def arm_counts(self, shares: np.ndarray, rows: int) -> tuple[int, ...]:
        """About `rows` rows at the arms' natural shares, in at least two blocks each."""
        least = 2 * self.arm_block
        counts = np.maximum(np.round(shares * rows / self.arm_block) * self.arm_block, least)
        largest = shares.argmax()
        counts[largest] = max(rows - counts.sum() + counts[largest], least)
        return tuple(int(count) for count in counts)
