"""Working out a model's report. A part that fails says why, and the others go on."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ite_nets.data.encoding.schema import Schema
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.estimators.base import Estimator
from ite_nets.estimators.decisions import explanations
from ite_nets.estimators.decisions.described import NEEDS_FEATURES, Described, sampled_rows
from ite_nets.estimators.decisions.policy import Policy
from ite_nets.estimators.decisions.provenance import provenance
from ite_nets.estimators.regression.blend import fit_blend
from ite_nets.inference import (
    balance,
    counterparts,
    dominance,
    profiles,
    ranking,
    sensitivity,
    subgroups,
)
from ite_nets.inference.effects import average_effect
from ite_nets.inference.estimates import SMALLEST_CELL
from ite_nets.inference.heterogeneity import HeterogeneityTest
from ite_nets.inference.trial import Trial, robust_outcome
from ite_nets.report.findings import Comparison, Contrast, Findings

MOST_DETAILED = 6
PROFILED_COLUMNS = 3
LEAST_RELATIVE_IMPORTANCE = 0.1


def contrasts(schema: Schema) -> dict[str, tuple[int, int]]:
    """The arm and the output behind each effect, by its name in results."""
    classes = [f": {c}" for c in schema.outcome.labels] if schema.outcome.classes > 2 else [""]
    return {
        f"{label}{suffix}": (arm, output)
        for arm, label in enumerate(schema.arms.labels[1:], start=1)
        for output, suffix in enumerate(classes)
    }


def contrast_tests(model: Estimator) -> dict[str, HeterogeneityTest]:
    """Each with Bonferroni's correction, so that the smallest p-value is the overall test's."""
    records, named, tests = model.records_, contrasts(model.schema_), {}
    evidence = records.cross_fit.evidence
    if not any(evidence.answerable(arm).any() for arm, _ in named.values()):
        raise InputError("No row has counterparts in another arm, so no effects can be compared.")
    for name, contrast in named.items():
        test = records.heterogeneity(contrast)
        tests[name] = replace(test, p_value=min(test.p_value * len(named), 1.0))
    return tests


@contextmanager
def attempt(omitted: dict[str, str], part: str) -> Iterator[None]:
    """A finished fit must not be lost to a fault in describing it."""
    try:
        yield
    except InputError as error:
        omitted[part] = str(error)
    except Exception as error:
        omitted[part] = f"This failed unexpectedly ({type(error).__name__}: {error})."


def gather_findings(model: Estimator, policy: Policy | None = None, X: Any = None) -> Findings:
    if policy is not None and (not isinstance(policy, Policy) or policy.model is not model):
        raise InputError("policy= takes the result of this model's own policy().")
    return _Analysis(model, Described.of(model, X), policy).findings()


class _Analysis:
    def __init__(self, model: Estimator, described: Described | None, policy: Policy | None):
        self.model, self.schema, self._described = model, model.schema_, described
        self.decision = policy.decision if policy else None
        self.evidence = model.records_.cross_fit.evidence
        self.rows = sampled_rows(model, len(self.evidence))
        self.sampled = self.evidence.take(self.rows)
        self.named = contrasts(self.schema)

    @property
    def described(self) -> Described:
        if self._described is None:
            raise InputError(NEEDS_FEATURES)
        return self._described

    def findings(self) -> Findings:
        evidence, arms, outcome = self.evidence, self.schema.arms, self.schema.outcome
        clusters = None if evidence.clusters is None else len(np.unique(evidence.clusters))
        found = Findings(
            treatment=arms.name,
            control=str(arms.labels[0]),
            outcome=outcome.name,
            event=str(outcome.labels[1]) if outcome.classes == 2 else None,
            probabilities=outcome.classes > 0,
            rows=len(evidence),
            rows_with_outcome=int(evidence.complete.sum()),
            rows_described=len(self.rows),
            weighted=bool(np.ptp(evidence.weights[evidence.complete]) > 0),
            clusters=clusters,
            randomised=not self.model.records_.cross_fit.propensity_model.models,
            comparisons=[self._comparison(arm) for arm in range(1, len(arms.labels))],
            contrasts=[self._contrast(name) for name in self.named],
            provenance=replace(provenance(self.model), checksum=self._checksum()),
            policy=self.decision,
        )
        with attempt(found.omitted, "heterogeneity"):
            tests = contrast_tests(self.model)
            found.heterogeneity = min(tests.values(), key=lambda test: test.p_value)
            for contrast in found.contrasts:
                contrast.heterogeneity = tests[contrast.name]
        estimated = [contrast for contrast in found.contrasts if contrast.average]
        estimated.sort(key=lambda each: each.heterogeneity.p_value if each.heterogeneity else 1)
        for contrast in estimated[:MOST_DETAILED]:
            self._add_details(contrast, found.comparisons[self.named[contrast.name][0] - 1])
        if varying := [contrast for contrast in estimated[:MOST_DETAILED] if contrast.differs]:
            with attempt(found.omitted, "importances"):
                self._add_drivers(varying)
        return found

    def _checksum(self) -> str | None:
        if self._described is None:
            return None
        digest = hashlib.sha256()
        for values in (self.evidence.arm, self.evidence.targets, self._described.x):
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()

    def _comparison(self, arm: int) -> Comparison:
        label = str(self.schema.arms.labels[arm])
        found = Comparison(label, counterparts.overlap_summary(self.evidence, arm))
        with attempt(found.omitted, "balance"):
            found.balance = balance.balance(self.described.columns, self.sampled, arm)
            found.gaps = counterparts.overlooked_gaps(self.described.columns, self.sampled, arm)
        if found.overlap.left_out:
            with attempt(found.omitted, "regions_without_overlap"):
                found.regions_without_overlap = counterparts.regions_without_overlap(
                    self.described.columns, self.sampled, arm
                )
        return found

    def _contrast(self, name: str) -> Contrast:
        evidence, (arm, output), outcome = self.evidence, self.named[name], self.schema.outcome
        raw = balance.raw_mean(evidence, arm, output) - balance.raw_mean(evidence, 0, output)
        outcome_class = str(outcome.labels[output]) if outcome.classes > 2 else None
        found = Contrast(name, str(self.schema.arms.labels[arm]), outcome_class, raw)
        with attempt(found.omitted, "average"):
            found.average = average_effect(evidence, arm=arm, output=output)
        if found.average is None:
            return found
        kept = evidence.answerable(arm)
        if evidence.thinnest_arm(kept, arm) >= SMALLEST_CELL:
            found.control_mean = float(
                np.average(
                    robust_outcome(evidence, kept, 0, output), weights=evidence.weights[kept]
                )
            )
            found.treated_mean = found.control_mean + found.average.estimate
            if evidence.binary:
                with suppress(InputError):
                    found.ratio = average_effect(evidence, arm=arm, output=output, scale="ratio")
                    found.e_value = sensitivity.e_value(found.ratio.estimate)
        with attempt(found.omitted, "among_treated"):
            found.among_treated = average_effect(evidence, arm=arm, output=output, target="treated")
        with attempt(found.omitted, "dominance"):
            found.dominance = dominance.dominance(evidence, arm, output)
        with attempt(found.omitted, "sensitivity"):
            found.sensitivity = sensitivity.sensitivity(evidence, found.average, arm, output)
        return found

    def _add_details(self, found: Contrast, comparison: Comparison) -> None:
        (arm, output), found.detailed = self.named[found.name], True
        with attempt(found.omitted, "yardsticks"):
            # The least balanced come first, as only so many are tried.
            by_name = {column.name: column for column in self.described.columns}
            columns = [by_name[each.column] for each in comparison.balance]
            found.yardsticks = sensitivity.yardsticks(columns, self.sampled, arm, output)
        with attempt(found.omitted, "curves"):
            trial = Trial.of(self.sampled, self.model.records_.untouched.take(self.rows), [arm])
            lowest_first = self.decision is not None and self.decision.better == "lower"
            found.curves = ranking.curves(trial, arm, output, lowest_first=lowest_first)
            found.calibration = ranking.calibration(trial, arm, output)
        if found.differs:
            with attempt(found.omitted, "subgroups"):
                found.subgroups = self._subgroups(arm, output)

    def _add_drivers(self, varying: list[Contrast]) -> None:
        pairs, described = [self.named[contrast.name] for contrast in varying], self.described
        by_name = {column.name: column for column in described.columns}
        effects = self.model.records_.effects[self.rows]
        ranked = explanations.importances(self.model, described.x, pairs)
        for found, (arm, output), sizes in zip(varying, pairs, ranked, strict=True):
            found.importances = {str(name): size for name, size in sizes.items()}
            weights = self.sampled.weights * self.sampled.answerable(arm)
            leading = sizes[sizes > LEAST_RELATIVE_IMPORTANCE * sizes.max()].index
            for name in leading[:PROFILED_COLUMNS]:
                found.profiles[name] = profiles.profile(
                    by_name[name], effects[:, arm, output], weights
                )

    def _subgroups(self, arm: int, output: int) -> list[subgroups.Subgroup]:
        evidence, described, seed = self.sampled, self.described, self.model.seed
        growing = subgroups.growing_half(evidence, seed)
        encoder, arms = described.encoder, len(self.schema.arms.labels)
        study = Study(
            x=described.x,
            numeric=encoder.numeric,
            levels=encoder.levels,
            arm=evidence.arm,
            y=evidence.targets[:, output],
            arms=arms,
            classes=2 if evidence.binary else 0,
            weights=evidence.weights,
            clusters=evidence.clusters,
        ).take(growing & evidence.complete)
        blend = fit_blend(study, study.y, binary=evidence.binary, seed=seed, by_arm=True)
        outcomes = blend.predict_arms(described.x[growing])
        return subgroups.honest_subgroups(
            described.columns, evidence, growing, outcomes, arm, output
        )
