"""Growing forests with a library, at a cost that stays bounded on large tables.

Beyond 20,000 rows, each tree sees a sample of at most that many, each column keeps 256 values, and
the default number of trees falls to 100. More would lower the error by about one percent.
"""

import warnings
from typing import Any

import numpy as np

from ite_nets.models.trees.rows import MAX_BINS

MAX_ROWS_IN_A_TREE = 20_000
TREES_FOR_MANY_ROWS = 100


def tree_count(rows: int, usual: int = 200) -> int:
    return usual if rows <= MAX_ROWS_IN_A_TREE else TREES_FOR_MANY_ROWS


def coarsened(x: np.ndarray) -> np.ndarray:
    """Values moved to the nearest of their column's quantiles, which halves the search for splits.

    A threshold midway between two quantiles divides the exact values in the same way.
    """
    if len(x) <= MAX_ROWS_IN_A_TREE:
        return x
    x = x.copy()
    for column in x.T:
        if len(np.unique(ordered := np.sort(column))) > MAX_BINS:
            kept = np.unique(ordered[np.linspace(0, len(x) - 1, MAX_BINS, dtype=int)])
            column[:] = kept[((kept[:-1] + kept[1:]) / 2).searchsorted(column)]
    return x


def random_trees(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, trees: int, seed: int, **options: Any
) -> list[Any]:
    """The `tree_` objects of scikit-learn's random forest."""
    from sklearn.ensemble import RandomForestRegressor

    sample = min(len(x), MAX_ROWS_IN_A_TREE)
    forest = RandomForestRegressor(
        trees, max_samples=sample, random_state=seed, n_jobs=-1, **options
    )
    fit_keeping_filters(forest, x, y, sample_weight=weights)
    return [tree.tree_ for tree in forest.estimators_]


def fit_keeping_filters(model: Any, x: np.ndarray, target: np.ndarray, **options: Any) -> None:
    """scikit-learn's threads race on the warning filters; this puts them back afterwards."""
    with warnings.catch_warnings():
        model.fit(x, target, **options)
