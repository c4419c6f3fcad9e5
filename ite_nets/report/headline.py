"""The four answers at the top of a table's report."""

from collections.abc import Sequence
from dataclasses import dataclass

from ite_nets.report.concerns import (
    QUESTION,
    concern_lines,
    effects_on_the_treated,
    verdict_sentence,
)
from ite_nets.report.findings import Concern, Contrast, Decision, Findings, Summary
from ite_nets.report.wording import (
    arm_name,
    bounds,
    confounder_sentence,
    decision_lines,
    heterogeneity_sentence,
    is_clear,
    number,
    outcome_name,
    p_value,
    percent,
    point,
    reach,
    scale_of,
    unit_of,
)

NOTABLE_TRIMMING = 0.02
"""The share of rows without overlap from which it belongs in the headline."""
MAX_HEADLINE_EFFECTS = 6
MAX_HEADLINE_RULES = 3
CLOSE_AGREEMENT = 0.85


@dataclass(frozen=True)
class Answer:
    question: str
    verdict: str
    details: list[str]
    caution: bool = False


def answers(findings: Findings) -> list[Answer]:
    return [_works(findings), _trust(findings), _differs(findings), _whom(findings)]


def effect_claim(summary: Summary, concerns: Sequence[Concern]) -> str:
    """Whether the treatment works, in a sentence that allows for the number of arms."""
    if not any(each.average for each in summary.contrasts):
        if effects_on_the_treated(summary):
            return "This data can say only for those who were treated."
        return "This data cannot say."
    moved = [each for each in summary.contrasts if each.clear]
    if not moved:
        return "No clear effect was found."
    lossy = {each.arm for each in concerns if each.kind == "attrition"}
    moved = [each for each in moved if each.arm not in lossy or _survives_loss(each)]
    if not moved:
        return "The recorded outcomes differ, but the missing ones could explain that."
    verbs = {"raises" if c.average and c.average.estimate > 0 else "lowers" for c in moved}
    if len(verbs) > 1 or moved[0].outcome_class:
        return f"It changes {summary.outcome}."
    subject = "It" if len(summary.contrasts) == 1 else "Each arm"
    if len(moved) < len(summary.contrasts):
        subject = "At least one arm"
    return f"{subject} {verbs.pop()} {outcome_name(summary, moved[0])}."


def _survives_loss(contrast: Contrast) -> bool:
    return contrast.attrition is None or not contrast.attrition.low <= 0 <= contrast.attrition.high


def _effect_sentence(findings: Findings, contrast: Contrast) -> str:
    scale, unit = scale_of(findings), unit_of(findings)
    arm = arm_name(contrast.arm, findings.treatment)
    outcome = outcome_name(findings, contrast)
    effect = contrast.average
    if effect is None:
        return f"The effect of {arm} on {outcome} cannot be estimated for all rows."
    start = f"Against {arm_name(findings.control, findings.treatment)}, {arm}"
    if contrast.clear:
        verb = "raises" if effect.estimate > 0 else "lowers"
        size = number(scale * abs(effect.estimate), scale * reach(effect))
        return f"{start} {verb} {outcome} by {size}{unit} (95% interval {bounds(effect, scale)})."
    start = f"{start} changes {outcome} by {point(effect, scale)}{unit}"
    if is_clear(effect):
        return (
            f"{start} (95% interval {bounds(effect, scale)}), but among "
            f"{len(findings.contrasts)} comparisons that could be chance."
        )
    return f"{start}, but the 95% interval, {bounds(effect, scale)}, includes no change."


def _works(findings: Findings) -> Answer:
    scale = scale_of(findings)
    contrasts = findings.contrasts
    if len(contrasts) > MAX_HEADLINE_EFFECTS:
        contrasts = sorted(contrasts, key=lambda each: not each.clear)[:MAX_HEADLINE_EFFECTS]
    details = [_effect_sentence(findings, contrast) for contrast in contrasts]
    if more := len(findings.contrasts) - len(contrasts):
        details.append(f"The table below has {more} more.")
    shown = {contrast.arm for contrast in contrasts}
    for each in findings.comparisons:
        trimmed = each.overlap.left_out / each.overlap.rows
        if each.arm in shown and trimmed >= NOTABLE_TRIMMING and each.overlap.treated.rows:
            kept = percent(1 - trimmed)
            arm = arm_name(each.arm, findings.treatment)
            details.append(f"For {arm}, that is among the {kept} of the rows that have overlap.")
    for contrast in effects_on_the_treated(findings):
        if contrast.arm in shown and (effect := contrast.among_treated):
            details.append(
                f"The effect on the treated, those who got "
                f"{arm_name(contrast.name, findings.treatment)}, is {point(effect, scale)}"
                f"{unit_of(findings)} (95% interval {bounds(effect, scale)}). {effect.note}".strip()
            )
    # The interval above is too confident in these cases, so the doubt must not be read later.
    is_doubtful = any(each.kind in ("attrition", "influence") for each in findings.concerns)
    if is_doubtful:
        details.append("Do not rely on this before reading the caution below.")
    caution = is_doubtful or findings.verdict == "no"
    return Answer(
        "Does the treatment work?", effect_claim(findings, findings.concerns), details, caution
    )


def _trust(findings: Findings) -> Answer:
    details = concern_lines(findings.concerns) or [_no_concerns(findings)]
    if not findings.randomised and findings.verdict != "no":
        assumption = (
            "Unless the arms were randomised, the columns must hold all that drove both the arm "
            "and the outcome."
        )
        clear = [each for each in findings.contrasts if each.clear]
        weakest = min(
            clear, key=lambda c: c.sensitivity.to_erase if c.sensitivity else 1, default=None
        )
        details.append(f"{assumption} {confounder_sentence(weakest) if weakest else ''}".strip())
    verdict = verdict_sentence(findings.verdict, randomised=findings.randomised)
    return Answer(QUESTION, verdict, details, findings.verdict != "yes")


def _no_concerns(findings: Findings) -> str:
    if not findings.features:
        return "There are no features, so the arms are compared as they are."
    if any("balance" in each.omitted for each in findings.comparisons):
        return "The arms overlap, but their balance is not shown here."
    return "The arms overlap, and no column is clearly out of balance after weighting."


def _differs(findings: Findings) -> Answer:
    question, test = "Does the effect differ between people?", findings.heterogeneity
    if test is None:
        return Answer(question, "This could not be tested.", [findings.omitted["heterogeneity"]])
    if not findings.differs:
        tried = "The model's ranking of rows that it had not seen did not show any"
        if test.interaction:
            tried = (
                "Neither the model's ranking of rows that it had not seen nor a column showed any"
            )
        detail = f"{tried} ({p_value(test.p_value)})."
        missed = heterogeneity_sentence(test, findings.probabilities)
        return Answer(question, "No differences were found.", [f"{detail} {missed}"])
    details = []
    for contrast in findings.contrasts:
        if contrast.differs and contrast.detailed and (own := contrast.heterogeneity):
            sizes = contrast.importances
            leading = [name for name in contrast.profiles if sizes[name] > max(sizes.values()) / 3]
            drivers = f", mostly with {', '.join(leading)}" if leading else ""
            arm = arm_name(contrast.name, findings.treatment)
            varies = f"The effect of {arm} varies ({p_value(own.p_value)}){drivers}."
            grounds = heterogeneity_sentence(own, findings.probabilities)
            details.append(f"{varies} {grounds}".strip())
    return Answer(question, "Yes.", details)


def _rule_in_short(decision: Decision) -> list[str]:
    """Only a rule that fits in a sentence, and is close to the model."""
    rule = decision.rule
    if not decision.targeting or rule is None or rule.agreement < CLOSE_AGREEMENT:
        return []
    parts = [
        f"{arm_name(line.arm, decision.treatment)} where {' and '.join(line.conditions)}"
        for line in rule.lines
        if line.conditions and line.arm != decision.arms[0]
    ]
    return [f"Roughly: {'; '.join(parts)}."] if 0 < len(parts) <= MAX_HEADLINE_RULES else []


def _whom(findings: Findings) -> Answer:
    question = "Whom should we treat?"
    if findings.policy:
        verdict, *grounds = decision_lines(findings.policy)
        return Answer(question, verdict, [*_rule_in_short(findings.policy), *grounds])
    if "policy" in findings.omitted:
        return Answer(
            question, "No recommendation is possible.", [findings.omitted["policy"]], True
        )
    detail = f"For a recommendation, say whether more of {findings.outcome} is better or worse."
    return Answer(question, "Not asked.", [detail])
