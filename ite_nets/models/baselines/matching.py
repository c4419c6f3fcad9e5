"""Matching: each arm's outcome is the mean of the nearest training rows in that arm.

A training row is matched like any other; its observed outcome is not substituted. The saved
model holds the training rows' positions and outcomes.
"""

from typing import Any, ClassVar

import numpy as np

from ite_nets.data.folds import assign_folds
from ite_nets.data.indicators import OneHot
from ite_nets.data.study import Study
from ite_nets.inference.matching import Donors
from ite_nets.models.baselines.common import Baseline
from ite_nets.nuisance.crossfit import fit_propensity

NEIGHBOR_CHOICES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
ENOUGH_HELD_OUT_ROWS = 2_000


class KNN(Baseline):
    """Euclidean distance between encoded rows. `neighbors=None` is chosen by held-out error."""

    is_its_rows = True
    max_rows: ClassVar[int | None] = 200_000
    instead = "hsic_nnm or auto"
    rows_in_an_arm: ClassVar[float] = np.inf
    """A larger arm is sampled down to about this many."""
    is_quick = True
    counts: ClassVar[dict[str, int]] = {"neighbors": 1}

    def __init__(self, *, neighbors: int | None = None, seed: int = 0) -> None:
        self.neighbors = neighbors
        self.seed = seed

    def learn_space(self, study: Study) -> Any:
        return OneHot.of(study.x, study.levels)

    def locate(self, space: Any, x: np.ndarray, arm: int) -> np.ndarray:
        """(rows, dimensions) positions for matching into `arm`."""
        return space(x)

    def learn(self, study: Study) -> dict[str, Any]:
        study = study.thinned(self.rows_in_an_arm, self.seed)[1]
        space, donors, neighbors = self.learn_space(study), [], []
        for arm in range(study.arms):
            rows = study.take(study.arm == arm)
            points = self.locate(space, rows.x, arm)
            donors.append(Donors.of(points, rows.targets, rows.weights))
            neighbors.append(self.neighbors or _best_neighbors(points, rows, self.seed))
        return {"space": space, "donors": donors, "neighbors": neighbors}

    def raw_outcomes(self, x: np.ndarray) -> np.ndarray:
        means = [
            donors.means(self.locate(self.parts_["space"], x, arm), [self.parts_["neighbors"][arm]])
            for arm, donors in enumerate(self.parts_["donors"])
        ]
        return np.concatenate(means).transpose(1, 0, 2)


class PSM(KNN):
    """Matches on the log odds of a ridge logistic propensity, so it estimates E[effect | e(x)]."""

    max_rows = None

    def learn_space(self, study: Study) -> Any:
        return fit_propensity(study, self.seed, members=["linear"])

    def locate(self, space: Any, x: np.ndarray, arm: int) -> np.ndarray:
        logs = np.log(np.maximum(space.predict(x), 1e-12))
        return logs[:, 1:] - logs[:, :1]


class HSICMatching(KNN):
    """Matches in a projection that keeps each arm's dependence on its outcome (Chang and Dy 2017).

    Departure: the kernel on the projection is linear, and the penalty is a ridge. The projection
    that maximises HSIC then has a closed form, which is linear in the rows. The outcome's kernel
    is linear plus Gaussian, and each direction is scaled by the dependence that it carries.
    It learns from at most about 50,000 rows of each arm.
    """

    max_rows = None
    rows_in_an_arm = 50_000
    counts: ClassVar[dict[str, int]] = {"neighbors": 1, "dimensions": 1}

    def __init__(self, *, neighbors: int | None = None, dimensions: int = 3, seed: int = 0) -> None:
        super().__init__(neighbors=neighbors, seed=seed)
        self.dimensions = dimensions

    def learn_space(self, study: Study) -> Any:
        from sklearn.linear_model import RidgeCV

        spread, projections = OneHot.of(study.x, study.levels), []
        for arm in range(study.arms):
            rows = study.take(study.arm == arm)
            x = spread(rows.x).astype(np.float64)
            slopes = np.zeros((1, x.shape[1]))
            if len(rows) > 2:
                ridge = RidgeCV(np.logspace(-2, 4, 13), alpha_per_target=True)
                slopes = ridge.fit(x, _kernel_features(rows), rows.weights).coef_
            directions = np.linalg.svd((x - x.mean(axis=0)) @ slopes.T, full_matrices=False)[2]
            projections.append(slopes.T @ directions[: self.dimensions].T)
        return {"spread": spread, "projections": projections}

    def locate(self, space: Any, x: np.ndarray, arm: int) -> np.ndarray:
        return space["spread"](x) @ space["projections"][arm]


def _kernel_features(study: Study) -> np.ndarray:
    """Features whose inner products stand in for the outcome's kernel."""
    if study.classes:
        return np.eye(study.classes)[study.y.astype(np.int64)]
    y = (study.targets - study.y.mean()) / (study.y.std() or 1)
    landmarks = np.quantile(y, [0.1, 0.3, 0.5, 0.7, 0.9])
    return np.hstack([y, np.exp(-((y - landmarks) ** 2)) / 2])


def _best_neighbors(points: np.ndarray, study: Study, seed: int) -> int:
    fold, targets = assign_folds(study, 5, seed), study.targets
    errors, scored = np.zeros(len(NEIGHBOR_CHOICES)), 0
    for number in np.unique(fold):
        train, held_out = fold != number, np.flatnonzero(fold == number)[:ENOUGH_HELD_OUT_ROWS]
        if scored >= ENOUGH_HELD_OUT_ROWS or not train.any():
            break
        donors = Donors.of(points[train], targets[train], study.weights[train])
        misses = donors.means(points[held_out], NEIGHBOR_CHOICES) - targets[held_out]
        errors += (misses**2).sum(axis=-1) @ study.weights[held_out]
        scored += len(held_out)
    return NEIGHBOR_CHOICES[errors.argmin()]
