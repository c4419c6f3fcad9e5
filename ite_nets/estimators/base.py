"""The contract that networks and classical baselines share."""

import itertools
import warnings
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from ite_nets.data.encoding.columns import describe_surprises
from ite_nets.data.encoding.schema import Sample, Schema, prepare
from ite_nets.data.folds import assign_folds
from ite_nets.data.scratch import by_blocks
from ite_nets.data.study import Study
from ite_nets.errors import DataWarning, InputError
from ite_nets.estimators.catalog import ESTIMATORS
from ite_nets.estimators.crossfit import CrossFit, cross_fit
from ite_nets.estimators.decisions.summary import leak_concerns
from ite_nets.estimators.records import Records
from ite_nets.estimators.storage import State, read_state, write_state
from ite_nets.inference.effects import AverageEffect, average_effect, check_level
from ite_nets.inference.heterogeneity import HeterogeneityTest, clearest
from ite_nets.inference.overlap import poor_overlap
from ite_nets.inference.untouched import Untouched
from ite_nets.report.findings import Concern, Findings
from ite_nets.training.session import Session

if TYPE_CHECKING:
    from ite_nets.estimators.decisions.policy import Policy

CROSS_FITTING_FOLDS = 5


class Estimator(BaseEstimator):
    """Turns users' columns and labels into a `Study` and back.

    A subclass stores its settings in `__init__`, `seed` among them, and implements `fit_study`
    and `expected_outcomes`. To be saved it adds `export_state` and `import_state`.
    """

    seed: int
    schema_: Schema
    records_: Records
    refits_: tuple[np.ndarray, np.ndarray, np.ndarray]
    handles_weights: ClassVar[bool] = True
    handles_many_arms: ClassVar[bool] = True
    handles_many_classes: ClassVar[bool] = True

    def studies_at_once(self) -> int:
        """How many `fit_studies` should be given: enough to keep the hardware busy."""
        return 1

    def fit_study(self, study: Study) -> None:
        """Learn from rows that all have a treatment and an outcome."""
        raise NotImplementedError

    def expected_outcomes(self, x: np.ndarray) -> np.ndarray:
        """(rows, arms, outputs) means or probabilities, for encoded rows."""
        raise NotImplementedError

    def expected_effects(self, x: np.ndarray) -> np.ndarray:
        """(rows, arms, outputs) effects against the control, whose own are zero."""
        outcomes = self.expected_outcomes(x)
        return outcomes - outcomes[:, :1]

    def outcomes_and_effects(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both at once. Override it where one pass over the rows gives the two."""
        return self.expected_outcomes(x), self.expected_effects(x)

    def export_state(self) -> State:
        """All that was learned, as JSON values and numeric arrays."""
        raise InputError(f"{type(self).__name__} needs export_state and import_state to be saved.")

    def import_state(self, state: State, *, trust: bool) -> None:
        """Undo `export_state`. Unpickle nothing unless the user has passed `trust`."""
        raise NotImplementedError

    def check_settings(self) -> None:
        """Raise `InputError` for settings that no data could make work."""

    def export_settings(self) -> State:
        """Constructor arguments, as JSON values."""
        return self.get_params(deep=False)

    @classmethod
    def fit_studies(
        cls, estimators: Sequence[Self], studies: Sequence[Study], session: Session | None = None
    ) -> None:
        """Fit each estimator to its study. Networks do this in one stacked pass."""
        for estimator, study in zip(estimators, studies, strict=True):
            estimator.fit_study(study)

    def out_of_fold(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        """Outcomes and effects for the training rows, each from a fit that left the row out."""
        return self._refits(study)[1:]

    def untouched(self, study: Study) -> Untouched:
        """Like `out_of_fold`, but not even a choice among candidates may have seen the row."""
        fold, _, effects = self._refits(study)
        return Untouched(fold, effects)

    def holds_out_cheaply(self) -> bool:
        """Whether `untouched` needs no refitting, so that `save` can afford it."""
        return "refits_" in vars(self)

    def nuisances(self, study: Study) -> CrossFit:
        """What inference rests on, for all input rows. By default it owes nothing to the model."""
        return cross_fit(study, self.seed)

    def reference(self, study: Study) -> "Estimator | None":
        """A model whose row intervals are known to hold, fitted to the same rows."""
        device = getattr(self, "device", "cpu")
        model = ESTIMATORS["auto"]().set_params(budget="fast", seed=self.seed, device=device)
        model.fit_study(study)
        return model

    def effect_bounds(
        self, x: np.ndarray, effects: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The reference's intervals for encoded rows, stretched to hold this model's `effects`.

        They are NaN for a model that was saved without a reference.
        """
        if not hasattr(self, "records_") or (reference := self.records_.reference) is None:
            return effects * np.nan, effects * np.nan
        return reference.effect_bounds(x, effects, level)

    def _refits(self, study: Study) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if "refits_" in vars(self):
            return self.refits_
        fold = assign_folds(study, CROSS_FITTING_FOLDS, self.seed)
        held_out = [fold == number for number in np.unique(fold)]
        copies = [clone(self) for _ in held_out]
        self.fit_studies(copies, [study.take(~rows) for rows in held_out])
        outcomes, effects = np.empty((2, len(study), study.arms, study.outputs))
        for copy, rows in zip(copies, held_out, strict=True):
            outcomes[rows], effects[rows] = copy.outcomes_and_effects(study.x[rows])
        self.refits_ = fold, outcomes, effects
        return self.refits_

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
            estimator.__dict__.pop("refits_", None)
        cls.fit_studies(estimators, [s.study.for_training() for s in samples], session)
        for estimator, sample in pairs:
            estimator.schema_, estimator.records_ = sample.schema, Records(sample, estimator)

    def check_suits(self, study: Study) -> None:
        name = type(self).__name__
        if not self.handles_weights and np.ptp(study.weights[study.complete]) > 0:
            raise InputError(f"{name} cannot honour row weights. Drop them or use another model.")
        if not self.handles_many_arms and study.arms > 2:
            raise InputError(f"{name} takes two arms, not {study.arms}. Use another model.")
        if not self.handles_many_classes and study.classes > 2:
            raise InputError(f"{name} cannot model an outcome of several classes.")

    def finetune(
        self, X: Any, *, treatment: Any, outcome: Any, freeze_encoder: bool = False, **options: Any
    ) -> "Estimator":
        """A new model for these rows that starts from this one, which is left unchanged.

        The keywords are those of `fit`. Columns, levels, arms and the outcome's scale may differ.
        """
        self._require_fit()
        sample = prepare(X, treatment=treatment, outcome=outcome, source=self.schema_, **options)
        warn(leak_concerns(sample))
        return self.finetune_sample(sample, freeze_encoder=freeze_encoder)

    def finetune_sample(
        self, sample: Sample, *, freeze_encoder: bool, session: Session | None = None, **params: Any
    ) -> "Estimator":
        raise InputError(f"Only networks can be fine-tuned. Fit a new {type(self).__name__}.")

    def predict(self, X: Any, *, arm: Any = None) -> np.ndarray:
        """(rows,) effects of `arm` against the control; (rows, classes) for several classes."""
        x, index = self.encode(X), self._arm_index(arm)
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
        x, index = self.encode(X), self._arm_index(arm)

        def bounds(rows: slice) -> np.ndarray:
            both = self.effect_bounds(x[rows], self.expected_effects(x[rows]), level)
            return np.stack([bound[:, index] for bound in both], axis=1)

        low, high = by_blocks(bounds, len(x)).swapaxes(0, 1)
        if np.isnan(low).any():
            raise InputError("This model was saved without row intervals. Fit it again.")
        return (low, high) if self.schema_.outcome.classes > 2 else (low[:, 0], high[:, 0])

    def predict_outcomes(self, X: Any) -> pd.DataFrame:
        """Expected outcomes: a column for each arm, or for each arm and class."""
        x = self.encode(X)
        outcomes = self.records_.possible_outcomes(self.expected_outcomes(x))
        columns = pd.Index(self.schema_.arms.labels)
        if self.schema_.outcome.classes > 2:
            columns = pd.MultiIndex.from_product([columns, self.schema_.outcome.labels])
        return pd.DataFrame(outcomes.reshape(-1, len(columns)), row_labels(X), columns)

    def predict_propensity(self, X: Any) -> pd.DataFrame:
        """Each arm's chance of being assigned, from the shared cross-fitter."""
        x = self.encode(X)
        chances = self.records_.cross_fit.propensity_model.predict(x)
        return pd.DataFrame(chances, row_labels(X), self.schema_.arms.labels)

    def poor_overlap(self, X: Any, *, arm: Any = None) -> np.ndarray:
        """(rows,) bool: rows whose effect is extrapolated.

        They are of a kind that is almost never seen in `arm` or in the control, lie beyond the
        training range, or have a level or a missing value that training never saw.
        """
        chances = self.predict_propensity(X).to_numpy()
        shares = self.records_.cross_fit.propensity_model.shares
        unreachable = poor_overlap(chances, self._arm_index(arm), shares=shares)
        return unreachable | self.records_.outside_support(X)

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
        self._require_fit()
        baseline = 0 if versus is None else self.schema_.arms.index(versus)
        index, output = self._arm_index(arm, baseline), self._output_index(outcome_class)
        groups = {None: None} if by is None else self.records_.groups(by)
        evidence, effects = self.records_.cross_fit.evidence, {}
        for label, rows in groups.items():
            try:
                effects[label] = average_effect(
                    evidence,
                    arm=index,
                    versus=baseline,
                    target=target,
                    scale=scale,
                    level=level,
                    output=output,
                    rows=rows,
                )
            except InputError as error:
                raise error if by is None else InputError(f"Group {label!r}: {error}") from None
        warn(list(dict.fromkeys(effect.note for effect in effects.values() if effect.note)))
        compared = [str(self.schema_.arms.labels[at]) for at in (index, baseline)]
        warn([each for each in self._concerns() if _bears_on(each, compared)])
        return effects[None] if by is None else effects

    def concerns(self, *, warn: bool = True) -> list[Concern]:
        """The doubts that no analysis of the training rows can repair. Empty when all is well.

        Each has a `kind` and a `message`, and is a `DataWarning`, issued unless `warn` is false.
        """
        self._require_fit()
        concerns = self._concerns()
        for concern in concerns if warn else ():
            warnings.warn(concern, stacklevel=2)
        return concerns

    def _concerns(self) -> list[Concern]:
        return self.records_.concerns

    def heterogeneity_test(self, *, arm: Any = None) -> HeterogeneityTest:
        """Whether the effect differs along the model's ranking of held-out rows, or along a column.

        Without `arm`, the test covers all arms, as it always covers all classes of an outcome.
        """
        self._require_fit()
        _, arms, outputs = self.records_.untouched.effects.shape
        tested = range(1, arms) if arm is None else [self._arm_index(arm)]
        return clearest(self.records_.heterogeneity(*itertools.product(tested, range(outputs))))

    def policy(
        self,
        better: str | None = None,
        *,
        cost: Any = None,
        value: Any = None,
        budget: float | None = None,
        X: Any = None,
    ) -> "Policy":
        """Whom to treat, and what that is worth on held-out rows. See docs/decisions.md.

        Args:
            better: `higher` or `lower`, for the outcome. It is never assumed.
            cost: Of treating one row: a number, or one for each arm by its label.
            value: Of one unit of the outcome, or of each class by its label.
            budget: The most to spend on all the training rows together.
            X: The training rows, which a loaded model needs for the short rule.
        """
        from ite_nets.estimators.decisions.policy import find_policy

        self._require_fit()
        return find_policy(self, better, cost, value, budget, X)

    def attributions(
        self, X: Any, *, arm: Any = None, outcome_class: Any = None, draws: int = 64
    ) -> pd.DataFrame:
        """Each original column's part in each row's effect. With the baseline, they add up."""
        from ite_nets.estimators.decisions.explanations import attributions

        return attributions(self, X, self._contrast(arm, outcome_class), draws)

    def importances(
        self, X: Any = None, *, arm: Any = None, outcome_class: Any = None
    ) -> pd.Series:
        """How far each original column moves the effects of `X`, or of the training rows."""
        from ite_nets.estimators.decisions.explanations import importances

        contrast = self._contrast(arm, outcome_class)
        return importances(self, None if X is None else self.encode(X), [contrast])[0]

    def findings(self, *, policy: "Policy | None" = None, X: Any = None) -> Findings:
        """Every number of the report. Some parts need a loaded model's training rows as `X`."""
        from ite_nets.estimators.decisions.findings import gather_findings

        self._require_fit()
        return gather_findings(self, policy, X)

    def report(
        self, path: str | PathLike[str], *, policy: "Policy | None" = None, X: Any = None
    ) -> Findings:
        """Write the findings as one self-contained HTML page, and return them."""
        from ite_nets.report.page import write_report

        findings = self.findings(policy=policy, X=X)
        write_report(path, findings)
        return findings

    def save(self, path: str | PathLike[str], *, records: bool = True) -> None:
        """Write one file, atomically.

        With `records`, it holds each training row's arm, outcome, nuisances and fingerprint, which
        `average_effect`, the overlap flag and fine-tuning use. Leave them out of a file to share.
        A matching model holds its training rows either way.
        """
        self._require_fit()
        reference = self.records_.reference if records else vars(self.records_).get("reference")
        state = self.to_state() | {
            "schema": self.schema_.to_state(),
            "records": self.records_.to_state() if records else None,
            "reference": reference.to_state() if reference else None,
            "nonnegative": self.records_.nonnegative,
        }
        write_state(Path(path), state)

    def to_onnx(self, path: str | PathLike[str]) -> None:
        """Write one file that scores raw columns. See docs/serving.md."""
        from ite_nets.serving import export_onnx

        export_onnx(self, path)

    def to_state(self) -> State:
        return {
            "estimator": ESTIMATORS.name_of(type(self)),
            "settings": self.export_settings(),
            "learned": self.export_state(),
        }

    def encode(self, X: Any) -> np.ndarray:
        """New rows as `expected_outcomes` takes them. Unseen levels and new gaps are counted."""
        self._require_fit()
        x, surprises = self.schema_.columns.encode(X)
        warn(describe_surprises(surprises))
        return x

    def _require_fit(self) -> None:
        if not hasattr(self, "schema_"):
            raise NotFittedError("Call fit first.")

    def _contrast(self, arm: Any, outcome_class: Any) -> tuple[int, int]:
        self._require_fit()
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
    if concern.kind in ("overlap", "small_sample", "no_estimate", "no_comparison"):
        return False
    # A wild outcome spoils the predictions of every arm.
    return concern.kind == "influence" or concern.arm is None or concern.arm in arms


def row_labels(X: Any) -> pd.Index | None:
    return X.index if isinstance(X, pd.DataFrame) else None


def warn(messages: Sequence[str | Concern]) -> None:
    for message in messages:
        warnings.warn(message, DataWarning, stacklevel=3)


def from_state(state: State, *, trust: bool) -> Estimator:
    estimator = ESTIMATORS[state["estimator"]](**state["settings"])
    estimator.import_state(state["learned"], trust=trust)
    return estimator


def load(path: str | PathLike[str], *, trust: bool = False) -> Estimator:
    """Open a saved model. No code in the file runs, unless you pass `trust` for one that asks."""
    state = read_state(Path(path))
    if "schema" not in state:
        raise InputError(f"{path} holds a TriggerTree. Open it with ite_nets.TriggerTree.load.")
    estimator = from_state(state, trust=trust)
    estimator.schema_ = Schema.from_state(state["schema"])
    estimator.records_ = Records.from_state(state["records"], estimator)
    estimator.records_.nonnegative = state.get("nonnegative", False)
    reference = state.get("reference")
    estimator.records_.reference = from_state(reference, trust=trust) if reference else None
    return estimator
