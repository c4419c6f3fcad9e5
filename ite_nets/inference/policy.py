"""What a way of assigning arms is worth, on rows that it did not learn from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ite_nets.data import memmap
from ite_nets.inference import subgroups
from ite_nets.inference.described import Binned
from ite_nets.inference.estimates import Estimate
from ite_nets.inference.ranking import EvaluationSample

RULE_DEPTH = 3
MIN_RULE_SHARE = 0.03
UPGRADE = np.dtype([("row", np.intp), ("arm", np.int16), ("rate", float), ("price", float)])


@dataclass(frozen=True)
class Utility:
    """The terms of a decision. Each array broadcasts to its shape, and so may lack first axes."""

    worth: np.ndarray
    """(rows, arms, outputs) of a unit of the outcome; negative where less is better."""
    cost: np.ndarray
    """(rows, arms)"""
    allowance: float | None = None
    """The budget for each row."""
    outcome_cost: np.ndarray = field(default_factory=lambda: np.zeros(1))
    """(rows, arms) paid for each unit of the outcome, as a discount is."""

    def take(self, rows: np.ndarray | slice) -> Self:
        """The terms of some of the rows."""
        arrays = {name: getattr(self, name) for name in self.by_row}
        return replace(self, **{name: each[rows] for name, each in arrays.items()})

    @property
    def by_row(self) -> list[str]:
        """The names of the arrays that have an axis of rows."""
        axes = {"worth": 3, "cost": 2, "outcome_cost": 2}
        return [name for name, count in axes.items() if getattr(self, name).ndim == count]

    def spend(self, outcomes: np.ndarray) -> np.ndarray:
        """(rows, arms) costs, from (rows, arms, outputs) outcomes or doubly robust scores."""
        if not self.outcome_cost.any():
            return np.broadcast_to(self.cost, outcomes.shape[:2])
        return self.cost + self.outcome_cost * outcomes[..., 0]

    def net(self, outcomes: np.ndarray) -> np.ndarray:
        """(rows, arms) worth less costs, from the same."""
        return (outcomes * self.worth).sum(axis=2) - self.spend(outcomes)

    def gains(self, control: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """(rows, arms) net, over the control, whose outcomes are (rows, 1, outputs)."""
        net = self.net(control.astype(np.float64) + effects)
        return net - net[:, :1]

    def budget(self, rows: float) -> float | None:
        return None if self.allowance is None else self.allowance * rows


@dataclass(frozen=True)
class Payoffs:
    """What each arm is expected to earn and to cost. All fields are (rows, arms)."""

    gain: np.ndarray
    """Over the control, net of cost, from shrunk effects."""
    spend: np.ndarray
    allowed: np.ndarray

    @classmethod
    def of(
        cls, utility: Utility, control: np.ndarray, effects: np.ndarray, allowed: np.ndarray
    ) -> Self:
        spend = np.maximum(utility.spend(control + effects), utility.cost)
        return cls(utility.gains(control, effects), spend, allowed)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        fields = zip(*(vars(each).values() for each in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.gain[rows], self.spend[rows], self.allowed[rows])

    def times(self, people: np.ndarray) -> Self:
        """For rows that each stand for several."""
        return replace(self, gain=self.gain * people[:, None], spend=self.spend * people[:, None])

    def pooled(self, person: np.ndarray) -> Self:
        """Each person's means, from (rows,) codes. An arm must be allowed in the last row."""
        rows = np.bincount(person)

        def mean(values: np.ndarray) -> np.ndarray:
            return np.column_stack([np.bincount(person, each) / rows for each in values.T])

        last = np.zeros(len(rows), np.intp)
        np.maximum.at(last, person, np.arange(len(person)))
        return type(self)(mean(self.gain), mean(self.spend), self.allowed[last])

    def choose(self, budget: float | None = None) -> np.ndarray:
        """(rows,) the allowed arms that earn the most for a total of `budget`."""
        gains = np.where(self.allowed, self.gain, -np.inf)
        if budget is not None:
            # The cheapest arm is everyone's last resort, since the budget is never passed.
            cheapest = self.spend.argmin(axis=1)
            barred = np.flatnonzero(~chosen(self.allowed, cheapest))
            gains[barred, cheapest[barred]] = -2 * np.abs(self.gain).max(initial=0) - 1
        return allocate(gains, self.spend, budget)


def chosen(values: np.ndarray, arms: np.ndarray) -> np.ndarray:
    """(rows,) each row's entry of (rows, arms) `values`."""
    return values[np.arange(len(arms)), arms]


@dataclass(frozen=True)
class CurvePoint:
    """What one budget buys. Amounts are totals for the training rows, and gains are net of cost."""

    spend: float
    treated: float
    """The share of the rows that do not get the control."""
    expected_gain: float
    gain: Estimate
    """Measured on held-out rows."""


@dataclass(frozen=True)
class Option:
    """One way of assigning arms. All amounts are means for one row."""

    shares: list[float]
    """Of the rows, in each arm."""
    cost: float
    outcome: Estimate | None
    """None for an outcome of several classes."""
    value: Estimate
    """The outcome's worth, less the cost."""
    gain: Estimate
    """The value, less that of the control for everyone."""
    advantage: list[Estimate]
    """The value, less that of each single arm."""

    @property
    def beats_single_arms(self) -> bool:
        """Each comparison must be won, so none needs a correction for their number."""
        return all(each.low > 1e-9 * abs(self.value.se) for each in self.advantage)


class PolicyEvaluator:
    def __init__(self, sample: EvaluationSample, utility: Utility) -> None:
        """`utility` is that of all rows of the sample's source."""
        self.sample = sample
        self.utility = utility.take(sample.rows)
        rows, arms, outputs = sample.scores.effects.shape
        scores = np.empty((rows, arms, outputs), order="F")
        for arm, output in np.ndindex(arms, outputs):
            scores[:, arm, output] = sample.outcome(arm, output)
        self._outcomes = scores[..., 0] if outputs == 1 else None
        self._net = self.utility.net(scores)
        self._spend = self.utility.spend(scores)
        is_fixed = utility.cost.ndim == 1 and not utility.outcome_cost.any()
        self._mean_spend = utility.cost if is_fixed else sample.averager.share @ self._spend

    def single_arm(self, arm: int) -> Option:
        return self._option(self._affordable(arm), None)

    def targeted_arms(self, payoffs: Payoffs | None = None) -> np.ndarray:
        """By the sample's `payoffs`, or else by its scores as they are."""
        if payoffs is None:
            control = self.sample.source.outcomes[self.sample.rows, :1]
            allowed = np.ones(self._net.shape, bool)
            payoffs = Payoffs.of(self.utility, control, self.sample.scores.effects, allowed)
        return self.arms_by_fold(payoffs, self.utility.allowance)

    def arms_by_fold(self, payoffs: Payoffs, allowance: float | None) -> np.ndarray:
        """Each fold spends its own part of the budget, since scores do not compare across folds."""
        arms = np.empty(len(self._net), dtype=np.int64)
        people = self.sample.source.people[self.sample.rows]
        for rows in self.sample.scores.folds():
            budget = None if allowance is None else allowance * people[rows].sum()
            arms[rows] = payoffs.take(rows).times(people[rows]).choose(budget)
        return arms

    def rule_arms(self, columns: Sequence[Binned], targeted: np.ndarray) -> np.ndarray:
        """Each fold's own rule imitates its targeted arms, and so owes nothing to its outcomes."""
        arms, in_source = targeted.copy(), np.flatnonzero(self.sample.rows)
        for rows in self.sample.scores.folds():
            positions = in_source[rows]
            for leaf in short_rule(columns, positions, arms[rows]):
                arms[rows[leaf.contains(columns, positions)]] = leaf.mean.argmax()
        return arms

    def assignment(self, arms: np.ndarray) -> Option:
        return self._option(self._shares(arms), arms)

    def gain(self, arms: np.ndarray) -> Estimate:
        """That of `assignment`, without its other comparisons."""
        net, learned = _received(self._net, self._shares(arms), arms)
        return self.sample.averager.mean(net - self._net[:, 0], learned)

    def _shares(self, arms: np.ndarray) -> np.ndarray:
        shares = np.bincount(arms, self.sample.averager.share, self._net.shape[1])
        return shares / shares.sum()

    def _affordable(self, arm: int) -> np.ndarray:
        """(arms,) shares: `arm` for as many rows as the budget allows, and else the cheapest."""
        cost, allowance = self._mean_spend, self.utility.allowance
        cheapest, share = int(cost.argmin()), 1.0
        if allowance is not None and cost[arm] > max(allowance, cost[cheapest]):
            share = max(allowance - cost[cheapest], 0) / (cost[arm] - cost[cheapest])
        one_hot = np.eye(len(cost))
        return share * one_hot[arm] + (1 - share) * one_hot[cheapest]

    def _option(self, shares: np.ndarray, arms: np.ndarray | None) -> Option:
        """Without `arms`, the shares are handed out at random."""
        mean = self.sample.averager.mean
        outcome = None
        if self._outcomes is not None:
            outcome = mean(*_received(self._outcomes, shares, arms))
        net, learned = _received(self._net, shares, arms)

        def lead(rival: np.ndarray) -> Estimate:
            return mean(net - _received(self._net, rival, None)[0], learned)

        return Option(
            shares=shares.tolist(),
            cost=float(self.sample.averager.share @ _received(self._spend, shares, arms)[0]),
            outcome=outcome,
            value=mean(net, learned),
            gain=lead(np.eye(len(shares))[0]),
            advantage=[lead(self._affordable(arm)) for arm in range(len(shares))],
        )


def _received(
    values: np.ndarray, shares: np.ndarray, arms: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each row's part of (rows, arms) `values`, and its distance from drawing lots for `shares`."""
    given = np.flatnonzero(shares)  # Of a hundred arms, a single arm's shares hold two at most.
    at_random = values[:, given] @ shares[given]
    if arms is None:
        return at_random, None
    own = chosen(values, arms)
    return own, own - at_random


def short_rule(
    columns: Sequence[Binned], rows: np.ndarray, arms: np.ndarray
) -> list[subgroups.Segment]:
    return subgroups.imitate(columns, rows, arms, depth=RULE_DEPTH, share=MIN_RULE_SHARE)


def allocate(gains: np.ndarray, cost: np.ndarray, budget: float | None = None) -> np.ndarray:
    """(rows,) arms, from (rows, arms) gains net of `cost`. A gain of -inf rules an arm out.

    Every row starts on the cheapest arm, and upgrades are bought in order of gain for each unit
    spent until the next would pass `budget`, a total. That is optimal up to one row's upgrade.
    """
    cost = np.broadcast_to(cost, gains.shape)
    arms = _first_by(gains, -cost)
    if budget is None or chosen(cost, arms).sum() <= budget:
        return arms
    arms = _first_by(-cost, gains)
    # Shuffled, so that ties are not settled by the order of the file.
    shuffled = np.random.default_rng(0).permutation(len(gains))
    blocks = (shuffled[block] for block in memmap.blocks(len(gains)))
    offers = np.concatenate(
        [u for rows in blocks for u in _upgrades(gains, cost, rows, arms[rows])]
    )
    order = np.argsort(-offers["rate"], kind="stable")
    bought = offers["price"][order].cumsum() <= (budget - chosen(cost, arms).sum()) * (1 + 1e-12)
    # Of a row's several upgrades, the last one is assigned last.
    arms[offers["row"][order[bought]]] = offers["arm"][order[bought]]
    return arms


def _first_by(values: np.ndarray, in_a_tie: np.ndarray) -> np.ndarray:
    """(rows,) the arms with the largest `values`."""
    is_best = values == values.max(axis=1, keepdims=True)
    return np.where(is_best, np.nan_to_num(in_a_tie), -np.inf).argmax(axis=1)


def _upgrades(
    gains: np.ndarray, cost: np.ndarray, rows: np.ndarray, current: np.ndarray
) -> Iterator[np.ndarray]:
    """The first upgrade of every row that has one, then the second, and so on."""
    rate = np.full(len(rows), np.inf)
    while len(rows):
        extra = cost[rows] - cost[rows, current, None]
        with np.errstate(invalid="ignore"):
            gained = gains[rows] - gains[rows, current, None]
        rates = np.divide(gained, extra, out=np.zeros_like(extra), where=(extra > 0) & (gained > 0))
        # A row's later upgrade must never come before its earlier one, whatever the rounding.
        rate, target = np.minimum(rate, rates.max(axis=1)), rates.argmax(axis=1)
        fields = rows, target, rate, chosen(extra, target)
        found = np.rec.fromarrays(fields, dtype=UPGRADE)[rate > 0]
        rows, current, rate = found.row, found.arm, found.rate
        yield found
