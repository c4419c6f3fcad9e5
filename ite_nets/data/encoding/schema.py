"""From the caller's columns to a study, and the record of how to do the same for new rows."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import psutil

from ite_nets.data.encoding.cells import Note, blank, find_name, label_key, option
from ite_nets.data.encoding.columns import (
    ColumnEncoder,
    UnseenValues,
    describe_unseen,
    learn_columns,
)
from ite_nets.data.encoding.dependence import (
    check_features_vary_in_arm,
    find_duplicates,
    join_repeated_ids,
)
from ite_nets.data.encoding.design import (
    check_counted_outcomes,
    check_propensity,
    check_strata,
    read_counts,
    read_design,
    read_propensity,
)
from ite_nets.data.encoding.fixed_effects import describe_factors, find_factors, with_fixed_effects
from ite_nets.data.encoding.frames import Inputs, as_list, has_names
from ite_nets.data.encoding.labels import Arms, Outcome, constant_outcome
from ite_nets.data.groups import join
from ite_nets.data.roles import all_keywords
from ite_nets.data.study import Study, repeat_rows
from ite_nets.errors import InputError

MIN_IN_AN_ARM = 5
"""Rows, or clusters: one for each of five folds."""
MAX_LISTED_ARMS = 20
MIN_BYTES_A_ROW = 200
"""Of memory, for a row's labels, folds and predictions. Its features may lie on disk."""


@dataclass(frozen=True)
class Schema:
    columns: ColumnEncoder
    arms: Arms
    outcome: Outcome
    estimand: str = "arms"

    def apply(self, X: Any, **roles: Any) -> "Sample":
        """Encode any number of new rows, learning nothing from them and repeating none."""
        given = all_keywords(roles)
        inputs = Inputs(X, *self._namings)
        treatments, outcomes = _observations(inputs, given, self.columns.missing)
        arm = self.arms.encode(treatments)
        y = self.outcome.encode(outcomes)
        design = _design(inputs, given, self.arms, arm)
        if given["counts"] is not None:
            design["counts"] = read_counts(inputs.column(given["counts"], "counts"))
        ids = inputs.optional(given["ids"], "ids")
        frame = self.columns.select(inputs.frame if has_names(X) else X)
        x, unseen = self.columns.encode(frame)
        study = self._study(x, arm, y, design)
        return Sample(self, study, frame, describe_unseen(unseen), ids, unseen)

    @property
    def _namings(self) -> list[list[str]]:
        return [self.columns.inputs, self.columns.required]

    def _study(self, x: np.ndarray, arm: np.ndarray, y: np.ndarray, design: Mapping) -> Study:
        arms, classes = len(self.arms.labels), self.outcome.classes
        kinds = self.columns.numeric, self.columns.levels
        return Study(x, *kinds, arm, y, arms, classes, **design, estimand=self.estimand)

    def to_state(self) -> dict[str, Any]:
        labels = {"arms": asdict(self.arms), "outcome": asdict(self.outcome)}
        return {"columns": self.columns.to_state(), **labels, "estimand": self.estimand}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        columns = ColumnEncoder.from_state(state["columns"])
        arms, outcome = Arms(**state["arms"]), Outcome(**state["outcome"])
        return cls(columns, arms, outcome, state["estimand"])


@dataclass(frozen=True)
class Sample:
    schema: Schema
    study: Study
    """Every input row, in order."""
    frame: pd.DataFrame
    """The features before encoding."""
    notes: list[Note]
    ids: pd.Series | None = None
    unseen: UnseenValues = field(default_factory=Counter)
    """Of new rows: the cells that training did not prepare for."""
    origin: np.ndarray | None = None
    """With counts: (rows,) the ascending position in the input of the row that each one repeats."""
    outcomes: pd.Series | None = None
    """Before encoding."""

    @cached_property
    def shared_fits(self) -> dict[tuple[str, int], Any]:
        """By name and seed, what has been fitted to these rows that serves any model."""
        return {}


def prepare(
    X: Any, *, source: Schema | None = None, named: Collection[str] = (), **keywords: Any
) -> Sample:
    """Check and encode training rows. The `keywords` are those of `ite_nets.data.roles`.

    A role that is a string names a column of X, which is then no feature. With a `source`, a
    feature keeps the meaning that its name has there. Features that the user has `named` one by
    one are never left out as identifiers.
    """
    given = all_keywords(keywords)
    inputs = Inputs.for_training(X, given["treatment"], *(source._namings if source else []))
    people = None if given["counts"] is None else _repeat_counted(inputs, given)
    _check_memory(len(inputs.index))

    # The treatment and the outcome.
    missing = missing_keys(given["missing"], source)
    treatments, outcomes = _observations(inputs, given, missing)
    names = [*inputs.frame.columns, treatments.name, outcomes.name]
    categorical = categorical_columns(given["categorical"], names)
    arms, outcome = _learn_labels(treatments, outcomes, given, categorical, source)
    arm = arms.encode(treatments)
    y = outcome.encode(outcomes)

    # The design, and the rows that can be trained on.
    design = _design(inputs, given, arms, arm)
    ids = inputs.optional(given["ids"], "ids")
    frame = inputs.features
    trainable = (arm >= 0) & ~np.isnan(y) & (design["weights"] > 0)
    cluster_notes: list[Note] = []
    if people is None:
        design["clusters"], cluster_notes = join_repeated_ids(design["clusters"], ids, frame)
    else:
        trainable &= people > 0
    _check_arms(arms, arm, trainable, design["clusters"], cluster_notes)
    check_outcome_varies(outcomes, y, trainable)

    # The features.
    inherited = source.columns if source else None
    columns, x, notes = learn_columns(frame, trainable, categorical, missing, inherited, named)
    frame = frame.set_axis(columns.inputs, axis=1)

    schema = Schema(columns, arms, outcome)
    study = schema._study(x, arm, y, design)
    if people is not None:
        study = study.standing_for(people)
    notes = [*_describe_rows(arms, study), Note(outcome.describe()), *notes, *cluster_notes]
    sample = Sample(schema, study, frame, notes, ids, origin=inputs.origin, outcomes=outcomes)
    return with_design(sample)


def with_design(sample: Sample) -> Sample:
    """With the clusters and fixed effects that the rows call for. Raises on a contradiction."""
    study, encoder = sample.study, sample.schema.columns
    notes = list(sample.notes)
    if sample.origin is None and (duplicates := find_duplicates(study)) is not None:
        study = replace(study, clusters=join(study.clusters, duplicates))
        copies = len(study) - duplicates.max() - 1
        notes.append(Note(f"{copies:,} rows are exact copies of others, and share their cluster."))
    check_strata(study)
    units = sample.origin if study.clusters is None else study.clusters
    check_features_vary_in_arm(study, encoder, sample.frame, units)
    check_propensity(study, sample.schema.arms)
    factors = find_factors(study, encoder)
    notes += describe_factors(study, factors)
    return replace(sample, study=with_fixed_effects(study, factors), notes=notes)


def _repeat_counted(inputs: Inputs, given: Mapping[str, Any]) -> np.ndarray:
    """Make `inputs` a table of people, and say how many each of its rows stands for."""
    column = inputs.column(given["counts"], "counts")
    treatments, outcomes = _observations(inputs, given, missing=[])
    check_counted_outcomes(column, outcomes, pd.concat([inputs.features, treatments], axis=1))
    inputs.origin, people = repeat_rows(read_counts(column))
    return people


def _check_memory(rows: int) -> None:
    most = psutil.virtual_memory().total // MIN_BYTES_A_ROW
    if rows > most:
        raise InputError(
            f"{rows:,} rows exceed the {most:,} that this machine has the memory to train on. "
            "Train on a sample of the rows, then score the whole file."
        )


def missing_keys(codes: Any, source: Schema | None = None) -> list[str]:
    """Of the user's codes for a missing value, after those that the `source` knows."""
    inherited = source.columns.missing if source else []
    return list(dict.fromkeys([*inherited, *map(label_key, as_list(codes))]))


def categorical_columns(given: Any, names: list[str]) -> set[str]:
    """An array's columns may be given by position."""
    names = list(dict.fromkeys(names))
    found = set()
    for name in as_list(given):
        by_position = isinstance(name, int | np.integer) and f"x{name}" in names
        found.add(find_name(f"x{name}" if by_position else str(name), names, "categorical"))
    return found


def check_outcome_varies(cells: pd.Series, y: np.ndarray, trainable: np.ndarray) -> None:
    if np.ptp(y[trainable]) == 0:
        raise constant_outcome(cells.name, cells[trainable].iloc[:1].tolist())


def _observations(
    inputs: Inputs, given: Mapping[str, Any], missing: list[str]
) -> tuple[pd.Series, pd.Series]:
    treatments = inputs.column(given["treatment"], "treatment")
    outcomes = inputs.column(given["outcome"], "outcome")
    return blank(treatments, missing), blank(outcomes, missing)


def _learn_labels(
    treatments: pd.Series,
    outcomes: pd.Series,
    given: Mapping[str, Any],
    categorical: Collection[str],
    source: Schema | None,
) -> tuple[Arms, Outcome]:
    known_arms = source.arms if source else None
    arms = Arms.learn(treatments, given["control"], known_arms, treatments.name in categorical)
    known_outcome = source.outcome if source else None
    events = as_list(given["event"])
    in_classes = outcomes.name in categorical
    return arms, Outcome.learn(outcomes, events, in_classes, known_outcome, given["recode"])


def _design(
    inputs: Inputs, given: Mapping[str, Any], arms: Arms, arm: np.ndarray
) -> dict[str, Any]:
    design = read_design(inputs, given, arm >= 0)
    if given["propensity"] is not None:
        design["propensity"] = read_propensity(given["propensity"], inputs, arms, arm >= 0)
    return design


def _tally(arms: Arms, arm: np.ndarray, people: np.ndarray | None = None) -> str:
    counts = np.bincount(arm, people, minlength=len(arms.labels))
    if len(counts) > MAX_LISTED_ARMS:
        return f"{counts.min():,.0f} to {counts.max():,.0f} in each of {len(counts)} arms"
    return ", ".join(f"{n:,.0f} in {label!r}" for label, n in zip(arms.labels, counts, strict=True))


def _check_arms(
    arms: Arms,
    arm: np.ndarray,
    trainable: np.ndarray,
    clusters: np.ndarray | None,
    cluster_notes: list[Note],
) -> None:
    count = len(arms.labels)
    units = {"rows with an outcome and a positive weight": arm[trainable]}
    if clusters is not None:
        units["clusters"] = pd.unique((clusters * count + arm)[trainable]) % count
    for unit, members in units.items():
        counts = np.bincount(members, minlength=count)
        if counts.min() < MIN_IN_AN_ARM:
            problem = (
                f"Arm {arms.labels[counts.argmin()]!r} of {arms.name!r} is too small: each arm "
                f"needs {MIN_IN_AN_ARM} {unit}, and there are {_tally(arms, members)}. Add "
                f"data, merge it with another arm, or leave it out with {option('missing')}."
            )
            raise InputError(" ".join([*cluster_notes, problem]))


def _describe_rows(arms: Arms, study: Study) -> list[Note]:
    arm, trainable = study.arm, study.complete
    no_outcome = np.isnan(study.y)
    people = None if study.counts is None else study.counts[trainable]
    notes = [
        f"Treatment {arms.name!r}, with {arms.labels[0]!r} as the control. "
        f"Training rows: {_tally(arms, arm[trainable], people)}."
    ]
    assigned = arm >= 0
    if not assigned.all():
        notes.append(f"Scored but not trained on, with no treatment: {(~assigned).sum():,} rows.")
    for why, rows in (("no outcome", no_outcome), ("zero weight", ~no_outcome & ~trainable)):
        if (rows := rows & assigned).any():
            notes.append(f"Scored but not trained on, with {why}: {_tally(arms, arm[rows])}.")
    if study.propensity is not None:
        means = zip(arms.labels, study.propensity[trainable].mean(axis=0), strict=True)
        shares = ", ".join(f"{mean:.3g} for {label!r}" for label, mean in means)
        notes.append(f"Known propensities, on average: {shares}.")
    return [Note(line) for line in notes]
