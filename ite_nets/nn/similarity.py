"""Penalties that keep rows of similar propensity together: ACE's and SITE's.

With several arms, each treated arm is set against the control and the results are averaged. Pairs
are taken as the batch holds them, without the user's row weights.
"""

from typing import Any

import torch
from torch import Tensor

from ite_nets.nn.heads import HeadShape
from ite_nets.nn.layers import ACTIVATIONS, StackedLinear, unit_length
from ite_nets.nn.penalty import Forward, Penalty

_EXCLUDED = -1e4
"""A logit whose exponential is zero. Infinity would turn 0 * log 0 into NaN."""


def similarity(first: Tensor, second: Tensor) -> Tensor:
    """ACE's equation 3, which is SITE's too, for two broadcastable propensities."""
    extremity = (0.375 * (first - 1) + 0.375 * second).abs_()
    return extremity.sub_((first - second).abs_(), alpha=0.5).add_(0.5)


class _PairKL(torch.autograd.Function):
    """The gradient, 4 sum_j (P - Q)_ij (r_i - r_j), takes one product where autograd takes two,
    and a third of its passes over the pairs."""

    @staticmethod
    def forward(context: Any, points: Tensor, target_logits: Tensor) -> Tensor:
        points = points - points.mean(1, keepdim=True)
        norms = (points * points).sum(2, keepdim=True)
        logits = (-norms - norms.mT).baddbmm_(points, points.mT, alpha=2)
        for pairs in (logits, target_logits):
            pairs.diagonal(dim1=1, dim2=2).fill_(_EXCLUDED)
        target, fitted = target_logits.flatten(1), logits.flatten(1)
        p, q = target.softmax(1), fitted.softmax(1)
        # A softmax's log-normaliser is its top logit minus the log of its top probability.
        normalisers = fitted.amax(1) - target.amax(1) + (p.amax(1) / q.amax(1)).log()
        context.save_for_backward(points, (p - q).view_as(logits))
        return target.sub(fitted).mul_(p).sum(1) + normalisers

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, None]:
        points, gap = context.saved_tensors
        gradient = (gap.sum(2, keepdim=True) * points).baddbmm_(gap, points, alpha=-1)
        return gradient.mul_(4 * upstream[:, None, None]), None


def similarity_kl(representation: Tensor, propensity: Tensor) -> Tensor:
    """ACE's equation 2: KL(P || Q), each one softmax over all ordered pairs of distinct rows.

    `propensity` is (members, rows, treated arms).
    """
    first, *others = (similarity(e[:, :, None], e[:, None]) for e in propensity.unbind(2))
    return _PairKL.apply(
        representation, sum(others, first) / (1 + len(others)) if others else first
    )


class SimilarityKL(Penalty):
    """ACE's adaptive similarity loss (Yao, Li, Li, Huai, Gao and Zhang 2019).

    The paper leaves open the IPM beside it, the sizes, the weights and the propensity model. We
    use CFR's Wasserstein distance and backbone, and SITE's class-balanced logistic propensity.
    Departures: the factual loss is a mean, not a sum, so that weights carry over between batch
    sizes, and weight norms are squared. `uniform` flattens P, for ablations.
    """

    pairwise = True

    def __init__(self, shape: HeadShape, uniform: bool = False) -> None:
        super().__init__(shape)
        self.uniform = uniform

    def forward(self, forward: Forward) -> Tensor:
        propensity = forward.batch.balanced_propensity
        if self.uniform:
            propensity = torch.zeros_like(propensity)
        return similarity_kl(forward.representation, propensity)


def mine_six(control: Tensor, treated: Tensor) -> tuple[Tensor, Tensor]:
    """SITE's rows, from each arm's (members, rows) propensities: controls jkl and treated imn."""

    def gaps(pool: Tensor, other: Tensor, row: Tensor) -> Tensor:
        return (pool - other.gather(1, row)).abs()

    def neighbour(pool: Tensor, row: Tensor) -> Tensor:
        distances = gaps(pool, pool, row)
        return distances.masked_fill(distances == 0, 2).argmin(1, keepdim=True)

    i = (treated - 0.5).abs().argmin(1, keepdim=True)
    j = (control - 0.5).abs().argmin(1, keepdim=True)
    k = gaps(control, treated, i).argmax(1, keepdim=True)
    m = gaps(treated, control, j).argmax(1, keepdim=True)
    return torch.cat([j, k, neighbour(control, k)], 1), torch.cat([i, m, neighbour(treated, m)], 1)


def _six_rows(forward: Forward, arm: int) -> tuple[Tensor, Tensor]:
    """The representations and propensities of j, k, l, i, m, n, in that order."""
    batch, representation = forward.batch, forward.representation
    propensity = batch.balanced_propensity[..., arm - 1]
    blocks = batch.by_arm(propensity)
    controls, treated = mine_six(blocks[0], blocks[arm])
    rows = torch.cat([controls, treated + sum(batch.counts[:arm])], 1)
    points = representation.gather(1, rows[..., None].expand(-1, -1, representation.shape[2]))
    return points, propensity.gather(1, rows)


class MPDM(Penalty):
    """SITE's middle-point distance (Yao, Li, Li, Huai, Gao and Zhang 2018).

    Departure: batches hold a fixed count from each arm, so none is redrawn.
    """

    pairwise = True

    def forward(self, forward: Forward) -> Tensor:
        values = []
        for arm in range(1, len(forward.batch.counts)):
            j, k, _, i, m, _ = _six_rows(forward, arm)[0].unbind(1)
            values.append(((i + m - j - k) / 2).square().sum(1))
        return torch.stack(values).mean(0)


class PDDM(Penalty):
    """SITE's position-dependent deep metric (Yao, Li, Li, Huai, Gao and Zhang 2018).

    The five squared errors are summed, and the inputs are not normalised, as in the authors' code.
    Departures from that code, which leaves the term almost inert: hidden vectors are normalised
    along their own axis, there is one output, and all pairs share their biases.
    """

    pairwise = True
    pairs: Tensor

    def __init__(self, shape: HeadShape) -> None:
        super().__init__(shape)
        width, style = shape.width, shape.style
        self.difference = StackedLinear(width, width, style)
        self.position = StackedLinear(width, width, style)
        self.joint = StackedLinear(2 * width, width, style)
        self.output = StackedLinear(width, 1, style)
        # (k, l), (m, n), (k, m), (i, k) and (j, m), as positions among the six rows.
        pairs = torch.tensor([[1, 4, 1, 3, 0], [2, 5, 4, 1, 4]])
        self.register_buffer("pairs", pairs, persistent=False)

    def predict_similarity(self, first: Tensor, second: Tensor) -> Tensor:
        elu = ACTIVATIONS["elu"]
        difference = unit_length(elu(self.difference((first - second).abs())))
        position = unit_length(elu(self.position((first + second) / 2)))
        return self.output(elu(self.joint(torch.cat([difference, position], 2)))).squeeze(2)

    def forward(self, forward: Forward) -> Tensor:
        values = []
        for arm in range(1, len(forward.batch.counts)):
            points, propensity = _six_rows(forward, arm)
            predicted = self.predict_similarity(*(points.index_select(1, s) for s in self.pairs))
            target = similarity(*(propensity.index_select(1, side) for side in self.pairs))
            values.append((predicted - target).square().sum(1))
        return torch.stack(values).mean(0)
