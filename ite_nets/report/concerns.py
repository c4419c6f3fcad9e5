"""The doubts about a study that no analysis can repair, and the verdict that follows from them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ite_nets.inference.attrition import Attrition
from ite_nets.report import wording
from ite_nets.report.findings import Comparison, Concern, Contrast, Summary

HEAVY_TRIMMING = 0.05
"""The share of rows without overlap from which the estimate is for a different population."""
MIN_EFFECTIVE_ROWS = 10
MIN_EFFECTIVE_CLUSTERS = 4
"""Student's interval allows for a small arm, but below these it cannot be relied on."""
HEAVY_LOSS = 0.15
UNEQUAL_LOSS = 0.05
LOSS_SIGNIFICANCE = 0.01
MAX_SHOWN_OF_A_KIND = 3
MAX_NAMED_COLUMNS = 3
QUESTION = "Can this data say?"


def verdict_of(concerns: Sequence[Concern]) -> str:
    """`yes`, `caution` or `no`."""
    if any(concern.kind == "no_comparison" for concern in concerns):
        return "no"
    return "caution" if concerns else "yes"


def verdict_sentence(verdict: str, *, randomised: bool) -> str:
    if verdict == "yes":
        return "Yes." if randomised else "Yes, if nothing important is missing from it."
    return "With caution." if verdict == "caution" else "No: the arms cannot be compared."


def concern_lines(concerns: Sequence[Concern]) -> list[str]:
    """Their messages. Many arms may share a concern, so only a few of each kind are spelled out."""
    lines = []
    for kind, count in Counter(concern.kind for concern in concerns).items():
        messages = [concern.message for concern in concerns if concern.kind == kind]
        lines += messages[:MAX_SHOWN_OF_A_KIND]
        if count > MAX_SHOWN_OF_A_KIND:
            lines.append(f"There are {count - MAX_SHOWN_OF_A_KIND} more concerns of that kind.")
    return lines


def find_concerns(summary: Summary) -> list[Concern]:
    if not any(each.average or each.among_treated for each in summary.contrasts):
        reason = summary.contrasts[0].omitted["average"]
        return [Concern("no_comparison", reason)]
    concerns: list[Concern] = []
    for contrast in summary.contrasts:
        concerns += _of_contrast(summary, contrast)
    for comparison in summary.comparisons:
        concerns += _of_comparison(summary, comparison)
    return concerns


def lacks_overlap(comparison: Comparison) -> bool:
    return comparison.overlap.left_out >= HEAVY_TRIMMING * comparison.overlap.rows


def effects_on_the_treated(summary: Summary) -> list[Contrast]:
    """The contrasts whose overlap fails mostly for rows that are unlike the treated."""
    left_out = {
        each.arm: each.overlap.left_out for each in summary.comparisons if lacks_overlap(each)
    }
    return [
        each
        for each in summary.contrasts
        if each.among_treated and each.among_treated.trimmed < left_out.get(each.arm, 0) / 2
    ]


def _of_comparison(summary: Summary, comparison: Comparison) -> Iterator[Concern]:
    label, overlap = comparison.arm, comparison.overlap
    arm = wording.arm_name(label, summary.treatment)
    if lacks_overlap(comparison):
        yield Concern("overlap", wording.overlap_sentence(summary, comparison), label)
    for sentence in wording.extrapolation_sentences(summary, comparison):
        yield Concern("extrapolation", sentence, label)
    if uneven := [term.column for term in comparison.balance if term.stands_out]:
        names = wording.some_of(uneven, MAX_NAMED_COLUMNS, "and")
        message = f"After weighting, {arm} and the control still differ in {names}."
        yield Concern("imbalance", message, label)
    sides = overlap.control, overlap.treated
    size, units = min(side.effective_rows for side in sides), "rows"
    is_small = size < MIN_EFFECTIVE_ROWS
    if summary.clusters and not summary.blocked and not is_small:
        size, units = min(side.effective_units for side in sides), "clusters"
        is_small = size < MIN_EFFECTIVE_CLUSTERS
    if is_small and size:
        message = f"For {arm}, one side rests on the equivalent of {size:.0f} {units}."
        yield Concern("small_sample", message, label)


def _of_contrast(summary: Summary, contrast: Contrast) -> Iterator[Concern]:
    if contrast.average is None:
        name = wording.arm_name(contrast.name, summary.treatment)
        yield Concern("no_estimate", f"For {name}: {contrast.omitted['average']}", contrast.arm)
        return
    if (heavy := contrast.dominance) and heavy.dominated:
        message = wording.influence_sentence(summary, contrast)
        yield Concern("influence", message, contrast.arm, rows=tuple(heavy.rows))
    if (loss := contrast.attrition) and _matters(loss, summary, contrast):
        message = wording.attrition_sentence(summary, contrast)
        yield Concern("attrition", message, contrast.arm, bounds=(loss.low, loss.high))


def _matters(loss: Attrition, summary: Summary, contrast: Contrast) -> bool:
    """A loss that is heavy, or clearly unequal and either large or enough to explain the effect."""
    if summary.outcome_loss >= HEAVY_LOSS:
        return True
    if loss.p_value >= LOSS_SIGNIFICANCE / len(summary.comparisons):
        return False
    could_explain_it = contrast.clear and loss.low <= 0 <= loss.high
    return could_explain_it or abs(loss.treated_loss - loss.control_loss) >= UNEQUAL_LOSS
