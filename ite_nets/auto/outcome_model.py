"""The outcome's level. What the networks miss of it is noise, and under confounding also bias."""

from dataclasses import dataclass, replace

import numpy as np

from ite_nets.auto.aggregation import weigh_candidates
from ite_nets.auto.budget import NETWORKS
from ite_nets.auto.learners import CrossFitted, Folds, cross
from ite_nets.auto.problem import Problem
from ite_nets.auto.regression import BinnedRows, Predictor
from ite_nets.storage.parts import PARTS


@PARTS.register("baseline")
@dataclass(frozen=True)
class OutcomeModel:
    weights: dict[str, float]
    models: dict[str, Predictor]
    """Of the control outcome. The `pilots` add a first estimate of each arm's effect."""
    pilots: list[Predictor]

    def outcomes(self, rows: BinnedRows, networks: np.ndarray) -> np.ndarray:
        """(rows, arms). Use their mean under the propensities, not their differences."""
        outcomes, plain = self.weights.get(NETWORKS, 0) * networks, rows.without_last_column()
        if self.models:
            effects = np.column_stack(
                [np.zeros(len(rows)), *(p.predict(rows) for p in self.pilots)]
            )
            for name, model in self.models.items():
                outcomes += self.weights[name] * (model.predict(plain)[:, None] + effects)
        return outcomes


def fit_outcome_model(
    problem: Problem, folds: Folds, names: list[str]
) -> tuple[OutcomeModel, np.ndarray]:
    """The baseline and its out-of-fold (rows, arms) outcomes."""
    learners, networks = [n for n in folds.possible(names) if n != NETWORKS], problem.networks
    if not learners:
        return OutcomeModel({NETWORKS: 1.0}, {}, []), networks.copy()
    plain = replace(folds, rows=folds.rows.without_last_column())
    missed = cross("sparse", plain, problem.of_baseline(problem.errors(networks)), whole=False)
    mended, pilots = networks + plain.held_out(missed)[:, None], []
    for arm in range(1, problem.study.arms):
        effect = problem.of_effect(mended, arm)
        weights = effect.weights / problem.view.variance
        pilots.append(cross("sparse", folds, replace(effect, weights=weights)))
    effects = np.column_stack([np.zeros(len(networks)), *map(folds.held_out, pilots)])
    control = problem.of_baseline(problem.errors(effects))
    models = {name: cross(name, plain, control) for name in learners}
    candidates = {name: plain.held_out(model)[:, None] + effects for name, model in models.items()}
    if NETWORKS in names:
        candidates[NETWORKS] = networks
    factual = np.array([problem.y - problem.errors(each) for each in candidates.values()])
    judged = folds.judging(problem.of_baseline(problem.y))
    shares = weigh_candidates(judged, factual, [1.0] * len(factual))[0]
    share_of = dict(zip(candidates, shares.tolist(), strict=True))
    baseline = OutcomeModel(
        share_of,
        {name: _final(model) for name, model in models.items() if share_of[name]},
        [_final(pilot) for pilot in pilots],
    )
    blended = np.tensordot(shares, np.array(list(candidates.values())), 1)
    return baseline, blended


def _final(model: CrossFitted) -> Predictor:
    return model.whole or model
