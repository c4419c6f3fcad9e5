"""Working out a model's report. A part that fails says why, and the others go on."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.estimators.base import Estimator
from ite_nets.estimators.decisions import explanations
from ite_nets.estimators.decisions.described import NEEDS_FEATURES, Described, sampled_rows
from ite_nets.estimators.decisions.policy import Policy
from ite_nets.estimators.decisions.provenance import provenance
from ite_nets.estimators.decisions.summary import attempt, contrasts
from ite_nets.estimators.regression.blend import fit_blend
from ite_nets.inference import profiles, ranking, sensitivity, subgroups
from ite_nets.inference.heterogeneity import HeterogeneityTest, clearest
from ite_nets.inference.trial import Trial
from ite_nets.report.concerns import find_concerns, verdict_of
from ite_nets.report.findings import Comparison, Contrast, Findings

MOST_DETAILED = 6
PROFILED_COLUMNS = 3
LEAST_RELATIVE_IMPORTANCE = 0.1


def contrast_tests(model: Estimator) -> dict[str, HeterogeneityTest]:
    """Each with Bonferroni's correction, so that the smallest p-value is the overall test's."""
    records, named = model.records_, contrasts(model.schema_)
    evidence = records.cross_fit.evidence
    if not model.schema_.columns.columns:
        raise InputError("There are no features along which the effect could differ.")
    if not any(evidence.answerable(arm).any() for arm, _ in named.values()):
        raise InputError("No row has counterparts in another arm, so no effects can be compared.")
    return dict(zip(named, records.heterogeneity(*named.values()), strict=True))


def gather_findings(model: Estimator, policy: Policy | None = None, X: Any = None) -> Findings:
    if policy is not None and (not isinstance(policy, Policy) or policy.model is not model):
        raise InputError("policy= takes the result of this model's own policy().")
    return _Analysis(model, model.records_.described(X), policy).findings()


class _Analysis:
    def __init__(self, model: Estimator, described: Described | None, policy: Policy | None):
        self.model, self.schema, self._described = model, model.schema_, described
        self.decision = policy.decision if policy else None
        self.evidence = model.records_.cross_fit.evidence
        self.rows = sampled_rows(self.schema.columns, len(self.evidence), model.seed)
        self.sampled = self.evidence.take(self.rows)
        self.named = contrasts(self.schema)

    @property
    def described(self) -> Described:
        if self._described is None:
            raise InputError(NEEDS_FEATURES)
        return self._described

    def findings(self) -> Findings:
        records = self.model.records_
        summary = records.summarise(self._described)
        concerns = self.model.concerns(warn=False)
        if records.diagnostics is None:
            # An earlier release saved no checks of the columns, but X may bring them back.
            others = [concern for concern in concerns if concern.kind == "adjustment"]
            concerns = [*find_concerns(summary), *others]
        found = Findings(
            **vars(summary),
            rows_described=len(self.rows),
            features=len(self.schema.columns.columns),
            aggregated=records.origin is not None,
            provenance=replace(provenance(self.model), checksum=self._checksum()),
            concerns=concerns,
            verdict=verdict_of(concerns),
            policy=self.decision,
        )
        with attempt(found.omitted, "heterogeneity"):
            tests = contrast_tests(self.model)
            found.heterogeneity = clearest(list(tests.values()))
            for contrast in found.contrasts:
                contrast.heterogeneity = tests[contrast.name]
        estimated = [contrast for contrast in found.contrasts if contrast.average]
        estimated.sort(key=lambda each: each.heterogeneity.p_value if each.heterogeneity else 1)
        for contrast in estimated[:MOST_DETAILED]:
            self._add_details(contrast, found.comparisons[self.named[contrast.name][0] - 1])
        if varying := [
            contrast for contrast in estimated[:MOST_DETAILED] if contrast.ranking_holds
        ]:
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
