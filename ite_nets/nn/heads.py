"""Heads turn a representation into a score for each arm: a mean before its link, or logits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from ite_nets.nn.batch import Batch
from ite_nets.nn.layers import MLP, LayerStyle, StackedLinear, take
from ite_nets.registry import Registry

HEADS: "Registry[Head]" = Registry("head")


@dataclass(frozen=True)
class HeadShape:
    """What a recipe and the data ask of a head or a penalty."""

    width: int
    """Of the representation."""
    hidden: tuple[int, ...]
    arms: int
    outputs: int
    style: LayerStyle
    offset_decay: float = 0.0
    """If positive, treated arms are offsets from the control, with this many times its decay."""

    def mlp(self, inputs: int | None = None) -> MLP:
        """The recipe's network from the representation, or from `inputs` values, to the outputs."""
        return MLP([inputs or self.width, *self.hidden, self.outputs], self.style)


class Head(nn.Module):
    """Subclasses build their layers from `shape`, for one member, and implement `forward`."""

    def __init__(self, shape: HeadShape) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, representation: Tensor) -> Tensor:
        """(members, rows, width) -> (members, rows, arms, outputs)"""
        raise NotImplementedError

    def factual(self, representation: Tensor, batch: Batch) -> Tensor:
        """(members, rows, outputs) under each row's own arm. Override it only to save work."""
        blocks = batch.by_arm(self(representation))
        return torch.cat([block[:, :, arm] for arm, block in enumerate(blocks)], dim=1)

    def inherit(self, source: Self, arms: Sequence[int]) -> dict[str, Tensor]:
        """For fine-tuning: the source's tensors to start from, under this head's names.

        `arms` has each arm's number in the source, or -1 for a new arm. Whatever is left out, is
        NaN or has another shape starts afresh.
        """
        return source.state_dict() if list(arms) == list(range(source.shape.arms)) else {}


@HEADS.register("per_arm")
class PerArmHead(Head):
    """A network for each arm, as in TARNet (Shalit, Johansson and Sontag 2017).

    Departure: some of the default recipe's variants add each treated arm's network to the
    control's, so that the prior shrinks the effect toward a constant.
    """

    def __init__(self, shape: HeadShape) -> None:
        super().__init__(shape)
        decay = shape.style.decay * (shape.offset_decay or 1)
        treated = replace(shape, style=replace(shape.style, decay=decay))
        self.arms = nn.ModuleList([shape.mlp(), *(treated.mlp() for _ in range(1, shape.arms))])

    def forward(self, representation: Tensor) -> Tensor:
        control, *treated = (arm(representation) for arm in self.arms)
        if self.shape.offset_decay:
            treated = [control + offset for offset in treated]
        return torch.stack([control, *treated], dim=2)

    def factual(self, representation: Tensor, batch: Batch) -> Tensor:
        blocks = batch.by_arm(representation)
        if not self.shape.offset_decay:
            return torch.cat([arm(rows) for arm, rows in zip(self.arms, blocks, strict=True)], 1)
        control, *treated = self.arms
        offsets = torch.cat([arm(rows) for arm, rows in zip(treated, blocks[1:], strict=True)], 1)
        return control(representation) + nn.functional.pad(offsets, (0, 0, batch.counts[0], 0))

    def inherit(self, source: Self, arms: Sequence[int]) -> dict[str, Tensor]:
        origins = {new: max(old, 0) for new, old in enumerate(arms)}
        if self.shape.offset_decay:
            # Whichever arm is the control now, the source's control network stays the base.
            origins = {0: 0} | {new: old for new, old in origins.items() if new and old}
        tensors = super().inherit(source, arms)
        for new, old in origins.items():
            tensors |= source.arms[old].state_dict(prefix=f"arms.{new}.")
        return tensors


@HEADS.register("joint")
class JointHead(Head):
    """One network on the representation and the arm, as in BNN (Johansson et al. 2016).

    Departure: the arm also shifts the output directly, free of decay, so that the prior does not
    pull the average effect toward zero.
    """

    def __init__(self, shape: HeadShape) -> None:
        super().__init__(shape)
        self.body = shape.mlp(shape.width + shape.arms - 1)
        self.shift = nn.Parameter(torch.zeros(1, shape.arms - 1, shape.outputs))

    def forward(self, representation: Tensor) -> Tensor:
        zeros = representation.new_zeros(representation.shape[1], dtype=torch.long)
        arms = range(self.shape.arms)
        return torch.stack([self._under(representation, zeros + arm) for arm in arms], dim=2)

    def factual(self, representation: Tensor, batch: Batch) -> Tensor:
        return self._under(representation, batch.arm)

    def inherit(self, source: Self, arms: Sequence[int]) -> dict[str, Tensor]:
        tensors, width = source.state_dict(), self.shape.width
        treated = [old - 1 if old > 0 else -1 for old in arms[1:]]
        rows = [*range(width), *(width + old if old >= 0 else -1 for old in treated)]
        first = "body.layers.0.weight"
        return tensors | {first: take(tensors[first], rows), "shift": take(source.shift, treated)}

    def _under(self, representation: Tensor, arm: Tensor) -> Tensor:
        treated_arms = torch.arange(1, self.shape.arms, device=arm.device)
        indicators = (arm[:, None] == treated_arms).float().expand(len(representation), -1, -1)
        return self.body(torch.cat([representation, indicators], dim=2)) + indicators @ self.shift


@HEADS.register("dragonnet")
class DragonnetHead(PerArmHead):
    """A network for each arm and a linear propensity head (Shi, Blei and Veitch 2019).

    Departure: the propensity is a softmax, so that it takes any number of arms.
    """

    def __init__(self, shape: HeadShape) -> None:
        super().__init__(shape)
        self.treatment = StackedLinear(shape.width, shape.arms, shape.style)

    def log_propensity(self, representation: Tensor, shares: Tensor) -> Tensor:
        """(members, rows, arms). Offset by the arms' shares, it is calibrated from the start."""
        return (self.treatment(representation) + shares.log()[:, None]).log_softmax(2)
