"""How a model's effects run along one column."""

from dataclasses import dataclass

import numpy as np

from ite_nets.inference.bins import Binned
from ite_nets.inference.estimates import SMALLEST_CELL

PROFILE_GROUPS = 6


@dataclass(frozen=True)
class ProfilePoint:
    """The model's effects in one range or level of a column. These are not measurements."""

    condition: str
    rows: int
    mean: float
    lower_quartile: float
    upper_quartile: float


def profile(column: Binned, effects: np.ndarray, weights: np.ndarray) -> list[ProfilePoint]:
    groups, points = column.coarse(PROFILE_GROUPS), []
    for group in np.unique(groups):
        inside = (groups[column.codes] == group) & (weights > 0)
        if inside.sum() >= SMALLEST_CELL:
            own, mass = effects[inside], weights[inside]
            quartiles = np.quantile(own, [0.25, 0.75]).tolist()
            mean = float(np.average(own, weights=mass))
            points.append(
                ProfilePoint(column.describe(groups == group), len(own), mean, *quartiles)
            )
    return points
