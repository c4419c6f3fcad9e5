"""Any model, on only the columns that a causal graph says to adjust for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from ite_nets.data.encoding.cells import Note, listing
from ite_nets.data.encoding.columns import feature_spans
from ite_nets.data.encoding.schema import Sample, Schema
from ite_nets.data.study import Study
from ite_nets.discovery.adjustment import choose_columns
from ite_nets.discovery.result import AdjustmentSet
from ite_nets.discovery.settings import Settings
from ite_nets.errors import InputError, warn
from ite_nets.estimator import Estimator
from ite_nets.inference.held_out import HeldOut
from ite_nets.model import from_state, to_state
from ite_nets.models.factory import create
from ite_nets.models.wrapper import Wrapper
from ite_nets.nuisance.crossfit import CrossFit
from ite_nets.report.findings import Concern
from ite_nets.storage.files import State
from ite_nets.training.session import Session


class Adjusted(Wrapper):
    """Chooses columns on the training rows, then fits the model and the nuisances to those alone.

    `adjustment_` holds the choice and its reasons. New rows need only the chosen columns.

    Args:
        model: A name that `create` takes.
        adjust: True for the default search; a search's name; a graph or its file; or a mapping of
            the options of `find_adjustment_set`.
        options: Options of the model.
    """

    adjustment_: AdjustmentSet
    _offered: Schema | None = None
    """The encoding of all the columns. A study alone does not say which features form a column."""
    _searched: Study | None = None
    """The rows whose outcomes the choice has seen, with all their columns."""

    def __init__(
        self,
        model: str,
        adjust: Any = True,
        *,
        options: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        self.model = model
        self.adjust = adjust
        self.options = options
        self.seed = seed

    def __sklearn_clone__(self) -> Self:
        """The copies that refit on folds of the same study need its columns."""
        copy = super().__sklearn_clone__()
        copy._offered = self._offered
        return copy

    def _inner(self) -> Estimator:
        return create(self.model, **{"seed": self.seed, **(self.options or {})})

    def studies_at_once(self) -> int:
        return self._inner().studies_at_once()

    def check_settings(self) -> None:
        Settings.of(self.adjust)
        self._inner()

    def check_suits(self, study: Study) -> None:
        self._inner().check_suits(study)

    @classmethod
    def fit_samples(
        cls, estimators: Sequence[Self], samples: Sequence[Sample], session: Session | None = None
    ) -> None:
        for estimator, sample in zip(estimators, samples, strict=True):
            estimator.check_suits(sample.study)
            estimator._offered = sample.schema
            estimator._select(sample.study, Settings.of(estimator.adjust))
            warn(estimator.fit_concerns())
        models = [estimator._inner() for estimator in estimators]
        narrowed = [e._narrow_sample(s) for e, s in zip(estimators, samples, strict=True)]
        models[0].fit_studies(models, [each.study.for_training() for each in narrowed], session)
        for estimator, model, sample in zip(estimators, models, narrowed, strict=True):
            estimator.chosen_ = model
            estimator.finish_fit(sample)

    @classmethod
    def fit_studies(
        cls, estimators: Sequence[Self], studies: Sequence[Study], session: Session | None = None
    ) -> None:
        """Refits on folds come this way, so each fold makes its own choice."""
        narrowed = []
        for estimator, study in zip(estimators, studies, strict=True):
            estimator._select(study, replace(Settings.of(estimator.adjust), resamples=0))
            estimator.chosen_ = estimator._inner()
            narrowed.append(estimator._narrow_study(study))
        models = [estimator.chosen_ for estimator in estimators]
        models[0].fit_studies(models, narrowed, session)

    def _select(self, study: Study, settings: Settings) -> None:
        if self._offered is None or len(self._offered.columns.numeric) != study.x.shape[1]:
            raise InputError("Choosing columns needs their names. Call fit, not fit_study.")
        self.adjustment_ = choose_columns(study, self._offered, settings, self.seed)
        self._locate(self._offered)
        self._searched = study.for_training() if settings.graph is None else None

    def _locate(self, offered: Schema) -> None:
        """With no column to keep, models still need one: the first stands in, as zeros."""
        columns, wanted = offered.columns.columns, self.adjustment_.columns
        self._kept = [at for at, column in enumerate(columns) if column.name in wanted] or [0]
        spans = feature_spans(columns)
        self._features = np.concatenate([spans[at] for at in self._kept])

    def _kept_features(self, values: np.ndarray) -> np.ndarray:
        """`values` are of all the training features or, like new rows, only of the kept ones."""
        is_narrow = values.shape[-1] == len(self._features)
        return values if is_narrow else values.take(self._features, axis=-1)

    def narrow(self, x: np.ndarray) -> np.ndarray:
        x = self._kept_features(x)
        return x if self.adjustment_.columns else np.zeros_like(x)

    def _narrow_study(self, study: Study) -> Study:
        kinds = self._kept_features(study.numeric), self._kept_features(study.levels)
        return replace(study, x=self.narrow(study.x), numeric=kinds[0], levels=kinds[1])

    def _narrow_sample(self, sample: Sample) -> Sample:
        encoder = sample.schema.columns
        kept = replace(encoder, columns=[encoder.columns[at] for at in self._kept])
        schema = replace(sample.schema, columns=kept)
        found = self.adjustment_
        notes = [*sample.notes, *map(Note, [found.summary, *found.notes, *found.warnings])]
        return replace(sample, schema=schema, study=self._narrow_study(sample.study), notes=notes)

    def finetune_sample(self, sample: Sample, **arguments: Any) -> Self:
        """The choice of columns stays as it is."""
        present = sample.schema.columns.required
        if absent := [name for name in self.adjustment_.columns if name not in present]:
            raise InputError(f"The adjustment needs columns that are missing: {listing(absent)}.")
        tuned = clone(self)
        tuned.adjustment_ = self.adjustment_
        tuned._locate(sample.schema)
        narrowed = tuned._narrow_sample(sample)
        tuned.chosen_ = self.chosen_.finetune_sample(narrowed, **arguments)
        tuned.finish_fit(narrowed, self.analysis_)
        return tuned

    def held_out(self, study: Study) -> HeldOut:
        if self._searched is None:
            return self.chosen_.held_out(self._narrow_study(study))
        return super().held_out(self._searched)

    def nuisances(self, study: Study) -> CrossFit | None:
        return self.chosen_.nuisances(self._narrow_study(study))

    def selection(self) -> dict[str, Any]:
        names = ("summary", "status", "columns", "reasons", "stability", "notes", "warnings")
        choice = {name: getattr(self.adjustment_, name) for name in names}
        choice["graph"] = self.adjustment_.graph.to_state()
        return {"adjustment": choice} | self.chosen_.selection()

    def fit_concerns(self) -> list[Concern]:
        return [Concern("adjustment", message) for message in self.adjustment_.warnings]

    def export_settings(self) -> State:
        return self.get_params(deep=False) | {"adjust": Settings.of(self.adjust).to_state()}

    def export_state(self) -> State:
        return {
            "adjustment": self.adjustment_.to_state(),
            "features": self._features,
            "model": to_state(self.chosen_),
        }

    def import_state(self, state: State, *, trust: bool) -> None:
        self.adjustment_ = AdjustmentSet.from_state(state["adjustment"])
        self._features, self.chosen_ = state["features"], from_state(state["model"], trust=trust)
