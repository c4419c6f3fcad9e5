"""Non-negative weights for the members of an ensemble, from their held-out predictions."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize, nnls

from ite_nets.inference.residual import ResidualProblem

OWN_LOSS = 0.4
ENTROPY = 6.0
"""In units of deviance: a candidate that is this much worse keeps about 1/e of the weight."""
MIN_WEIGHT = 0.01
WORST_ERROR_RATIO = 1.25
"""On few rows, a member far worse than the best can earn weight by luck."""

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""A value and its gradient."""


def q_aggregation(
    problem: ResidualProblem, values: np.ndarray, priors: Sequence[float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For (members, rows) values: weights, mean errors, and standard errors behind the best.

    Plain stacking chases noise. In Q-aggregation (Dai, Rigollet and Zhang 2012) part of the loss
    is the members' own, and an entropy term pulls toward the prior.
    """
    prior = np.array(priors, dtype=float)
    errors = problem.errors(values) ** 2 @ problem.weights / problem.weights.sum()
    best = values[np.argmin(errors)]
    problem = problem.calibrated(best, problem.inflation.mean())
    values = values - best
    gram = (values * problem.information) @ values.T
    pull = values @ problem.score(best)
    gaps = (gram.diagonal() - 2 * pull) / (2 * np.sqrt(gram.diagonal()) + 1e-300)
    slope = OWN_LOSS * gram.diagonal() - 2 * pull
    unit = 1 + np.median(gram.diagonal())

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = (1 - OWN_LOSS) * gram @ weights
        surprise = ENTROPY * np.log(weights / prior)
        value = weights @ (mixed + slope + surprise)
        return value / unit, (2 * mixed + slope + surprise + ENTROPY) / unit

    weights = minimize(
        objective,
        prior / prior.sum(),
        jac=True,
        method="SLSQP",
        bounds=[(1e-9, 1)] * len(prior),
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1, "jac": np.ones_like},
        options={"ftol": 1e-10},
    ).x
    weights[weights < MIN_WEIGHT] = 0
    return weights / weights.sum(), errors, gaps


def screened_stacking(misses: np.ndarray) -> np.ndarray:
    """`simplex_least_squares` among the members whose error is close to the best one's."""
    errors = (misses**2).sum(1)
    close = errors <= WORST_ERROR_RATIO * errors.min()
    weights = np.zeros(len(misses))
    weights[close] = simplex_least_squares(misses[close])
    return weights


def simplex_least_squares(misses: np.ndarray) -> np.ndarray:
    """Non-negative weights that sum to one and minimise the norm of `weights @ misses`."""
    root = np.asarray(np.linalg.qr(misses.T, mode="r"))
    root /= np.abs(root).max() or 1
    # The norm is homogeneous, so a soft constraint on the sum gives the exact direction.
    weights = nnls(np.vstack([root, np.ones(len(misses))]), np.r_[np.zeros(len(root)), 1])[0]
    return weights / weights.sum()


def calibrated_stacking(
    loss: Loss, columns: np.ndarray, members: int, penalties: np.ndarray
) -> np.ndarray:
    """Ridge coefficients that need not sum to one. Columns after the `members` take any sign."""

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = loss(columns @ weights)
        return value + penalties @ weights**2 / 2, slope @ columns + penalties * weights

    is_member = np.arange(len(penalties)) < members
    bounds = [(0 if each else None, None) for each in is_member]
    return minimize(objective, is_member / members, jac=True, method="L-BFGS-B", bounds=bounds).x
