"""Metrics for the rows of a randomised experiment, as Shalit et al. (2017) use them on Jobs."""

import warnings

import torch
from torch import Tensor

from ite_nets.errors import DataWarning
from ite_nets.metrics.accumulate import RunningMeans, Values, columns


class PolicyRisk(RunningMeans):
    """One minus the mean outcome under "treat if the effect is positive"."""

    slots = 3

    def update(self, effect: Values, treated: Values, outcome: Values) -> None:
        effect, treated, outcome, ones = columns(effect, treated, outcome, None)
        treat = torch.where(effect.isnan(), effect, (effect > 0).double())
        self.add(outcome, (1 - treat) * (1 - treated), slot=0)
        self.add(outcome, treat * treated, slot=1)
        self.add(treat, ones, slot=2)

    def compute(self) -> Tensor:
        shares = torch.stack([1 - self.means[2], self.means[2]])
        if ((shares > 0) & (self.masses[:2] == 0)).any():
            warnings.warn(
                "No row got the arm that the policy gives its group. That group's outcome counts "
                "as 0, as in the published policy risks.",
                DataWarning,
                stacklevel=2,
            )
        return 1 - shares @ self.means[:2].nan_to_num()


class ExperimentalATTError(RunningMeans):
    """How far the treated rows' mean effect is from the experiment's difference in means."""

    slots = 2

    def update(self, effect: Values, treated: Values, outcome: Values) -> None:
        effect, treated, outcome = columns(effect, treated, outcome)
        self.add(outcome, 1 - treated, slot=0)
        self.add(outcome - effect, treated, slot=1)

    def compute(self) -> Tensor:
        return (self.means[1] - self.means[0]).abs()
