"""From a code back to the input columns, for the methods that are autoencoders."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from ite_nets.nn.encoder import LARGEST_INPUT
from ite_nets.nn.heads import HeadShape

MIN_LOG_SPREAD = math.log(0.05)
"""Without a floor, one column that is rebuilt exactly would outweigh all other terms."""


class ColumnDecoder(nn.Module):
    """Its hidden layers are as many as a head's, and as wide as the representation.

    Args:
        spread: If given, indicators are Bernoulli, and quantities Gaussian with a standard
            deviation that is learned from this start. Otherwise both get a squared error.
    """

    gaussian: Tensor
    bernoulli: Tensor

    def __init__(self, shape: HeadShape, code_width: int, spread: float | None = None) -> None:
        super().__init__()
        columns = shape.columns
        plain = [j for j, count in enumerate(columns.levels) if not count]
        gaussian = plain if spread is None else columns.quantities
        bernoulli = sorted(set(plain) - set(gaussian))
        self.coded = columns.coded
        self.sizes = [len(gaussian), len(bernoulli), *(columns.levels[j] for j in self.coded)]
        self.register_buffer("gaussian", torch.tensor(gaussian).long(), persistent=False)
        self.register_buffer("bernoulli", torch.tensor(bernoulli).long(), persistent=False)
        hidden = (shape.width,) * len(shape.hidden)
        self.body = replace(shape, hidden=hidden, outputs=sum(self.sizes)).mlp(code_width)
        self.log_spread = (
            nn.Parameter(torch.full((1, 1, len(gaussian)), math.log(spread))) if spread else None
        )

    def forward(self, code: Tensor, x: Tensor) -> Tensor:
        """(members, rows) twice the negative log likelihood of `x`, up to a constant."""
        means, logits, *level_logits = self.body(code).split(self.sizes, dim=2)
        quantities = x.index_select(2, self.gaussian).clamp(-LARGEST_INPUT, LARGEST_INPUT)
        errors = nn.functional.mse_loss(means, quantities, reduction="none")
        if self.log_spread is not None:
            log_variance = 2 * self.log_spread.clamp_min(MIN_LOG_SPREAD)
            errors = torch.addcmul(log_variance, errors, (-log_variance).exp())
        deviance = errors.sum(2)
        if len(self.bernoulli):
            # Indicators are centred, so the positive ones are those that are set.
            is_set = (x.index_select(2, self.bernoulli) > 0).float()
            misses = nn.functional.binary_cross_entropy_with_logits(
                logits, is_set, reduction="none"
            )
            deviance = deviance.add(misses.sum(2), alpha=2)
        for column, scores in zip(self.coded, level_logits, strict=True):
            hits = scores.log_softmax(2).gather(2, x[..., column, None].long())
            deviance = deviance.sub(hits.squeeze(2), alpha=2)
        return deviance
