"""A fitted model's recommendation: whom to treat, and what that is worth."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ite_nets.estimators.base import Estimator, row_labels
from ite_nets.estimators.decisions.described import Described
from ite_nets.estimators.decisions.terms import read_stakes
from ite_nets.inference.allocation import allocate
from ite_nets.inference.estimates import Estimate
from ite_nets.inference.evidence import Evidence
from ite_nets.inference.overlap import out_of_reach
from ite_nets.inference.policy import Appraiser, Option, Stakes, short_rule
from ite_nets.inference.trial import Trial
from ite_nets.inference.untouched import Untouched
from ite_nets.report import wording
from ite_nets.report.findings import Decision, Rule, RuleLine, differs


@dataclass(frozen=True, repr=False)
class Policy:
    """Targets rows only where that was shown to pay. Otherwise all get the best single arm."""

    decision: Decision
    """Every number behind it."""
    stakes: Stakes
    model: Estimator = field(compare=False)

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
                    line |= {
                        name: each.estimate,
                        f"{name}_low": each.low,
                        f"{name}_high": each.high,
                    }
            lines.append(line)
        return pd.DataFrame(lines, ["(targeted)", *self.model.schema_.arms.labels])

    @cached_property
    def arms(self) -> pd.Series:
        """The arm for each training row, from its out-of-fold effects."""
        records = self.model.records_
        chosen = self.choose(records.effects, records.cross_fit.evidence.propensity)
        index = None if records.is_loaded else records.sample.frame.index[records.input_rows]
        return self._labelled(chosen[records.input_rows], index)

    def recommend(self, X: Any, *, budget: float | None = None) -> pd.Series:
        """The arm for each new row.

        Under a budget the rows compete, so pass them together. `budget` is their total, and
        defaults to as much for each row as the training rows had.
        """
        x = self.model.encode(X)
        propensity = self.model.records_.cross_fit.propensity_model.predict(x)
        policy = self
        if budget is not None and len(x):
            decision = self.decision
            cost = dict(zip(self.model.schema_.arms.labels, decision.cost, strict=True))
            terms = decision.better, cost, decision.unit_value, budget
            policy = replace(self, stakes=read_stakes(self.model.schema_, len(x), *terms))
        chosen = policy.choose(self.model.expected_effects(x), propensity)
        return self._labelled(chosen, row_labels(X))

    def choose(self, effects: np.ndarray, propensity: np.ndarray) -> np.ndarray:
        """(rows,) arm numbers. Nobody gets an arm that rows like theirs were almost never given."""
        stakes, numbers = self.stakes, np.arange(propensity.shape[1])
        gains, cheapest = stakes.gains(effects), int(stakes.cost.argmin())
        allowed = ~out_of_reach(propensity, self.model.records_.cross_fit.propensity_model.shares)
        if not self.targeting:
            best = self.decision.arms.index(self.decision.best_single_arm)
            allowed = (
                numbers == np.where(allowed[:, best], best, propensity.argmax(axis=1))[:, None]
            )
            # Where the budget falls short, the model's order is no worse than drawing lots.
            gains[:, cheapest] -= 2 * np.abs(gains).max(initial=0) + 1
        if stakes.allowance is not None:
            # The cheapest arm is everyone's last resort, since the budget is never passed.
            last = gains.min(initial=0) - np.abs(gains).max(initial=0) - 1
            gains[~allowed[:, cheapest], cheapest] = last
            allowed[:, cheapest] = True
        gains[~allowed] = -np.inf
        return allocate(gains, stakes.cost, stakes.budget(len(gains)))

    def _labelled(self, chosen: np.ndarray, index: pd.Index | None) -> pd.Series:
        labels = pd.Index(self.model.schema_.arms.labels)
        return pd.Series(labels.take(chosen), index, name="recommended_arm")


def find_policy(
    model: Estimator, better: Any, cost: Any, value: Any, budget: Any, X: Any = None
) -> Policy:
    schema, records = model.schema_, model.records_
    evidence, names = records.cross_fit.evidence, [str(label) for label in schema.arms.labels]
    stakes = read_stakes(schema, records.people, better, cost, value, budget)
    described, treated = records.described(X), range(1, len(names))
    single, targeted, rows = _appraise(evidence, records.untouched, stakes)
    best = int(np.argmax([option.value.estimate for option in single]))
    test = model.heterogeneity_test()
    values = np.abs(stakes.worth).tolist()
    classes = map(str, schema.outcome.labels)
    lines = [RuleLine([], names[arm], share) for arm, share in enumerate(single[best].shares)]
    targeting = differs(test) and targeted.beats_single_arms
    decision = Decision(
        treatment=schema.arms.name,
        arms=names,
        better=better,
        unit_value=values[0] if len(values) == 1 else dict(zip(classes, values, strict=True)),
        cost=stakes.cost.tolist(),
        budget=None if budget is None else float(budget),
        targeting=targeting,
        heterogeneity=test,
        best_single_arm=names[best],
        targeted=targeted,
        single_arms=single,
        rule=None if targeting else Rule([each for each in lines if each.share], 1, single[best]),
        rows=rows,
        without_overlap=int((evidence.eligible & ~evidence.answerable(*treated)).sum()),
        recommended_shares=[],
    )
    policy = Policy(decision, stakes, model)
    arms = policy.choose(records.effects, evidence.propensity)
    shares = np.bincount(arms, minlength=len(names)) / len(arms)
    rule = (
        _rule(policy, described, arms[described.rows]) if targeting and described else decision.rule
    )
    return replace(
        policy, decision=replace(decision, recommended_shares=shares.tolist(), rule=rule)
    )


def _appraise(
    evidence: Evidence, scores: Untouched, stakes: Stakes
) -> tuple[list[Option], Option, int]:
    """Each single arm, targeting, and the number of rows that measured them."""
    appraiser = Appraiser(Trial.of(evidence, scores, range(1, len(stakes.cost))), stakes)
    single = [appraiser.single_arm(arm) for arm in range(len(stakes.cost))]
    arms = appraiser.targeted_arms()
    return single, appraiser.assignment(arms), len(arms)


def _rule(policy: Policy, described: Described, wanted: np.ndarray) -> Rule:
    records, names, columns = policy.model.records_, policy.decision.arms, described.columns
    evidence = records.cross_fit.evidence.take(described.rows)
    rows, lines, agreed = np.arange(len(wanted)), [], 0
    for leaf in short_rule(columns, rows, wanted):
        inside, arm = leaf.contains(columns, rows), int(leaf.mean.argmax())
        lines.append(RuleLine(leaf.conditions(columns), names[arm], float(inside.mean())))
        agreed += int((wanted[inside] == arm).sum())
    trial = Trial.of(evidence, records.untouched.take(described.rows), range(1, len(names)))
    appraiser = Appraiser(trial, policy.stakes)
    return Rule(lines, agreed / len(rows), appraiser.assignment(appraiser.rule_arms(columns)))
