"""One arm's effect: candidates on the R-loss, and their weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ite_nets.auto.aggregation import MIN_WEIGHT, weigh_candidates
from ite_nets.auto.budget import NETWORKS, RELATIVE
from ite_nets.auto.intervals import IntervalModel, jackknife_variance
from ite_nets.auto.learners import CrossFitted, Folds, cross, cross_with
from ite_nets.auto.problem import Features, Problem
from ite_nets.auto.regression import ResidualProblem
from ite_nets.auto.warm_start import WarmStart, fit_inherited
from ite_nets.storage.parts import PARTS

VAGUE_ERROR = 0.4
"""In noise SDs, the standard error of a constant effect at which the R-loss is half trusted."""


@PARTS.register("effect")
@dataclass(frozen=True)
class Effect:
    priors: dict[str, float]
    weights: dict[str, float]
    errors: dict[str, float]
    """Each candidate's held-out R-loss."""
    gaps: dict[str, float]
    """The same above the best candidate's, in standard errors."""
    models: dict[str, CrossFitted]
    """Those with weight, but for the networks."""
    doubt: IntervalModel

    def predict(self, view: Features, networks: np.ndarray) -> np.ndarray:
        """(rows,), given the networks' (folds, rows) effects."""
        return self._blend(self._candidates(view, networks))

    def with_variance(
        self, view: Features, networks: np.ndarray, probability: np.ndarray
    ) -> list[np.ndarray]:
        """The effect and its expected squared error. `probability` is against the control."""
        values = self._candidates(view, networks)
        by_fold = {n: m.predict_by_fold(view.rows) * unit(n, view) for n, m in self.models.items()}
        by_fold[NETWORKS] = networks
        jackknife = {name: jackknife_variance(each) for name, each in by_fold.items()}
        blended = self._blend(values)
        disagreement = {name: (each - blended) ** 2 for name, each in values.items()}
        spreads = self._blend(jackknife), self._blend(disagreement)
        return [blended, self.doubt.variance(view, probability, *spreads)]

    def _candidates(self, view: Features, networks: np.ndarray) -> dict[str, np.ndarray]:
        values = {name: m.predict(view.rows) * unit(name, view) for name, m in self.models.items()}
        return values | {NETWORKS: networks.mean(0)}

    def _blend(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.sum([self.weights.get(name, 0) * each for name, each in values.items()], axis=0)


def fit_effect(
    problem: Problem,
    outcomes: np.ndarray,
    arm: int,
    folds: Folds,
    priors: Mapping[str, float],
    warm_start: WarmStart | None,
) -> tuple[Effect, np.ndarray]:
    """The effect and its out-of-fold values. `priors` names the candidates."""
    regression, view = problem.of_effect(outcomes, arm), problem.view
    is_uneven = problem.frame.noise.is_uneven
    names = folds.possible([n for n in priors if is_uneven or not n.startswith(RELATIVE)])
    names = names or [NETWORKS]
    models = {
        name: cross(name.removeprefix(RELATIVE), folds, posed_for(name, regression, view))
        for name in names
        if name != NETWORKS
    }
    if warm_start:
        learner, name = partial(fit_inherited, warm_start.on(view.rows)), warm_start.name
        models[name] = cross_with(learner, folds, posed_for(name, regression, view))
        names, priors = [*names, name], {**priors, name: warm_start.prior}
    held_out = {name: folds.held_out(model) * unit(name, view) for name, model in models.items()}
    held_out[NETWORKS] = problem.networks[:, arm] - problem.networks[:, 0]
    values = np.array([held_out[name] for name in names])
    judged = folds.judging(posed_for(NETWORKS, regression, view))
    prior = np.array([priors.get(name, 1) for name in names])
    shares, errors, gaps = weigh_candidates(judged, values, prior.tolist())
    if NETWORKS in names:
        trust = _trust(regression)
        shares = trust * shares + (1 - trust) * (np.array(names) == NETWORKS)
    start, weights, errors_by_name, gaps_by_name = (
        dict(zip(names, each.tolist(), strict=True))
        for each in (prior / prior.sum(), shares, errors, gaps)
    )
    blended = shares @ values
    kept = {name: model for name, model in models.items() if weights[name]}
    doubt = IntervalModel.of(regression, view, blended, problem.study.clusters)
    return Effect(start, weights, errors_by_name, gaps_by_name, kept, doubt), blended


def _trust(regression: ResidualProblem) -> float:
    """Without overlap the R-loss can fix nothing, not even a constant, and its slopes go wild.

    The networks' extrapolation then takes over.
    """
    variance = (regression.weights**2 @ regression.dose**2) / regression.mass.sum() ** 2
    trust = 1 / (1 + (variance / VAGUE_ERROR**2) ** 2)
    return 1.0 if trust > 1 - MIN_WEIGHT else 0.0 if trust < MIN_WEIGHT else float(trust)


def posed_for(name: str, regression: ResidualProblem, view: Features) -> ResidualProblem:
    """Weighting by the inverse variance is efficient, but tilts a model that is too simple toward
    the quiet rows. So only relative candidates get all of it, and the constant none."""
    power = 1 if name.startswith(RELATIVE) else 0 if name == "constant" else 0.5
    weights = regression.weights / view.variance**power
    return replace(regression, dose=regression.dose * unit(name, view), weights=weights)


def unit(name: str, view: Features) -> np.ndarray | float:
    return view.scale if name.startswith(RELATIVE) else 1.0
