"""A fitted model's recommendation: whom to treat, and what that is worth."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ite_nets.analysis.analysis import Analysis
from ite_nets.analysis.backtest import Backtest, backtest
from ite_nets.analysis.observed import ObservedRows, split_roles
from ite_nets.data.encoding.cells import label_key, label_position, listing
from ite_nets.data.encoding.frames import row_labels
from ite_nets.data.encoding.schema import Schema
from ite_nets.errors import InputError
from ite_nets.inference.described import Described
from ite_nets.inference.estimates import Estimate
from ite_nets.inference.heterogeneity import clearest
from ite_nets.inference.policy import (
    Option,
    Payoffs,
    PolicyEvaluator,
    Utility,
    allocate,
    short_rule,
)
from ite_nets.inference.ranking import EvaluationSample
from ite_nets.report import wording
from ite_nets.report.findings import Decision, Rule, RuleLine, differs

DIRECTIONS = {"higher": 1, "lower": -1}


@dataclass(frozen=True, repr=False)
class Policy:
    """Targets rows only where that was shown to pay. Otherwise all get the best single arm."""

    decision: Decision
    """Every number behind it."""
    utility: Utility
    analysis: Analysis = field(compare=False)

    def __repr__(self) -> str:
        return "\n".join(wording.decision_lines(self.decision))

    @property
    def targeting(self) -> bool:
        return self.decision.targeting

    @property
    def value(self) -> Estimate:
        """For each row, under what is recommended: the outcome's worth less the cost."""
        return self.decision.recommended.value

    @property
    def rule(self) -> Rule | None:
        return self.decision.rule

    def values(self) -> pd.DataFrame:
        """Targeting and each single arm: value, gain over the control, and targeting's lead."""
        decision, targeted = self.decision, self.decision.targeted
        lines = []
        advantages = [None, *targeted.advantage]
        for option, advantage in zip([targeted, *decision.single_arms], advantages, strict=True):
            line = {"cost": option.cost}
            found = {"value": option.value, "gain": option.gain, "advantage": advantage}
            for name, each in found.items():
                if each:
                    line[name] = each.estimate
                    line[f"{name}_low"] = each.low
                    line[f"{name}_high"] = each.high
            lines.append(line)
        return pd.DataFrame(lines, ["(targeted)", *self.analysis.schema.arms.labels])

    @cached_property
    def training_arms(self) -> np.ndarray:
        """(rows,) arm numbers. They are chosen together, since under a budget the rows compete."""
        effects = self.analysis.held_out.effects
        return self.choose(self._payoffs(effects, self.analysis.nuisances.propensity))

    @property
    def arms(self) -> pd.Series:
        """The arm for each training row, from its out-of-fold effects."""
        sample, rows = self.analysis.training, self.analysis.input_rows
        index = sample.frame.index[rows] if sample else None
        return self._labelled(self.training_arms[rows], index)

    @property
    def columns(self) -> list[str]:
        """Those from which costs and values are read. New rows need them beside the features."""
        return []

    def recommend(self, X: Any, *, budget: float | None = None, **terms: Any) -> pd.Series:
        """The arm for each new row. `terms` are those of `utility_for`.

        Under a budget the rows compete, so pass them together. `budget` is their total, and
        defaults to as much for each row as the training rows had.
        """
        return self._labelled(self.choose(self.payoffs(X, **terms), budget), row_labels(X))

    def backtest(self, X: Any, *, budget: float | None = None, **keywords: Any) -> Backtest:
        """What following `recommend` would have earned on new rows. See docs/new-rows.md.

        The keywords are `treatment`, `outcome` and the design as in `fit`, and any new terms.
        """
        roles, terms = split_roles(keywords)
        observed = ObservedRows.read(self.analysis, X, **roles)
        payoffs = self.payoffs(X, **terms)
        chosen = self.choose(payoffs, budget)
        return backtest(self.analysis, observed, self.utility_for(X, **terms), payoffs, chosen)

    def utility_for(self, X: Any, **terms: Any) -> Utility:
        """The terms for new rows. `cost=`, `value=` and `outcome_cost=` replace the policy's."""
        return self.utility

    def payoffs(self, X: Any, **terms: Any) -> Payoffs:
        """For new rows. Each row's are its own, so a file may be read in chunks."""
        x = self.analysis.schema.columns.encode_or_warn(X)
        effects = self.analysis.model.expected_effects(x)
        return self._payoffs(effects, self.analysis.propensity_model.predict(x))

    def _payoffs(self, effects: np.ndarray, propensity: np.ndarray) -> Payoffs:
        net = self.utility.net(effects)
        allowed = ~self.analysis.propensity_model.out_of_reach(propensity)
        if not self.targeting:
            best = self.decision.arms.index(self.decision.best_single_arm)
            given = np.where(allowed[:, best], best, propensity.argmax(axis=1))
            allowed = given[:, None] == np.arange(propensity.shape[1])
        return Payoffs(net - net[:, :1], self.utility.spend(effects), allowed)

    def choose(self, payoffs: Payoffs, budget: float | None = None) -> np.ndarray:
        """(rows,) arm numbers. `budget` is the total for these rows, as in `recommend`."""
        utility = self.utility
        gains = payoffs.gain.copy()
        allowed = payoffs.allowed.copy()
        if budget is not None and len(gains):
            decision = self.decision
            cost = dict(zip(self.analysis.schema.arms.labels, decision.cost, strict=True))
            terms = decision.better, cost, decision.unit_value, budget
            utility = read_utility(self.analysis.schema, len(gains), *terms)
        cheapest = int(utility.cost.argmin())
        if not self.targeting:
            # Where the budget falls short, the model's order is no worse than drawing lots.
            gains[:, cheapest] -= 2 * np.abs(gains).max(initial=0) + 1
        if utility.allowance is not None:
            # The cheapest arm is everyone's last resort, since the budget is never passed.
            last = gains.min(initial=0) - np.abs(gains).max(initial=0) - 1
            gains[~allowed[:, cheapest], cheapest] = last
            allowed[:, cheapest] = True
        gains[~allowed] = -np.inf
        return allocate(gains, utility.cost, utility.budget(len(gains)))

    def _labelled(self, chosen: np.ndarray, index: pd.Index | None) -> pd.Series:
        labels = pd.Index(self.analysis.schema.arms.labels)
        return pd.Series(labels.take(chosen), index, name="recommended_arm")


def find_policy(
    analysis: Analysis, better: Any, cost: Any, value: Any, budget: Any, X: Any = None
) -> Policy:
    schema = analysis.schema
    nuisances = analysis.nuisances
    names = [str(label) for label in schema.arms.labels]
    utility = read_utility(schema, analysis.people, better, cost, value, budget)
    described = analysis.described(X)
    treated = range(1, len(names))
    single, targeted, rows = _appraise(analysis, utility)
    best = int(np.argmax([option.value.estimate for option in single]))
    test = clearest(analysis.heterogeneity())
    values = np.abs(utility.worth).tolist()
    classes = map(str, schema.outcome.labels)
    lines = [RuleLine([], names[arm], share) for arm, share in enumerate(single[best].shares)]
    targeting = differs(test) and targeted.beats_single_arms
    decision = Decision(
        treatment=schema.arms.name,
        arms=names,
        better=better,
        unit_value=values[0] if len(values) == 1 else dict(zip(classes, values, strict=True)),
        cost=utility.cost.tolist(),
        budget=None if budget is None else float(budget),
        targeting=targeting,
        heterogeneity=test,
        best_single_arm=names[best],
        targeted=targeted,
        single_arms=single,
        rule=None if targeting else Rule([each for each in lines if each.share], 1, single[best]),
        rows=rows,
        without_overlap=int((nuisances.eligible & ~nuisances.answerable(*treated)).sum()),
        recommended_shares=[],
    )
    policy = Policy(decision, utility, analysis)
    arms = policy.training_arms
    shares = np.bincount(arms, minlength=len(names)) / len(arms)
    decision = replace(decision, recommended_shares=shares.tolist())
    if targeting and described:
        decision = replace(decision, rule=_rule(policy, described, arms[described.rows]))
    return replace(policy, decision=decision)


def _appraise(analysis: Analysis, utility: Utility) -> tuple[list[Option], Option, int]:
    """Each single arm, targeting, and the number of rows that measured them."""
    arms = range(len(utility.cost))
    sample = EvaluationSample.of(analysis.nuisances, analysis.held_out.honest, arms[1:])
    evaluator = PolicyEvaluator(sample, utility)
    targeted = evaluator.targeted_arms()
    return list(map(evaluator.single_arm, arms)), evaluator.assignment(targeted), len(targeted)


def _rule(policy: Policy, described: Described, wanted: np.ndarray) -> Rule:
    names = policy.decision.arms
    columns = described.columns
    rows = np.arange(len(wanted))
    lines = []
    agreed = 0
    for leaf in short_rule(columns, rows, wanted):
        inside = leaf.contains(columns, rows)
        arm = int(leaf.mean.argmax())
        lines.append(RuleLine(leaf.conditions(columns), names[arm], float(inside.mean())))
        agreed += int((wanted[inside] == arm).sum())
    nuisances = policy.analysis.nuisances.take(described.rows)
    scores = policy.analysis.held_out.honest.take(described.rows)
    sample = EvaluationSample.of(nuisances, scores, range(1, len(names)))
    evaluator = PolicyEvaluator(sample, policy.utility)
    return Rule(lines, agreed / len(rows), evaluator.assignment(evaluator.rule_arms(columns)))


def read_utility(
    schema: Schema,
    rows: int,
    better: Any = None,
    cost: Any = None,
    value: Any = None,
    budget: Any = None,
) -> Utility:
    """`budget` is the total for `rows` rows."""
    if not isinstance(better, str) or better not in DIRECTIONS:
        given = "" if better is None else f", not {better!r}"
        raise InputError(
            f"Say whether more of {schema.outcome.name!r} is good or bad: set {_setting('better')} "
            f"to higher or lower{given}."
        )
    costs = _costs(schema, cost)
    worth = DIRECTIONS[better] * _values(schema, value)
    if budget is None:
        return Utility(worth, costs)
    budget = _amount(budget, "budget")
    if not costs.any():
        raise InputError(
            f"A budget needs {_setting('cost')}. To limit the rows treated, make it 1."
        )
    if budget < (least := rows * costs.min()):
        raise InputError(
            f"{_setting('budget')} is a total, and the cheapest arm for all {rows:,} rows already "
            f"costs {least:,.6g}."
        )
    return Utility(worth, costs, budget / rows)


def _costs(schema: Schema, cost: Any) -> np.ndarray:
    labels = schema.arms.labels
    if not isinstance(cost, Mapping):
        return _amount(0 if cost is None else cost, "cost") * (np.arange(len(labels)) > 0)
    given = _by_position(cost, "cost", schema.arms.index)
    if absent := [labels[arm] for arm in range(1, len(labels)) if arm not in given]:
        raise InputError(f"{_setting('cost')} lacks {listing(absent)}. Give 0 for a free arm.")
    return np.array([given.get(arm, 0.0) for arm in range(len(labels))])


def _values(schema: Schema, value: Any) -> np.ndarray:
    labels = schema.outcome.labels
    keys = [label_key(label) for label in labels]

    def position(label: object) -> int:
        if (at := label_position(label, keys)) is None:
            raise InputError(f"There is no class {label!r}. The classes are {listing(labels, 20)}.")
        return at

    if len(labels) <= 2:
        values = np.array([_amount(1 if value is None else value, "value")])
    elif isinstance(value, Mapping):
        given = _by_position(value, "value", position)
        values = np.array([given.get(at, 0.0) for at in range(len(labels))])
    else:
        raise InputError(
            f"The outcome has the classes {listing(labels, 20)}, so {_setting('value')} must say "
            "what they count for: {class: value} in Python, [class:value] on the command line."
        )
    if not values.any():
        raise InputError(f"{_setting('value')} must be above 0, or no outcome is worth anything.")
    return values


def _by_position(given: Mapping, name: str, position: Callable[[object], int]) -> dict[int, float]:
    return {position(label): _amount(amount, name) for label, amount in given.items()}


def _amount(given: Any, name: str) -> float:
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 <= float(given) < math.inf:
        raise InputError(f"{_setting(name)} must be a number, zero or more, not {given!r}.")
    return float(given)


def _setting(name: str) -> str:
    return f"{name}= (policy.{name}=)"
