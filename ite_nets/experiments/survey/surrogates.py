"""Surrogate metrics: errors that need no true effects.

Each function fits nuisances to all columns of the training rows, and returns a function that scores
effects on the test rows.
"""

from collections.abc import Callable
from itertools import product

import numpy as np

from ite_nets.auto.candidates import Candidate
from ite_nets.auto.estimator import AutoEstimator
from ite_nets.auto.features import Regressions
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.experiments.plans import Series
from ite_nets.experiments.scoring import Surrogates
from ite_nets.models.baselines.common import grid
from ite_nets.models.baselines.learners import BLENDS
from ite_nets.models.baselines.outcome_learners import fit_outcomes
from ite_nets.models.factory import create
from ite_nets.nuisance.crossfit import fit_propensity, gather_nuisances

Surrogate = Callable[[np.ndarray], dict[str, float]]
"""From (test rows, arms, outputs) effects to errors by name."""


def regression_surrogates(train: Study, test: Study, series: Series) -> Surrogate:
    """From a regression of the outcome that ignores the arm, and a propensity."""
    mean = grid([fit_outcomes(series.protocol.judge, train, series.config.seed)], test.x)
    outcomes = mean.repeat(test.arms, axis=1)
    return _from_outcomes(train, test, series, outcomes, ("ipw_risk", "tau_risk", "nn_pehe"))


def network_surrogates(train: Study, test: Study, series: Series) -> Surrogate:
    """From counterfactual regression's outcomes, as in the survey."""
    model = create("cfr_wass", seed=series.config.seed, device="cpu", **series.protocol.network)
    model.fit_study(train)
    return _from_outcomes(
        train, test, series, model.expected_outcomes(test.x), ("plugin_risk", "cfcv")
    )


def auto_surrogates(train: Study, test: Study, series: Series) -> Surrogate:
    """The R-loss by which `auto` weighs its candidates, with its nuisances and its row weights."""
    model = AutoEstimator("fast", seed=series.config.seed, device="cpu")
    model.fit_study(train)
    if (stage := model.second_stage_) is None:
        raise InputError("Too few rows for auto's second stage.")
    outcomes = model.expected_outcomes(test.x)[..., 0]
    propensity = stage.propensity.predict(test.x)
    loss = Regressions(test, 0, outcomes, propensity).of_effect(outcomes, 1)
    variance = stage.outputs[0].feature_map.features(test.x, outcomes[None]).variance
    weights = loss.weights / variance**Candidate.variance_power

    def score(effects: np.ndarray) -> dict[str, float]:
        errors = loss.errors(effects[:, 1, 0]) ** 2
        return {"auto_r_loss": float(np.average(errors, weights=weights))}

    return score


SURROGATE_FITS: dict[str, list[Callable[[Study, Study, Series], Surrogate]]] = {
    "synthetic": [],
    "metrics": [regression_surrogates, network_surrogates, auto_surrogates],
    "ranking": [regression_surrogates],
}


def _from_outcomes(
    train: Study, test: Study, series: Series, outcomes: np.ndarray, names: tuple[str, ...]
) -> Surrogate:
    """Several arms or classes count equally, each arm against the control."""
    seed = series.config.seed
    propensity = test.propensity
    if propensity is None:
        propensity = fit_propensity(train, seed, BLENDS[series.protocol.judge]).predict(test.x)
    nuisances = gather_nuisances(test, outcomes, seed, propensity)
    contrasts = {
        (arm, output): Surrogates(test, nuisances, arm, output)
        for arm, output in product(range(1, test.arms), range(test.outputs))
        if nuisances.thinnest_arm(nuisances.complete, arm)
    }

    def score(effects: np.ndarray) -> dict[str, float]:
        if not contrasts:
            raise InputError("The test rows lack the control, or every other arm.")
        found = [
            each.score(effects[:, k, output], names) for (k, output), each in contrasts.items()
        ]
        return {name: float(np.mean([scores[name] for scores in found])) for name in names}

    return score
