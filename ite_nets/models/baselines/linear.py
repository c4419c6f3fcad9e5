"""Least squares. For an event these are linear probability models, kept within 0 and 1."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import lsqr

from ite_nets.data.indicators import indicator_matrix
from ite_nets.data.study import Study
from ite_nets.inference.nuisances import Nuisances
from ite_nets.models.baselines.common import Baseline, grid
from ite_nets.models.baselines.pseudo_outcomes import TwoStage, r_loss_problem

COLLINEAR = 1e-6
"""Features are float32, so smaller singular values are rounding error."""


@dataclass(frozen=True)
class LinearFit:
    levels: np.ndarray
    intercept: float
    slopes: np.ndarray
    """Those of the columns that are not codes, in order, and then one for each level."""

    def predict(self, x: np.ndarray) -> np.ndarray:
        return _design(x, self.levels) @ self.slopes + self.intercept


def least_squares(
    x: np.ndarray, levels: np.ndarray, target: np.ndarray, weights: np.ndarray
) -> LinearFit:
    """Among equally good slopes, the smallest. An unseen level therefore gets an average one."""
    design, share, root = _design(x, levels), weights / weights.sum(), np.sqrt(weights)
    means, mean = share @ design, share @ target
    if sparse.issparse(design):
        centred = sparse.linalg.LinearOperator(
            design.shape,
            matvec=lambda slopes: root * (design @ slopes - means @ slopes),
            rmatvec=lambda errors: (root * errors) @ design - means * (root @ errors),
        )
        slopes = lsqr(centred, root * (target - mean), atol=1e-8, btol=1e-8)[0]
    else:
        design -= means
        design *= root[:, None]
        slopes = linalg.lstsq(design, root * (target - mean), cond=COLLINEAR)[0]
    return LinearFit(levels, float(mean - means @ slopes), slopes)


def _design(x: np.ndarray, levels: np.ndarray) -> np.ndarray | sparse.csr_array:
    if not levels.any():
        return x.astype(np.float64)
    return sparse.hstack([sparse.csr_array(x[:, levels == 0]), indicator_matrix(x, levels)], "csr")


class OLS1(Baseline):
    """One regression with the arms as features, so each arm's effect is a constant."""

    is_quick = True

    def learn(self, study: Study) -> dict[str, object]:
        others = study.arms - 1
        x = np.hstack([np.eye(study.arms, dtype=np.float32)[study.arm, 1:], study.x])
        levels = np.pad(study.levels, (others, 0))
        fits = [least_squares(x, levels, target, study.weights) for target in study.targets.T]
        return {
            "control": [LinearFit(study.levels, f.intercept, f.slopes[others:]) for f in fits],
            "effects": np.column_stack([fit.slopes[:others] for fit in fits]),
        }

    def raw_outcomes(self, x: np.ndarray) -> np.ndarray:
        return grid([self.parts_["control"]], x)

    def raw_effects(self, x: np.ndarray) -> np.ndarray:
        return np.tile(self.parts_["effects"], (len(x), 1, 1))


class OLS2(Baseline):
    """One regression for each arm."""

    is_quick = True

    def learn(self, study: Study) -> list[list[LinearFit]]:
        arms = (study.take(study.arm == arm) for arm in range(study.arms))
        return [[least_squares(a.x, a.levels, y, a.weights) for y in a.targets.T] for a in arms]

    def raw_outcomes(self, x: np.ndarray) -> np.ndarray:
        return grid(self.parts_, x)


class LinearDML(TwoStage):
    """Double machine learning with a linear effect (Chernozhukov et al. 2018).

    Unpenalised least squares on the R-loss, as in the final stage of EconML's `LinearDML`.

    Departures: the nuisances are the shared cross-fitter's, and each of several arms is set against
    the control in turn. Where the rows cannot fix every slope, the smallest are taken.
    """

    def fit_effect(self, study: Study, nuisances: Nuisances, arm: int, output: int) -> LinearFit:
        rows, target = r_loss_problem(study, nuisances, arm, output)
        return least_squares(rows.x, rows.levels, target, rows.weights)
