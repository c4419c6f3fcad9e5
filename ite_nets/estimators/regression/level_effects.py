"""Fixed effects for categories that confound and have few rows in each level.

Tuning for prediction shrinks such levels in the outcome and the propensity alike, and the shared
error biases the average effect. An outcome model that leaves them unshrunk is noisier but unbiased.
"""

from collections.abc import Callable

import numpy as np

from ite_nets.data.study import Study
from ite_nets.estimators.regression.ridge import Design

LEVEL_PENALTY = 0.05
ASSOCIATION_Z = 2.5


def level_corrections(
    train: Study, model_errors: Callable[[], np.ndarray], x: np.ndarray
) -> np.ndarray:
    """(rows, arms) to add to a model's predictions for `x`; zero without such a category."""
    columns = [j for j in np.flatnonzero(train.levels) if _predicts_arm(train.x[:, j], train)]
    if not columns:
        return np.zeros((len(x), train.arms))

    def design(rows: np.ndarray, arm: np.ndarray) -> Design:
        in_arm = np.eye(train.arms)[arm]
        return Design.of(rows[:, columns], train.levels[columns], in_arm, bent=np.arange(0))

    errors = model_errors()
    fitted, scale = design(train.x, train.arm), errors.std() or 1
    coefficients = scale * fitted.solve(
        errors / scale,
        train.weights,
        binary=False,
        offset=0,
        penalty=LEVEL_PENALTY,
        start=np.zeros(fitted.width),
    )
    by_arm = [design(x, np.full(len(x), arm)).scores(coefficients) for arm in range(train.arms)]
    return np.column_stack(by_arm)


def _predicts_arm(codes: np.ndarray, study: Study) -> bool:
    """Pearson's test of independence, in its normal approximation."""
    level, arm = (np.unique(values, return_inverse=True)[1] for values in (codes, study.arm))
    counts = np.zeros((level.max() + 1, arm.max() + 1))
    np.add.at(counts, (level, arm), 1)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(study)
    freedom = level.max() * arm.max()
    excess = ((counts - expected) ** 2 / expected).sum() - freedom
    return bool(freedom and excess > ASSOCIATION_Z * (2 * freedom) ** 0.5)
