"""From the caller's columns to a study, and the record of how to do the same for new rows."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import psutil

from ite_nets.data.encoding.cells import blank, find_name, label_key, option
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
    ClusterCodes,
    check_counted_outcomes,
    check_propensity,
    check_strata,
    read_counts,
    read_propensity,
    read_weights,
)
from ite_nets.data.encoding.fingerprints import Fingerprints
from ite_nets.data.encoding.fixed_effects import describe_factors, find_factors, with_fixed_effects
from ite_nets.data.encoding.frames import Inputs, as_list, has_names
from ite_nets.data.encoding.labels import Arms, Outcome, constant_outcome
from ite_nets.data.groups import join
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

    def apply(
        self,
        X: Any,
        *,
        treatment: Any,
        outcome: Any,
        weights: Any = None,
        clusters: Any = None,
        strata: Any = None,
        counts: Any = None,
        propensity: Any = None,
        ids: Any = None,
    ) -> "Sample":
        """Encode any number of new rows, learning nothing from them and repeating none."""
        inputs = Inputs(X, *self._namings)
        missing = self.columns.missing
        arm = self.arms.encode(blank(inputs.column(treatment, "treatment"), missing))
        y = self.outcome.encode(blank(inputs.column(outcome, "outcome"), missing))
        design = _design(inputs, self.arms, arm, weights, clusters, strata, propensity)
        if counts is not None:
            design["counts"] = read_counts(inputs.column(counts, "counts"))
        row_ids = inputs.optional(ids, "ids")
        frame = self.columns.select(inputs.frame if has_names(X) else X)
        x, unseen = self.columns.encode(frame)
        study = self._study(x, arm, y, design)
        return Sample(self, study, frame, describe_unseen(unseen), row_ids, unseen)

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
    notes: list[str]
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

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """The record of the trainable rows."""
        return Fingerprints.of(self)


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
    recode: Any = None,
    ids: Any = None,
    source: Schema | None = None,
    named: Collection[str] = (),
) -> Sample:
    """Check and encode training rows. A string names a column of X, which is then no feature.

    With a `source`, a feature keeps the meaning that its name has there. Features that the
    user has `named` one by one are never left out as identifiers.
    """
    namings = source._namings if source else []
    inputs = Inputs.without_features(treatment) if X is None else Inputs(X, *namings)
    if not len(inputs.frame):
        raise InputError("The data has no rows.")
    people = None if counts is None else _repeat_counted(inputs, counts, treatment, outcome)
    _check_memory(len(inputs.index))
    codes = [*(source.columns.missing if source else []), *map(label_key, as_list(missing))]
    codes = list(dict.fromkeys(codes))
    treatments = blank(inputs.column(treatment, "treatment"), codes)
    outcomes = blank(inputs.column(outcome, "outcome"), codes)
    names = list(dict.fromkeys([*inputs.frame.columns, treatments.name, outcomes.name]))
    declared = {declared_column(name, names) for name in as_list(categorical)}

    arms = Arms.learn(
        treatments, control, source.arms if source else None, treatments.name in declared
    )
    in_classes = outcomes.name in declared
    meaning = Outcome.learn(
        outcomes, as_list(event), in_classes, source.outcome if source else None, recode
    )
    arm, y = arms.encode(treatments), meaning.encode(outcomes)
    design = _design(inputs, arms, arm, weights, clusters, strata, propensity)
    row_ids = inputs.optional(ids, "ids")
    frame = inputs.features
    design_notes: list[str] = []
    if people is None:
        design["clusters"], design_notes = join_repeated_ids(design["clusters"], row_ids, frame)
    trainable = (arm >= 0) & ~np.isnan(y) & (design["weights"] > 0)
    if people is not None:
        trainable &= people > 0
    _check_arms(arms, arm, trainable, design["clusters"], design_notes)
    if np.ptp(y[trainable]) == 0:
        raise constant_outcome(meaning.name, outcomes[trainable].iloc[:1].tolist())

    inherited = source.columns if source else None
    columns, x, notes = learn_columns(frame, trainable, declared, codes, inherited, named)
    schema = Schema(columns, arms, meaning)
    study = schema._study(x, arm, y, design)
    study = study if people is None else study.standing_for(people)
    notes = [*_describe_rows(arms, study), meaning.describe(), *notes, *design_notes]
    frame = frame.set_axis(columns.inputs, axis=1)
    sample = Sample(schema, study, frame, notes, row_ids, origin=inputs.origin, outcomes=outcomes)
    return with_design(sample)


def with_design(sample: Sample) -> Sample:
    """With the clusters and fixed effects that the rows call for. Raises on a contradiction."""
    study, encoder, notes = sample.study, sample.schema.columns, list(sample.notes)
    if sample.origin is None and (duplicates := find_duplicates(study)) is not None:
        study = replace(study, clusters=join(study.clusters, duplicates))
        copies = len(study) - duplicates.max() - 1
        notes.append(f"{copies:,} rows are exact copies of others, and share their cluster.")
    check_strata(study)
    units = sample.origin if study.clusters is None else study.clusters
    check_features_vary_in_arm(study, encoder, sample.frame, units)
    check_propensity(study, sample.schema.arms)
    factors = find_factors(study, encoder)
    notes += describe_factors(study, factors)
    return replace(sample, study=with_fixed_effects(study, factors), notes=notes)


def _repeat_counted(inputs: Inputs, counts: Any, treatment: Any, outcome: Any) -> np.ndarray:
    """Make `inputs` a table of people, and say how many each of its rows stands for."""
    column = inputs.column(counts, "counts")
    treatments, outcomes = inputs.column(treatment, "treatment"), inputs.column(outcome, "outcome")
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


def declared_column(name: object, names: list[str]) -> str:
    """An array's columns may be given by position."""
    by_position = isinstance(name, int | np.integer) and f"x{name}" in names
    return find_name(f"x{name}" if by_position else str(name), names, "categorical")


def _design(
    inputs: Inputs,
    arms: Arms,
    arm: np.ndarray,
    weights: Any,
    clusters: Any,
    strata: Any,
    propensity: Any,
) -> dict[str, Any]:
    design: dict[str, Any] = {"weights": np.ones(len(arm)), "clusters": None}
    if weights is not None:
        raw = read_weights(inputs.column(weights, "weights"), arm >= 0)
        design["weights"] = raw / raw.mean() if raw.any() else raw
    if clusters is not None:
        design["clusters"] = ClusterCodes()(inputs.column(clusters, "clusters"))
    if strata is not None:
        design["strata"] = ClusterCodes()(inputs.column(strata, "strata"))
    if propensity is not None:
        design["propensity"] = read_propensity(propensity, inputs, arms, arm >= 0)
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
    cluster_notes: list[str],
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


def _describe_rows(arms: Arms, study: Study) -> list[str]:
    arm, y, trainable = study.arm, study.y, study.complete
    people = None if study.counts is None else study.counts[trainable]
    notes = [
        f"Treatment {arms.name!r}, with {arms.labels[0]!r} as the control. "
        f"Training rows: {_tally(arms, arm[trainable], people)}."
    ]
    assigned = arm >= 0
    if not assigned.all():
        notes.append(f"Scored but not trained on, with no treatment: {(~assigned).sum():,} rows.")
    for why, rows in (("no outcome", np.isnan(y)), ("zero weight", ~np.isnan(y) & ~trainable)):
        if (rows := rows & assigned).any():
            notes.append(f"Scored but not trained on, with {why}: {_tally(arms, arm[rows])}.")
    if study.propensity is not None:
        means = zip(arms.labels, study.propensity[trainable].mean(axis=0), strict=True)
        shares = ", ".join(f"{mean:.3g} for {label!r}" for label, mean in means)
        notes.append(f"Known propensities, on average: {shares}.")
    return notes
