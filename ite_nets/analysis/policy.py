"""A fitted model's recommendation: whom to treat, and what that is worth."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ite_nets.analysis.analysis import INTERVAL_LEVEL, Analysis
from ite_nets.analysis.backtest import Backtest, backtest
from ite_nets.analysis.observed import ObservedRows, split_roles
from ite_nets.analysis.terms import AMOUNTS, PolicyTerms, check_budget
from ite_nets.data.encoding.frames import as_frame, at_most, has_names, row_labels
from ite_nets.errors import InputError, unknown
from ite_nets.inference.described import Described
from ite_nets.inference.estimates import Estimate
from ite_nets.inference.held_out import HonestEffects
from ite_nets.inference.heterogeneity import clearest
from ite_nets.inference.policy import (
    CurvePoint,
    Payoffs,
    PolicyEvaluator,
    Utility,
    chosen,
    short_rule,
)
from ite_nets.inference.ranking import EvaluationSample
from ite_nets.inference.shrinkage import Shrinkage
from ite_nets.report import wording
from ite_nets.report.findings import Decision, Rule, RuleLine, differs

CURVE_STEPS = 20
MAX_CURVE_CELLS = 400_000
"""Rows times arms. Beyond that, the curve is drawn from a random sample."""
LEAST_MARGIN = 4.0
"""In standard errors of the average effect, the 90% margin of a sixth of the rows. A smaller move
cannot leave a small group's interval, and so needs none to be fitted."""


@dataclass(frozen=True)
class Predictions:
    """A model's answers for some rows. Outcomes and effects are (rows, arms, outputs)."""

    outcomes: np.ndarray
    effects: np.ndarray
    propensity: np.ndarray
    bounds: Callable[[], np.ndarray]
    """(rows, 2, treated arms, outputs), NaN if there are none. A baseline fits a model for them."""
    fold: np.ndarray | None = None
    """Of training rows."""


@dataclass(frozen=True)
class Adviser:
    """Turns predictions into payoffs."""

    analysis: Analysis
    shrinkage: Shrinkage | None
    """None takes the effects as they are."""
    single_arm: int | None = None
    """The arm for all, where targeting needed a proof and had none."""

    def payoffs(self, rows: Predictions, utility: Utility, *, held_out: bool = False) -> Payoffs:
        """Nobody is allowed an arm that rows like theirs were almost never given."""
        allowed = ~self.analysis.propensity_model.out_of_reach(rows.propensity)
        if (arm := self.single_arm) is not None:
            given = np.where(allowed[:, arm], arm, rows.propensity.argmax(axis=1))
            if given.any():
                given[allowed[:, 0] & (chosen(_best_case(rows, utility), given) < 0)] = 0
            allowed = given[:, None] == np.arange(allowed.shape[1])
        return Payoffs.of(utility, rows.outcomes[:, :1], self._shrunk(rows, held_out), allowed)

    def _shrunk(self, rows: Predictions, held_out: bool) -> np.ndarray:
        """One slope serves most rows, and must not pull a small group out of its own interval."""
        if self.shrinkage is None:
            return rows.effects
        shrunk = self.shrinkage.apply(rows.effects, rows.fold)
        is_far = (np.abs(shrunk - rows.effects) > LEAST_MARGIN * self.shrinkage.level_se)[:, 1:]
        if held_out:
            shrunk = self.shrinkage.apply(rows.effects, rows.fold, held_out=True)
        if is_far.any() and differs(clearest(self.analysis.heterogeneity())):
            low, high = rows.bounds().swapaxes(0, 1)
            inside = np.fmin(np.fmax(shrunk[:, 1:], low), high)
            shrunk[:, 1:][is_far] = inside[is_far]
        return shrunk


def _best_case(rows: Predictions, utility: Utility) -> np.ndarray:
    """(rows, arms) gains at the favourable ends of the rows' intervals."""
    bounds = np.pad(rows.bounds(), [(0, 0), (0, 0), (1, 0), (0, 0)])
    is_good = utility.worth > utility.outcome_cost[..., None]
    return utility.gains(rows.outcomes[:, :1], np.where(is_good, bounds[:, 1], bounds[:, 0]))


@dataclass(frozen=True, repr=False, eq=False)
class Policy:
    """Gives each row the arm with the highest expected value. See docs/decisions.md."""

    decision: Decision
    """Every number behind it."""
    terms: PolicyTerms
    utility: Utility
    """For the training rows."""
    adviser: Adviser
    training_arms: np.ndarray
    """(rows,) arm numbers. They are chosen together, since under a budget the rows compete."""

    def __repr__(self) -> str:
        return "\n".join(wording.decision_lines(self.decision))

    @property
    def analysis(self) -> Analysis:
        return self.adviser.analysis

    @property
    def targeting(self) -> bool:
        """Whether the advice differs between the training rows."""
        return self.decision.targeting

    @property
    def value(self) -> Estimate:
        """For each row, measured on held-out rows: the outcome's worth less the cost."""
        return self.decision.recommended.value

    @property
    def gain(self) -> Estimate:
        """The same, less that of the control for everyone."""
        return self.decision.recommended.gain

    @property
    def expected_gain(self) -> float:
        """The gain that the shrunk effects promise. It is what the advice maximises."""
        return self.decision.expected_gain

    @property
    def rule(self) -> Rule | None:
        return self.decision.rule

    @property
    def columns(self) -> list[str]:
        """Those from which costs and values are read. New rows need them beside the features."""
        return self.terms.columns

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

    def curve(self) -> pd.DataFrame:
        """Total spend against total net gain, up to the spend beyond which nothing is gained.

        `gain` is measured on held-out rows, with a pointwise 95% band. `expected_gain` is what the
        shrunk effects promise, and `treated` the share of rows that do not get the control.
        """
        lines = [
            vars(point)
            | {
                "gain": point.gain.estimate,
                "gain_low": point.gain.low,
                "gain_high": point.gain.high,
            }
            for point in self.curve_points
        ]
        return pd.DataFrame(lines)

    @cached_property
    def curve_points(self) -> list[CurvePoint]:
        analysis = self.analysis
        most = MAX_CURVE_CELLS // len(self.decision.arms)
        rows = at_most(np.arange(len(analysis.nuisances)), most)
        evaluator = _evaluator(analysis, self.utility, rows)
        adviser = Adviser(analysis, self.adviser.shrinkage)
        predictions = _training_predictions(analysis, rows)
        utility = self.utility.take(rows)
        people = analysis.nuisances.people[rows]
        payoffs = adviser.payoffs(predictions, utility).times(people)
        held_out = adviser.payoffs(predictions, utility, held_out=True).take(evaluator.sample.rows)
        scale = analysis.people / people.sum()

        def point(budget: float | None) -> CurvePoint:
            arms = payoffs.choose(budget)
            allowance = None if budget is None else budget / people.sum()
            measured = evaluator.gain(evaluator.arms_by_fold(held_out, allowance))
            return CurvePoint(
                spend=float(scale * chosen(payoffs.spend, arms).sum()),
                treated=float(np.average(arms > 0, weights=people)),
                expected_gain=float(scale * chosen(payoffs.gain, arms).sum()),
                gain=measured.times(analysis.people),
            )

        least = payoffs.spend.min(axis=1).sum()
        enough = chosen(payoffs.spend, payoffs.choose()).sum()
        if enough <= least:
            return [point(None if enough == payoffs.spend.max(axis=1).sum() else least)]
        return [*map(point, np.linspace(least, enough, CURVE_STEPS + 1)[:-1]), point(None)]

    @property
    def arms(self) -> pd.Series:
        """The arm for each training row, from its out-of-fold effects."""
        sample, rows = self.analysis.training, self.analysis.input_rows
        index = sample.frame.index[rows] if sample else None
        return self._labelled(self.training_arms[rows], index)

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
        arms = self.choose(payoffs, budget)
        return backtest(self.analysis, observed, self.utility_for(X, **terms), payoffs, arms)

    def send_list(
        self, X: Any = None, *, ids: Any = None, budget: float | None = None, **terms: Any
    ) -> pd.DataFrame:
        """A line for each person, with the arm and its expected gain and cost.

        Args:
            X: New rows. Without them, it is for the training rows, out of fold.
            ids: Of the new rows: values, or a column's name. The default is the training ids' own.
            budget: As in `recommend`. A person with several rows is paid for once.
        """
        analysis = self.analysis
        if X is not None:
            return self.list_for(self.payoffs(X, **terms), analysis.ids_of(X, ids), budget)
        if ids is not None or terms:
            raise InputError("ids=, costs and values are for new rows. Pass those as X.")
        payoffs = self.adviser.payoffs(_training_predictions(analysis), self.utility)
        payoffs = payoffs.take(analysis.input_rows)
        names = analysis.ids
        if names is None:
            names = pd.Series(range(len(payoffs.gain)), name="row")
        if analysis.origin is not None and budget is None:  # Its rows are groups, and not people.
            return self._listed(payoffs, names, self.training_arms[analysis.input_rows])
        return self.list_for(payoffs, names, budget)

    def list_for(
        self, payoffs: Payoffs, ids: pd.Series, budget: float | None = None
    ) -> pd.DataFrame:
        """The send list for these rows. A row without an id is a person of its own."""
        ids = ids.str.strip() if isinstance(ids.dtype, pd.StringDtype) else ids
        person = pd.factorize(ids)[0]
        unnamed = (person < 0) | (ids == "").to_numpy(bool, na_value=False)
        person, people = pd.factorize(np.where(unnamed, -1 - np.arange(len(ids)), person))
        if budget is None:
            budget = self.utility.budget(len(ids))
        if len(people) < len(ids):
            payoffs = payoffs.pooled(person)
            ids = ids.iloc[np.unique(person, return_index=True)[1]]
        return self._listed(payoffs, ids, self.choose(payoffs, budget))

    def utility_for(self, X: Any, **terms: Any) -> Utility:
        """The terms for new rows. `cost=`, `value=` and `outcome_cost=` replace the policy's."""
        for name in terms.keys() - set(AMOUNTS):
            raise unknown("term", name, AMOUNTS)
        if absent := [name for name in self.terms.given_as_values if name not in terms]:
            raise InputError(
                f"{absent[0]}= was given for the training rows, so new rows need their own. "
                f"Pass {absent[0]}= again, or make the policy with a column's name."
            )
        table = X if has_names(X) else as_frame(X, self.analysis.schema.columns.inputs)
        utility = replace(self.terms, budget=None, **terms).utility(self.analysis.schema, table, 1)
        return replace(utility, allowance=self.utility.allowance)

    def payoffs(self, X: Any, **terms: Any) -> Payoffs:
        """For new rows. Each row's are its own, so a file may be read in chunks."""
        analysis = self.analysis
        utility = self.utility_for(X, **terms)
        x = analysis.schema.columns.encode_or_warn(X)
        outcomes, effects = analysis.model.outcomes_and_effects(x)

        def bounds() -> np.ndarray:
            return np.stack(analysis.bounds(x, effects, INTERVAL_LEVEL), axis=1)[:, :, 1:]

        outcomes = analysis.possible_outcomes(outcomes)
        rows = Predictions(outcomes, effects, analysis.propensity_model.predict(x), bounds)
        return self.adviser.payoffs(rows, utility)

    def choose(self, payoffs: Payoffs, budget: float | None = None) -> np.ndarray:
        """(rows,) arm numbers. `budget` is the total for these rows, as in `recommend`."""
        if budget is None or not len(payoffs.gain):
            return payoffs.choose(self.utility.budget(len(payoffs.gain)))
        least = payoffs.spend.min(axis=1).sum()
        has_cost = payoffs.spend.any() or self.utility.allowance is not None
        return payoffs.choose(check_budget(budget, least, has_cost=has_cost))

    def _listed(self, payoffs: Payoffs, ids: pd.Series, arms: np.ndarray) -> pd.DataFrame:
        lines = self._labelled(arms, None).to_frame()
        lines["expected_gain"] = chosen(payoffs.gain, arms)
        lines["expected_cost"] = chosen(payoffs.spend, arms)
        lines.insert(0, f"{ids.name}_id" if ids.name in lines else ids.name, ids.array)
        return lines

    def _labelled(self, arms: np.ndarray, index: pd.Index | None) -> pd.Series:
        labels = pd.Index(self.analysis.schema.arms.labels)
        return pd.Series(labels.take(arms), index, name="recommended_arm")


def find_policy(analysis: Analysis, terms: PolicyTerms, X: Any = None) -> Policy:
    schema, nuisances = analysis.schema, analysis.nuisances
    names = [str(label) for label in schema.arms.labels]
    described = analysis.described(X)
    utility = _training_utility(analysis, terms, X)
    evaluator = _evaluator(analysis, utility)
    sample = evaluator.sample
    predictions = _training_predictions(analysis)
    own_scores = HonestEffects(analysis.held_out.fold, predictions.effects).take(sample.rows)
    shrinkage = Shrinkage.learn(replace(sample, scores=own_scores), finetuned=analysis.is_finetuned)
    adviser = Adviser(analysis, shrinkage)

    # What each way of choosing earns on held-out rows.
    held_out = None
    if not terms.require_proof:
        held_out = adviser.payoffs(predictions, utility, held_out=True).take(sample.rows)
    held_out_arms = np.zeros(len(nuisances), np.int64)
    held_out_arms[sample.rows] = evaluator.targeted_arms(held_out)
    targeted = evaluator.assignment(held_out_arms[sample.rows])
    single = [evaluator.single_arm(arm) for arm in range(len(names))]
    best = int(np.argmax([option.value.estimate for option in single]))
    test = clearest(analysis.heterogeneity())
    proven = differs(test) and targeted.beats_single_arms

    # The advice.
    if terms.require_proof:
        adviser = Adviser(analysis, None) if proven else Adviser(analysis, shrinkage, best)
    payoffs = adviser.payoffs(predictions, utility).times(nuisances.people)
    arms = payoffs.choose(utility.budget(analysis.people))
    shares = np.bincount(arms, nuisances.people, len(names))
    shares = shares / shares.sum()
    valued_as = adviser.single_arm
    if not terms.require_proof and not np.ptp(arms[sample.rows]):
        valued_as = int(arms[sample.rows][0])
    recommended = targeted if valued_as is None else single[valued_as]
    rule = None
    if shares.max() == 1:
        rule = Rule([RuleLine([], names[arms[0]], 1.0)], 1, recommended)
    elif described and described.columns:
        judge = _evaluator(analysis, utility, described.rows)
        rule = _rule(names, described, arms, judge, held_out_arms)

    decision = Decision(
        treatment=schema.arms.name,
        outcome=schema.outcome.name,
        arms=names,
        better=terms.better,
        unit_value=_unit_value(analysis, utility),
        cost=np.atleast_2d(utility.cost).mean(axis=0).tolist(),
        outcome_cost=np.atleast_2d(utility.outcome_cost).mean(axis=0).tolist(),
        by_row=["value" if name == "worth" else name for name in utility.by_row],
        budget=None if terms.budget is None else float(terms.budget),
        require_proof=bool(terms.require_proof),
        targeting=bool(shares.max() < 1),
        proven=proven,
        heterogeneity=test,
        slopes=shrinkage.slope[-1, 1:].mean(axis=1).tolist(),
        best_single_arm=names[best],
        valued_as=None if valued_as is None else names[valued_as],
        targeted=targeted,
        single_arms=single,
        rule=rule,
        people=analysis.people,
        rows=int(sample.rows.sum()),
        without_overlap=int(
            (nuisances.eligible & ~nuisances.answerable(*range(1, len(names)))).sum()
        ),
        recommended_shares=shares.tolist(),
        expected_gain=float(chosen(payoffs.gain, arms).sum() / analysis.people),
        expected_cost=float(chosen(payoffs.spend, arms).sum() / analysis.people),
    )
    return Policy(decision, terms, utility, adviser, arms)


def _training_utility(analysis: Analysis, terms: PolicyTerms, X: Any) -> Utility:
    """Amounts by row are given for the input's rows, which counts may since have repeated."""
    rows = analysis.input_rows
    if has_names(X):
        table = as_frame(X)
        table = table.iloc[rows] if len(table) == len(analysis.nuisances) else table
    elif analysis.training is None:
        table = pd.DataFrame(index=range(len(analysis.nuisances.arm[rows])))
    else:
        table = analysis.training.frame.iloc[rows]
    utility = terms.utility(analysis.schema, table, analysis.people)
    return utility if analysis.origin is None else utility.take(analysis.origin)


def _training_predictions(
    analysis: Analysis, rows: np.ndarray | slice = slice(None)
) -> Predictions:
    held_out = analysis.held_out
    effects = held_out.effects[rows]

    def bounds() -> np.ndarray:
        if not analysis.has("row_bounds"):
            return np.full((len(effects), 2, *effects[:, 1:].shape[1:]), np.nan)
        return analysis.row_bounds[rows if analysis.origin is None else analysis.origin[rows]]

    outcomes = held_out.outcomes[rows]
    if analysis.has("nonnegative"):
        outcomes = analysis.possible_outcomes(outcomes)
    propensity = analysis.nuisances.propensity[rows]
    return Predictions(outcomes, effects, propensity, bounds, held_out.fold[rows])


def _evaluator(
    analysis: Analysis, utility: Utility, rows: np.ndarray | slice = slice(None)
) -> PolicyEvaluator:
    treated = range(1, len(analysis.schema.arms.labels))
    scores = analysis.held_out.honest.take(rows)
    sample = EvaluationSample.of(analysis.nuisances.take(rows), scores, treated)
    return PolicyEvaluator(sample, utility.take(rows))


def _unit_value(analysis: Analysis, utility: Utility) -> float | dict[str, float]:
    """Averaged over the rows; by class or by arm, where it was given so."""
    worth = np.abs(utility.worth.mean(axis=0) if "worth" in utility.by_row else utility.worth)
    if worth.size == 1:
        return worth.item()
    schema = analysis.schema
    labels = schema.outcome.labels if worth.shape[-1] > 1 else schema.arms.labels
    return dict(zip(map(str, labels), worth.ravel().tolist(), strict=True))


def _rule(
    names: list[str],
    described: Described,
    arms: np.ndarray,
    judge: PolicyEvaluator,
    held_out_arms: np.ndarray,
) -> Rule:
    """Imitates `arms`. Its value is that of rules that imitate `held_out_arms`, fold by fold."""
    columns = described.columns
    wanted = arms[described.rows]
    rows = np.arange(len(wanted))
    lines = []
    agreed = 0
    for leaf in short_rule(columns, rows, wanted):
        inside = leaf.contains(columns, rows)
        arm = int(leaf.mean.argmax())
        lines.append(RuleLine(leaf.conditions(columns), names[arm], float(inside.mean())))
        agreed += int((wanted[inside] == arm).sum())
    by_fold = judge.rule_arms(columns, held_out_arms[described.rows][judge.sample.rows])
    return Rule(lines, agreed / len(rows), judge.assignment(by_fold))
