"""Drift of new rows from the training rows, in each feature and in the predicted effects."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.data import memmap
from ite_nets.data.encoding.cells import blank
from ite_nets.data.encoding.column_kinds import Column
from ite_nets.data.encoding.frames import at_most, sample_rows
from ite_nets.data.encoding.schema import Sample, Schema
from ite_nets.data.groups import renumber
from ite_nets.estimands import estimand_of
from ite_nets.inference.described import sampled_rows
from ite_nets.inference.drift import MIN_DISTANCE, MISSING, OTHER, Change, Histogram, has_drifted
from ite_nets.inference.estimates import SMALLEST_CELL
from ite_nets.model import Model
from ite_nets.report import wording
from ite_nets.report.findings import Concern

MAX_ROWS = 30_000
"""Of training. Their shares are then far more exact than any change that counts as drift."""
EFFECT_STEP = 1e-4
"""As a share of the largest effect. Closer predictions may differ by rounding alone."""
MAX_DESCRIBED = 3
NO_REFERENCE = (
    "Drift cannot be measured, since the model has no summary of its training rows. That needs "
    "20 rows, and a file saved with its records by release 0.4 or later."
)
MEASURES = (
    *("name", "kind", "drifted", "distance", "p_value"),
    *("training_mean", "new_mean", "shift", "change"),
)


@dataclass(frozen=True)
class DriftReference:
    """What drift is measured against. It may be shared."""

    features: list[Histogram]
    """In the order of the schema's columns."""
    effects: list[Histogram]
    """In the order of the contrasts. They are the final model's, which new rows get too."""

    @classmethod
    def learn(cls, sample: Sample, model: Model) -> Self | None:
        study = sample.study
        encoder = sample.schema.columns
        rows = at_most(sampled_rows(encoder, len(study), model.seed), MAX_ROWS)
        if len(rows) < 2 * SMALLEST_CELL:
            return None
        people = np.ones(len(rows)) if study.counts is None else study.counts[rows]
        clusters = None if study.clusters is None else renumber(study.clusters[rows])
        frame = sample_rows(encoder.select(sample.frame), rows)
        features = []
        for column in encoder.columns:
            learn = Histogram.of_quantity if column.is_quantity else Histogram.of_category
            features.append(learn(_values(column, frame, encoder.missing), people, clusters))
        predicted = _by_contrast(model, memmap.take_rows(study.x, rows))
        effects = [
            Histogram.of_quantity(values, people, clusters, EFFECT_STEP * np.abs(values).max())
            for values in predicted.T
        ]
        return cls(features, effects)


class _Tally:
    """The new rows' side of one histogram."""

    def __init__(self, histogram: Histogram) -> None:
        self.histogram = histogram
        self.counts = np.zeros(histogram.size)
        self.total = 0.0

    def add(self, values: np.ndarray, people: np.ndarray) -> None:
        self.counts += np.bincount(self.histogram.cells(values), people, len(self.counts))
        self.total += float(np.nan_to_num(values) @ people)

    @property
    def mean(self) -> float | None:
        known = self.counts[:MISSING].sum()
        return self.total / known if known and self.histogram.mean is not None else None

    @property
    def shift(self) -> float | None:
        """Of the mean, in the training rows' standard deviations."""
        training = self.histogram
        if self.mean is None or training.mean is None or not (training.sd and training.cuts):
            return None
        return (self.mean - training.mean) / training.sd


class DriftMonitor:
    """Counts new rows a chunk at a time, in memory that does not grow with them."""

    def __init__(self, reference: DriftReference, schema: Schema) -> None:
        self.schema = schema
        self.features = [_Tally(each) for each in reference.features]
        self.effects = [_Tally(each) for each in reference.effects]

    def add(
        self, frame: pd.DataFrame, effects: np.ndarray | None, counts: np.ndarray | None = None
    ) -> None:
        """`frame` may lack columns. `effects` are (rows, contrasts)."""
        encoder = self.schema.columns
        people = np.ones(len(frame)) if counts is None else counts
        for column, tally in zip(encoder.columns, self.features, strict=True):
            if column.name in frame:
                tally.add(_values(column, frame, encoder.missing), people)
        if effects is not None:
            for values, tally in zip(effects.T, self.effects, strict=True):
                tally.add(values.astype(float), people)

    def add_predicted(
        self, model: Model, frame: pd.DataFrame, counts: np.ndarray | None = None
    ) -> None:
        """With the model's effects, if the frame has all of its columns."""
        encoder = self.schema.columns
        is_whole = set(encoder.required) <= set(frame.columns)
        for block in memmap.blocks(len(frame)):
            rows = frame.iloc[block]
            effects = _by_contrast(model, encoder.transform(rows)) if is_whole else None
            self.add(rows, effects, None if counts is None else counts[block])

    def measures(self) -> list[dict[str, Any]]:
        """A record of `MEASURES` for each feature and contrast, from the largest drift down."""
        columns = self.schema.columns.columns
        named: list[tuple[str, Column | None, _Tally]] = []
        for column, tally in zip(columns, self.features, strict=True):
            named.append((column.name, column, tally))
        for name, tally in zip(estimand_of(self.schema).contrasts, self.effects, strict=True):
            named.append((name, None, tally))
        named = [each for each in named if each[2].counts.any()]
        records = [self._measure(*each, histograms=len(named)) for each in named]
        return sorted(records, key=lambda each: (not each["drifted"], -each["distance"]))

    def concerns(self, reference: str = "the training rows") -> list[Concern]:
        """One for the features and one for the effects, at most."""
        drifted = [each for each in self.measures() if each["drifted"]]
        messages = []
        if features := [each for each in drifted if each["kind"] == "feature"]:
            names = wording.some_of([each["name"] for each in features])
            messages.append(f"These rows differ from {reference} in {names}: {_changes(features)}.")
        if effects := [each for each in drifted if each["kind"] == "effect"]:
            messages.append(
                f"The predicted effects differ from those of {reference}: {_changes(effects)}."
            )
        return [Concern("drift", message) for message in messages]

    def _measure(
        self, name: str, column: Column | None, tally: _Tally, *, histograms: int
    ) -> dict[str, Any]:
        # A flexible model's effects vary more among the rows that it has seen, so for effects only
        # a change of location counts.
        change = tally.histogram.change(tally.counts, location_only=column is None)
        if column is None:
            subject = f"the effect of {wording.arm_name(name, self.schema.arms.name)}"
            text = f"{subject} {_mean_change(tally)}"
        else:
            text = f"{name} {_feature_change(column, tally, change)}"
        return {
            "name": name,
            "kind": "effect" if column is None else "feature",
            "drifted": has_drifted(change, histograms),
            "distance": change.distance,
            "p_value": min(change.p_value * histograms, 1.0),
            "training_mean": tally.histogram.mean,
            "new_mean": tally.mean,
            "shift": tally.shift,
            "change": text,
        }


def drift_from_source(
    reference: DriftReference | None, schema: Schema, model: Model, sample: Sample
) -> list[Concern]:
    """Of the rows in `sample`, on which a `model` with that `schema` is fine-tuned."""
    if reference is None:
        return []
    rows = at_most(sampled_rows(schema.columns, len(sample.study), model.seed), MAX_ROWS)
    counts = sample.study.counts
    monitor = DriftMonitor(reference, schema)
    frame = sample_rows(sample.frame, rows)
    monitor.add_predicted(model, frame, None if counts is None else counts[rows])
    return monitor.concerns("the source model's rows")


def _values(column: Column, frame: pd.DataFrame, missing: list[str]) -> np.ndarray:
    """(rows,) a quantity as the model gets it, or a level's code. NaN where missing."""
    cells = column.coded(column.read(blank(frame[column.name], missing)))
    values = np.where(cells.missing, np.nan, cells.values)
    return values.clip(column.bounds[0], column.bounds[1]) if column.is_quantity else values


def _by_contrast(model: Model, x: np.ndarray) -> np.ndarray:
    """(rows, contrasts) effects."""
    effects = model.expected_effects(x)[:, 1:]
    return effects.reshape(len(x), effects.shape[1] * effects.shape[2]).astype(float)


def _changes(measures: list[dict[str, Any]]) -> str:
    return "; ".join(each["change"] for each in measures[:MAX_DESCRIBED])


def _feature_change(column: Column, tally: _Tally, change: Change) -> str:
    """The shift of the mean if it is large, and else the cell that changed most."""
    histogram = tally.histogram
    cell = change.cell - histogram.size
    if cell != MISSING and abs(tally.shift or 0) > min(change.distance / 2, MIN_DISTANCE):
        return _mean_change(tally, column)
    if cell == MISSING:
        state = "missing"
    elif histogram.cuts is not None:
        state = _range(column, histogram.cuts, change.cell)
    elif cell == OTHER:
        state = "a rare or unseen level"
    else:
        state = repr(column.keys[histogram.levels[change.cell] - 1])
    new = wording.percent(change.new_share)
    return f"is {state} in {new} of the rows, against {wording.percent(change.training_share)}"


def _mean_change(tally: _Tally, column: Column | None = None) -> str:
    new = tally.mean or 0
    old = tally.histogram.mean or 0
    spread = tally.histogram.sd if tally.histogram.cuts else abs(old)
    error = max(abs(new - old), (spread or 0) / 10)
    shift = "" if tally.shift is None else f" ({wording.number(tally.shift, 0.1, signed=True)} SD)"
    return f"averages {_spelled(column, new, error)} against {_spelled(column, old, error)}{shift}"


def _range(column: Column, cuts: list[float], cell: int) -> str:
    limits = [_spelled(column, cut) for cut in cuts[max(cell - 1, 0) : cell + 1]]
    if len(limits) == 2:
        return f"between {limits[0]} and {limits[1]}"
    return f"{'above' if cell else 'below'} {limits[0]}" if limits else "recorded"


def _spelled(column: Column | None, value: float, error: float = 0) -> str:
    if column is not None and column.kind == "date":
        return str(np.datetime64(round(value), "D"))
    return wording.number(value, error)
