"""Small encoded studies for tests."""

import numpy as np
from scipy.special import expit

from ite_nets.data.study import Study


def study_of(x, arm, y, *, classes=0, levels=None, **fields):
    levels = np.zeros(x.shape[1], np.int64) if levels is None else np.array(levels)
    arm = np.asarray(arm, np.int64)
    fields = {"weights": np.ones(len(x)), **fields}
    x, y = x.astype(np.float32), np.asarray(y, np.float64)
    return Study(x, levels == 0, levels, arm, y, int(arm.max()) + 1, classes, **fields)


def confounded(rows, seed=0):
    """A study, and its true effects: 2 where the second column is positive, else 0."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    arm = rng.random(rows) < expit(x[:, 0])
    effect = 2.0 * (x[:, 1] > 0)
    return study_of(x, arm, x[:, 0] + arm * effect + rng.normal(size=rows) / 2), effect
