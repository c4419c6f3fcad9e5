"""Every method on one repeat: the unit of work that is shared among the cores and resumed."""

import math
import warnings
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from ite_nets.catalog import option_names
from ite_nets.config import Config
from ite_nets.data.encoding.cells import public_notes
from ite_nets.data.encoding.schema import Sample
from ite_nets.data.folds import assign_folds
from ite_nets.data.study import Repeat, Study
from ite_nets.errors import DataWarning, attempt
from ite_nets.estimator import Estimator
from ite_nets.experiments.benchmark_run import BenchmarkDataset, training_sample
from ite_nets.experiments.loop import build_models
from ite_nets.experiments.plans import KNOWN, LEARNED, Series
from ite_nets.experiments.scoring import score_part
from ite_nets.experiments.survey.surrogates import SURROGATE_FITS, Surrogate
from ite_nets.experiments.table_run import TableDataset
from ite_nets.inference.nuisances import Nuisances
from ite_nets.models.adjusted import Adjusted
from ite_nets.models.baselines.learners import BLENDS, Learner
from ite_nets.models.baselines.pseudo_outcomes import DRLearner, TwoStage
from ite_nets.nuisance.crossfit import fit_propensity, gather_nuisances, held_out
from ite_nets.nuisance.probabilities import possible_effects

FOLDS = 5
AGAINST_TRUTH = ("sqrt_pehe", "decision_accuracy")


@dataclass(frozen=True)
class Split:
    train: Sample
    test: Study
    test_features: pd.DataFrame
    repeat: Repeat | None = None
    """A benchmark's truth, graph and setting."""


class BenchmarkSplits:
    """Loads one repeat at a time, so that memory does not grow with the scale."""

    def __init__(self, series: Series) -> None:
        self.config = series.config
        # The two ends show a wrong range or an impossible setting before any fit.
        ends = BenchmarkDataset(self.config, sorted({min(series.numbers), max(series.numbers)}))
        self.checksum = ends.checksum
        self.notes = [f"{ends.description}."]

    def split(self, number: int) -> Split:
        repeat = BenchmarkDataset(self.config, [number]).repeats[number]
        train = training_sample(repeat)
        part = repeat.test
        test = train.schema.apply(part.features, treatment=part.treatment, outcome=part.outcome)
        return Split(train, test.study, part.features, repeat)


class TableSplits:
    """Repeats 1 to 5 test on the folds of one shuffle, 6 to 10 on those of another, and so on."""

    def __init__(self, series: Series) -> None:
        table = TableDataset(series.config.data)
        self.sample = _rows(table.rows, table.rows.study.complete)
        self.seed = series.config.seed
        self.checksum = table.checksum
        shown = public_notes(table.notes)  # They go on the page.
        self.notes = [
            *(note.replace("Scored but not trained on", "Left out") for note in shown),
            f"The {len(self.sample.study):,} complete rows are split into {FOLDS} folds, and each "
            "repeat tests on one. Repeats share rows, so their standard errors are too small.",
        ]

    def split(self, number: int) -> Split:
        shuffle, fold = divmod(number - 1, FOLDS)
        seed = int(np.random.default_rng([self.seed, shuffle]).integers(2**31))
        is_test = assign_folds(self.sample.study, FOLDS, seed) == fold
        test = _rows(self.sample, is_test)
        return Split(_rows(self.sample, ~is_test), test.study, test.frame)


def _rows(sample: Sample, rows: np.ndarray) -> Sample:
    return replace(sample, study=sample.study.take(rows), frame=sample.frame[rows], ids=None)


def protocol_models(series: Series, device: str) -> dict[str, Estimator]:
    """The run's models, with the protocol's options wherever the user has set none."""
    config = series.config
    protocol = series.protocol
    given = {*config.model_options, *config.recipe_changes, *config.grid}
    models = {}
    for label, model in config.models.items():
        usual = dict.fromkeys(("learner", "effect_learner"), protocol.learner) | protocol.options
        if model.definition.get("estimator") == "neural" and config.recipe == "default":
            usual |= protocol.network
        unset = set(option_names(model.name)) - given
        options = {key: value for key, value in usual.items() if key in unset}
        models[label] = replace(model, options=options | model.options)
    return build_models(replace(config, models=models), device)


@dataclass
class ColumnFits:
    """Training and test rows on one choice of columns. It holds no true effects."""

    train: Sample
    test_x: np.ndarray
    learner: Learner
    seed: int
    _nuisances: dict[Learner, Nuisances] = field(default_factory=dict, init=False)
    _effects: dict[Estimator, np.ndarray] = field(default_factory=dict, init=False)

    def chosen_by(self, adjust: Any, test_features: pd.DataFrame) -> tuple[Self, frozenset[str]]:
        """The columns that a search or a graph keeps, and their names."""
        chooser = Adjusted("zero_effect", adjust, seed=self.seed)
        chooser.fit_samples([chooser], [self.train])
        test_x = chooser.narrow(chooser.schema_.columns.transform(test_features))
        narrowed = replace(self, train=chooser.analysis_.sample, test_x=test_x)
        return narrowed, frozenset(chooser.adjustment_.columns)

    def effects(self, model: Estimator) -> np.ndarray:
        """(test rows, arms, outputs) from a copy of `model` that is fitted to the training rows."""
        if model not in self._effects:
            effects = self._fit_and_predict(clone(model))
            if not np.isfinite(effects).all():
                raise ArithmeticError("Some effects are not finite.")
            self._effects[model] = effects
        return self._effects[model]

    def _fit_and_predict(self, model: Any) -> np.ndarray:
        if getattr(model, "takes_any_nuisances", False):
            return self._second_stage(model)
        model.fit_samples([model], [self.train])
        return model.expected_effects(self.test_x)

    def _second_stage(self, model: TwoStage) -> np.ndarray:
        """Alone, each would cross-fit boosted nuisances: not the protocol, and most of the time."""
        study = self.train.study
        learner = getattr(model, "learner", self.learner)
        if learner not in self._nuisances:
            means = DRLearner(learner=learner, seed=self.seed).outcome_means(study)
            self._nuisances[learner] = gather_nuisances(study, means, self.seed, self._propensity)
        effects = np.zeros((len(self.test_x), study.arms, study.outputs))
        for arm in range(1, study.arms):
            for output in range(study.outputs):
                fitted = model.fit_effect(study, self._nuisances[learner], arm, output)
                effects[:, arm, output] = fitted.predict(self.test_x)
        return possible_effects(effects, study.classes)

    @cached_property
    def _propensity(self) -> np.ndarray:
        """(rows, arms) out of fold from a logistic regression, unless the user knows them."""
        study = self.train.study
        if study.propensity is not None:
            return study.propensity
        return held_out(
            study,
            study.complete,
            self.seed,
            lambda train, x: fit_propensity(train, self.seed, BLENDS["linear"]).predict(x),
        )


class RepeatScorer:
    """Fits and scores every method of a series. It is sent to the workers."""

    def __init__(self, kind: str, series: Series, device: str) -> None:
        self.kind = kind
        self.series = series
        self.models = protocol_models(series, device)
        is_table = series.config.data.is_table
        self.splits = TableSplits(series) if is_table else BenchmarkSplits(series)
        self._check_search()

    def _check_search(self) -> None:
        """Where repeats share their columns, a search that refuses one would refuse them all."""
        protocol = self.series.protocol
        if protocol.learned and self.series.name != "scm":
            split = self.splits.split(self.series.numbers[0])
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                self._all_columns(split).chosen_by(protocol.search, split.test_features)

    def record(self, number: int) -> Config:
        """The repeat's line of the journal. What fails is listed in it, and the rest goes on."""
        name = self.series.name
        record: Config = {"data": name, "repeat": number, "setting": {}, "scores": {}, "failed": {}}
        # One repeat's doubts about its columns are no use among thousands.
        quiet = warnings.catch_warnings(action="ignore", category=DataWarning)
        with quiet, attempt(record["failed"], "data"):
            split = self.splits.split(number)
            record["setting"] = dict((split.repeat and split.repeat.setting) or {})
            record["scores"] = self._score(split, record["failed"])
        return record

    def _all_columns(self, split: Split) -> ColumnFits:
        config = self.series.config
        learner = config.model_options.get("learner", self.series.protocol.learner)
        return ColumnFits(split.train, split.test.x, learner, config.seed)

    def _score(self, split: Split, failed: dict[str, str]) -> Config:
        surrogates = []
        for fit in SURROGATE_FITS[self.kind]:
            with attempt(failed, fit.__name__):
                surrogates.append(fit(split.train.study, split.test, self.series))
        everything = self._all_columns(split)
        # Choices that agree share their fits.
        by_names = {frozenset(split.train.schema.columns.required): everything}
        adjustments = {
            LEARNED: self.series.protocol.search,
            KNOWN: split.repeat and split.repeat.graph,
        }

        @cache
        def columns(choice: str | None) -> ColumnFits | Exception:
            """A failure is returned, so that a search that gives up is not tried for each model."""
            if choice is None:
                return everything
            try:
                chosen, names = everything.chosen_by(adjustments[choice], split.test_features)
            except Exception as error:
                return error
            return by_names.setdefault(names, chosen)

        scores = {}
        for method in self.series.methods:
            with attempt(failed, method.name):
                if isinstance(own := columns(method.columns), Exception):
                    raise own
                effects = own.effects(self.models[method.model])
                scores[method.name] = _errors(effects, split, surrogates)
        return scores


def _errors(effects: np.ndarray, split: Split, surrogates: list[Surrogate]) -> dict[str, float]:
    scores: dict[str, Any] = {}
    if split.repeat:
        true = score_part(effects[:, 1, 0], split.repeat.test)
        scores = {name: true[name] for name in AGAINST_TRUTH if name in true}
    for surrogate in surrogates:
        scores |= surrogate(effects)
    return {name: value for name, value in scores.items() if math.isfinite(value)}
