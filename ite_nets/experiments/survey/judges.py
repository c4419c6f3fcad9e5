"""Errors that need no true effects. Their nuisances learn from all columns of the training rows.

Each function fits those and returns a judge, which scores effects on the test rows.
"""

from collections.abc import Callable
from itertools import product

import numpy as np

from ite_nets.auto.budget import NETWORKS
from ite_nets.auto.effect import posed_for
from ite_nets.auto.estimator import AutoEstimator
from ite_nets.auto.problem import Problem
from ite_nets.config import Config
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.experiments.scoring import Surrogates
from ite_nets.models.baselines.common import grid
from ite_nets.models.baselines.learners import BLENDS
from ite_nets.models.baselines.outcome_learners import fit_outcomes
from ite_nets.models.factory import create
from ite_nets.nuisance.crossfit import fit_propensity, gather_nuisances

Judge = Callable[[np.ndarray], dict[str, float]]
"""From (test rows, arms, outputs) effects to errors by name."""


def regression_judge(train: Study, test: Study, config: Config) -> Judge:
    """From a regression of the outcome that ignores the arm, and a propensity."""
    mean = grid([fit_outcomes(config["survey"]["judge"], train, config["seed"])], test.x)
    outcomes = mean.repeat(test.arms, axis=1)
    return _judge(train, test, config, outcomes, ("ipw_risk", "tau_risk", "nn_pehe"))


def network_judge(train: Study, test: Study, config: Config) -> Judge:
    """From counterfactual regression's outcomes, as in the survey."""
    model = create("cfr_wass", seed=config["seed"], device="cpu", **config["survey"]["network"])
    model.fit_study(train)
    return _judge(train, test, config, model.expected_outcomes(test.x), ("plugin_risk", "cfcv"))


def auto_judge(train: Study, test: Study, config: Config) -> Judge:
    """The R-loss by which `auto` weighs its candidates, with its nuisances and its row weights."""
    model = AutoEstimator("fast", seed=config["seed"], device="cpu")
    model.fit_study(train)
    if (stage := model.second_stage_) is None:
        raise InputError("Too few rows for auto's second stage.")
    outcomes = model.expected_outcomes(test.x)[..., 0]
    problem = Problem(test, 0, outcomes, stage.propensity.predict(test.x))
    view = stage.outputs[0].frame.view(test.x, outcomes)
    loss = posed_for(NETWORKS, problem.of_effect(outcomes, 1), view)

    def judge(effects: np.ndarray) -> dict[str, float]:
        errors = (loss.outcome - loss.dose * effects[:, 1, 0]) ** 2
        return {"auto_r_loss": float(np.average(errors, weights=loss.weights))}

    return judge


JUDGES: dict[str, list[Callable[[Study, Study, Config], Judge]]] = {
    "synthetic": [],
    "metrics": [regression_judge, network_judge, auto_judge],
    "ranking": [regression_judge],
}


def _judge(
    train: Study, test: Study, config: Config, outcomes: np.ndarray, names: tuple[str, ...]
) -> Judge:
    """Several arms or classes count equally, each arm against the control."""
    seed, propensity = config["seed"], test.propensity
    if propensity is None:
        propensity = fit_propensity(train, seed, BLENDS[config["survey"]["judge"]]).predict(test.x)
    nuisances = gather_nuisances(test, outcomes, seed, propensity)
    contrasts = {
        (arm, output): Surrogates(test, nuisances, arm, output)
        for arm, output in product(range(1, test.arms), range(test.outputs))
        if nuisances.thinnest_arm(nuisances.complete, arm)
    }

    def judge(effects: np.ndarray) -> dict[str, float]:
        if not contrasts:
            raise InputError("The test rows lack the control, or every other arm.")
        found = [
            each.score(effects[:, k, output], names) for (k, output), each in contrasts.items()
        ]
        return {name: float(np.mean([scores[name] for scores in found])) for name in names}

    return judge
