"""The four answers at the top of a table's report."""

import math
from dataclasses import dataclass

from ite_nets.inference.estimates import SMALLEST_CELL
from ite_nets.report.findings import Decision, Findings
from ite_nets.report.wording import (
    arm_name,
    bounds,
    confounder_sentence,
    decision_lines,
    gap_sentences,
    is_clear,
    number,
    outcome_name,
    overlap_sentence,
    p_value,
    percent,
    point,
    reach,
    scale_of,
)

NOTABLE_LOSS = 0.02
"""The share of rows without overlap from which it belongs in the headline."""
THIN_SAMPLE = 50
MOST_HEADLINE_EFFECTS = 6
MOST_HEADLINE_RULES = 3
CLOSE_AGREEMENT = 0.85


@dataclass(frozen=True)
class Answer:
    question: str
    verdict: str
    details: list[str]
    caution: bool = False


def answers(findings: Findings) -> list[Answer]:
    return [_works(findings), _trust(findings), _differs(findings), _whom(findings)]


def _works(findings: Findings) -> Answer:
    question, scale, details = "Does the treatment work?", scale_of(findings), []
    unit = " percentage points" if findings.probabilities else ""
    control = arm_name(findings.control, findings.treatment)
    for contrast in findings.contrasts[:MOST_HEADLINE_EFFECTS]:
        arm, effect = arm_name(contrast.arm, findings.treatment), contrast.average
        outcome = outcome_name(findings, contrast)
        if effect is None:
            details.append(f"The effect of {arm} on {outcome} cannot be estimated.")
        elif is_clear(effect):
            size = number(scale * abs(effect.estimate), scale * reach(effect))
            details.append(
                f"Against {control}, {arm} {'raises' if effect.estimate > 0 else 'lowers'} "
                f"{outcome} by {size}{unit} (95% interval {bounds(effect, scale)})."
            )
        else:
            details.append(
                f"Against {control}, {arm} changes {outcome} by {point(effect, scale)}{unit}, "
                f"but the 95% interval, {bounds(effect, scale)}, includes no change."
            )
    if (more := len(findings.contrasts) - MOST_HEADLINE_EFFECTS) > 0:
        details.append(f"The table below has {more} more.")
    details += [
        overlap_sentence(findings, each)
        for each in findings.comparisons
        if each.overlap.left_out >= NOTABLE_LOSS * each.overlap.rows
    ]
    clear = [is_clear(each.average) for each in findings.contrasts if each.average]
    if not clear:
        return Answer(question, "This data cannot say.", details, caution=True)
    if not any(clear):
        return Answer(question, "No clear effect was found.", details)
    moved = [each for each in findings.contrasts if each.average and is_clear(each.average)]
    verbs = {"raises" if c.average and c.average.estimate > 0 else "lowers" for c in moved}
    if len(verbs) > 1 or moved[0].outcome_class:
        return Answer(question, f"It changes {findings.outcome}.", details)
    subject = "It" if len(findings.contrasts) == 1 else "Each arm"
    if len(moved) < len(findings.contrasts):
        subject = "At least one arm"
    return Answer(question, f"{subject} {verbs.pop()} {outcome_name(findings, moved[0])}.", details)


def _trust(findings: Findings) -> Answer:
    concerns = []
    for each in findings.comparisons:
        arm, overlap = arm_name(each.arm, findings.treatment), each.overlap
        if overlap.left_out >= NOTABLE_LOSS * overlap.rows:
            lost = percent(overlap.left_out / overlap.rows)
            concerns.append(f"For {arm}, {lost} of the rows have no counterparts to compare with.")
        concerns += gap_sentences(findings, each)
        if uneven := [term.column for term in each.balance if term.stands_out]:
            names = ", ".join(uneven[:3]) + " and more" * (len(uneven) > 3)
            concerns.append(f"After weighting, {arm} and the control still differ in {names}.")
        thinner = min(overlap.control.effective_rows, overlap.treated.effective_rows)
        clusters = min(overlap.control.clusters or math.inf, overlap.treated.clusters or math.inf)
        if 0 < thinner < THIN_SAMPLE:
            concerns.append(f"For {arm}, one side rests on the equivalent of {thinner:.0f} rows.")
        elif clusters < SMALLEST_CELL:
            concerns.append(f"For {arm}, one side rests on {clusters} clusters.")
    units = "clusters" if findings.clusters else "rows"
    for contrast in findings.contrasts:
        if (heavy := contrast.dominance) and heavy.dominated:
            share, arm = percent(heavy.variance_share), arm_name(contrast.name, findings.treatment)
            concerns.append(f"For {arm}, {heavy.units} {units} carry {share} of the uncertainty.")
    concerns += [note for note in findings.provenance.notes if note.startswith("Possible leak")]
    concerns += (findings.provenance.adjustment or {}).get("warnings", [])
    question = "Can this data say?"
    if not any(contrast.average for contrast in findings.contrasts):
        return Answer(question, "No: the arms cannot be compared.", concerns, caution=True)
    unchecked = any("balance" in each.omitted for each in findings.comparisons)
    details = concerns[:MOST_HEADLINE_EFFECTS] or [
        "The arms overlap, but their balance could not be checked."
        if unchecked
        else "The arms overlap, and no column is clearly out of balance after weighting."
    ]
    if findings.randomised:
        return Answer(question, "With caution." if concerns else "Yes.", details, bool(concerns))
    assumption = (
        "Unless the arms were randomised, the columns must hold all that drove both the arm and "
        "the outcome."
    )
    clear = [each for each in findings.contrasts if each.average and is_clear(each.average)]
    weakest = min(clear, key=lambda c: c.sensitivity.to_erase if c.sensitivity else 1, default=None)
    details.append(f"{assumption} {confounder_sentence(weakest) if weakest else ''}".strip())
    verdict = "With caution." if concerns else "Yes, if nothing important is missing from it."
    return Answer(question, verdict, details, bool(concerns))


def _differs(findings: Findings) -> Answer:
    question, test = "Does the effect differ between people?", findings.heterogeneity
    if test is None:
        return Answer(question, "This could not be tested.", [findings.omitted["heterogeneity"]])
    if not findings.differs:
        detail = (
            "The model's ranking did not hold up on rows that it had not seen "
            f"({p_value(test.p_value)}), so do not target by it. Smaller differences may exist "
            "that this data cannot show."
        )
        return Answer(question, "No differences were found.", [detail])
    details = []
    for contrast in findings.contrasts:
        if contrast.differs and contrast.detailed and contrast.heterogeneity:
            sizes = contrast.importances
            leading = [name for name in contrast.profiles if sizes[name] > max(sizes.values()) / 3]
            drivers = f", mostly with {', '.join(leading)}" if leading else ""
            arm = arm_name(contrast.name, findings.treatment)
            details.append(
                f"The effect of {arm} varies ({p_value(contrast.heterogeneity.p_value)}){drivers}."
            )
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
    return [f"Roughly: {'; '.join(parts)}."] if 0 < len(parts) <= MOST_HEADLINE_RULES else []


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
