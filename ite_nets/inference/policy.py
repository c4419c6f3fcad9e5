"""What a way of assigning arms is worth, on rows that it did not learn from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ite_nets.inference import segments
from ite_nets.inference.allocation import allocate
from ite_nets.inference.bins import Binned
from ite_nets.inference.estimates import Estimate
from ite_nets.inference.trial import Trial

RULE_DEPTH = 3
LEAST_RULE_SHARE = 0.03


@dataclass(frozen=True)
class Stakes:
    worth: np.ndarray
    """(outputs,) of a unit of the outcome; negative where less is better."""
    cost: np.ndarray
    """(arms,) for one row."""
    allowance: float | None = None
    """The budget for each row."""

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


class Appraiser:
    def __init__(self, trial: Trial, stakes: Stakes) -> None:
        self.trial, self.stakes = trial, stakes
        self._worths = np.zeros((len(trial.scores.fold), len(stakes.cost)), order="F")
        for arm, output in np.ndindex(len(stakes.cost), len(stakes.worth)):
            self._worths[:, arm] += stakes.worth[output] * trial.outcome(arm, output)

    def single_arm(self, arm: int) -> Option:
        return self._option(self.stakes.affordable(arm), None)

    def targeted_arms(self) -> np.ndarray:
        """Each fold spends its own part of the budget, since scores do not compare across folds."""
        arms, stakes = np.empty(len(self._worths), dtype=np.int64), self.stakes
        for rows in self.trial.scores.folds():
            gains = stakes.gains(self.trial.scores.effects[rows])
            arms[rows] = allocate(gains, stakes.cost, stakes.budget(len(rows)))
        return arms

    def rule_arms(self, columns: Sequence[Binned]) -> np.ndarray:
        """Each fold's own rule imitates its targeted arms, and so owes nothing to its outcomes."""
        arms, in_source = self.targeted_arms(), np.flatnonzero(self.trial.rows)
        for rows in self.trial.scores.folds():
            positions = in_source[rows]
            for leaf in short_rule(columns, positions, arms[rows]):
                arms[rows[leaf.contains(columns, positions)]] = leaf.mean.argmax()
        return arms

    def assignment(self, arms: np.ndarray) -> Option:
        shares = np.bincount(arms, self.trial.averager.share, len(self.stakes.cost))
        return self._option(shares, arms)

    def _option(self, shares: np.ndarray, arms: np.ndarray | None) -> Option:
        """Without `arms`, the shares are handed out at random."""
        stakes, mean = self.stakes, self.trial.averager.mean
        outcome = None
        if len(stakes.worth) == 1:
            outcome = mean(*self._received(shares, arms, 0 * stakes.cost)).times(
                1 / stakes.worth[0]
            )
        net, learned = self._received(shares, arms, stakes.cost)

        def lead(rival: np.ndarray) -> Estimate:
            return mean(net - self._received(rival, None, stakes.cost)[0], learned)

        return Option(
            shares=shares.tolist(),
            cost=float(shares @ stakes.cost),
            outcome=outcome,
            value=mean(net, learned),
            gain=lead(np.eye(len(shares))[0]),
            advantage=[lead(stakes.affordable(arm)) for arm in range(len(shares))],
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
) -> list[segments.Segment]:
    return segments.imitate(columns, rows, arms, depth=RULE_DEPTH, share=LEAST_RULE_SHARE)
