"""From the caller's columns to a study whose arms are rising levels of a dose."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import blank, label_key, refuse
from ite_nets.data.encoding.columns import ColumnEncoder, learn_columns
from ite_nets.data.encoding.design import ClusterCodes, read_weights
from ite_nets.data.encoding.frames import Inputs, as_list
from ite_nets.data.encoding.labels import Outcome, constant_outcome
from ite_nets.data.encoding.schema import declared_column
from ite_nets.data.encoding.spelling import quantities, style_of, unit_of
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.estimators.trees.rows import cut_points

MOST_LEVELS = 32


@dataclass(frozen=True)
class DoseSample:
    study: Study
    """Only the rows with a dose, an outcome and some weight."""
    columns: ColumnEncoder
    outcome: Outcome
    triggers: list[Any]
    """The least dose in each level but the first."""


def prepare_doses(
    X: Any,
    dose: Any,
    outcome: Any,
    weights: Any,
    clusters: Any,
    event: Any,
    categorical: Any,
    missing: Any,
    recode: Any = None,
) -> DoseSample:
    inputs, codes = Inputs(X), [label_key(code) for code in as_list(missing)]
    if not len(inputs.frame):
        raise InputError("The data has no rows.")
    given = inputs.column(dose, "dose")
    if given.equals(inputs.frame.get(given.name)):
        inputs.column(given.name, "dose")  # As in dose=frame.dose, which is then no feature.
    amounts, labels = _read_dose(blank(given, codes))
    outcomes = blank(inputs.column(outcome, "outcome"), codes)
    meaning = Outcome.learn(outcomes, as_list(event), False, None, recode)
    if meaning.classes > 2:
        raise InputError(f"The outcome {meaning.name!r} has several classes. Set event= to some.")
    y, masses = meaning.encode(outcomes), np.ones(len(amounts))
    if weights is not None:
        masses = read_weights(inputs.column(weights, "weights"), ~np.isnan(amounts))
    usable = ~np.isnan(amounts) & ~np.isnan(y) & (masses > 0)
    amounts, y, masses = amounts[usable], y[usable], masses[usable]
    if not usable.any() or np.ptp(amounts) == 0:
        raise InputError(f"The dose {given.name!r} needs two or more values with an outcome.")
    if np.ptp(y) == 0:
        raise constant_outcome(meaning.name, outcomes[usable].iloc[:1].tolist())
    groups = None
    if clusters is not None:
        groups = ClusterCodes()(inputs.column(clusters, "clusters"))[usable]

    declared = {declared_column(name, list(inputs.frame.columns)) for name in as_list(categorical)}
    columns, x, _ = learn_columns(inputs.features, usable, declared, codes, None)
    level = cut_points(amounts, MOST_LEVELS).searchsorted(amounts)
    least = pd.Series(amounts).groupby(level).min().tolist()
    study = Study(
        x[usable],
        columns.numeric,
        columns.levels,
        level,
        y,
        arms=len(least),
        classes=meaning.classes,
        weights=masses / masses.mean(),
        clusters=groups,
    )
    triggers = [labels[int(rank)] for rank in least[1:]] if labels else least[1:]
    return DoseSample(study, columns, meaning, triggers)


def _read_dose(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Amounts with NaN gaps; for an ordered categorical, ranks and the labels they index."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        labels = column.cat.categories
        labels = labels if labels.dtype.kind in "iuf" else labels.astype(str)
        return np.where(column.isna(), np.nan, column.cat.codes), labels.tolist()
    amounts, unreadable = quantities(column, "number", style_of(column, "number"), unit_of(column))
    mend = "A dose must be a finite number, or a level of an ordered pandas Categorical."
    refuse(column, unreadable | np.isinf(amounts), mend)
    return amounts, []
