"""How well predicted effects order the rows. Random order scores 0, whatever the average effect."""

import torch
from torch import Tensor

from ite_nets.errors import unknown
from ite_nets.metrics.accumulate import RankedSums, Values, columns


class AUUC(RankedSums):
    """The area between the uplift curve and its chord, in outcome units for each row.

    The curve is q times the average effect in the top fraction q.
    """

    def update(
        self,
        effect: Values,
        treated: Values,
        outcome: Values,
        robust_effect: Values | None = None,
        weights: Values | None = None,
    ) -> None:
        """Unless the arms were randomised, pass doubly robust scores as `robust_effect`."""
        effect, t, y, robust, w = columns(effect, treated, outcome, robust_effect, weights)
        if robust_effect is None:
            self.add(effect, w, w * t * y, w * t, w * (1 - t) * y, w * (1 - t), w * t)
        else:
            self.add(effect, w, w * robust, w, 0 * w, w, w * t)

    def curve(self) -> tuple[Tensor, Tensor]:
        """Fractions of the rows, and the gain there. A slice that lacks an arm joins the next."""
        sums = self.cumulative_sums()
        slices = sums[:, (sums[2] != 0) & (sums[4] != 0)]
        rows, treated_total, treated_mass, control_total, control_mass, _ = slices
        average = treated_total / treated_mass - control_total / control_mass
        points = torch.stack([rows, self._rows_gaining(slices) * average]) / sums[0, -1]
        fraction, gain = torch.nn.functional.pad(points, (1, 0))
        return fraction, gain

    def _rows_gaining(self, slices: Tensor) -> Tensor:
        return slices[0]

    def compute(self) -> Tensor:
        fraction, gain = self.curve()
        return torch.trapezoid(gain, fraction) - gain[-1] / 2


class Qini(AUUC):
    """As AUUC, but the curve counts the gain of a slice's treated rows only (Radcliffe 2007).

    With doubly robust scores, the treated share is the overall one: a slice's own share would
    reward a ranking for following the propensity.
    """

    def _rows_gaining(self, slices: Tensor) -> Tensor:
        treated_mass, treated = slices[2], slices[5]
        return treated_mass * treated[-1:] / treated_mass[-1:]


class RATE(RankedSums):
    """The rank-weighted average treatment effect (Yadlowsky et al. 2021).

    TOC(q) is the mean doubly robust score of the top fraction q, less that of all rows.
    "autoc" integrates TOC(q), and "qini" q TOC(q).
    """

    def __init__(self, weighting: str = "autoc") -> None:
        super().__init__()
        if weighting not in ("autoc", "qini"):
            raise unknown("weighting", weighting, ("autoc", "qini"))
        self.weighting = weighting

    def update(self, effect: Values, robust_effect: Values, weights: Values | None = None) -> None:
        effect, robust_effect, weights = columns(effect, robust_effect, weights)
        self.add(effect, weights, weights * robust_effect)

    def compute(self) -> Tensor:
        sums = self.cumulative_sums()
        fraction, gain = sums[:, sums[0] != 0] / sums[0, -1]
        excess = gain - fraction * gain[-1]
        if self.weighting == "qini":
            return excess[0] * fraction[0] / 2 + torch.trapezoid(excess, fraction)
        # TOC is excess / q, and the excess is linear between points, so each piece is exact.
        slope = (excess.diff() / fraction.diff()).where(fraction.diff() != 0, 0)
        level = excess[:-1] - slope * fraction[:-1]
        # The slopes' own terms add up to the last excess, which is zero.
        return level @ fraction.log().diff()
