"""Which of the original columns a model's effects come from, by Shapley values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ite_nets.analysis.analysis import Analysis
from ite_nets.data.encoding.frames import row_labels
from ite_nets.errors import InputError

BASELINE = "(baseline)"
MIN_REFERENCE_ROWS = 20
PREDICTIONS_FOR_IMPORTANCE = 20_000
IMPORTANCE_DRAWS = 6
MIN_ROWS, MAX_ROWS = 16, 200
CELLS_AT_ONCE = 4_000_000


def attributions(analysis: Analysis, X: Any, contrast: tuple[int, int], draws: int) -> pd.DataFrame:
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise InputError(f"draws must be a whole number from 1 up, not {draws!r}.")
    if not analysis.schema.columns.required:
        raise InputError("This model has no features to attribute its effect to.")
    x = analysis.schema.columns.encode_or_warn(X)
    parts, baseline = _shapley(analysis, x, _reference(analysis, x), [contrast], draws)
    values = np.column_stack([parts[..., 0], np.full(len(x), baseline[0])])
    return pd.DataFrame(values, row_labels(X), [*analysis.schema.columns.required, BASELINE])


def importances(
    analysis: Analysis, x: np.ndarray | None, contrasts: Sequence[tuple[int, int]]
) -> list[pd.Series]:
    """For each contrast, how far each column moves a row's effect on average, largest first."""
    names = analysis.schema.columns.required
    if not names:
        return [pd.Series(dtype=float, name="importance") for _ in contrasts]
    if x is None or len(x) < MIN_REFERENCE_ROWS:
        x = _reference(analysis, x)
    count = np.clip(
        PREDICTIONS_FOR_IMPORTANCE // IMPORTANCE_DRAWS // len(names), MIN_ROWS, MAX_ROWS
    )
    rows = np.random.default_rng(analysis.model.seed + 1).permutation(len(x))[:count]
    parts = _shapley(analysis, x[rows], x, contrasts, IMPORTANCE_DRAWS)[0]
    # Centring takes out the luck of the few reference rows.
    sizes = np.abs(parts - parts.mean(axis=0)).mean(axis=0)
    series = (pd.Series(size, names, name="importance") for size in sizes.T)
    return [each.sort_values(ascending=False, kind="stable") for each in series]


def _reference(analysis: Analysis, given: np.ndarray | None) -> np.ndarray:
    if described := analysis.described():
        return described.x
    if given is None or len(given) < MIN_REFERENCE_ROWS:
        raise InputError(
            "A saved model holds no features, so it compares the rows of X with each other. "
            f"Pass at least {MIN_REFERENCE_ROWS}."
        )
    return given


def _shapley(
    analysis: Analysis,
    x: np.ndarray,
    reference: np.ndarray,
    contrasts: Sequence[tuple[int, int]],
    draws: int,
) -> tuple[np.ndarray, np.ndarray]:
    arms, outputs = np.array(contrasts).T
    widths = [len(column.features) for column in analysis.schema.columns.columns]
    rng = np.random.default_rng(analysis.model.seed)
    background = reference[rng.choice(len(reference), draws, replace=draws > len(reference))]
    return shapley_values(
        lambda rows: analysis.model.expected_effects(rows)[:, arms, outputs],
        x,
        background,
        np.repeat(np.arange(len(widths)), widths),
        analysis.model.seed,
    )


def shapley_values(
    predict: Callable[[np.ndarray], np.ndarray],
    x: np.ndarray,
    background: np.ndarray,
    owner: np.ndarray,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """(rows, columns, k) parts, and the (k,) baseline, which add up exactly to `predict(x)`.

    `predict` gives (rows, k), and `owner` (features,) numbers the column behind each feature.
    Each background row turns into a row of `x` one column at a time, in an order of its own.
    Every other order is the last one reversed, which cancels much of the sampling error.
    """
    rng, columns = np.random.default_rng(seed), int(owner.max()) + 1
    starts, ends = predict(background), predict(x)
    parts = np.zeros((len(x), columns, starts.shape[1]))
    block = max(1, CELLS_AT_ONCE // (columns * x.shape[1]))
    place = np.arange(columns)
    for number, (row, start) in enumerate(zip(background, starts, strict=True)):
        place = columns - 1 - place if number % 2 else rng.permutation(columns)
        switched = place[owner] < np.arange(1, columns)[:, None]
        for first in range(0, len(x), block):
            rows = slice(first, first + block)
            path = np.empty((len(x[rows]), columns + 1, len(start)))
            path[:, 0], path[:, -1] = start, ends[rows]
            if columns > 1:
                mixed = np.where(switched, x[rows, None], row).reshape(-1, x.shape[1])
                path[:, 1:-1] = predict(mixed).reshape(len(path), columns - 1, -1)
            parts[rows] += np.diff(path, axis=1)[:, place]
    return parts / len(background), starts.mean(axis=0, dtype=np.float64)
