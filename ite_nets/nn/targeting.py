"""Dragonnet's two loss terms (Shi, Blei and Veitch 2019)."""

import torch
from torch import Tensor, nn

from ite_nets.nn.heads import DragonnetHead, HeadShape
from ite_nets.nn.penalty import Forward, Penalty


def _own_log_propensity(forward: Forward) -> Tensor:
    """(members, rows): the head's log probability of the arm that each row received."""
    head, batch = forward.head, forward.batch
    assert isinstance(head, DragonnetHead)
    return batch.own_arm(head.log_propensity(forward.representation, batch.shares))


class PropensityLoss(Penalty):
    """Cross-entropy of the treatment, weighted back to the population's arm shares."""

    is_prior = False
    needs_head = "dragonnet"

    def forward(self, forward: Forward) -> Tensor:
        return -forward.batch.mean(_own_log_propensity(forward))


class TargetedRegularization(Penalty):
    """The mean of (y - Q - epsilon * H)^2, where H is 1/g on treated rows and -1/(1 - g) otherwise.

    Departures: it is a mean, not a sum. With several arms, H is 1/g of the row's own arm, negated
    for the control. Effects are Q1 - Q0, without the epsilon term.
    """

    is_prior = False
    needs_head = "dragonnet"

    def __init__(self, shape: HeadShape) -> None:
        super().__init__(shape)
        self.epsilon = nn.Parameter(torch.zeros(1, 1, shape.outputs))

    def forward(self, forward: Forward) -> Tensor:
        propensity = (_own_log_propensity(forward).exp() + 0.01) / 1.02
        sign = 2 * (forward.batch.arm > 0) - 1
        error = forward.residual - self.epsilon * (sign / propensity)[..., None]
        return forward.batch.mean(error.square().sum(2))
