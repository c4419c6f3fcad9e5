"""How many outcomes were lost, and the effects that fit the data whatever the reason was.

Events get Manski's (1990) worst-case bounds. Amounts get trimming bounds on the effect among those
whose outcome either arm would record (Zhang and Rubin, 2003). Where one arm loses nothing these
are Lee's (2009), but they do not assume, as his do, that an arm moves the loss in one direction.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from ite_nets.inference.estimates import student_quantile
from ite_nets.inference.nuisances import TINY, Nuisances

MIN_ALWAYS_RECORDED = 0.1
"""Below this share trimming leaves too little, so lost amounts span the recorded range."""


@dataclass(frozen=True)
class Attrition:
    control_loss: float
    treated_loss: float
    """Shares of the rows without an outcome, with both arms weighted to look like all rows."""
    p_value: float
    """For the hypothesis that the two losses are equal."""
    low: float
    high: float
    """Bounds on the effect, each widened by its own 95% interval."""
    always_recorded: bool
    """Whether the bounds are for those whose outcome either arm would record, or else for all."""


@dataclass(frozen=True)
class _Mean:
    """A value with each unit's part in its error."""

    value: float
    influence: np.ndarray

    def __sub__(self, other: "_Mean") -> "_Mean":
        return _Mean(self.value - other.value, self.influence - other.influence)

    @property
    def se(self) -> float:
        return float(np.linalg.norm(self.influence))


class _Arm:
    """One arm's rows among those of a pair of arms, weighted by their inverse propensity."""

    def __init__(self, pair: Nuisances, arm: int, output: int) -> None:
        weights = (pair.arm == arm) * pair.weights / np.maximum(pair.propensity[:, arm], TINY)
        self.share = weights / weights.sum()
        self.units = pair.units()
        self.recorded = pair.seen_in(arm)
        self.y = np.nan_to_num(pair.targets[:, output])
        self.loss = self.mean(1.0 * ~self.recorded)

    def mean(self, values: np.ndarray) -> _Mean:
        return _Mean(float(self.share @ values), self.units.influence(values, self.share))

    def filled_with(self, value: float) -> _Mean:
        return self.mean(np.where(self.recorded, self.y, value))

    def trimmed(self, kept: _Mean, sign: int) -> _Mean:
        """The mean of the highest outcomes (or with a `sign` of -1 the lowest), of mass `kept`."""
        values = sign * self.y
        order = np.flatnonzero(self.recorded)[np.argsort(-values[self.recorded])]
        last = self.share[order].cumsum().searchsorted(kept.value)
        cut = values[order[min(last, len(order) - 1)]]
        excess = self.mean(self.recorded * np.maximum(values - cut, 0))
        above_cut = excess.value / kept.value
        influence = (excess.influence - above_cut * kept.influence) / kept.value
        return _Mean(sign * float(cut + above_cut), sign * influence)


def attrition(nuisances: Nuisances, arm: int, output: int) -> Attrition | None:
    """Among the rows of `arm` and the control that have overlap. None if they lost no outcome."""
    rows = nuisances.answerable(arm) & ((nuisances.arm == 0) | (nuisances.arm == arm))
    if nuisances.complete[rows].all():
        return None
    pair = nuisances.take(rows)
    control = _Arm(pair, 0, output)
    treated = _Arm(pair, arm, output)
    always = _Mean(
        1 - control.loss.value - treated.loss.value,
        -control.loss.influence - treated.loss.influence,
    )
    trims = not pair.binary and always.value >= MIN_ALWAYS_RECORDED
    if trims:
        low = treated.trimmed(always, -1) - control.trimmed(always, 1)
        high = treated.trimmed(always, 1) - control.trimmed(always, -1)
    else:
        recorded = pair.targets[pair.complete, output]
        least, most = (0, 1) if pair.binary else (recorded.min(), recorded.max())
        low = treated.filled_with(least) - control.filled_with(most)
        high = treated.filled_with(most) - control.filled_with(least)

    imbalance = _imbalance(pair, treated.share - control.share, arm, output)
    units = min(side.units.effective_number(side.share) for side in (control, treated))
    quantile = student_quantile(units)
    limit = 1 if pair.binary else np.inf
    difference = treated.loss - control.loss
    statistic = abs(difference.value) / max(difference.se, TINY)
    return Attrition(
        control_loss=control.loss.value,
        treated_loss=treated.loss.value,
        p_value=float(2 * stdtr(max(units - 1, 1), -statistic)),
        low=max(low.value - imbalance - quantile * low.se, -limit),
        high=min(high.value - imbalance + quantile * high.se, limit),
        always_recorded=trims,
    )


def _imbalance(pair: Nuisances, contrast: np.ndarray, arm: int, output: int) -> float:
    """What the weights leave unbalanced shows in the predictions, which lost rows have too."""
    predicted = pair.outcomes[:, [0, arm], output].mean(axis=1)
    if pair.offsets is None:
        return float(contrast @ predicted)
    # Fixed effects are known only where there is an outcome.
    offsets = pair.offsets[:, output]
    treated, control = (np.average(offsets, weights=pair.inverse_weights(k)) for k in (arm, 0))
    return float(contrast @ (predicted - offsets) + treated - control)
