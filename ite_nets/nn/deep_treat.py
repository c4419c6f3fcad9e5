"""Deep-Treat (Atan, Jordon and van der Schaar 2018): an autoencoder that hides the treatment."""

import torch
from torch import Tensor

from ite_nets.nn.batch import Batch
from ite_nets.nn.decoder import ColumnDecoder
from ite_nets.nn.heads import HeadShape, JointHead
from ite_nets.nn.layers import StackedLinear
from ite_nets.nn.penalty import Forward, Penalty


class DeepTreatHead(JointHead):
    """One network on the autoencoder's code and the arm. No outcome moves the encoder.

    A reconstruction from Tran et al.'s survey, with our own sizes and weights. Departures: the
    outcome network learns alongside the autoencoder, not after it, and by plain regression, where
    the paper chiefly learns a policy from propensity-weighted outcomes. See also `JointHead`.
    """

    def __init__(self, shape: HeadShape) -> None:
        super().__init__(shape)
        self.decoder = ColumnDecoder(shape, shape.width)

    def factual(self, representation: Tensor, batch: Batch) -> Tensor:
        return super().factual(representation.detach(), batch)


class Reconstruction(Penalty):
    """The squared error of the rebuilt columns. A category of many levels gets a deviance."""

    is_prior = False
    needs_head = "deep_treat"

    def forward(self, forward: Forward) -> Tensor:
        assert isinstance(forward.head, DeepTreatHead)
        batch = forward.batch
        return batch.mean(forward.head.decoder(forward.representation, batch.x))


class TreatmentConfusion(Penalty):
    """Deep-Treat's cross-entropy from the arms' shares to a classifier's view of the code. It is
    least when the code says nothing about the arm.

    Departure: the logistic classifier takes a gradient step with each of the encoder's, instead of
    being refitted in between.
    """

    def __init__(self, shape: HeadShape) -> None:
        super().__init__(shape)
        self.classifier = StackedLinear(shape.width, shape.arms, shape.style)

    def forward(self, forward: Forward) -> Tensor:
        batch, code, classifier = forward.batch, forward.representation, self.classifier
        fit = batch.treatment_loss(classifier(code.detach()))
        logits = torch.baddbmm(classifier.bias.detach(), code, classifier.weight.detach())
        confusion = -batch.mean((batch.log_propensity(logits) * batch.shares[:, None]).sum(2))
        # The classifier's own loss gives a gradient, but must not count when choosing a best step.
        return confusion + (fit - fit.detach())
