"""Metrics that need the true effects."""

import torch
from torch import Tensor

from ite_nets.metrics.accumulate import RunningMeans, Values, columns


class RootPEHE(RunningMeans):
    """The root mean squared error of the effects."""

    def update(self, effect: Values, true_effect: Values) -> None:
        effect, true_effect, ones = columns(effect, true_effect, None)
        self.add((effect - true_effect) ** 2, ones)

    def compute(self) -> Tensor:
        return self.means[0].sqrt()


class ATEError(RunningMeans):
    """The absolute error of the mean effect."""

    def update(self, effect: Values, true_effect: Values) -> None:
        effect, true_effect, ones = columns(effect, true_effect, None)
        self.add(effect - true_effect, ones)

    def compute(self) -> Tensor:
        return self.means[0].abs()


class ATTError(RunningMeans):
    """The absolute error of the mean effect on the treated."""

    def update(self, effect: Values, true_effect: Values, treated: Values) -> None:
        effect, true_effect, treated = columns(effect, true_effect, treated)
        self.add(effect - true_effect, treated)

    def compute(self) -> Tensor:
        return self.means[0].abs()


class DecisionAccuracy(RunningMeans):
    """How often "treat if the effect is positive" is right, among rows where the choice matters."""

    higher_is_better = True

    def update(self, effect: Values, true_effect: Values) -> None:
        effect, true_effect = columns(effect, true_effect)
        right = ((effect > 0) == (true_effect > 0)).double()
        self.add(torch.where(effect.isnan(), effect, right), (true_effect != 0).double())
