"""The effects of arms against a control, where the features hold all that confounds them."""

from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from ite_nets.data.encoding.schema import Schema
from ite_nets.data.study import Study
from ite_nets.errors import InputError, attempt
from ite_nets.inference import attrition, balance, influence, sensitivity
from ite_nets.inference.described import NEEDS_FEATURES, Described
from ite_nets.inference.effects import SCALES, TARGETS, average_effect
from ite_nets.inference.estimates import LEVEL, SMALLEST_CELL
from ite_nets.inference.heterogeneity import Interactions, clearest_interaction, contrast_tests
from ite_nets.inference.nuisances import Nuisances
from ite_nets.inference.residual import ResidualProblem
from ite_nets.nuisance.crossfit import cross_fit
from ite_nets.report.concerns import find_concerns
from ite_nets.report.findings import Comparison, Contrast, Summary
from ite_nets.report.wording import is_clear

MAX_ARMS_FOR_ALL_PAIRS = 5


class ArmEffects:
    cross_fit = staticmethod(cross_fit)
    average_effect = staticmethod(average_effect)
    heterogeneity_tests = staticmethod(contrast_tests)
    concerns = staticmethod(find_concerns)

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        outcome = schema.outcome
        classes = [f": {label}" for label in outcome.labels] if outcome.classes > 2 else [""]
        self.contrasts = {
            f"{label}{suffix}": (arm, output)
            for arm, label in enumerate(schema.arms.labels[1:], start=1)
            for output, suffix in enumerate(classes)
        }

    @staticmethod
    def residual_problem(
        study: Study, y: np.ndarray, outcomes: np.ndarray, probability: np.ndarray, arm: int
    ) -> ResidualProblem:
        """The R-loss on the rows of `arm` and the control. Other rows have no weight."""
        mean = outcomes[:, 0] + probability * (outcomes[:, arm] - outcomes[:, 0])
        weights = study.weights * np.isin(study.arm, (0, arm))
        return ResidualProblem((study.arm == arm) - probability, y - mean, weights, np.ones(1))

    def usual_averages(self, nuisances: Nuisances) -> list[dict[str, Any]]:
        _, arms, outputs = nuisances.outcomes.shape
        compared_with = range(arms if arms <= MAX_ARMS_FOR_ALL_PAIRS else 1)
        return [
            {"arm": arm, "versus": versus, "output": output, "target": target, "scale": scale}
            for arm, versus, output in product(range(arms), compared_with, range(outputs))
            for target, scale in product(TARGETS, SCALES)
            if arm != versus
        ]

    def interactions(self, nuisances: Nuisances, described: Described) -> Interactions:
        interactions = {}
        for contrast in self.contrasts.values():
            with attempt({}, "interaction"):  # The ranking is then tested alone.
                if found := clearest_interaction(described.columns, nuisances, *contrast):
                    interactions[contrast] = found
        return interactions

    def summarise(
        self,
        nuisances: Nuisances,
        described: Described | None,
        origin: np.ndarray | None,
        *,
        randomised: bool,
    ) -> Summary:
        schema = self.schema
        arms, outcome = schema.arms, schema.outcome
        recorded = nuisances.weights @ nuisances.complete / (nuisances.weights @ nuisances.eligible)
        sampled = nuisances.take(described.rows) if described else nuisances
        people = nuisances.people
        return Summary(
            treatment=arms.name,
            control=str(arms.labels[0]),
            outcome=outcome.name,
            event=str(outcome.labels[1]) if outcome.classes == 2 else None,
            probabilities=outcome.classes > 0,
            rows=round(people.sum()),
            rows_with_outcome=round(people @ nuisances.complete),
            outcome_loss=float(1 - recorded),
            weighted=bool(np.ptp((nuisances.weights / people)[nuisances.complete]) > 1e-9),
            clusters=None if nuisances.clusters is None else len(np.unique(nuisances.clusters)),
            blocked=nuisances.blocked,
            randomised=randomised,
            comparisons=[
                _comparison(str(label), arm, nuisances, described, sampled)
                for arm, label in enumerate(arms.labels[1:], start=1)
            ],
            contrasts=[_contrast(name, self, nuisances, origin) for name in self.contrasts],
        )


def _comparison(
    label: str, arm: int, nuisances: Nuisances, described: Described | None, sampled: Nuisances
) -> Comparison:
    """`sampled` holds the nuisances of the described rows."""
    found = Comparison(label, balance.overlap_summary(nuisances, arm))
    if described is None:
        found.omitted["balance"] = NEEDS_FEATURES
        return found
    if not described.encoder.columns:
        return found
    with attempt(found.omitted, "balance"):
        found.balance = balance.balance(described.columns, sampled, arm)
        found.gaps = balance.one_arm_regions(described.columns, sampled, arm)
    if found.overlap.left_out:
        with attempt(found.omitted, "regions_without_overlap"):
            found.regions_without_overlap = balance.regions_without_overlap(
                described.columns, sampled, arm
            )
    return found


def _contrast(
    name: str, estimand: ArmEffects, nuisances: Nuisances, origin: np.ndarray | None
) -> Contrast:
    schema, named = estimand.schema, estimand.contrasts
    arm, output = named[name]
    raw = balance.raw_mean(nuisances, arm, output) - balance.raw_mean(nuisances, 0, output)
    outcome_class = str(schema.outcome.labels[output]) if schema.outcome.classes > 2 else None
    found = Contrast(name, str(schema.arms.labels[arm]), outcome_class, raw)
    with attempt(found.omitted, "average"):
        found.average = average_effect(nuisances, arm=arm, output=output)
    with attempt(found.omitted, "among_treated"):
        found.among_treated = average_effect(nuisances, arm=arm, output=output, target="treated")
    if found.average is None:
        return found
    found.clear = is_clear(found.average)
    if found.clear and len(named) > 1:
        level = 1 - (1 - LEVEL) / len(named)
        found.clear = is_clear(average_effect(nuisances, arm=arm, output=output, level=level))
    kept = nuisances.answerable(arm)
    if nuisances.thinnest_arm(kept, arm) >= SMALLEST_CELL:
        under_control = nuisances.normalised_outcomes(kept, 0, output)
        found.control_mean = float(np.average(under_control, weights=nuisances.weights[kept]))
        found.treated_mean = found.control_mean + found.average.estimate
        if nuisances.binary:
            with suppress(InputError):
                found.ratio = average_effect(nuisances, arm=arm, output=output, scale="ratio")
                found.e_value = sensitivity.e_value(found.ratio.estimate)
    with attempt(found.omitted, "dominance"):
        found.dominance = influence.largest_influence(nuisances, arm, output)
    if found.dominance and origin is not None:
        rows = list(dict.fromkeys(origin[found.dominance.rows].tolist()))
        found.dominance = replace(found.dominance, rows=rows)
    with attempt(found.omitted, "attrition"):
        found.attrition = attrition.attrition(nuisances, arm, output)
    with attempt(found.omitted, "sensitivity"):
        found.sensitivity = sensitivity.sensitivity(nuisances, found.average, arm, output)
    return found
