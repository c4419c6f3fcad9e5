"""Balancing linear regression."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from ite_nets.data.indicators import OneHot
from ite_nets.data.study import Study
from ite_nets.inference.matching import counterparts
from ite_nets.models.baselines.common import Baseline

ENOUGH_IN_AN_ARM = 20_000
"""For the features' weights, whose matching is quadratic in the rows."""
ROUNDING = 0.05
"""Of the absolute error's corner, in standard deviations of the outcome."""
UNPENALISED = 1e3
"""A ridge barely shrinks the slope of a column that is scaled up by this much."""


class BLR(Baseline):
    """Balancing linear regression (Johansson, Shalit and Sontag 2016). Its effect is a constant.

    Features get weights on the simplex. With a linear model on the weighted features and the
    treatment, they minimise the factual absolute error, plus `balance` (alpha) times the arms'
    linear discrepancy, plus `matching` (gamma) times the error against the outcome of each row's
    nearest neighbour in the other arm. A ridge regression on the weighted features follows.

    This is a reconstruction, not checked against the paper's text. Departures: L-BFGS on a rounded
    absolute error replaces alternating subgradient steps. The first model's slopes have a unit
    normal prior, without which they would undo any weights. Leave-one-out error sets the final
    ridge penalty, which spares the treatment; the other settings are fixed, not tuned on true
    effects. The weights are learned on at most about 20,000 rows of each arm, the ridge on all.
    """

    handles_many_arms = False
    numbers: ClassVar[dict[str, float]] = {"balance": np.inf, "matching": np.inf}

    def __init__(self, *, balance: float = 1.0, matching: float = 1.0, seed: int = 0) -> None:
        self.balance = balance
        self.matching = matching
        self.seed = seed

    def learn(self, study: Study) -> dict[str, Any]:
        from sklearn.linear_model import RidgeCV

        spread, sample = (
            OneHot.of(study.x, study.levels),
            study.thinned(ENOUGH_IN_AN_ARM, self.seed)[1],
        )
        x = spread(study.x).astype(np.float64)
        x -= (centre := np.average(x, axis=0, weights=study.weights))
        sample_x, y = spread(sample.x) - centre, sample.targets
        y = (y - y.mean(axis=0)) / (y.std(axis=0) + 1e-300)
        matched, fits = counterparts(sample_x, sample.arm, y, sample.weights), []
        for output, target in enumerate(study.targets.T):
            problem = Balancing(sample, sample_x, y[:, output], matched[:, output])
            shares = problem.feature_weights(self.balance, self.matching)
            scales = np.r_[len(shares) * shares, UNPENALISED]
            ridge = RidgeCV(np.logspace(-3, 3, 13))
            ridge.fit(np.column_stack([x, study.arm]) * scales, target, study.weights)
            slopes, effect = np.split(ridge.coef_ * scales, [-1])
            fits.append((shares, slopes, ridge.intercept_ - centre @ slopes, effect[0]))
        names = ("feature_weights", "slopes", "intercepts", "effects")
        by_output = map(np.array, zip(*fits, strict=True))
        return {"spread": spread, **dict(zip(names, by_output, strict=True))}

    def raw_outcomes(self, x: np.ndarray) -> np.ndarray:
        parts = self.parts_
        return (parts["spread"](x) @ parts["slopes"].T + parts["intercepts"])[:, None]

    def raw_effects(self, x: np.ndarray) -> np.ndarray:
        return np.tile(self.parts_["effects"], (len(x), 1, 1))


@dataclass(frozen=True)
class Balancing:
    study: Study
    x: np.ndarray
    y: np.ndarray
    matched: np.ndarray
    """(rows,) the outcome of the nearest row in the other arm."""

    def feature_weights(self, balance: float, matching: float) -> np.ndarray:
        start, options = np.zeros(2 * self.x.shape[1] + 2), {"maxiter": 200}
        with threadpool_limits(1, "blas"):
            found = minimize(
                self.objective, start, (balance, matching), "L-BFGS-B", jac=True, options=options
            )
        return softmax(found.x[: self.x.shape[1]])

    def objective(
        self, parameters: np.ndarray, balance: float, matching: float
    ) -> tuple[float, np.ndarray]:
        """The loss and its gradient by the weights' logits, the slopes, intercept and effect."""
        rows, width = self.x.shape
        logits, slopes, (intercept, effect) = np.split(parameters, [width, 2 * width])
        shares, arm = softmax(logits), self.study.arm
        row_shares = self.study.weights / self.study.weights.sum()

        # Equal weights leave the features as they are, so the prior suits any number of them.
        baseline, arms = self.x @ (width * shares * slopes) + intercept, np.stack([arm, 1 - arm])
        errors = baseline + effect * arms - np.stack([self.y, self.matched])
        sizes, emphasis = np.hypot(errors, ROUNDING), np.outer([1, matching], row_shares)
        pulls = emphasis * errors / sizes
        by_feature = width * pulls.sum(axis=0) @ self.x

        excess, gap = row_shares @ arm - 0.5, (row_shares * (2 * arm - 1)) @ self.x
        root = np.sqrt(excess**2 + np.sum((shares * gap) ** 2) + 1e-12)

        loss = (
            np.sum(emphasis * sizes) + balance * (abs(excess) + root) + slopes @ slopes / 2 / rows
        )
        by_share = by_feature * slopes + balance * shares * gap**2 / root
        by_logit = shares * (by_share - shares @ by_share)
        by_slope = by_feature * shares + slopes / rows
        return loss, np.r_[by_logit, by_slope, pulls.sum(), np.sum(pulls * arms)]
