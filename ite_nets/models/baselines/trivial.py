"""The predictions that any useful model must beat."""

import numpy as np

from ite_nets.data.study import Study
from ite_nets.models.baselines.common import Baseline
from ite_nets.models.baselines.pseudo_outcomes import UsesNuisances


class ZeroEffect(Baseline):
    """The mean outcome under every arm. As a policy, it treats nobody."""

    is_quick = True

    def learn(self, study: Study) -> np.ndarray:
        return np.tile(np.average(study.targets, axis=0, weights=study.weights), (study.arms, 1))

    def raw_outcomes(self, x: np.ndarray) -> np.ndarray:
        return np.tile(self.parts_, (len(x), 1, 1))


class ConstantEffect(UsesNuisances, ZeroEffect):
    """Each arm's doubly robust mean outcome. As a policy, it treats everybody or nobody."""

    is_quick = False

    def learn(self, study: Study) -> np.ndarray:
        nuisances = self.cross_fit(study)
        scores = [nuisances.doubly_robust_outcomes(output) for output in range(study.outputs)]
        return np.average(scores, axis=1, weights=study.weights).T
