"""Findings in plain sentences, for the page and the terminal."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from scipy.special import ndtri

from ite_nets.inference.effects import AverageEffect
from ite_nets.inference.estimates import LEVEL, Estimate
from ite_nets.inference.heterogeneity import SIGNIFICANCE, HeterogeneityTest
from ite_nets.report.findings import Comparison, Contrast, Decision, Summary, differs

ROUNDING = 1e-11
MAX_LISTED = 6
POINTS = " percentage points"
MINUS = "\N{MINUS SIGN}"

Interval = Estimate | AverageEffect


def number(value: float, error: float = 0, *, signed: bool = False) -> str:
    """With the places that show two digits of `error`, or else three of the value."""
    if not math.isfinite(value):
        return "-"
    if abs(value) + error < ROUNDING:
        return "0"
    size = error if 0 < error < math.inf else abs(value) / 10
    places = min(max(0, 1 - math.floor(math.log10(size or 1))), 10) if size else 0
    text = f"{value:+,.{places}f}" if signed else f"{value:,.{places}f}"
    return text.replace("-", MINUS) if round(value, places) else text.lstrip("+-")


def amount(value: float) -> str:
    """A number that the user gave, without added or lost digits."""
    return f"{value:,.10g}"


def point(found: Interval, scale: float = 1, *, signed: bool = True) -> str:
    return number(scale * found.estimate, scale * reach(found), signed=signed)


def bounds(found: Interval, scale: float = 1, *, signed: bool = True) -> str:
    limits = (
        number(scale * v, scale * reach(found), signed=signed) for v in (found.low, found.high)
    )
    return " to ".join(limits)


def interval(found: Interval, scale: float = 1, *, signed: bool = True) -> str:
    return f"{point(found, scale, signed=signed)} ({bounds(found, scale, signed=signed)})"


def percent(share: float) -> str:
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.999 < share < 1 - ROUNDING:
        return "over 99.9%"
    return f"{share:.1%}" if 0 < min(share, 1 - share) < 0.095 else f"{share:.0%}"


def recorded_interval(effect: Mapping[str, Any], scale: float = 1) -> str:
    """For an entry of `metrics.json`."""
    if effect["estimate"] is None:
        return "-"
    return interval(Estimate(*(effect[key] for key in ("estimate", "se", "low", "high"))), scale)


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.{3 if p < 0.1 else 2}f}"


def some_of(names: Sequence[str], most: int = MAX_LISTED, joint: str = "and") -> str:
    """The names in a sentence, with a count in place of those beyond `most`."""
    shown = list(names[:most])
    if len(names) > most:
        shown.append(f"{len(names) - most} more")
    return f" {joint} ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def unit_of(findings: Summary) -> str:
    return POINTS if findings.probabilities else ""


def scale_of(findings: Summary) -> int:
    """Probabilities are shown in percentage points."""
    return 100 if findings.probabilities else 1


def arm_name(label: str, treatment: str) -> str:
    """A code such as 1 or Y means nothing without its column."""
    is_code = len(label) < 2 or label.lower() in ("true", "false", "yes", "no")
    return f"{treatment} = {label}" if is_code or label.isdecimal() else f"“{label}”"


def outcome_name(findings: Summary, contrast: Contrast) -> str:
    event = contrast.outcome_class or findings.event
    if event is None:
        return findings.outcome
    is_plain = contrast.outcome_class is None and event.lower() in ("1", "true", "yes", "y")
    return f"the chance of {findings.outcome}{'' if is_plain else f' = {event}'}"


def overlap_sentence(findings: Summary, comparison: Comparison) -> str:
    overlap, regions = comparison.overlap, comparison.regions_without_overlap
    arm = arm_name(comparison.arm, findings.treatment)
    where = "; or where ".join(" and ".join(region.conditions) for region in regions)
    whom = f", mostly where {where}" if sum(region.covers for region in regions) > 0.5 else ""
    rest = " The estimate is for the rest." if overlap.control.rows and overlap.treated.rows else ""
    return (
        f"No answer about {arm} is possible for {overlap.left_out:,} of {overlap.rows:,} rows "
        f"({percent(overlap.left_out / overlap.rows)}){whom}: rows like them are almost never "
        f"observed in one of the two arms.{rest}"
    )


def extrapolation_sentences(findings: Summary, comparison: Comparison) -> list[str]:
    sentences = []
    for region in comparison.gaps:
        label = findings.control if region.lacks_control else comparison.arm
        sentences.append(
            f"Where {' and '.join(region.conditions)}, almost nobody got "
            f"{arm_name(label, findings.treatment)}. The estimate still counts {region.counted:,} "
            "such rows, by extrapolation: consider leaving them out of the table."
        )
    return sentences


def influence_sentence(findings: Summary, contrast: Contrast) -> str:
    heavy, effect = contrast.dominance, contrast.average
    scale = scale_of(findings)
    assert heavy is not None and effect is not None
    is_one = len(heavy.rows) == 1
    names = some_of([f"row {row}" for row in heavy.rows], len(heavy.rows))
    if heavy.clustered:
        group = "group" if findings.blocked else "cluster"
        names = f"the {group if is_one else f'{group}s'} of {names}"
    carry, them = ("carries", "it") if is_one else ("carry", "them")
    without = number(scale * heavy.estimate_without, signed=True)
    return (
        f"For {arm_name(contrast.name, findings.treatment)}, {names} (counting data rows from 0) "
        f"{carry} {percent(heavy.variance_share)} of the variance. Without {them} the effect is "
        f"about {without}{unit_of(findings)}, against {point(effect, scale)}. "
        f"Check {them} for an error."
    )


def attrition_sentence(findings: Summary, contrast: Contrast) -> str:
    loss, scale = contrast.attrition, scale_of(findings)
    assert loss is not None
    error = scale * (loss.high - loss.low) / 2
    low, high = (number(scale * limit, error, signed=True) for limit in (loss.low, loss.high))
    whom = " on those whom either arm would keep" if loss.always_recorded else ""
    of_class = f" for {contrast.outcome_class}" if contrast.outcome_class else ""
    includes = ", which includes no change" if loss.low <= 0 <= loss.high else ""
    return (
        f"The outcome is missing for {percent(loss.treated_loss)} of "
        f"{arm_name(contrast.arm, findings.treatment)} and {percent(loss.control_loss)} of the "
        "control. The estimate assumes that they resemble the rest. If they do not, the "
        f"effect{of_class}{whom} has the bounds {low} to {high}{unit_of(findings)}{includes}."
    )


def heterogeneity_lines(test: HeterogeneityTest, probabilities: bool) -> list[str]:
    """The result, then its grounds."""
    result = f"No differences in the effect were found ({p_value(test.p_value)})."
    if differs(test):
        result = f"The effect differs between rows ({p_value(test.p_value)})."
    return [result, *filter(None, [heterogeneity_sentence(test, probabilities)])]


def heterogeneity_sentence(test: HeterogeneityTest, probabilities: bool) -> str:
    """What the test found, or how much it could have missed."""
    scale, unit = (100, POINTS) if probabilities else (1, "")
    if not differs(test):
        if not test.detectable_difference:
            return "Differences may exist that this data cannot show."
        size = scale * test.detectable_difference
        return (
            f"A difference of up to about {number(size, size)}{unit} between the effects in two "
            "halves of the rows could have been missed, and a larger one in a smaller group."
        )
    sentences = []
    if (found := test.interaction) and found.p_value < SIGNIFICANCE:
        error = scale * abs(found.effect_inside - found.effect_outside)
        inside = number(scale * found.effect_inside, error, signed=True)
        outside = number(scale * found.effect_outside, error, signed=True)
        sentences.append(
            f"It is about {inside}{unit} where {found.condition}, and {outside} elsewhere."
        )
    if test.ranking_p_value >= SIGNIFICANCE:
        sentences.append(
            "The model's own ranking of the rows was not shown to capture that, so rely on this "
            "split rather than on its row effects."
        )
    return " ".join(sentences)


def confounder_sentence(contrast: Contrast) -> str:
    """Empty if no column can serve as a benchmark."""
    if not contrast.average or not contrast.yardsticks:
        return ""
    effect, strongest = contrast.average, contrast.yardsticks[0]
    if not contrast.clear:
        return "Chance could explain this estimate, without any hidden confounder."
    if strongest.bias >= abs(effect.estimate):
        result = "could erase the effect"
    elif strongest.bias >= min(abs(effect.low), abs(effect.high)):
        result = "could not erase the effect, but could bring its interval to zero"
    else:
        result = "could not erase the effect"
    return f"A hidden confounder as strong as the strongest column, {strongest.column}, {result}."


def decision_lines(decision: Decision) -> list[str]:
    """Who gets what, what that earns, and the evidence."""
    names = [arm_name(label, decision.treatment) for label in decision.arms]
    lines = [_advice(decision, names)]
    if decision.recommended_shares[0] < 1:
        lines += _earnings(decision, names)
    lines += _evidence(decision)
    if decision.valued_as is not None:
        advantages = zip(decision.arms, names, decision.recommended.advantage, strict=True)
        close = [
            name
            for arm, name, over in advantages
            if arm != decision.valued_as and over.low <= 0 < over.se
        ]
        if close:
            rivals = some_of(close, joint="or")
            lines.append(f"The advice is the best guess, but not clearly better than {rivals}.")
    return lines


def _advice(decision: Decision, names: Sequence[str]) -> str:
    shares = decision.recommended_shares
    if not decision.targeting:
        return f"No targeting: {names[shares.index(1)]} for everyone."
    treated = sorted(filter(shares.__getitem__, range(1, len(names))), key=lambda arm: -shares[arm])
    parts = [
        f"{names[arm]} for {round(shares[arm] * decision.people):,} rows ({percent(shares[arm])})"
        for arm in treated[:MAX_LISTED]
    ]
    if others := treated[MAX_LISTED:]:
        parts.append(f"{len(others)} more arms for {percent(sum(shares[arm] for arm in others))}")
    if shares[0]:
        parts.append(f"{names[0]} for the rest")
    return f"Target: {', '.join(parts)}."


def _earnings(decision: Decision, names: Sequence[str]) -> list[str]:
    def total(for_each: float) -> str:
        return amount(float(f"{for_each * decision.people:.3g}")).replace("-", MINUS)

    measured, remark = decision.recommended.gain, ""
    if decision.valued_as is not None and len(names) > 2:
        measured = _best_of(measured, len(names) - 1)
        remark = f", allowing for the choice among {len(names) - 1} arms"
    if decision.valued_as is not None and decision.targeting:
        remark += f", for {single_arm_name(decision, decision.arms.index(decision.valued_as))}"
    spend = f", after spending {total(decision.expected_cost)}" if decision.expected_cost else ""
    return [
        f"Against {names[0]} for everyone, expect a net gain of {total(decision.expected_gain)} "
        f"on {decision.people:,} rows{spend}. That is {number(decision.expected_gain)} for each "
        f"row, {_unit_of_gain(decision)}.",
        f"Held-out rows measure {interval(measured)} for each row{remark}.",
    ]


def _unit_of_gain(decision: Decision) -> str:
    if isinstance(decision.unit_value, dict) or "value" in decision.by_row:
        return f"in the money in which {decision.outcome} was valued"
    if decision.unit_value == 1:
        return f"in units of {decision.outcome}{' avoided' if decision.better == 'lower' else ''}"
    return f"where one unit of {decision.outcome} counts for {amount(decision.unit_value)}"


def _evidence(decision: Decision) -> list[str]:
    best = decision.arms.index(decision.best_single_arm)
    lead = interval(decision.targeted.advantage[best])
    against = f"Its lead over the best single arm, {single_arm_name(decision, best)}, is {lead}."
    if decision.proven:
        return [f"The evidence for targeting is clear. {against}"]
    if decision.require_proof:
        lines = [f"Targeting was not proven, as you required. {against}"]
        if decision.targeting:
            lines.append("Rows differ only by their own intervals, their overlap or the budget.")
        return lines
    if decision.targeting:
        return [f"Targeting is the best bet, but is not proven. {against}"]
    if decision.budget is not None and decision.recommended_shares[0] == 1:
        return ["No row is expected to repay a cost that fits the budget."]
    if differs(decision.heterogeneity):
        return ["The effect differs between rows, but not by enough to change the best arm."]
    return ["No differences between rows were found that targeting could use."]


def _best_of(found: Estimate, count: int) -> Estimate:
    """With Bonferroni's interval, since the best of many arms looks good even by chance."""
    tail = (1 - LEVEL) / 2
    width = reach(found) * float(ndtri(tail / count) / ndtri(tail))
    return Estimate(found.estimate, found.se, found.estimate - width, found.estimate + width)


def single_arm_name(decision: Decision, arm: int) -> str:
    name = arm_name(decision.arms[arm], decision.treatment)
    share = decision.single_arms[arm].shares[arm]
    if share == 1:
        return f"{name} for everyone"
    return f"{name} for any {percent(share)} (the budget's limit)"


def reach(found: Interval) -> float:
    return (found.high - found.low) / 2


def is_clear(found: Interval) -> bool:
    return found.low > 0 or found.high < 0
