"""A method as a combination of parts: an encoder, a head, a likelihood and penalties."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from ite_nets.errors import InputError
from ite_nets.nn.batch import Batch
from ite_nets.nn.blueprint import Blueprint
from ite_nets.nn.encoder import Columns, Encoder
from ite_nets.nn.factors import ENCODERS, EncoderShape
from ite_nets.nn.heads import HEADS, HeadShape
from ite_nets.nn.layers import MLP, LayerStyle, Regularized
from ite_nets.nn.likelihood import Categorical, Gaussian, Likelihood
from ite_nets.nn.penalty import PENALTIES, Forward, Penalty

FULL_PENALTY_ROWS = 500
GATE_EXPONENT = 0.6
"""A Laplace prior would fade as 1/rows, but keeping noise columns shut takes about 1/sqrt(rows)."""


class Network(nn.Module):
    """Built as one member, with priors scaled to its number of training `rows`."""

    penalty_weights: Tensor
    shares: Tensor

    def __init__(self, blueprint: Blueprint, rows: float = 1.0) -> None:
        super().__init__()
        backbone, arms = blueprint.backbone, blueprint.arms
        per_row = 1 / rows if backbone.posterior else 1.0
        style = LayerStyle(backbone.activation, backbone.init_scale, backbone.head_decay * per_row)
        self.encoder = Encoder(
            Columns(
                tuple(blueprint.numeric),
                tuple(blueprint.levels),
                blueprint.embedding_width,
                blueprint.largest_input,
            ),
            partial(_body, blueprint, replace(style, decay=backbone.encoder_decay * per_row)),
            bins=backbone.bins,
            gate_strength=backbone.gate * per_row**GATE_EXPONENT,
            embedding_decay=max(backbone.encoder_decay * per_row, 1 / rows),
            normalize=backbone.normalize,
        )
        if (gate := self.encoder.gate) is not None:
            # With more inputs than rows, noise columns could otherwise fit every row exactly.
            gate.strength *= max(2 * gate.weight.numel() * per_row, 1) ** 0.5
        outputs = blueprint.classes if blueprint.classes > 2 else 1
        shape = HeadShape(
            self.encoder.width,
            tuple(backbone.head_widths),
            arms,
            outputs,
            style,
            backbone.offset_decay,
            self.encoder.factors,
            self.encoder.columns,
        )
        self.head = HEADS[blueprint.head](shape, **blueprint.head_options)
        self.likelihood: Likelihood = (
            Categorical(outputs, posterior=backbone.posterior)
            if blueprint.classes
            else Gaussian(
                arms,
                standardize=backbone.standardize,
                posterior=backbone.posterior,
                link=backbone.link,
            )
        )
        self.penalties = nn.ModuleDict()
        weights = []
        scale = backbone.penalty_scale * min(FULL_PENALTY_ROWS * per_row, 1)
        for name, settings in blueprint.penalties.items():
            options = dict(settings)
            weight = options.pop("weight")
            self.penalties[name] = penalty = PENALTIES[name](shape, **options)
            if penalty.needs_head and not isinstance(self.head, HEADS[penalty.needs_head]):
                raise InputError(f"The {name} penalty needs the {penalty.needs_head} head.")
            weights.append(weight * scale if penalty.is_prior else weight)
        self.register_buffer("penalty_weights", torch.tensor([weights], dtype=torch.float32))
        self.arm_weight_power = backbone.arm_weight_power
        self.register_buffer("shares", torch.full((1, arms), 1 / arms))

    @property
    def members(self) -> int:
        return len(self.shares)

    def arm_weights(self) -> Tensor:
        """(members, arms): at a power of one, CFR's weights, under which arms count equally."""
        weights = self.shares**-self.arm_weight_power
        return weights / (weights * self.shares).sum(1, keepdim=True)

    def regularized(self) -> Iterator[Regularized]:
        return (module for module in self.modules() if isinstance(module, Regularized))

    def weighted_penalties(self) -> Iterator[tuple[str, Penalty, Tensor]]:
        weights = self.penalty_weights.unbind(1)
        for (name, penalty), weight in zip(self.penalties.items(), weights, strict=True):
            assert isinstance(penalty, Penalty)
            yield name, penalty, weight

    def factual(self, batch: Batch) -> tuple[Tensor, Forward]:
        """The (members,) mean factual error, and the pass that gave it."""
        representation = self.encoder(batch.x)
        scores = self.head.factual(representation, batch)
        expected = self.likelihood.expected(scores, batch.arm)
        weights = self.head.factual_weights(representation, batch)
        error = (self.likelihood.error(scores, expected, batch.y) * weights).sum(1)
        parts = self.head, self.encoder, self.likelihood
        return error, Forward(batch, representation, batch.y - expected, *parts)

    def forward(self, x: Tensor) -> Tensor:
        """(members, rows, features) -> (members, rows, arms, outputs), in the outcome's units."""
        expected = self.head.expected(self.encoder(x), self.likelihood, self.shares)
        return self.likelihood.to_outcome_scale(expected.flatten(1, 2)).view_as(expected)


def _body(blueprint: Blueprint, style: LayerStyle, inputs: int) -> MLP:
    widths, head_widths = blueprint.backbone.encoder_widths, blueprint.backbone.head_widths
    if blueprint.encoder is None:
        return MLP([inputs, *widths], style)
    shape = EncoderShape(inputs, tuple(widths), tuple(head_widths), blueprint.arms, style)
    return ENCODERS[blueprint.encoder](shape, **blueprint.encoder_options)
