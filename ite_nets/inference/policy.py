"""What a way of assigning arms is worth, on rows that it did not learn from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
    worth: np.ndarray
    """(outputs,) of a unit of the outcome; negative where less is better."""
    cost: np.ndarray
    """(arms,) for one row."""
    allowance: float | None = None
    """The budget for each row."""

    def take(self, rows: np.ndarray | slice) -> Self:
        """The terms of some of the rows."""
        return self

    def spend(self, outcomes: np.ndarray) -> np.ndarray:
        """(rows, arms) costs, from (rows, arms, outputs) outcomes or doubly robust scores."""
        return np.broadcast_to(self.cost, outcomes.shape[:2])

    def net(self, outcomes: np.ndarray) -> np.ndarray:
        """(rows, arms) worth less costs, from the same."""
        return outcomes @ self.worth - self.cost

    def gains(self, effects: np.ndarray) -> np.ndarray:
        """(rows, arms), from (rows, arms, outputs)."""
        return effects @ self.worth - self.cost

    def budget(self, rows: int) -> float | None:
        return None if self.allowance is None else self.allowance * rows

    def affordable(self, arm: int) -> np.ndarray:
        """(arms,) shares: `arm` for as many rows as the budget allows, and else the cheapest."""
        cheapest, share = int(self.cost.argmin()), 1.0
        if self.allowance is not None and self.cost[arm] > max(self.allowance, self.cost[cheapest]):
            share = (self.allowance - self.cost[cheapest]) / (self.cost[arm] - self.cost[cheapest])
        one_hot = np.eye(len(self.cost))
        return share * one_hot[arm] + (1 - share) * one_hot[cheapest]


@dataclass(frozen=True)
class Payoffs:
    """What each arm is expected to earn and to cost. All fields are (rows, arms)."""

    gain: np.ndarray
    """Over the control, net of cost, from shrunk effects."""
    spend: np.ndarray
    allowed: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            *(np.concatenate([vars(each)[name] for each in parts]) for name in vars(parts[0]))
        )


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
        self.sample, self.utility = sample, utility
        self._worths = np.zeros((len(sample.scores.fold), len(utility.cost)), order="F")
        for arm, output in np.ndindex(len(utility.cost), len(utility.worth)):
            self._worths[:, arm] += utility.worth[output] * sample.outcome(arm, output)

    def single_arm(self, arm: int) -> Option:
        return self._option(self.utility.affordable(arm), None)

    def targeted_arms(self) -> np.ndarray:
        """Each fold spends its own part of the budget, since scores do not compare across folds."""
        arms, utility = np.empty(len(self._worths), dtype=np.int64), self.utility
        for rows in self.sample.scores.folds():
            gains = utility.gains(self.sample.scores.effects[rows])
            arms[rows] = allocate(gains, utility.cost, utility.budget(len(rows)))
        return arms

    def rule_arms(self, columns: Sequence[Binned]) -> np.ndarray:
        """Each fold's own rule imitates its targeted arms, and so owes nothing to its outcomes."""
        arms, in_source = self.targeted_arms(), np.flatnonzero(self.sample.rows)
        for rows in self.sample.scores.folds():
            positions = in_source[rows]
            for leaf in short_rule(columns, positions, arms[rows]):
                arms[rows[leaf.contains(columns, positions)]] = leaf.mean.argmax()
        return arms

    def assignment(self, arms: np.ndarray) -> Option:
        shares = np.bincount(arms, self.sample.averager.share, len(self.utility.cost))
        return self._option(shares, arms)

    def _option(self, shares: np.ndarray, arms: np.ndarray | None) -> Option:
        """Without `arms`, the shares are handed out at random."""
        utility, mean = self.utility, self.sample.averager.mean
        outcome = None
        if len(utility.worth) == 1:
            worth = mean(*self._received(shares, arms, np.zeros_like(utility.cost)))
            outcome = worth.times(1 / utility.worth[0])
        net, learned = self._received(shares, arms, utility.cost)

        def lead(rival: np.ndarray) -> Estimate:
            return mean(net - self._received(rival, None, utility.cost)[0], learned)

        return Option(
            shares=shares.tolist(),
            cost=float(shares @ utility.cost),
            outcome=outcome,
            value=mean(net, learned),
            gain=lead(np.eye(len(shares))[0]),
            advantage=[lead(utility.affordable(arm)) for arm in range(len(shares))],
        )

    def _received(
        self, shares: np.ndarray, arms: np.ndarray | None, cost: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Each row's worth less its cost, and its distance from drawing lots for those shares."""
        given = np.flatnonzero(shares)  # Of a hundred arms, a single arm's shares hold two at most.
        at_random = self._worths[:, given] @ shares[given] - cost @ shares
        if arms is None:
            return at_random, None
        own = self._worths[np.arange(len(arms)), arms] - cost[arms]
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
    arms = _best_among(gains, np.argsort(cost, kind="stable"))
    if budget is None or cost[arms].sum() <= budget:
        return arms
    arms = _best_among(gains, np.flatnonzero(cost == cost.min()))
    # Shuffled, so that ties are not settled by the order of the file.
    shuffled = np.random.default_rng(0).permutation(len(gains))
    blocks = (shuffled[block] for block in memmap.blocks(len(gains)))
    offers = np.concatenate(
        [u for rows in blocks for u in _upgrades(gains, cost, rows, arms[rows])]
    )
    order = np.argsort(-offers["rate"], kind="stable")
    bought = offers["price"][order].cumsum() <= (budget - cost[arms].sum()) * (1 + 1e-12)
    # Of a row's several upgrades, the last one is assigned last.
    arms[offers["row"][order[bought]]] = offers["arm"][order[bought]]
    return arms


def _best_among(gains: np.ndarray, arms: np.ndarray) -> np.ndarray:
    """A tie goes to the first of `arms`."""
    return arms[gains[:, arms].argmax(axis=1)]


def _upgrades(
    gains: np.ndarray, cost: np.ndarray, rows: np.ndarray, current: np.ndarray
) -> Iterator[np.ndarray]:
    """The first upgrade of every row that has one, then the second, and so on."""
    rate = np.full(len(rows), np.inf)
    while len(rows):
        extra = cost - cost[current, None]
        with np.errstate(invalid="ignore"):
            gained = gains[rows] - gains[rows, current, None]
        rates = np.divide(gained, extra, out=np.zeros_like(extra), where=(extra > 0) & (gained > 0))
        # A row's later upgrade must never come before its earlier one, whatever the rounding.
        rate, target = np.minimum(rate, rates.max(axis=1)), rates.argmax(axis=1)
        fields = rows, target, rate, cost[target] - cost[current]
        found = np.rec.fromarrays(fields, dtype=UPGRADE)[rate > 0]
        rows, current, rate = found.row, found.arm, found.rate
        yield found
