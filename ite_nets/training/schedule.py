"""How a network is trained, as opposed to what it is: its schedule and its optimiser."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

WARM_UP_STEPS = 30
RATE_CURVES: dict[str, Callable[[int, int], float]] = {
    "cosine": lambda step, steps: (
        min(1, (step + 1) / WARM_UP_STEPS) * (1 + math.cos(math.pi * step / steps)) / 2
    ),
    "stairs": lambda step, steps: 0.97 ** (step // 100),
    "flat": lambda step, steps: 1.0,
}


class FusedAdam(torch.optim.Adam):
    """PyTorch's fused kernel, with a rate that lives on the device, so that a graph can replay it.

    The rate stays out of the parameter groups, which loading a checkpoint replaces. The step leaves
    out `Adam`'s checks of each parameter, which cost a small stack more than the update does.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, lr=lr, fused=True)
        self.rate = self.param_groups[0]["params"][0].new_full((), lr)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        [group] = self.param_groups
        parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
        states = [self.state[parameter] or self._start(parameter) for parameter in parameters]
        adam(
            params=parameters,
            grads=[parameter.grad for parameter in parameters],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            capturable=self.rate.is_cuda,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=self.rate,
            weight_decay=0.0,
            eps=group["eps"],
            maximize=False,
        )

    def _start(self, parameter: Tensor) -> dict[str, Tensor]:
        moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
        self.state[parameter] = {"step": torch.zeros_like(self.rate), **moments}
        return self.state[parameter]


OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": FusedAdam,
    "rmsprop": partial(torch.optim.RMSprop, alpha=0.9),
    "nesterov": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
}


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    if isinstance(optimizer, FusedAdam):
        optimizer.rate.fill_(rate)
    else:
        optimizer.param_groups[0]["lr"] = rate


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
