"""Groups of rows that share a level: strata, clusters and the levels of a category.

`groups` is always (rows,) codes from zero.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

MAX_SMALL_GROUP = 20
"""In independent units. Beyond this, a group's fitted level takes little of their noise."""
ALWAYS_SMALL_GROUP = 4
MIN_SMALL_SHARE = 0.05
ENOUGH_UNITS = 30
MIN_UNITS = 10
MAX_UNIT_SHARE = 0.2
UNINFORMATIVE_WEIGHT = 1e-3
"""Of a row whose group has a single arm. With zero, it would have no held-out prediction."""


def renumber(values: np.ndarray) -> np.ndarray:
    return pd.factorize(values, use_na_sentinel=False)[0].astype(np.int64)


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A group for each combination that occurs."""
    return renumber(first * (second.max() + 1) + second)


def row_hashes(x: np.ndarray) -> np.ndarray:
    """(rows,) uint64, equal for equal rows of float32 features."""
    multipliers = np.random.default_rng(0).integers(2**63, size=x.shape[1], dtype=np.uint64)
    return np.ascontiguousarray(x).view(np.uint32) @ (2 * multipliers + 1)


def pairs(groups: np.ndarray) -> float:
    """How many pairs of rows share a group."""
    sizes = np.bincount(groups).astype(float)
    return float(sizes @ (sizes - 1) / 2)


def count_within(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(groups,) how many different `values`, which are codes, each group holds."""
    width = values.max() + 1
    return np.bincount(pd.unique(groups * width + values) // width)


def is_constant_within(groups: np.ndarray, values: np.ndarray) -> bool:
    example = np.empty(groups.max() + 1, values.dtype)
    example[groups] = values
    return bool((example[groups] == values).all())


def group_means(groups: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(groups,) zero for a group without weight."""
    return np.bincount(groups, weights * values) / np.bincount(groups, weights).clip(1e-300)


def arm_totals(groups: np.ndarray, arm: np.ndarray, weights: np.ndarray, arms: int) -> np.ndarray:
    """(groups, arms) summed weights. Rows without a treatment do not count."""
    cells = np.bincount(groups * (arms + 1) + arm + 1, weights, (groups.max() + 1) * (arms + 1))
    return cells.reshape(-1, arms + 1)[:, 1:]


def join(clusters: np.ndarray | None, groups: np.ndarray) -> np.ndarray | None:
    """The finest clusters that split no cluster and no group.

    Where the two cut across each other, nearly all rows would join, and `clusters` are kept.
    """
    joined = groups
    if clusters is not None:
        offset = clusters.max() + 1
        nodes = offset + groups.max() + 1
        links = np.ones(len(groups), bool), (clusters, offset + groups)
        graph = sparse.coo_array(links, shape=(nodes, nodes))
        joined = connected_components(graph, directed=False)[1][clusters]
    joined = renumber(joined)
    sizes = np.bincount(joined)
    too_coarse = len(sizes) < MIN_UNITS or sizes.max() > MAX_UNIT_SHARE * len(joined)
    return clusters if too_coarse else joined


def join_small_groups(clusters: np.ndarray | None, groups: np.ndarray) -> np.ndarray | None:
    """Clusters that keep each small group whole, such as a matched pair.

    Once its level is taken out, a small group's residuals are far from independent.
    """
    units = np.arange(len(groups)) if clusters is None else clusters
    sizes = count_within(groups, units)
    limit = np.clip(len(pd.unique(units)) / ENOUGH_UNITS, ALWAYS_SMALL_GROUP, MAX_SMALL_GROUP)
    small = ((sizes > 1) & (sizes <= limit))[groups]
    if small.mean() < MIN_SMALL_SHARE:
        return clusters
    return join(clusters, np.where(small, groups, len(sizes) + np.arange(len(groups))))


def balancing_weights(
    groups: np.ndarray, arm: np.ndarray, weights: np.ndarray, arms: int
) -> np.ndarray:
    """(rows,) factors that give every group the same shares of the arms that it has.

    They are generalised overlap weights (Li and Li 2019), relative to the arms' overall shares, so
    a group that has those shares already keeps a weight of one.
    """
    totals = arm_totals(groups, arm, weights, arms)
    overall = totals.sum(axis=0) / totals.sum()
    present = totals > 0
    inverse = np.zeros_like(totals)
    np.divide(overall * totals.sum(axis=1, keepdims=True), totals, out=inverse, where=present)
    tilt = (present @ overall) / (inverse @ overall).clip(1e-300)
    tilt[present.sum(axis=1) < 2] = 0
    return np.maximum(tilt[groups] * inverse[groups, arm], UNINFORMATIVE_WEIGHT)
