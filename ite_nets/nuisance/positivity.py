"""Sharp rules of assignment, such as an age limit, which a smooth propensity model would blur."""

import numpy as np
from scipy.special import betaln

from ite_nets.data.study import Study

CHANCE = 1e-6
"""How unlikely an arm's absence must be, given how common it is just inside the limit."""
MIN_ROWS = 20
LEFT_OVER = 1e-3
"""The factor on an arm's chance beyond a limit. Zero could leave a row without any arm."""


def find_limits(study: Study) -> np.ndarray:
    """(limits, 4): arm, column, sign and bound. No row with sign * x > bound has the arm."""
    limits = []
    in_arm = [study.arm == arm for arm in range(study.arms)]
    for column in np.flatnonzero(study.levels == 0):
        for sign in (1, -1):
            values = sign * study.x[:, column]
            for arm, own in enumerate(in_arm):
                if (bound := _bound(values, own, study.clusters)) is not None:
                    limits.append([arm, column, sign, bound])
    return np.array(limits).reshape(-1, 4)


def _bound(values: np.ndarray, own: np.ndarray, clusters: np.ndarray | None) -> float | None:
    edge = values.max(where=own, initial=-np.inf)
    beyond = values > edge
    if not MIN_ROWS <= beyond.sum() < len(values):
        return None
    inside = values[~beyond]
    nearest = max(len(inside) - max(beyond.sum() // 4, 2 * MIN_ROWS), 0)
    near = ~beyond & (values >= np.partition(inside, nearest)[nearest])
    units, in_arm, outside = (
        int(rows.sum()) if clusters is None else len(np.unique(clusters[rows]))
        for rows in (near | beyond, near & own, beyond)
    )
    # Fisher's test. A chance that fades out smoothly is already small near the edge, and passes.
    others = max(units - outside - in_arm, 0) + 1
    log_chance = betaln(others + outside, in_arm) - betaln(others, in_arm)
    is_sharp = log_chance < np.log(CHANCE) and own[near].mean() > own.mean() / 4
    return float(edge + values[beyond].min()) / 2 if is_sharp else None


def apply_limits(probabilities: np.ndarray, x: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """(rows, arms) chances, no longer summing to one."""
    for arm, column, sign, bound in limits:
        probabilities[sign * x[:, int(column)].astype(float) > bound, int(arm)] *= LEFT_OVER
    return probabilities
