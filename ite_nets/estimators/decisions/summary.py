"""Each arm's average effect, and the checks on which the verdict rests."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from ite_nets.data.encoding.leakage import leak_warnings
from ite_nets.data.encoding.schema import Sample, Schema
from ite_nets.errors import InputError
from ite_nets.estimators.decisions.described import NEEDS_FEATURES, Described
from ite_nets.inference import attrition, balance, counterparts, dominance, sensitivity
from ite_nets.inference.effects import average_effect
from ite_nets.inference.estimates import LEVEL, SMALLEST_CELL
from ite_nets.inference.evidence import Evidence
from ite_nets.inference.trial import robust_outcome
from ite_nets.report.findings import Comparison, Concern, Contrast, Summary
from ite_nets.report.wording import is_clear


def contrasts(schema: Schema) -> dict[str, tuple[int, int]]:
    """The arm and the output behind each effect, by its name in results."""
    classes = [f": {c}" for c in schema.outcome.labels] if schema.outcome.classes > 2 else [""]
    return {
        f"{label}{suffix}": (arm, output)
        for arm, label in enumerate(schema.arms.labels[1:], start=1)
        for output, suffix in enumerate(classes)
    }


@contextmanager
def attempt(omitted: dict[str, str], part: str) -> Iterator[None]:
    """A finished fit must not be lost to a fault in describing it."""
    try:
        yield
    except InputError as error:
        omitted[part] = str(error)
    except Exception as error:
        omitted[part] = f"This failed unexpectedly ({type(error).__name__}: {error})."


def leak_concerns(sample: Sample) -> list[Concern]:
    return [Concern("leak", message) for message in leak_warnings(sample)]


def summarise(
    schema: Schema,
    evidence: Evidence,
    described: Described | None,
    origin: np.ndarray | None,
    *,
    randomised: bool,
) -> Summary:
    """`origin` is each row's position in the input, where that is not its own."""
    arms, outcome = schema.arms, schema.outcome
    recorded = evidence.weights @ evidence.complete / (evidence.weights @ evidence.eligible)
    sampled = evidence.take(described.rows) if described else evidence
    people = np.ones(len(evidence)) if evidence.counts is None else evidence.counts
    return Summary(
        treatment=arms.name,
        control=str(arms.labels[0]),
        outcome=outcome.name,
        event=str(outcome.labels[1]) if outcome.classes == 2 else None,
        probabilities=outcome.classes > 0,
        rows=round(people.sum()),
        rows_with_outcome=round(people @ evidence.complete),
        outcome_loss=float(1 - recorded),
        weighted=bool(np.ptp((evidence.weights / people)[evidence.complete]) > 1e-9),
        clusters=None if evidence.clusters is None else len(np.unique(evidence.clusters)),
        blocked=evidence.blocked,
        randomised=randomised,
        comparisons=[
            _comparison(str(label), arm, evidence, described, sampled)
            for arm, label in enumerate(arms.labels[1:], start=1)
        ],
        contrasts=[_contrast(name, schema, evidence, origin) for name in contrasts(schema)],
    )


def _comparison(
    label: str, arm: int, evidence: Evidence, described: Described | None, sampled: Evidence
) -> Comparison:
    """`sampled` is the evidence of the described rows."""
    found = Comparison(label, counterparts.overlap_summary(evidence, arm))
    if described is None:
        found.omitted["balance"] = NEEDS_FEATURES
        return found
    if not described.encoder.columns:
        return found
    with attempt(found.omitted, "balance"):
        found.balance = balance.balance(described.columns, sampled, arm)
        found.gaps = counterparts.overlooked_gaps(described.columns, sampled, arm)
    if found.overlap.left_out:
        with attempt(found.omitted, "regions_without_overlap"):
            found.regions_without_overlap = counterparts.regions_without_overlap(
                described.columns, sampled, arm
            )
    return found


def _contrast(name: str, schema: Schema, evidence: Evidence, origin: np.ndarray | None) -> Contrast:
    named = contrasts(schema)
    arm, output = named[name]
    raw = balance.raw_mean(evidence, arm, output) - balance.raw_mean(evidence, 0, output)
    outcome_class = str(schema.outcome.labels[output]) if schema.outcome.classes > 2 else None
    found = Contrast(name, str(schema.arms.labels[arm]), outcome_class, raw)
    with attempt(found.omitted, "average"):
        found.average = average_effect(evidence, arm=arm, output=output)
    with attempt(found.omitted, "among_treated"):
        found.among_treated = average_effect(evidence, arm=arm, output=output, target="treated")
    if found.average is None:
        return found
    found.clear = is_clear(found.average)
    if found.clear and len(named) > 1:
        level = 1 - (1 - LEVEL) / len(named)
        found.clear = is_clear(average_effect(evidence, arm=arm, output=output, level=level))
    kept = evidence.answerable(arm)
    if evidence.thinnest_arm(kept, arm) >= SMALLEST_CELL:
        under_control = robust_outcome(evidence, kept, 0, output)
        found.control_mean = float(np.average(under_control, weights=evidence.weights[kept]))
        found.treated_mean = found.control_mean + found.average.estimate
        if evidence.binary:
            with suppress(InputError):
                found.ratio = average_effect(evidence, arm=arm, output=output, scale="ratio")
                found.e_value = sensitivity.e_value(found.ratio.estimate)
    with attempt(found.omitted, "dominance"):
        found.dominance = dominance.dominance(evidence, arm, output)
    if found.dominance and origin is not None:
        rows = list(dict.fromkeys(origin[found.dominance.rows].tolist()))
        found.dominance = replace(found.dominance, rows=rows)
    with attempt(found.omitted, "attrition"):
        found.attrition = attrition.attrition(evidence, arm, output)
    with attempt(found.omitted, "sensitivity"):
        found.sensitivity = sensitivity.sensitivity(evidence, found.average, arm, output)
    return found
