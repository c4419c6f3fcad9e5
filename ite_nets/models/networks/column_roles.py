"""SCRNet's sorting of columns, by what they predict.

Columns are admitted one at a time, each tested given those before it. Tests of one column alone
would take an instrument for a confounder, as it depends on the outcome within an arm. Tests given
all other columns would drop both copies of a confounder that is recorded twice.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import chi2, rankdata

from ite_nets.data.study import Study

MAX_VALUES = 20_000_000
"""In the expanded columns. Rows beyond that are skipped."""
CURVES = 3
NEGLIGIBLE = 1e-6
"""A direction with less than this share of its squared length left is already accounted for."""


class ColumnRoles(NamedTuple):
    """(features,) bool. Instruments and irrelevant columns are in neither."""

    confounders: np.ndarray
    adjusters: np.ndarray


def column_roles(study: Study, rows: np.ndarray, significance: float) -> ColumnRoles:
    """A column that predicts the outcome given the arm is a confounder if it also predicts the arm,
    and otherwise an adjuster. Sampling weights are not used. Coded categories count as confounders.
    """
    coded = study.levels > 0
    size = study.x.shape[1] * CURVES * study.arms
    part = study.take(rows[:: 1 + len(rows) * size // MAX_VALUES])
    curves = _curves(np.where(coded, 0, part.x))
    arms = np.eye(study.arms)[part.arm]
    # Each arm gets its own curves, so that a column that only modifies the effect is found.
    by_arm = (curves[..., None] * arms[:, None]).reshape(len(curves), len(part), -1)
    for_outcome, residual = _select(by_arm, arms, part.targets, significance)
    # Columns that act only through a product leave the mean alone, but not the misses' size.
    for_spread, _ = _select(by_arm, arms, rankdata(abs(residual), axis=0), significance / 5)
    for_arm, _ = _select(curves, np.ones((len(part), 1)), arms, significance)
    relevant = for_outcome | for_spread
    return ColumnRoles(relevant & for_arm | coded, relevant & ~for_arm)


def _curves(x: np.ndarray) -> np.ndarray:
    """(features, rows, CURVES): the value, and a bend and a wave in its rank."""
    rank = 2 * (rankdata(x, axis=0) - 0.5) / len(x) - 1
    return np.stack([x.T, rank.T**2, rank.T**3], axis=2)


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """A basis for the span of each (rows, columns) block, padded with columns of zeros."""
    sizes, directions = np.linalg.eigh(columns.swapaxes(-1, -2) @ columns)
    kept = sizes > np.maximum(1e-10 * sizes.max(-1, keepdims=True), NEGLIGIBLE)
    return columns @ (directions * (kept / np.sqrt(sizes.clip(NEGLIGIBLE)))[..., None, :])


def _select(
    blocks: np.ndarray, given: np.ndarray, targets: np.ndarray, significance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Forward selection by score tests: which blocks got in, and what they leave of the targets."""
    blocks = _orthonormal(blocks)
    basis = _orthonormal(given)
    chosen = np.zeros(len(blocks), dtype=bool)
    added = basis
    # What is left of each block's inner products, once the basis is projected out.
    gram = blocks.swapaxes(1, 2) @ blocks
    residual = targets / (targets.std() or 1)
    while True:
        overlap = added.T @ blocks
        gram = gram - overlap.swapaxes(1, 2) @ overlap
        residual = residual - added @ (added.T @ residual)
        whitened = _orthonormal(residual)
        spare_rows = len(targets) - basis.any(0).sum()
        sizes, directions = np.linalg.eigh(gram)
        is_new = sizes > NEGLIGIBLE
        scores = directions.swapaxes(1, 2) @ (blocks.swapaxes(1, 2) @ whitened)
        explained = ((scores**2).sum(2) * is_new / sizes.clip(NEGLIGIBLE)).sum(1)
        freedom = (is_new.sum(1) * whitened.any(0).sum()).clip(1)
        p_values = np.where(chosen, 1, chi2.sf(spare_rows * explained, freedom))
        # Strong columns all underflow to zero, so the share explained breaks the tie.
        best = np.lexsort([-explained, p_values])[0]
        if p_values[best] >= significance:
            return chosen, residual
        chosen[best] = True
        added = _orthonormal(blocks[best] - basis @ (basis.T @ blocks[best]))
        basis = np.column_stack([basis, added])
