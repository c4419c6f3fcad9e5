"""Finding columns whose weighted sum, product or ratio is a given target."""

from collections.abc import Mapping

import numpy as np

MOST_ROWS = 3000
MOST_COLUMNS = 300
EXACT = 0.01
"""The residual, in standard deviations of the target, that rounding can explain."""


def find_identity(columns: Mapping[str, np.ndarray], target: np.ndarray) -> list[str]:
    """The columns of one identity, or none. They may have gaps."""
    if not columns:
        return []
    rows = np.random.default_rng(0).permutation(len(target))[:MOST_ROWS]
    names = np.array(list(columns))
    x, y = np.stack([values[rows] for values in columns.values()], axis=1), target[rows]
    terms = _terms(x, y)
    if not len(terms) and len(np.unique(y[y > 0])) > 20:
        x = x[y > 0]
        terms = _terms(np.log(np.where(x > 0, x, np.nan)), np.log(y[y > 0]))
    return names[terms].tolist()


def _terms(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    nothing = np.empty(0, dtype=np.int64)
    if np.ptp(y) == 0:
        return nothing
    gaps = np.isnan(x)
    x = np.where(gaps, 0, x - np.nansum(x, axis=0) / (~gaps).sum(axis=0).clip(min=1))
    x, y = x / np.where((spread := x.std(axis=0)) > 0, spread, np.inf), (y - y.mean()) / y.std()
    terms = np.sort(np.argsort(-abs(y @ x))[: min(MOST_COLUMNS, len(y) // 3)])
    rows = np.ones(len(y), dtype=bool)
    slopes, residuals = _fit(x[:, terms], y, rows)
    # Gaps spoil the fit in their rows, so narrow down the terms and leave those rows out.
    for cut in (0.2, 0.05, EXACT):
        if residuals[rows].std() > 0.8 or not len(terms):
            return nothing
        rows = ~gaps[:, terms[abs(slopes) > cut * abs(slopes).max()]].any(axis=1)
        if rows.sum() < max(20, 2 * len(terms)):
            return nothing
        slopes, residuals = _fit(x[:, terms], y, rows)
    exact = residuals[rows].std() < EXACT * y[rows].std()
    return terms[abs(slopes) > EXACT] if exact else nothing


def _fit(x: np.ndarray, y: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y = x - x[rows].mean(axis=0), y - y[rows].mean()
    used = x[rows]
    slopes = np.linalg.solve(used.T @ used + 1e-7 * len(used) * np.eye(x.shape[1]), y[rows] @ used)
    return slopes, y - x @ slopes
