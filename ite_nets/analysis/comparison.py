"""Another model's scores against our effects, on the same rows: paired Qini areas and profits."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from ite_nets.analysis.analysis import Analysis
from ite_nets.analysis.observed import ObservedRows, split_roles
from ite_nets.analysis.policy import Policy
from ite_nets.data.encoding.cells import refuse
from ite_nets.data.encoding.frames import Inputs, as_series
from ite_nets.data.encoding.parsing import quantities, style_of
from ite_nets.errors import InputError
from ite_nets.estimands import Contrast
from ite_nets.inference.estimates import Estimate
from ite_nets.inference.held_out import HonestEffects
from ite_nets.inference.policy import Utility
from ite_nets.inference.ranking import EvaluationSample, Paired, PairedRankings
from ite_nets.report import wording

SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
USUAL_SHARE = 0.5


@dataclass(frozen=True)
class Terms:
    """What a policy adds to a comparison, for the rows that are compared."""

    utility: Utility
    chosen: np.ndarray
    """(rows,) the recommended arms."""
    better: str


@dataclass(frozen=True, repr=False)
class ScoreComparison:
    rows: int
    """Those behind the figures."""
    without_score: int
    qini: Paired
    """The area between each Qini curve and its chord, in the outcome's units. More is better."""
    share: float
    """That is treated for `profit`: the policy's own, or else half."""
    profit: Paired
    """For each row, against treating nobody. Without a policy, it is the change in the outcome."""
    profits: dict[float, Paired]
    """The same at each tenth of the rows."""
    summary: list[str]

    def __repr__(self) -> str:
        return "\n".join(self.summary)

    def curve(self) -> pd.DataFrame:
        """By the share treated: each side's profit and their difference, with pointwise bands."""
        lines = []
        for paired in self.profits.values():
            line = {}
            for side, found in asdict(paired).items():
                line[side] = found["estimate"]
                line[f"{side}_low"] = found["low"]
                line[f"{side}_high"] = found["high"]
            lines.append(line)
        return pd.DataFrame(lines, pd.Index(list(self.profits), name="share"))


def read_scores(column: pd.Series) -> np.ndarray:
    """(rows,) NaN where there is none."""
    values, unreadable = quantities(column, "number", style_of(column, "number"))
    refuse(column, unreadable, "Scores must be numbers, with the highest for those to treat first.")
    return values


def compare(
    analysis: Analysis,
    scores: Any,
    contrast: Contrast,
    policy: Policy | None,
    X: Any,
    keywords: Mapping[str, Any],
) -> ScoreComparison:
    """From the caller's columns. The `keywords` describe `X`, as for `Policy.backtest`."""
    if X is None:
        if keywords or isinstance(scores, str):
            raise InputError(
                "For the training rows, pass the scores' values alone. New rows need X=."
            )
        column = as_series(scores, "scores")
        analysis.check_aligned(scores, "scores")
        return compare_on_training(analysis, read_scores(column), policy, contrast)
    encoder = analysis.schema.columns
    column = Inputs(X, encoder.inputs, encoder.required, lasting=False).column(scores, "scores")
    roles, given = split_roles(keywords)
    terms = None
    if policy is not None:
        budget = given.pop("budget", None)
        chosen = policy.choose(policy.payoffs(X, **given), budget)
        terms = Terms(policy.utility_for(X, **given), chosen, policy.decision.better)
    elif given:
        raise InputError(f"{next(iter(given))}= is no keyword of fit, and there is no policy=.")
    observed = ObservedRows.read(analysis, X, **roles)
    return compare_on_new_rows(analysis, observed, read_scores(column), contrast, terms)


def compare_on_training(
    analysis: Analysis, scores: np.ndarray, policy: Policy | None, contrast: Contrast
) -> ScoreComparison:
    """`scores` are of the input rows. Ours are the effects that no outcome of a row's fold made."""
    scores = scores if analysis.origin is None else scores[analysis.origin]
    effects = _where_scored(analysis.held_out.honest, scores)
    sample = EvaluationSample.of(analysis.nuisances, effects, [contrast[0]])
    arms = np.arange(effects.effects.shape[1])
    rows = np.flatnonzero(sample.rows)
    terms = None
    if policy is not None:
        terms = Terms(policy.utility, policy.training_arms, policy.decision.better)
    return _compare(analysis, sample, arms, rows, scores, contrast, terms, "held-out training")


def compare_on_new_rows(
    analysis: Analysis,
    observed: ObservedRows,
    scores: np.ndarray,
    contrast: Contrast,
    terms: Terms | None,
) -> ScoreComparison:
    """`scores` and `terms` are of the rows that `observed` was read from."""
    if contrast[0] not in observed.arms:
        label = analysis.schema.arms.labels[contrast[0]]
        raise InputError(f"These rows have too few outcomes in {label!r}.")
    effects = _where_scored(observed.honest_effects(analysis), scores[observed.positions])
    sample = observed.evaluation(effects, [observed.arms.tolist().index(contrast[0])])
    rows = observed.positions[sample.rows]
    return _compare(analysis, sample, observed.arms, rows, scores, contrast, terms, "new")


def _where_scored(effects: HonestEffects, scores: np.ndarray) -> HonestEffects:
    if np.isnan(scores).all():
        raise InputError("No row has a score to compare with.")
    return replace(effects, fold=np.where(np.isnan(scores), -1, effects.fold))


def _compare(
    analysis: Analysis,
    sample: EvaluationSample,
    arms: np.ndarray,
    rows: np.ndarray,
    scores: np.ndarray,
    contrast: Contrast,
    terms: Terms | None,
    kind: str,
) -> ScoreComparison:
    """The sample has the model's `arms`, and the `rows` of `scores` and `terms`."""
    arm, output = contrast
    own = arms.tolist().index(arm)
    predicted = sample.scores.effects[:, own]
    measured = np.column_stack(
        [sample.outcome(own, each) - sample.outcome(0, each) for each in range(predicted.shape[1])]
    )
    theirs = rankdata(scores[rows])
    sign = -1 if terms and terms.better == "lower" else 1
    by_effect = PairedRankings(
        sample, sign * predicted[:, output], theirs, sign * measured[:, output]
    )
    by_profit = by_effect
    share = USUAL_SHARE
    if terms:
        utility = terms.utility.take(rows)
        control = np.column_stack([sample.outcome(0, each) for each in range(predicted.shape[1])])
        # Our order must not see the rows' outcomes, even where a cost is paid on the outcome.
        usual = np.broadcast_to(sample.averager.share @ control, control.shape)
        count = len(analysis.schema.arms.labels)
        ours = _net_gain(utility, usual, predicted, arm, count)
        gains = _net_gain(utility, control, measured, arm, count)
        by_profit = PairedRankings(sample, ours, theirs, gains)
        if 0 < (treated := terms.chosen[rows] == arm).sum() < len(rows):
            share = float(sample.averager.share @ treated)
    comparison = ScoreComparison(
        rows=round(sample.source.people @ sample.rows),
        without_score=int(np.isnan(scores).sum()),
        qini=by_effect.area(),
        share=share,
        profit=by_profit.gain(share),
        profits={each: by_profit.gain(each) for each in SHARES},
        summary=[],
    )
    name = next(name for name, each in analysis.estimand.contrasts.items() if each == contrast)
    name = wording.arm_name(name, analysis.schema.arms.name)
    gain = "Profit" if terms else f"Change in {analysis.schema.outcome.name!r}"
    return replace(comparison, summary=_summary(comparison, name, kind, gain))


def _net_gain(
    utility: Utility, control: np.ndarray, effects: np.ndarray, arm: int, arms: int
) -> np.ndarray:
    """(rows,) of `arm` over the control, from (rows, outputs) outcomes and effects."""
    outcomes = np.repeat(control[:, None], arms, axis=1)
    outcomes[:, arm] += effects
    net = utility.net(outcomes)
    return net[:, arm] - net[:, 0]


def _summary(comparison: ScoreComparison, arm: str, kind: str, gain: str) -> list[str]:
    lead = comparison.qini.difference
    result = "neither order is clearly better"
    if wording.is_clear(lead):
        result = f"{'ours' if lead.low > 0 else 'theirs'} is the better order"
    lines = [
        f"Against the other scores, highest first, for {arm} on {comparison.rows:,} {kind} rows: "
        f"{result}.",
        f"  Qini area: {_paired(comparison.qini)}.",
        f"  {gain} for each row, if both treat {wording.percent(comparison.share)}: "
        f"{_paired(comparison.profit)}.",
    ]
    if comparison.without_score:
        lines.append(f"  {comparison.without_score:,} rows have no score, and were left out.")
    return lines


def _paired(paired: Paired) -> str:
    error = max(wording.reach(paired.difference), wording.reach(paired.ours) / 10)

    def spelled(found: Estimate) -> str:
        return wording.number(found.estimate, error, signed=True)

    return (
        f"ours {spelled(paired.ours)} and theirs {spelled(paired.theirs)}, a difference of "
        f"{wording.interval(paired.difference)}"
    )
