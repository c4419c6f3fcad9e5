"""From the caller's columns to a study, and the record of how to do the same for new rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import psutil

from ite_nets.data.encoding.cells import blank, find_name, key, option
from ite_nets.data.encoding.columns import (
    ColumnEncoder,
    Surprises,
    describe_surprises,
    learn_columns,
)
from ite_nets.data.encoding.design import ClusterCodes, read_propensity, read_weights
from ite_nets.data.encoding.frames import Inputs, as_list, has_names
from ite_nets.data.encoding.labels import Arms, Outcome, constant_outcome
from ite_nets.data.encoding.seen import SeenRows
from ite_nets.data.study import Study
from ite_nets.errors import InputError

__all__ = ["Arms", "ColumnEncoder", "Outcome", "Sample", "Schema", "SeenRows", "prepare"]

FEWEST_IN_AN_ARM = 5
"""Rows, or clusters: one for each of five folds."""
LEAST_BYTES_A_ROW = 200
"""Of memory, for a row's labels, folds and predictions. Its features may lie on disk."""


@dataclass(frozen=True)
class Schema:
    columns: ColumnEncoder
    arms: Arms
    outcome: Outcome

    def apply(
        self,
        X: Any,
        *,
        treatment: Any,
        outcome: Any,
        weights: Any = None,
        clusters: Any = None,
        propensity: Any = None,
        ids: Any = None,
    ) -> "Sample":
        """Encode any number of new rows, learning nothing from them."""
        inputs = Inputs(X, *self._namings)
        missing = self.columns.missing
        arm = self.arms.encode(blank(inputs.column(treatment, "treatment"), missing))
        y = self.outcome.encode(blank(inputs.column(outcome, "outcome"), missing))
        design = _design(inputs, self.arms, arm, weights, clusters, propensity)
        row_ids = inputs.optional(ids, "ids")
        frame = self.columns.select(inputs.frame if has_names(X) else X)
        x, surprises = self.columns.encode(frame)
        study = self._study(x, arm, y, design)
        return Sample(self, study, frame, describe_surprises(surprises), row_ids, surprises)

    @property
    def _namings(self) -> list[list[str]]:
        return [self.columns.inputs, self.columns.required]

    def _study(self, x: np.ndarray, arm: np.ndarray, y: np.ndarray, design: Mapping) -> Study:
        arms, classes = len(self.arms.labels), self.outcome.classes
        return Study(x, self.columns.numeric, self.columns.levels, arm, y, arms, classes, **design)

    def to_state(self) -> dict[str, Any]:
        labels = {"arms": asdict(self.arms), "outcome": asdict(self.outcome)}
        return {"columns": self.columns.to_state(), **labels}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        columns = ColumnEncoder.from_state(state["columns"])
        return cls(columns, Arms(**state["arms"]), Outcome(**state["outcome"]))


@dataclass(frozen=True)
class Sample:
    schema: Schema
    study: Study
    """Every input row, in order."""
    frame: pd.DataFrame
    """The features before encoding."""
    notes: list[str]
    ids: pd.Series | None = None
    surprises: Surprises = field(default_factory=Counter)
    """Of new rows: the cells that training did not prepare for."""
    origin: np.ndarray | None = None
    """With counts: (rows,) the ascending position in the input of the row that each one repeats."""

    @cached_property
    def seen(self) -> SeenRows:
        """The record of the trainable rows."""
        return SeenRows.of(self)


def prepare(
    X: Any,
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
    ids: Any = None,
    source: Schema | None = None,
) -> Sample:
    """Check and encode training rows. A string names a column of X, which is then no feature.

    With a `source`, a feature keeps the meaning that its name has there.
    """
    inputs = Inputs(X, *(source._namings if source else []))
    if not len(inputs.frame):
        raise InputError("The data has no rows.")
    _check_memory(len(inputs.frame))
    codes = [*(source.columns.missing if source else []), *map(key, as_list(missing))]
    codes = list(dict.fromkeys(codes))
    treatments = blank(inputs.column(treatment, "treatment"), codes)
    outcomes = blank(inputs.column(outcome, "outcome"), codes)
    names = list(dict.fromkeys([*inputs.frame.columns, treatments.name, outcomes.name]))
    declared = {declared_column(name, names) for name in as_list(categorical)}

    arms = Arms.learn(treatments, control, source.arms if source else None)
    in_classes = outcomes.name in declared
    meaning = Outcome.learn(
        outcomes, as_list(event), in_classes, source.outcome if source else None
    )
    arm, y = arms.encode(treatments), meaning.encode(outcomes)
    design = _design(inputs, arms, arm, weights, clusters, propensity)
    row_ids = inputs.optional(ids, "ids")
    trainable = (arm >= 0) & ~np.isnan(y) & (design["weights"] > 0)
    _check_arms(arms, arm, trainable, design["clusters"])
    if np.ptp(y[trainable]) == 0:
        raise constant_outcome(meaning.name, outcomes[trainable].iloc[:1].tolist())

    frame = inputs.features
    columns, x, notes = learn_columns(
        frame, trainable, declared, codes, source.columns if source else None
    )
    schema = Schema(columns, arms, meaning)
    notes = [*_describe_rows(arms, arm, y, trainable), meaning.describe(), *notes]
    if propensity is not None:
        means = zip(arms.labels, design["propensity"][trainable].mean(axis=0), strict=True)
        shares = ", ".join(f"{mean:.3g} for {label!r}" for label, mean in means)
        notes.append(f"Known propensities, on average: {shares}.")
    frame = frame.set_axis(columns.inputs, axis=1)
    return Sample(schema, schema._study(x, arm, y, design), frame, notes, row_ids)


def _check_memory(rows: int) -> None:
    most = psutil.virtual_memory().total // LEAST_BYTES_A_ROW
    if rows > most:
        raise InputError(
            f"{rows:,} rows exceed the {most:,} that this machine has the memory to train on. "
            "Train on a sample of the rows, then score the whole file."
        )


def declared_column(name: object, names: list[str]) -> str:
    """An array's columns may be given by position."""
    by_position = isinstance(name, int | np.integer) and f"x{name}" in names
    return find_name(f"x{name}" if by_position else str(name), names, "categorical")


def _design(
    inputs: Inputs, arms: Arms, arm: np.ndarray, weights: Any, clusters: Any, propensity: Any
) -> dict[str, Any]:
    design: dict[str, Any] = {"weights": np.ones(len(arm)), "clusters": None}
    if weights is not None:
        raw = read_weights(inputs.column(weights, "weights"), arm >= 0)
        design["weights"] = raw / raw.mean() if raw.any() else raw
    if clusters is not None:
        design["clusters"] = ClusterCodes()(inputs.column(clusters, "clusters"))
    if propensity is not None:
        design["propensity"] = read_propensity(propensity, inputs, arms, arm >= 0)
    return design


def _tally(arms: Arms, arm: np.ndarray) -> str:
    counts = np.bincount(arm, minlength=len(arms.labels))
    return ", ".join(f"{n:,} in {label!r}" for label, n in zip(arms.labels, counts, strict=True))


def _check_arms(
    arms: Arms, arm: np.ndarray, trainable: np.ndarray, clusters: np.ndarray | None
) -> None:
    count = len(arms.labels)
    units = {"rows with an outcome and a positive weight": arm[trainable]}
    if clusters is not None:
        units["clusters"] = pd.unique((clusters * count + arm)[trainable]) % count
    for unit, members in units.items():
        counts = np.bincount(members, minlength=count)
        if counts.min() < FEWEST_IN_AN_ARM:
            raise InputError(
                f"Arm {arms.labels[counts.argmin()]!r} of {arms.name!r} is too small: each arm "
                f"needs {FEWEST_IN_AN_ARM} {unit}, and there are {_tally(arms, members)}. Add "
                f"data, merge it with another arm, or leave it out with {option('missing')}."
            )


def _describe_rows(arms: Arms, arm: np.ndarray, y: np.ndarray, trainable: np.ndarray) -> list[str]:
    notes = [
        f"Treatment {arms.name!r}, with {arms.labels[0]!r} as the control. "
        f"Training rows: {_tally(arms, arm[trainable])}."
    ]
    assigned = arm >= 0
    if not assigned.all():
        notes.append(f"Scored but not trained on, with no treatment: {(~assigned).sum():,} rows.")
    for why, rows in (("no outcome", np.isnan(y)), ("zero weight", ~np.isnan(y) & ~trainable)):
        if (rows := rows & assigned).any():
            notes.append(f"Scored but not trained on, with {why}: {_tally(arms, arm[rows])}.")
    return notes
