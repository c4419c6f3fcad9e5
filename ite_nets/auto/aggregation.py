"""Weights over candidates, from their held-out predictions."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from ite_nets.auto.regression import ResidualProblem

OWN_LOSS = 0.4
ENTROPY = 6.0
"""In units of deviance: a candidate that is this much worse keeps about 1/e of the weight."""
MIN_WEIGHT = 0.01


def weigh_candidates(
    problem: ResidualProblem, values: np.ndarray, priors: Sequence[float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights for (candidates, rows) held-out values, mean errors, and how many standard
    errors each trails the best.

    Plain stacking chases noise. This is Q-aggregation (Dai, Rigollet and Zhang 2012): part of the
    loss is the candidates' own, and an entropy term pulls toward the prior.
    """
    prior = np.array(priors, dtype=float)
    errors = (
        (problem.outcome - problem.dose * values) ** 2 @ problem.weights / problem.weights.sum()
    )
    best = values[np.argmin(errors)]
    problem, values = problem.calibrated(best, problem.inflation.mean()), values - best
    gram, pull = (values * problem.mass) @ values.T, values @ problem.score(best)
    gaps = (gram.diagonal() - 2 * pull) / (2 * np.sqrt(gram.diagonal()) + 1e-300)
    slope, unit = OWN_LOSS * gram.diagonal() - 2 * pull, 1 + np.median(gram.diagonal())

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed, surprise = (1 - OWN_LOSS) * gram @ weights, ENTROPY * np.log(weights / prior)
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
