"""Layers whose every parameter and buffer leads with a `members` axis.

A module is built for one member. Training joins many along that axis, and the same `forward`
then runs them all in batched products.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    # In place, the backward pass reads the result and needs no second exponential.
    "elu": partial(nn.functional.elu, inplace=True),
    "relu": torch.relu_,
}


@contextmanager
def product_precision(backend: Any, precision: str) -> Iterator[None]:
    """The setting is process-wide, and Lightning fails to start on CUDA while TF32 is set so."""
    before, backend.matmul.fp32_precision = backend.matmul.fp32_precision, precision
    try:
        yield
    finally:
        backend.matmul.fp32_precision = before


class TF32Linear(torch.autograd.Function):
    """`baddbmm`. Autograd's own backward pass would run after the precision has been restored."""

    @staticmethod
    def forward(context: Any, bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        with product_precision(torch.backends.cuda, "tf32"):
            return torch.baddbmm(bias, x, weight)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        x, weight = context.saved_tensors
        with product_precision(torch.backends.cuda, "tf32"):
            for_x = upstream @ weight.mT if context.needs_input_grad[1] else None
            return upstream.sum(1, keepdim=True), for_x, x.mT @ upstream


def arrays_of(module: nn.Module) -> dict[str, np.ndarray]:
    """Its state on the host. From a CPU, the arrays share the tensors' memory."""
    return {name: tensor.numpy(force=True) for name, tensor in module.state_dict().items()}


def select(module: Module, members: slice) -> Module:
    """A copy that holds only some members."""
    return with_members(module, {k: v[members].clone() for k, v in module.state_dict().items()})


def with_members(module: Module, state: Mapping[str, Tensor]) -> Module:
    """A module of the same structure around other tensors, for any number of members."""
    copies: dict[int, Any] = {
        id(old): nn.Parameter(state[name], old.requires_grad)
        if isinstance(old, nn.Parameter)
        else state[name]
        for name, old in module.state_dict(keep_vars=True).items()
    }
    # Half of the time of `deepcopy` would go on each layer's empty tables of hooks.
    attributes = (value for part in module.modules() for value in vars(part).values())
    copies |= {id(v): OrderedDict() for v in attributes if type(v) is OrderedDict and not v}
    return deepcopy(module, copies)


def take(values: Tensor, positions: Sequence[int], dim: int = 1) -> Tensor:
    """Select along `dim`, with NaN wherever the position is -1."""
    shape = [1 if axis == dim else size for axis, size in enumerate(values.shape)]
    padded = torch.cat([values.new_full(shape, torch.nan), values.detach()], dim)
    return padded.index_select(dim, torch.tensor(positions, dtype=torch.long) + 1)


def per_member(values: Tensor, like: Tensor) -> Tensor:
    """Shape (members,) values to broadcast against `like`."""
    return values.view(-1, *[1] * (like.dim() - 1))


class Regularized(nn.Module):
    """A weight with a Gaussian prior, `strength * sum((weight - anchor)^2)`.

    The prior's gradient is added by hand: through autograd it would cost five passes over the
    weights instead of one.
    """

    strength: Tensor
    anchor: Tensor | None

    def __init__(self, weight: Tensor, strength: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)
        self.register_buffer("strength", torch.full((1, 1, 1), strength))
        self.register_buffer("anchor", None)

    def displacement(self) -> Tensor:
        return self.weight if self.anchor is None else self.weight - self.anchor

    def prior(self) -> Tensor:
        return (self.strength * self.displacement().square()).sum((1, 2))

    def add_prior_gradient(self, gradient: Tensor, share: Tensor | float = 1.0) -> None:
        gradient.addcmul_(self.displacement(), self.strength * share, value=2)


class Gate(Regularized):
    """A scale for each input, under a Laplace prior that switches useless inputs off."""

    def __init__(self, inputs: int, strength: float) -> None:
        super().__init__(torch.ones(1, inputs, 1), strength)

    def prior(self) -> Tensor:
        return (self.strength * self.displacement().abs()).sum((1, 2))

    def add_prior_gradient(self, gradient: Tensor, share: Tensor | float = 1.0) -> None:
        gradient.addcmul_(self.displacement().sign(), self.strength * share)


@dataclass(frozen=True)
class LayerStyle:
    activation: str = "elu"
    init_scale: float = 1.0
    """Weights start as N(0, init_scale^2 / inputs)."""
    decay: float = 0.0


class StackedLinear(Regularized):
    """(members, rows, inputs) -> (members, rows, outputs)"""

    bias_anchor: Tensor | None
    """Biases have no prior, unless fine-tuning holds them near a source's."""
    tf32 = False
    """Training sets it on its own copy of a network."""

    def __init__(self, inputs: int, outputs: int, style: LayerStyle = LayerStyle()) -> None:
        scale = style.init_scale / max(inputs, 1) ** 0.5
        super().__init__(torch.randn(1, inputs, outputs) * scale, style.decay)
        self.bias = nn.Parameter(torch.zeros(1, 1, outputs))
        self.register_buffer("bias_anchor", None)

    def add_prior_gradient(self, gradient: Tensor, share: Tensor | float = 1.0) -> None:
        super().add_prior_gradient(gradient, share)
        if self.bias_anchor is not None and self.bias.grad is not None:
            strength = self.strength.amax((1, 2), keepdim=True)
            self.bias.grad.addcmul_(self.bias - self.bias_anchor, strength * share, value=2)

    def forward(self, x: Tensor, input_scale: Tensor | None = None) -> Tensor:
        # Scaling the weights, not the rows, spares the backward pass a gradient for the rows.
        weight = self.weight if input_scale is None else self.weight * input_scale
        return (TF32Linear.apply if self.tf32 else torch.baddbmm)(self.bias, x, weight)


class MaskedLinear(StackedLinear):
    """Only the weights where the (inputs, outputs) mask is one exist. The others stay at zero."""

    mask: Tensor

    def __init__(self, mask: Tensor, style: LayerStyle, *, by_member: bool = False) -> None:
        super().__init__(mask.shape[0], mask.shape[1], style)
        self.register_buffer("mask", mask[None], persistent=by_member)
        # Each unit starts as it would in a layer of only the inputs that it reads.
        self.weight.data *= mask * (len(mask) / mask.sum(0).clamp_min(1)).sqrt()

    def forward(self, x: Tensor, input_scale: Tensor | None = None) -> Tensor:
        return super().forward(x, self.mask if input_scale is None else self.mask * input_scale)


class MLP(nn.Module):
    """Stacked linear layers through `widths`, with an activation after all but the last."""

    layers: Any
    """A `ModuleList` of `StackedLinear`, whose items a type checker would take for any module."""

    def __init__(self, widths: Sequence[int], style: LayerStyle) -> None:
        super().__init__()
        self.layers = nn.ModuleList(StackedLinear(a, b, style) for a, b in pairwise(widths))
        self.activation = ACTIVATIONS[style.activation]

    def forward(self, x: Tensor, input_scale: Tensor | None = None) -> Tensor:
        first, *rest = self.layers
        x = first(x, input_scale)
        for layer in rest:
            x = layer(self.activation(x))
        return x


def unit_length(x: Tensor) -> Tensor:
    return x * ((x * x).sum(-1, keepdim=True) + 1e-12).rsqrt()
