"""The public class: it turns users' columns into a `Study` for a `Model`, and its results back."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError

from ite_nets import errors
from ite_nets.analysis import comparison, explanations, saving
from ite_nets.analysis.analysis import Analysis, leak_concerns
from ite_nets.analysis.drift import MEASURES, DriftMonitor
from ite_nets.analysis.effects import NewRows, new_effects, training_effects
from ite_nets.analysis.findings import gather_findings
from ite_nets.analysis.policy import Policy, find_policy
from ite_nets.analysis.terms import PolicyTerms
from ite_nets.catalog import ESTIMATORS, EXPORTERS
from ite_nets.data.encoding.design import read_counts
from ite_nets.data.encoding.frames import Inputs, as_frame, has_names, row_labels
from ite_nets.data.encoding.schema import Sample, Schema, prepare
from ite_nets.data.memmap import by_blocks
from ite_nets.errors import InputError, warn
from ite_nets.inference.effects import AverageEffect, check_level
from ite_nets.inference.heterogeneity import HeterogeneityTest, clearest
from ite_nets.model import Model
from ite_nets.report.findings import Concern, Findings
from ite_nets.training.session import Session


class Estimator(Model):
    """What users call. A new method subclasses it, and implements only the methods of `Model`."""

    analysis_: Analysis

    @property
    def schema_(self) -> Schema:
        return self._analysis.schema

    @property
    def records_(self) -> Analysis:
        """Its `notes` say how each column was read."""
        return self._analysis

    @property
    def _analysis(self) -> Analysis:
        if "analysis_" not in vars(self):
            raise NotFittedError("Call fit first.")
        return self.analysis_

    def fit(
        self,
        X: Any = None,
        *,
        treatment: Any,
        outcome: Any,
        control: Any = None,
        weights: Any = None,
        clusters: Any = None,
        strata: Any = None,
        counts: Any = None,
        propensity: Any = None,
        event: Any = None,
        categorical: Any = (),
        missing: Any = (),
        recode: Any = None,
        ids: Any = None,
    ) -> Self:
        """Start afresh on a frame or array of features that were all recorded before treatment.

        A trial needs no features. The treatment, outcome, weights, clusters, strata, counts,
        propensity and ids are values for each row, or the name of a column of `X`. The keywords
        are explained in docs/tables.md.
        """
        sample = prepare(
            X,
            treatment=treatment,
            outcome=outcome,
            control=control,
            weights=weights,
            clusters=clusters,
            strata=strata,
            counts=counts,
            propensity=propensity,
            event=event,
            categorical=categorical,
            missing=missing,
            recode=recode,
            ids=ids,
        )
        warn(leak_concerns(sample))
        self.fit_samples([self], [sample])
        return self

    @classmethod
    def fit_samples(
        cls, estimators: Sequence[Self], samples: Sequence[Sample], session: Session | None = None
    ) -> None:
        pairs = list(zip(estimators, samples, strict=True))
        for estimator, sample in pairs:
            estimator.check_suits(sample.study)
        cls.fit_studies(estimators, [sample.study.for_training() for sample in samples], session)
        for estimator, sample in pairs:
            estimator.finish_fit(sample)

    def finish_fit(self, sample: Sample, source: Analysis | None = None) -> None:
        """The analysis gets a shallow copy, which a later `set_params` or `fit` cannot change."""
        fitted = copy.copy(self)
        if source is None:
            analysis = Analysis(fitted, sample.schema, sample)
        else:
            earlier = source.fingerprints, source.public_schema
            analysis = Analysis(fitted, sample.schema, sample, {}, *earlier)
            analysis = replace(analysis, source_drift=source.drift_of(sample))
        fitted.attach(analysis)
        self.attach(analysis)

    def attach(self, analysis: Analysis) -> None:
        self.analysis_ = analysis

    def finetune(
        self, X: Any, *, treatment: Any, outcome: Any, freeze_encoder: bool = False, **options: Any
    ) -> "Estimator":
        """A new model for these rows that starts from this one, which is left unchanged.

        The keywords are those of `fit`. Columns, levels, arms and the outcome's scale may differ.
        """
        source = self.schema_
        self.check_finetunable()
        sample = prepare(X, treatment=treatment, outcome=outcome, source=source, **options)
        warn(leak_concerns(sample))
        return self.finetune_sample(sample, freeze_encoder=freeze_encoder)

    def finetune_sample(self, sample: Sample, **arguments: Any) -> "Estimator":
        return ESTIMATORS["finetuned"].of(self, self.refit_sample(sample, **arguments), sample)

    def refit_sample(
        self, sample: Sample, *, freeze_encoder: bool, session: Session | None = None, **params: Any
    ) -> "Estimator":
        """A fit to the sample that starts from this model's weights."""
        raise NotImplementedError

    def check_finetunable(self) -> None:
        raise InputError(f"Only networks can be fine-tuned. Fit a new {type(self).__name__}.")

    def predict(self, X: Any, *, arm: Any = None) -> np.ndarray:
        """(rows,) effects of `arm` against the control; (rows, classes) for several classes."""
        x = self.encode(X)
        index = self._arm_index(arm)
        effects = by_blocks(lambda rows: self.expected_effects(x[rows])[:, index], len(x))
        return effects if self.schema_.outcome.classes > 2 else effects[:, 0]

    def predict_interval(
        self, X: Any, level: float = 0.9, *, arm: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bounds, shaped like `predict`, on the mean effect among people with each row's features.

        They cover it for about `level` of the rows that resemble the training rows. They do not
        cover one person's own response, nor bias from a confounder that is not a feature.
        """
        check_level(level)
        x = self.encode(X)
        index = self._arm_index(arm)

        def bounds(rows: slice) -> np.ndarray:
            both = self._analysis.bounds(x[rows], self.expected_effects(x[rows]), level)
            return np.stack([bound[:, index] for bound in both], axis=1)

        low, high = by_blocks(bounds, len(x)).swapaxes(0, 1)
        if np.isnan(low).any():
            raise InputError("This model was saved without row intervals. Fit it again.")
        return (low, high) if self.schema_.outcome.classes > 2 else (low[:, 0], high[:, 0])

    def effects(
        self,
        X: Any = None,
        *,
        ids: Any = None,
        policy: Policy | None = None,
        rows: slice = slice(None),
    ) -> pd.DataFrame:
        """The frame that `effects.csv` holds, with a line for each row, treated arm and class.

        Args:
            X: New rows. Without them, it is for the training rows, out of fold.
            ids: Of the new rows: values, or a column's name. The default is the training ids' own.
            policy: One of this model's, which adds `recommended_arm`.
            rows: A slice of the training rows, for a table too long to handle at once.
        """
        analysis = self._analysis
        self._check_own(policy)
        if X is None:
            return training_effects(analysis, policy, rows)
        return new_effects(analysis, policy, X if isinstance(X, NewRows) else self._new(X, ids))

    def _new(self, X: Any, ids: Any) -> NewRows:
        frame = as_frame(X) if has_names(X) else self.schema_.columns.select(X)
        return NewRows(frame, self.encode(X), self._analysis.ids_of(X, ids))

    def predict_outcomes(self, X: Any) -> pd.DataFrame:
        """Expected outcomes: a column for each arm, or for each arm and class."""
        x = self.encode(X)
        outcomes = self._analysis.possible_outcomes(self.expected_outcomes(x))
        columns = pd.Index(self.schema_.arms.labels)
        if self.schema_.outcome.classes > 2:
            columns = pd.MultiIndex.from_product([columns, self.schema_.outcome.labels])
        return pd.DataFrame(outcomes.reshape(-1, len(columns)), row_labels(X), columns)

    def predict_propensity(self, X: Any) -> pd.DataFrame:
        """Each arm's probability of being assigned, from the shared cross-fitter."""
        x = self.encode(X)
        probabilities = self._analysis.propensity_model.predict(x)
        return pd.DataFrame(probabilities, row_labels(X), self.schema_.arms.labels)

    def poor_overlap(self, X: Any, *, arm: Any = None) -> np.ndarray:
        """(rows,) bool: rows whose effect is extrapolated.

        They are of a kind that is almost never seen in `arm` or in the control, lie beyond the
        training range, or have a level or a missing value that training never saw.
        """
        probabilities = self.predict_propensity(X).to_numpy()
        unreachable = self._analysis.propensity_model.out_of_reach(probabilities)
        return unreachable[:, [0, self._arm_index(arm)]].any(1) | self._analysis.outside_support(X)

    def average_effect(
        self,
        level: float = 0.95,
        *,
        arm: Any = None,
        versus: Any = None,
        target: str = "all",
        scale: str = "difference",
        outcome_class: Any = None,
        by: Any = None,
    ) -> AverageEffect | dict[Any, AverageEffect]:
        """The doubly robust average effect among the training rows.

        Args:
            level: The interval's coverage.
            arm: Needed if there are several besides `versus`, which defaults to the control.
            target: The population: `all`, `treated` or `overlap`.
            scale: `difference` or `ratio`.
            outcome_class: Whose probability, for an outcome of several classes.
            by: A feature's name, or a label for each training row. The result is then a dict
                from each label to its effect.
        """
        baseline = 0 if versus is None else self.schema_.arms.index(versus)
        index = self._arm_index(arm, baseline)
        output = self._output_index(outcome_class)
        groups = {None: None} if by is None else self._analysis.groups(by)
        options = {"arm": index, "versus": baseline, "target": target, "scale": scale}
        effects = {}
        for label, rows in groups.items():
            try:
                effects[label] = self._analysis.average_effect(
                    level, rows, output=output, **options
                )
            except InputError as error:
                raise error if by is None else InputError(f"Group {label!r}: {error}") from None
        warn(list(dict.fromkeys(effect.note for effect in effects.values() if effect.note)))
        compared = [str(self.schema_.arms.labels[at]) for at in (index, baseline)]
        warn([each for each in self._analysis.concerns if _bears_on(each, compared)])
        return effects[None] if by is None else effects

    def concerns(self, X: Any = None, *, counts: Any = None, warn: bool = True) -> list[Concern]:
        """The doubts that no analysis of the training rows can repair. Empty when all is well.

        With new rows `X`, they are instead the concerns that those have drifted; see `drift`.
        Each has a `kind` and a `message`, and is a `DataWarning`, issued unless `warn` is false.
        """
        concerns = self._analysis.concerns if X is None else self._monitor(X, counts).concerns()
        errors.warn(concerns if warn else ())
        return list(concerns)

    def drift(self, X: Any, *, counts: Any = None) -> pd.DataFrame:
        """How far each feature of new rows, and each predicted effect, lies from training.

        `counts` says how many people each row stands for. See docs/new-rows.md.
        """
        return pd.DataFrame(self._monitor(X, counts).measures(), columns=list(MEASURES))

    def _monitor(self, X: Any, counts: Any) -> DriftMonitor:
        encoder = self.schema_.columns
        if counts is not None:
            inputs = Inputs(X, encoder.inputs, encoder.required, lasting=False)
            counts = read_counts(inputs.column(counts, "counts"))
        monitor = self._analysis.drift_monitor()
        monitor.add_predicted(self, encoder.select(X), counts)
        return monitor

    def heterogeneity_test(self, *, arm: Any = None) -> HeterogeneityTest:
        """Whether the effect differs along the model's ranking of held-out rows, or along a column.

        Without `arm`, the test covers all arms, as it always covers all classes of an outcome.
        """
        contrasts = []
        if arm is not None:
            index = self._arm_index(arm)
            contrasts = [
                each for each in self._analysis.estimand.contrasts.values() if each[0] == index
            ]
        return clearest(self._analysis.heterogeneity(*contrasts))

    def policy(
        self,
        better: str | None = None,
        *,
        cost: Any = None,
        value: Any = None,
        outcome_cost: Any = None,
        budget: float | None = None,
        require_proof: bool = False,
        X: Any = None,
    ) -> Policy:
        """Whom to treat, and what that is worth on held-out rows. See docs/decisions.md.

        Args:
            better: `higher` or `lower`, for the outcome. It is never assumed.
            cost: Of treating one row: a number, a column's name or values by row, or one of those
                for each arm by its label.
            value: Of one unit of the outcome, in the same forms; by class if there are several.
            outcome_cost: Paid for each unit of a treated row's outcome, as a discount is.
            budget: The most to spend on all the training rows together.
            require_proof: Give everyone the best single arm, unless targeting clearly beats it.
            X: The training rows, for a column that is no feature, or a loaded model's short rule.
        """
        terms = PolicyTerms(better, cost, value, outcome_cost, budget, require_proof)
        return find_policy(self._analysis, terms, X)

    def compare(
        self,
        scores: Any,
        *,
        policy: Policy | None = None,
        arm: Any = None,
        outcome_class: Any = None,
        X: Any = None,
        **keywords: Any,
    ) -> comparison.ScoreComparison:
        """Another model's scores against this one's effects, paired. See docs/new-rows.md.

        Args:
            scores: One for each training row, or each row of `X`. The highest are treated first.
            policy: One of this model's, whose terms turn outcomes into profit.
            arm: Needed if there are several besides the control.
            outcome_class: Whose probability the Qini area is of, among several classes.
            X: New rows. The other keywords then describe them, as for `Policy.backtest`.
        """
        self._check_own(policy)
        contrast = self._contrast(arm, outcome_class)
        return comparison.compare(self._analysis, scores, contrast, policy, X, keywords)

    def attributions(
        self, X: Any, *, arm: Any = None, outcome_class: Any = None, draws: int = 64
    ) -> pd.DataFrame:
        """Each original column's part in each row's effect. With the baseline, they add up."""
        return explanations.attributions(
            self._analysis, X, self._contrast(arm, outcome_class), draws
        )

    def importances(
        self, X: Any = None, *, arm: Any = None, outcome_class: Any = None
    ) -> pd.Series:
        """How far each original column moves the effects of `X`, or of the training rows."""
        contrast = self._contrast(arm, outcome_class)
        x = None if X is None else self.encode(X)
        return explanations.importances(self._analysis, x, [contrast])[0]

    def findings(self, *, policy: Policy | None = None, X: Any = None) -> Findings:
        """Every number of the report. Some parts need a loaded model's training rows as `X`."""
        return gather_findings(self._analysis, policy, X)

    def report(
        self, path: str | PathLike[str], *, policy: Policy | None = None, X: Any = None
    ) -> Findings:
        """Write the findings as one self-contained HTML page, and return them."""
        from ite_nets.report.page import write_report

        findings = self.findings(policy=policy, X=X)
        write_report(path, findings)
        return findings

    def save(self, path: str | PathLike[str], *, records: bool = True) -> None:
        """Write a file that may be shared and, beside it, a private one that `load` also reads.

        The first holds no training row, no value for each row and no label of under ten rows.
        Without `records`, only what predicts effects and outcomes is saved, with no refit.
        """
        saving.save(self._analysis, Path(path), records=records)

    def to_onnx(self, path: str | PathLike[str]) -> None:
        """Write one file that scores raw columns. See docs/serving.md."""
        EXPORTERS["onnx"](self, path)

    def encode(self, X: Any) -> np.ndarray:
        """New rows as `expected_outcomes` takes them. Unseen levels and missing values warn."""
        return self.schema_.columns.encode_or_warn(X)

    def _check_own(self, policy: Policy | None) -> None:
        if policy is not None and getattr(policy, "analysis", None) is not self._analysis:
            raise InputError("policy= takes the result of this model's own policy().")

    def _contrast(self, arm: Any, outcome_class: Any) -> tuple[int, int]:
        return self._arm_index(arm), self._output_index(outcome_class)

    def _arm_index(self, arm: Any, baseline: int = 0) -> int:
        arms = self.schema_.arms
        others = [index for index in range(len(arms.labels)) if index != baseline]
        index = others[0] if arm is None else arms.index(arm)
        if index == baseline or (arm is None and len(others) > 1):
            labels = ", ".join(repr(arms.labels[other]) for other in others)
            raise InputError(f"Set arm= to one of {labels}, against {arms.labels[baseline]!r}.")
        return index

    def _output_index(self, outcome_class: Any) -> int:
        meaning = self.schema_.outcome
        if meaning.classes > 2 and outcome_class in meaning.labels:
            return meaning.labels.index(outcome_class)
        if meaning.classes > 2:
            raise InputError(f"Set outcome_class= to one of {meaning.labels}.")
        if outcome_class is not None:
            raise InputError("outcome_class is only for an outcome of three or more classes.")
        return 0


def _bears_on(concern: Concern, arms: Sequence[str]) -> bool:
    """Whether an average effect of these arms needs the warning, beside its own note."""
    if concern.kind in ("overlap", "small_sample", "no_estimate", "no_comparison", "drift"):
        return False
    # A wild outcome spoils the predictions of every arm.
    return concern.kind == "influence" or concern.arm is None or concern.arm in arms


def load(path: str | PathLike[str], *, trust: bool = False) -> Estimator:
    """Open a saved model. No code in the file runs, unless you pass `trust` for one that asks."""
    estimator, analysis = saving.load(Path(path), trust=trust)
    estimator.attach(analysis)
    return estimator
