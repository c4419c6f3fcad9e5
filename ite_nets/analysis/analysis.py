"""All that is known about a fitted model's training rows, and the inference that rests on it."""

import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from ite_nets.analysis.drift import NO_REFERENCE, DriftMonitor, DriftReference, drift_from_source
from ite_nets.catalog import ESTIMATORS
from ite_nets.data import memmap
from ite_nets.data.encoding.cells import find_name, public_notes
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.data.encoding.fingerprints import Fingerprints
from ite_nets.data.encoding.frames import Inputs, sample_rows
from ite_nets.data.encoding.leakage import leak_warnings
from ite_nets.data.encoding.redaction import redacted_schema
from ite_nets.data.encoding.schema import Sample, Schema
from ite_nets.data.encoding.support import Support
from ite_nets.errors import InputError
from ite_nets.estimands import Contrast, Estimand, estimand_of
from ite_nets.inference.described import Described
from ite_nets.inference.effects import AverageEffect, at_level
from ite_nets.inference.held_out import HeldOut
from ite_nets.inference.heterogeneity import EarlierEvidence, HeterogeneityTest, Interaction
from ite_nets.inference.nuisances import Nuisances
from ite_nets.model import Model
from ite_nets.nuisance.crossfit import CrossFit, PropensityModel
from ite_nets.nuisance.probabilities import lifted_to_zero
from ite_nets.report.findings import Concern, Summary

INTERVAL_LEVEL = 0.9
MAX_GROUPS = 200
SKETCHED_ROWS = 2_000
NO_RECORDS = (
    "This needs records of the training rows, which were not saved, or whose private file does "
    "not lie beside the model's."
)

Value = TypeVar("Value")


def _part(compute: Callable[["Analysis"], Value]) -> "cached_property[Value]":
    """A value that a model's files hold. A new fit works it out when it is first needed."""

    @wraps(compute)
    def get(analysis: "Analysis") -> Value:
        if compute.__name__ in analysis.saved:
            return analysis.saved[compute.__name__]
        return compute(analysis)

    return cached_property(get)


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """Each part follows from the fit alone, so no result depends on the order of calls."""

    model: Model
    schema: Schema
    training: Sample | None = None
    """None for a loaded model, whose features were not saved."""
    saved: Mapping[str, Any] = field(default_factory=dict)
    earlier_rows: Fingerprints = field(default_factory=Fingerprints)
    earlier_schema: Schema | None = None
    """After fine-tuning: the source's rows, and its schema as it may be shared."""
    source_drift: tuple[Concern, ...] = ()
    """After fine-tuning: how the new rows differ from the source's."""

    def has(self, part: str) -> bool:
        return self.training is not None or part in self.saved

    def with_training(self, sample: Sample) -> Self:
        """A loaded model's, with the rows from which to work out what an older file lacks."""
        encoder, study = self.schema.columns, sample.study
        if encoder.required != sample.schema.columns.required:
            x = encoder.transform(sample.frame)
            study = replace(study, x=x, numeric=encoder.numeric, levels=encoder.levels)
        return replace(self, training=replace(sample, schema=self.schema, study=study))

    @property
    def sample(self) -> Sample:
        if self.training is None:
            raise InputError(NO_RECORDS)
        return self.training

    @cached_property
    def estimand(self) -> Estimand:
        return estimand_of(self.schema)

    # The parts that may be shared.

    @_part
    def public_schema(self) -> Schema:
        """Without the labels that few rows have."""
        if self.training is None and not self.has("nuisances"):
            return self.schema
        rows = len(self.nuisances) if self.training is None else len(self.training.study)
        return redacted_schema(self.schema, self.training, rows, self.earlier_schema)

    @_part
    def nonnegative(self) -> bool:
        """Whether the outcome is an amount that was never below zero."""
        study = self.sample.study
        return not study.classes and not (study.y < 0).any()

    @_part
    def propensity_model(self) -> PropensityModel:
        return self._cross_fit.propensity_model

    @_part
    def support(self) -> Support | None:
        """None for a model of format 2 or earlier."""
        if self.training is None:
            return None
        return Support.learn(self.schema.columns, self.sample.frame, self.sample.study.complete)

    @_part
    def drift_reference(self) -> DriftReference | None:
        """None for a model of format 2 or earlier."""
        return None if self.training is None else DriftReference.learn(self.sample, self.model)

    @_part
    def interval_model(self) -> Model:
        return self.model.interval_model(self.sample.study.for_training()) or self._shared_intervals

    @_part
    def concerns(self) -> list[Concern]:
        found = self.estimand.concerns(self.summarise(self._examined))
        leaks = [] if self.training is None else leak_concerns(self.sample)
        return [*found, *leaks, *self.model.fit_concerns(), *self.source_drift]

    @_part
    def averages(self) -> dict[str, AverageEffect | str]:
        """The usual average effects by their options, or why there is none."""
        found: dict[str, AverageEffect | str] = {}
        for options in self.estimand.usual_averages(self.nuisances):
            try:
                found[_key(options)] = self.estimand.average_effect(self.nuisances, **options)
            except InputError as error:
                found[_key(options)] = str(error)
        return found

    @_part
    def evidence(self) -> list[EarlierEvidence]:
        """For differences in each contrast's effect. Fine-tuning carries it over."""
        contrasts = self.estimand.contrasts.values()
        return [EarlierEvidence.of(self.heterogeneity(each)[0]) for each in contrasts]

    # The parts that are about single rows.

    @_part
    def notes(self) -> list[str]:
        """How each column was read."""
        return [] if self.training is None else list(self.sample.notes)

    @_part
    def report_notes(self) -> list[str]:
        """Those that quote no cell."""
        return public_notes(self.notes)

    @_part
    def nuisances(self) -> Nuisances:
        return self._cross_fit.nuisances

    @_part
    def held_out(self) -> HeldOut:
        """Of all rows. Those that no fold left out have the final model's predictions."""
        study = self.sample.study
        found = self.model.held_out(study.for_training()).among(study.complete)
        if (rest := found.fold < 0).any():
            final = self.model.outcomes_and_effects(memmap.take_rows(study.x, rest))
            found.outcomes[rest], found.effects[rest] = final
        return found

    @_part
    def row_bounds(self) -> np.ndarray:
        """(input rows, 2, treated arms, outputs) the intervals of `effects.csv`."""
        x, effects = self.sample.study.x, self.held_out.effects
        rows = np.arange(len(x))[self.input_rows]

        def bounds(block: slice) -> np.ndarray:
            both = self.bounds(x[rows[block]], effects[rows[block]], INTERVAL_LEVEL)
            return np.stack(both, axis=1)[:, :, 1:]

        return memmap.by_blocks(bounds, len(rows))

    @_part
    def unsupported_rows(self) -> np.ndarray:
        """(rows,) bool: those that were not trained on, and are unlike all that were."""
        outside = ~self.sample.study.complete
        rest = sample_rows(self.sample.frame, np.flatnonzero(outside))
        outside[outside.copy()] = self.outside_support(rest)
        return outside

    @_part
    def ids(self) -> pd.Series | None:
        """Of the input rows."""
        ids = None if self.training is None else self.sample.ids
        return None if ids is None else ids.iloc[self.input_rows]

    @_part
    def origin(self) -> np.ndarray | None:
        """With counts: (rows,) the position in the input of the row that each one repeats."""
        return None if self.training is None else self.sample.origin

    @_part
    def fingerprints(self) -> Fingerprints:
        if self.training is None:
            return Fingerprints()
        own = self._shared("fingerprints", lambda: Fingerprints.of(self.sample))
        return self.earlier_rows.union(own)

    @_part
    def interactions(self) -> list[Interaction | None] | None:
        """For each contrast. None where the columns were never examined."""
        if (described := self._examined) is None:
            return None
        found = self.estimand.interactions(self.nuisances.take(described.rows), described)
        return [found.get(contrast) for contrast in self.estimand.contrasts.values()]

    @_part
    def sketch(self) -> dict[str, float]:
        return {} if self.training is None else _sketch(self.sample.frame, self.schema.columns)

    @_part
    def index_hashes(self) -> list[int]:
        return _index_hashes(self.sample.frame.index[self.input_rows])

    # What follows from the parts.

    @property
    def input_rows(self) -> np.ndarray | slice:
        """Picks one row for each of the input: with counts, its first repeat."""
        if self.origin is None:
            return slice(None)
        return np.flatnonzero(np.diff(self.origin, prepend=-1))

    @property
    def people(self) -> int:
        """How many the training rows stand for."""
        return round(self.nuisances.people.sum())

    @property
    def is_finetuned(self) -> bool:
        if self.training is None:
            return len(self.fingerprints.batches) > 1
        return bool(self.earlier_rows.batches)

    def ids_of(self, X: Any, ids: Any = None) -> pd.Series:
        """Of new rows: as given, or else from the training ids' column, or else their positions."""
        encoder = self.schema.columns
        inputs = Inputs(X, encoder.inputs, encoder.required, lasting=False)
        if ids is None and self.ids is not None and self.ids.name in inputs.frame:
            ids = self.ids.name
        if ids is None:
            return pd.Series(range(len(inputs.frame)), name="row")
        return inputs.column(ids, "ids")

    def bounds(
        self, x: np.ndarray, effects: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Intervals that hold `effects`, or NaN for a model that was saved without any."""
        return self.interval_model.effect_bounds(self.model.narrow(x), effects, level)

    def possible_outcomes(self, outcomes: np.ndarray) -> np.ndarray:
        """(rows, arms, outputs) expected outcomes as users get them."""
        return lifted_to_zero(outcomes) if self.nonnegative else outcomes

    def outside_support(self, X: Any) -> np.ndarray:
        """(rows,) bool: the raw rows `X` that are unlike any training row in some column."""
        if self.support is None:
            return np.zeros(len(self.schema.columns.select(X)), dtype=bool)
        return self.support.excludes(self.schema.columns, X)

    def drift_monitor(self) -> DriftMonitor:
        if self.drift_reference is None:
            raise InputError(NO_REFERENCE)
        return DriftMonitor(self.drift_reference, self.schema)

    def drift_of(self, sample: Sample) -> tuple[Concern, ...]:
        """Of the rows that this model is fine-tuned on, whose columns may differ."""
        return tuple(drift_from_source(self.drift_reference, self.schema, self.model, sample))

    def average_effect(
        self, level: float, rows: np.ndarray | None, **options: Any
    ) -> AverageEffect:
        if self.has("nuisances") or rows is not None or not self.has("averages"):
            return self.estimand.average_effect(self.nuisances, level=level, rows=rows, **options)
        found = self.averages.get(_key(options), NO_RECORDS)
        if isinstance(found, str):
            raise InputError(found)
        return at_level(found, level, options["scale"], binary=self.schema.outcome.classes > 0)

    def summarise(self, described: Described | None = None) -> Summary:
        """Without the `described` rows, it lacks the checks of their columns."""
        randomised = not self.propensity_model.models
        return self.estimand.summarise(
            self.nuisances, described, self.origin, randomised=randomised
        )

    def heterogeneity(self, *contrasts: Contrast) -> list[HeterogeneityTest]:
        """Of these contrasts, or of all. Each is corrected for their number."""
        return self._test(contrasts) if contrasts else self._all_tests

    def described(self, X: Any = None) -> Described | None:
        """None for a loaded model, unless `X` brings its training rows back."""
        encoder = self.schema.columns
        if X is None and self.training is not None:
            return Described.of(encoder, self.sample.frame, self.model.seed)
        if X is None and encoder.columns:
            return None
        rows = len(self.nuisances)
        frame = pd.DataFrame(index=range(rows)) if X is None else encoder.select(X)
        if self.origin is not None and len(frame) == self.origin[-1] + 1:
            frame = sample_rows(frame, self.origin)
        given = _sketch(frame, encoder)
        differs = any(abs(self.sketch.get(name, own) - own) > 1e-3 for name, own in given.items())
        if len(frame) != rows or differs:
            raise InputError("X= must hold the model's training rows, in their first order.")
        return Described.of(encoder, frame, self.model.seed)

    def check_aligned(self, values: Any, keyword: str, item: str = "value") -> None:
        """Raise unless there is one for each input row, in their order."""
        if isinstance(values, pd.Series) and self._is_reordered(values.index):
            raise InputError(f"{keyword}= is in another order than the training rows. Reindex it.")
        rows = len(self.nuisances.arm[self.input_rows])
        if np.ndim(values) != 1 or len(values) != rows:
            raise InputError(f"{keyword}= needs one {item} for each of the {rows:,} training rows.")

    def groups(self, by: Any) -> dict[Any, np.ndarray]:
        """A mask over the training rows for each label in `by`, with None for a missing one."""
        if isinstance(by, str):
            if self.training is None:
                raise InputError("A saved model holds no features. Pass by= the column's values.")
            frame = self.sample.frame
            by = frame[find_name(by, list(frame.columns), "by")].iloc[self.input_rows]
        self.check_aligned(by, "by", "label")
        codes, labels = pd.factorize(pd.Series(by), sort=True)
        if self.origin is not None:
            codes = codes[self.origin]
        if len(labels) > MAX_GROUPS:
            raise InputError(f"by= has {len(labels):,} values. Bin it, for one with pandas.qcut.")
        groups = {label: codes == code for code, label in enumerate(labels.tolist())}
        return groups | {None: codes < 0} if (codes < 0).any() else groups

    @cached_property
    def _cross_fit(self) -> CrossFit:
        study, seed = self.sample.study, self.model.seed
        own = self.model.nuisances(study)
        return own or self._shared("nuisances", lambda: self.estimand.cross_fit(study, seed))

    @property
    def _shared_intervals(self) -> Model:
        def fit() -> Model:
            device = getattr(self.model, "device", "cpu")
            model = ESTIMATORS["auto"]().set_params(
                budget="fast", seed=self.model.seed, device=device
            )
            model.fit_study(self.sample.study.for_training())
            return model

        return self._shared("intervals", fit)

    def _shared(self, name: str, fit: Callable[[], Value]) -> Value:
        """What depends only on the rows and the seed is fitted once for a comparison's models."""
        key, fits = (name, self.model.seed), self.sample.shared_fits
        if key not in fits:
            fits[key] = fit()
        return fits[key]

    @property
    def _examined(self) -> Described | None:
        """The training rows' columns. One that stands in, blanked, for an empty set is left out."""
        if self.training is None:
            return None
        encoder = self.schema.columns
        if not self.sample.study.has_features:
            encoder = replace(encoder, columns=[])
        return Described.of(encoder, self.sample.frame, self.model.seed)

    @cached_property
    def _all_tests(self) -> list[HeterogeneityTest]:
        return self._test(tuple(self.estimand.contrasts.values()))

    def _test(self, contrasts: tuple[Contrast, ...]) -> list[HeterogeneityTest]:
        pairs = zip(self.estimand.contrasts.values(), self.interactions or (), strict=False)
        interactions = {contrast: found for contrast, found in pairs if found}
        scores = self.held_out.honest
        tests = self.estimand.heterogeneity_tests(self.nuisances, scores, contrasts, interactions)
        earlier = self.model.earlier_evidence()
        return [
            earlier[contrast].pooled_with(test, len(tests)) if contrast in earlier else test
            for contrast, test in zip(contrasts, tests, strict=True)
        ]

    def _is_reordered(self, index: pd.Index) -> bool:
        in_order, in_any_order = _index_hashes(index)
        return in_order != self.index_hashes[0] and in_any_order == self.index_hashes[1]


def leak_concerns(sample: Sample) -> list[Concern]:
    messages = leak_warnings(sample) if sample.study.has_features else []
    return [Concern("leak", message) for message in messages]


def _key(options: Mapping[str, Any]) -> str:
    return json.dumps(options, sort_keys=True)


def _sketch(frame: pd.DataFrame, encoder: ColumnEncoder) -> dict[str, float]:
    """One fixed mixture of each feature's values: it changes with their order, and shows none."""
    if not encoder.columns:
        return {}
    x = encoder.transform(frame.iloc[:: 1 + len(frame) // SKETCHED_ROWS])
    mixture = np.sin(np.arange(len(x)) ** 2 + 1.0) @ x / np.sqrt(len(x))
    return dict(zip(encoder.feature_names, mixture.tolist(), strict=True))


def _index_hashes(index: pd.Index) -> list[int]:
    """One that depends on the labels' order, and one that does not."""
    hashes = pd.util.hash_pandas_object(index).to_numpy()
    return [zlib.crc32(hashes.tobytes()), int(hashes.sum())]
