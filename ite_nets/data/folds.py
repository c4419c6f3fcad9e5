"""Folds that keep clusters whole and spread each arm evenly."""

import numpy as np

from ite_nets.data.study import Study


def assign_folds(study: Study, folds: int, seed: int) -> np.ndarray:
    """(rows,) fold numbers. Outcomes play no part, so that none can leak through the split."""
    rng = np.random.default_rng(seed)
    if study.clusters is None and study.counts is not None:
        # The repeats of a large count are all alike, and dealing them at random only adds noise.
        return (np.arange(len(study)) + seed) % folds
    if study.clusters is None:
        return _deal(study.arm, folds, rng)
    cluster = np.unique(study.clusters, return_inverse=True)[1]
    # A cluster counts under the rarest arm in it, so that every training set gets that arm.
    rarity = np.bincount(study.arm + 1)[study.arm + 1].argsort(kind="stable")[::-1]
    rarest_arm = np.empty(cluster.max() + 1, dtype=np.int64)
    rarest_arm[cluster[rarity]] = study.arm[rarity]
    return _deal(rarest_arm, folds, rng)[cluster]


def _deal(strata: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    shuffled = rng.permutation(len(strata))
    order = shuffled[strata[shuffled].argsort(kind="stable")]
    fold = np.empty(len(strata), dtype=np.int64)
    fold[order] = np.arange(len(strata)) % folds
    return fold
