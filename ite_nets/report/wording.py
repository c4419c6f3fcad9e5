"""Findings in plain sentences, for the page and the terminal."""

import math
from collections.abc import Mapping
from typing import Any

from ite_nets.inference.effects import AverageEffect
from ite_nets.inference.estimates import Estimate
from ite_nets.report.findings import Comparison, Contrast, Decision, Findings, differs

ROUNDING = 1e-11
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
    text = f"{value:{'+' * signed},.{places}f}"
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
    return f"{share:.1%}" if 0 < min(share, 1 - share) < 0.095 else f"{share:.0%}"


def recorded_interval(effect: Mapping[str, Any], scale: float = 1) -> str:
    """For an entry of `metrics.json`."""
    if effect["estimate"] is None:
        return "-"
    return interval(Estimate(*(effect[key] for key in ("estimate", "se", "low", "high"))), scale)


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.{2 + (p < 0.1)}f}"


def scale_of(findings: Findings) -> int:
    """Probabilities are shown in percentage points."""
    return 100 if findings.probabilities else 1


def arm_name(label: str, treatment: str) -> str:
    """A code such as 1 or Y means nothing without its column."""
    is_code = len(label) < 2 or label.lower() in ("true", "false", "yes", "no")
    return f"{treatment} = {label}" if is_code or label.isdecimal() else f"“{label}”"


def outcome_name(findings: Findings, contrast: Contrast) -> str:
    event = contrast.outcome_class or findings.event
    if event is None:
        return findings.outcome
    is_plain = contrast.outcome_class is None and event.lower() in ("1", "true", "yes", "y")
    return f"the chance of {findings.outcome}{'' if is_plain else f' = {event}'}"


def overlap_sentence(findings: Findings, comparison: Comparison) -> str:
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


def gap_sentences(findings: Findings, comparison: Comparison) -> list[str]:
    return [
        f"Where {' and '.join(gap.conditions)}, almost nobody got "
        f"{arm_name(findings.control if gap.lacks_control else comparison.arm, findings.treatment)}"
        f". The estimate still counts {gap.counted:,} such rows, by extrapolation: consider "
        "leaving them out of the table."
        for gap in comparison.gaps
    ]


def confounder_sentence(contrast: Contrast) -> str:
    """Empty if no column can serve as a yardstick."""
    if not contrast.average or not contrast.yardsticks:
        return ""
    effect, strongest = contrast.average, contrast.yardsticks[0]
    if not is_clear(effect):
        return "The interval already includes zero, without any hidden confounder."
    if strongest.bias >= abs(effect.estimate):
        result = "could erase the effect"
    elif strongest.bias >= min(abs(effect.low), abs(effect.high)):
        result = "could not erase the effect, but could bring its interval to zero"
    else:
        result = "could not erase the effect"
    return f"A hidden confounder as strong as the strongest column, {strongest.column}, {result}."


def decision_lines(decision: Decision) -> list[str]:
    """The verdict, then its grounds."""
    names = [arm_name(label, decision.treatment) for label in decision.arms]
    best = decision.arms.index(decision.best_single_arm)
    option, lead = decision.recommended, decision.targeted.advantage[best]
    alternative = single_arm_name(decision, best)
    if decision.targeting:
        given = sorted(
            zip(names, decision.recommended_shares, strict=True),
            key=lambda each: each[0] == names[0],
        )
        mix = ", ".join(f"{name} for {percent(share)}" for name, share in given if share)
        total = amount(float(f"{lead.estimate * decision.rows:.2g}"))
        return [
            f"Target: {mix}.",
            f"Net of cost, that gains {interval(lead)} for each row over the best single arm, "
            f"{alternative}: about {total} on {decision.rows:,} rows.",
        ]
    lines = [f"No targeting: {alternative}."]
    if not differs(decision.heterogeneity):
        lines.append("No differences between rows were found that targeting could use.")
    elif decision.targeted.shares[best] > 1 - 1e-9:
        lines.append("The effect differs, but the model would give every row that arm too.")
    else:
        lines.append(
            f"Targeting was not shown to do better: it gains {interval(lead)} for each row."
        )
    if best:
        lines.append(
            f"Against {names[0]} for everyone, this gains {interval(option.gain)} for each row."
        )
    close = [
        name
        for arm, (name, gap) in enumerate(zip(names, option.advantage, strict=True))
        if arm != best and gap.low <= 0 < gap.se
    ]
    if close:
        lines.append(f"It is the best guess, but not clearly better than {' or '.join(close)}.")
    return lines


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
