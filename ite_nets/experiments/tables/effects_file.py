"""The lines of `effects.csv`."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ite_nets.data.encoding.schema import Schema
from ite_nets.data.tables.reading import BLOCK_ROWS
from ite_nets.inference.overlap import out_of_reach

INTERVAL_LEVEL = 0.9
MAX_LINES_AT_ONCE = 500_000


@dataclass(frozen=True)
class Scored:
    """One model's values for some rows."""

    outcomes: np.ndarray
    effects: np.ndarray
    bounds: tuple[np.ndarray, np.ndarray]
    """All (rows, arms, outputs)."""
    out_of_fold: np.ndarray
    outside_support: np.ndarray
    """Both (rows,) bool."""
    recommended: np.ndarray | None = None
    """(rows,) arms, if a policy was asked for; -1 if none was possible."""


def rows_at_once(schema: Schema, models: int) -> int:
    """With many arms, each row has many lines."""
    outputs = schema.outcome.classes if schema.outcome.classes > 2 else 1
    lines = models * (len(schema.arms.labels) - 1) * outputs
    return int(np.clip(MAX_LINES_AT_ONCE // lines, 1, BLOCK_ROWS))


def effect_lines(
    ids: pd.Series,
    schema: Schema,
    models: Mapping[str, Scored],
    propensity: np.ndarray,
    shares: np.ndarray,
    *,
    name_models: bool,
) -> pd.DataFrame:
    """A line for each row, model, treated arm and class, nested in that order."""
    outcomes = np.stack([scored.outcomes for scored in models.values()], axis=1)
    effects = np.stack([scored.effects for scored in models.values()], axis=1)[:, :, 1:]
    held_out = np.stack([scored.out_of_fold for scored in models.values()], axis=1)
    low, high = np.stack([scored.bounds for scored in models.values()], axis=2)[:, :, :, 1:]
    row, model, treated, output = np.indices(effects.shape).reshape(4, -1)
    outside = np.stack([scored.outside_support for scored in models.values()], axis=1)
    unreachable = out_of_reach(propensity, shares)
    lines = {
        "model": pd.Index(list(models)).take(model) if name_models else None,
        "arm": _names(schema.arms.labels[1:]).take(treated),
        "class": _names(schema.outcome.labels).take(output) if effects.shape[3] > 1 else None,
        "effect": effects.ravel(),
        "effect_low": low.ravel(),
        "effect_high": high.ravel(),
        "outcome_control": outcomes[row, model, 0, output],
        "outcome_treated": outcomes[:, :, 1:].ravel(),
        "propensity": propensity[row, treated + 1],
        "poor_overlap": unreachable[row, 0] | unreachable[row, treated + 1] | outside[row, model],
        "out_of_fold": held_out[row, model],
    }
    if chosen := [each.recommended for each in models.values() if each.recommended is not None]:
        names = _names([*schema.arms.labels, ""])
        lines["recommended_arm"] = names.take(np.stack(chosen, axis=1)[row, model])
    frame = pd.DataFrame({name: values for name, values in lines.items() if values is not None})
    frame.insert(0, f"{ids.name}_id" if ids.name in frame else ids.name, ids.array.take(row))
    return frame


def _names(labels: list) -> pd.Index:
    return pd.Index([str(label) for label in labels])
