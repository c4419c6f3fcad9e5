"""The lines of `effects.csv`: one for each row, treated arm and class, nested in that order."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ite_nets.analysis.analysis import INTERVAL_LEVEL, Analysis
from ite_nets.analysis.policy import Policy, Predictions
from ite_nets.data.encoding.schema import Schema


@dataclass(frozen=True)
class NewRows:
    """Rows that are encoded already, as a file's chunk is once for all of a run's models."""

    frame: pd.DataFrame
    x: np.ndarray
    ids: pd.Series
    propensity: np.ndarray | None = None
    """(rows, arms) known ones, or NaN."""


def training_effects(analysis: Analysis, policy: Policy | None, block: slice) -> pd.DataFrame:
    """Of a `block` of the input rows."""
    held_out = analysis.held_out
    positions = range(len(analysis.row_bounds))[block]
    rows = block if analysis.origin is None else np.asarray(analysis.input_rows)[block]
    ids = pd.Series(positions, name="row") if analysis.ids is None else analysis.ids.iloc[block]
    lines = _lines(
        analysis,
        ids,
        outcomes=held_out.outcomes[rows],
        effects=held_out.effects[rows],
        bounds=analysis.row_bounds[block],
        propensity=analysis.nuisances.propensity[rows],
        outside=analysis.unsupported_rows[rows],
        out_of_fold=held_out.fold[rows] >= 0,
    )
    return with_arms(lines, analysis.schema, policy.training_arms[rows]) if policy else lines


def new_effects(analysis: Analysis, policy: Policy | None, rows: NewRows) -> pd.DataFrame:
    outcomes, effects = analysis.model.outcomes_and_effects(rows.x)
    propensity = fitted = analysis.propensity_model.predict(rows.x)
    if rows.propensity is not None:
        propensity = np.where(np.isnan(rows.propensity), fitted, rows.propensity)
    bounds = np.stack(analysis.bounds(rows.x, effects, INTERVAL_LEVEL), axis=1)[:, :, 1:]
    lines = _lines(
        analysis,
        rows.ids,
        outcomes=outcomes,
        effects=effects,
        bounds=bounds,
        propensity=propensity,
        outside=analysis.outside_support(rows.frame),
        out_of_fold=np.zeros(len(effects), bool),
    )
    if policy is None:
        return lines
    predictions = Predictions(analysis.possible_outcomes(outcomes), effects, fitted, lambda: bounds)
    payoffs = policy.adviser.payoffs(predictions, policy.utility_for(rows.frame))
    return with_arms(lines, analysis.schema, policy.choose(payoffs))


def with_arms(lines: pd.DataFrame, schema: Schema, arms: np.ndarray) -> pd.DataFrame:
    """With each row's recommended arm, of which -1 is none."""
    for_each_line = arms.repeat(len(lines) // max(len(arms), 1))
    return lines.assign(recommended_arm=_names([*schema.arms.labels, ""]).take(for_each_line))


def _lines(
    analysis: Analysis,
    ids: pd.Series,
    *,
    outcomes: np.ndarray,
    effects: np.ndarray,
    bounds: np.ndarray,
    propensity: np.ndarray,
    outside: np.ndarray,
    out_of_fold: np.ndarray,
) -> pd.DataFrame:
    schema = analysis.schema
    outcomes = analysis.possible_outcomes(outcomes)
    row, treated, output = np.indices(effects[:, 1:].shape).reshape(3, -1)
    unreachable = analysis.propensity_model.out_of_reach(propensity)
    columns = {"arm": _names(schema.arms.labels[1:]).take(treated)}
    if effects.shape[2] > 1:
        columns["class"] = _names(schema.outcome.labels).take(output)
    columns |= {
        "effect": effects[:, 1:].ravel(),
        "effect_low": bounds[:, 0].ravel(),
        "effect_high": bounds[:, 1].ravel(),
        "outcome_control": outcomes[row, 0, output],
        "outcome_treated": outcomes[:, 1:].ravel(),
        "propensity": propensity[row, treated + 1],
        "poor_overlap": unreachable[row, 0] | unreachable[row, treated + 1] | outside[row],
        "out_of_fold": out_of_fold[row],
    }
    lines = pd.DataFrame(columns)
    is_taken = ids.name in (*columns, "model", "recommended_arm")
    ids = ids.str.strip() if isinstance(ids.dtype, pd.StringDtype) else ids
    lines.insert(0, f"{ids.name}_id" if is_taken else ids.name, ids.array.take(row))
    return lines


def _names(labels: list) -> pd.Index:
    return pd.Index([str(label) for label in labels])
