"""Working out a model's report. A part that fails says why, and the others go on."""

import hashlib
import platform
from importlib.metadata import version
from typing import Any

import numpy as np

from ite_nets.analysis import explanations
from ite_nets.analysis.analysis import Analysis
from ite_nets.analysis.policy import Policy
from ite_nets.data.study import Study
from ite_nets.errors import InputError, attempt
from ite_nets.inference import ranking, sensitivity, subgroups
from ite_nets.inference.described import NEEDS_FEATURES, Described, profile, sampled_rows
from ite_nets.inference.heterogeneity import HeterogeneityTest, clearest
from ite_nets.inference.ranking import EvaluationSample
from ite_nets.nuisance.blend import fit_blend
from ite_nets.report.concerns import verdict_of
from ite_nets.report.findings import Comparison, Contrast, Findings, Provenance
from ite_nets.version import __version__

MAX_DETAILED = 6
PROFILED_COLUMNS = 3
MIN_RELATIVE_IMPORTANCE = 0.1
LIBRARIES = ("numpy", "pandas", "scikit-learn", "lightgbm", "torch")


def versions() -> dict[str, str]:
    own = {"ite_nets": __version__, "Python": platform.python_version()}
    return own | {name: version(name) for name in LIBRARIES}


def contrast_tests(analysis: Analysis) -> dict[str, HeterogeneityTest]:
    """Each with Bonferroni's correction, so that the smallest p-value is the overall test's."""
    named = analysis.estimand.contrasts
    if not analysis.schema.columns.columns:
        raise InputError("There are no features along which the effect could differ.")
    if not any(analysis.nuisances.answerable(arm).any() for arm, _ in named.values()):
        raise InputError("No row has counterparts in another arm, so no effects can be compared.")
    return dict(zip(named, analysis.heterogeneity(), strict=True))


def gather_findings(analysis: Analysis, policy: Policy | None = None, X: Any = None) -> Findings:
    if policy is not None and getattr(policy, "analysis", None) is not analysis:
        raise InputError("policy= takes the result of this model's own policy().")
    return _Gatherer(analysis, analysis.described(X), policy).findings()


class _Gatherer:
    def __init__(self, analysis: Analysis, described: Described | None, policy: Policy | None):
        self.analysis = analysis
        self.model = analysis.model
        self.schema = analysis.schema
        self._described = described
        self.decision = policy.decision if policy else None
        self.spend_curve = policy.curve_points if policy else []
        self.nuisances = analysis.nuisances
        self.rows = sampled_rows(self.schema.columns, len(self.nuisances), self.model.seed)
        self.sampled = self.nuisances.take(self.rows)
        self.named = analysis.estimand.contrasts

    @property
    def described(self) -> Described:
        if self._described is None:
            raise InputError(NEEDS_FEATURES)
        return self._described

    def findings(self) -> Findings:
        analysis = self.analysis
        summary = analysis.summarise(self._described)
        concerns = analysis.concerns
        if not analysis.has("concerns"):
            # An older file holds no checks of the columns, but X may have brought those back.
            concerns = [*analysis.estimand.concerns(summary), *self.model.fit_concerns()]
        found = Findings(
            **vars(summary),
            rows_described=len(self.rows),
            features=len(self.schema.columns.columns),
            aggregated=analysis.origin is not None,
            provenance=self._provenance(),
            concerns=concerns,
            verdict=verdict_of(concerns),
            policy=self.decision,
            spend_curve=self.spend_curve,
        )
        with attempt(found.omitted, "heterogeneity"):
            tests = contrast_tests(analysis)
            found.heterogeneity = clearest(list(tests.values()))
            for contrast in found.contrasts:
                contrast.heterogeneity = tests[contrast.name]
        estimated = [contrast for contrast in found.contrasts if contrast.average]
        estimated.sort(key=lambda each: each.heterogeneity.p_value if each.heterogeneity else 1)
        for contrast in estimated[:MAX_DETAILED]:
            self._add_details(contrast, found.comparisons[self.named[contrast.name][0] - 1])
        if varying := [contrast for contrast in estimated[:MAX_DETAILED] if contrast.ranking_holds]:
            with attempt(found.omitted, "importances"):
                self._add_drivers(varying)
        return found

    def _provenance(self) -> Provenance:
        return Provenance(
            model=self.model.method_name(),
            seed=int(self.model.seed),
            versions=versions(),
            notes=list(self.analysis.report_notes),
            checksum=self._checksum(),
            **self.model.selection(),
        )

    def _checksum(self) -> str | None:
        if self._described is None:
            return None
        digest = hashlib.sha256()
        for values in (self.nuisances.arm, self.nuisances.targets, self._described.x):
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()

    def _add_details(self, found: Contrast, comparison: Comparison) -> None:
        arm, output = self.named[found.name]
        found.detailed = True
        with attempt(found.omitted, "yardsticks"):
            # The least balanced come first, as only so many are tried.
            by_name = {column.name: column for column in self.described.columns}
            columns = [by_name[each.column] for each in comparison.balance]
            found.yardsticks = sensitivity.covariate_benchmarks(columns, self.sampled, arm, output)
        with attempt(found.omitted, "curves"):
            scores = self.analysis.held_out.honest.take(self.rows)
            sample = EvaluationSample.of(self.sampled, scores, [arm])
            lowest_first = self.decision is not None and self.decision.better == "lower"
            found.curves = ranking.curves(sample, arm, output, lowest_first=lowest_first)
            found.calibration = ranking.calibration(sample, arm, output)
        if found.differs:
            with attempt(found.omitted, "subgroups"):
                found.subgroups = self._subgroups(arm, output)

    def _add_drivers(self, varying: list[Contrast]) -> None:
        pairs, described = [self.named[contrast.name] for contrast in varying], self.described
        by_name = {column.name: column for column in described.columns}
        effects = self.analysis.held_out.effects[self.rows]
        ranked = explanations.importances(self.analysis, described.x, pairs)
        for found, (arm, output), sizes in zip(varying, pairs, ranked, strict=True):
            found.importances = {str(name): size for name, size in sizes.items()}
            weights = self.sampled.weights * self.sampled.answerable(arm)
            leading = sizes[sizes > MIN_RELATIVE_IMPORTANCE * sizes.max()].index
            for name in leading[:PROFILED_COLUMNS]:
                found.profiles[name] = profile(by_name[name], effects[:, arm, output], weights)

    def _subgroups(self, arm: int, output: int) -> list[subgroups.Subgroup]:
        nuisances, described = self.sampled, self.described
        seed = self.model.seed
        growing = subgroups.growing_half(nuisances, seed)
        encoder, arms = described.encoder, len(self.schema.arms.labels)
        study = Study(
            x=described.x,
            numeric=encoder.numeric,
            levels=encoder.levels,
            arm=nuisances.arm,
            y=nuisances.targets[:, output],
            arms=arms,
            classes=2 if nuisances.binary else 0,
            weights=nuisances.weights,
            clusters=nuisances.clusters,
        ).take(growing & nuisances.complete)
        blend = fit_blend(study, study.y, binary=nuisances.binary, seed=seed, by_arm=True)
        outcomes = blend.predict_arms(described.x[growing])
        return subgroups.honest_subgroups(
            described.columns, nuisances, growing, outcomes, arm, output
        )
