"""Which of the original columns a model's effects come from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ite_nets.errors import InputError
from ite_nets.estimators.base import Estimator, row_labels
from ite_nets.inference.attribution import shapley_values

BASELINE = "(baseline)"
FEWEST_REFERENCE_ROWS = 20
PREDICTIONS_FOR_IMPORTANCE = 20_000
IMPORTANCE_DRAWS = 6
FEWEST_ROWS, MOST_ROWS = 16, 200


def attributions(model: Estimator, X: Any, contrast: tuple[int, int], draws: int) -> pd.DataFrame:
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise InputError(f"draws must be a whole number from 1 up, not {draws!r}.")
    if not model.schema_.columns.required:
        raise InputError("This model has no features to attribute its effect to.")
    x = model.encode(X)
    parts, baseline = _shapley(model, x, _reference(model, x), [contrast], draws)
    values = np.column_stack([parts[..., 0], np.full(len(x), baseline[0])])
    return pd.DataFrame(values, row_labels(X), [*model.schema_.columns.required, BASELINE])


def importances(
    model: Estimator, x: np.ndarray | None, contrasts: Sequence[tuple[int, int]]
) -> list[pd.Series]:
    """For each contrast, how far each column moves a row's effect on average, largest first."""
    names = model.schema_.columns.required
    if not names:
        return [pd.Series(dtype=float, name="importance") for _ in contrasts]
    if x is None or len(x) < FEWEST_REFERENCE_ROWS:
        x = _reference(model, x)
    count = np.clip(
        PREDICTIONS_FOR_IMPORTANCE // IMPORTANCE_DRAWS // len(names), FEWEST_ROWS, MOST_ROWS
    )
    rows = np.random.default_rng(model.seed + 1).permutation(len(x))[:count]
    parts = _shapley(model, x[rows], x, contrasts, IMPORTANCE_DRAWS)[0]
    # Centring takes out the luck of the few reference rows.
    sizes = np.abs(parts - parts.mean(axis=0)).mean(axis=0)
    series = (pd.Series(size, names, name="importance") for size in sizes.T)
    return [each.sort_values(ascending=False, kind="stable") for each in series]


def _reference(model: Estimator, given: np.ndarray | None) -> np.ndarray:
    if described := model.records_.described():
        return described.x
    if given is None or len(given) < FEWEST_REFERENCE_ROWS:
        raise InputError(
            "A saved model holds no features, so it compares the rows of X with each other. "
            f"Pass at least {FEWEST_REFERENCE_ROWS}."
        )
    return given


def _shapley(
    model: Estimator,
    x: np.ndarray,
    reference: np.ndarray,
    contrasts: Sequence[tuple[int, int]],
    draws: int,
) -> tuple[np.ndarray, np.ndarray]:
    arms, outputs = np.array(contrasts).T
    widths = [len(column.features) for column in model.schema_.columns.columns]
    rng = np.random.default_rng(model.seed)
    background = reference[rng.choice(len(reference), draws, replace=draws > len(reference))]
    return shapley_values(
        lambda rows: model.expected_effects(rows)[:, arms, outputs],
        x,
        background,
        np.repeat(np.arange(len(widths)), widths),
        model.seed,
    )
