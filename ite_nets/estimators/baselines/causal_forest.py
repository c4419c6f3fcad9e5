"""The causal forest."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ite_nets.data.indicators import Spread
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.estimators.baselines.pseudo_outcomes import TwoStage, residuals
from ite_nets.estimators.baselines.random_forests import MOST_ROWS_IN_A_TREE, coarsened, tree_count
from ite_nets.estimators.trees.forest import Forest
from ite_nets.inference.evidence import Evidence
from ite_nets.inference.overlap import LEAST_RELATIVE_CHANCE


class CausalForest(TwoStage):
    """EconML's honest generalised random forest (Athey, Tibshirani and Wager 2019).

    Departures: the shared cross-fitter centres y and t, where the paper has out-of-bag forests.
    Leaves grow with the square root of the rows unless `min_samples_leaf` is set, and clusters are
    kept whole in cross-fitting but not in the trees' samples. Unless `trees` is set there are 500,
    or fewer on a large table, to which the limits in `random_forests` apply.
    Where overlap fails, effects move toward the outcome model's mean effect.
    """

    counts: ClassVar[dict[str, int]] = {"trees": 1, "min_samples_leaf": 1}

    def __init__(
        self, *, trees: int | None = None, min_samples_leaf: int | None = None, seed: int = 0
    ) -> None:
        self.trees = trees
        self.min_samples_leaf = min_samples_leaf
        self.seed = seed

    def library_forest(self, rows: int) -> Any:
        """The unfitted forest for this many rows."""
        from econml import grf

        sample = min(rows // 2, MOST_ROWS_IN_A_TREE)
        if sample < 2:
            raise InputError("A causal forest needs at least 4 rows in each pair of arms.")
        return grf.CausalForest(
            self.trees or tree_count(rows, usual=500),
            min_samples_leaf=self.min_samples_leaf or max(5, round(sample**0.5 / 4)),
            max_samples=sample,
            # The default forbids a split that sets apart under 5% of rows, as a rare level's does.
            min_balancedness_tol=0.5,
            inference=False,
            fit_intercept=False,
            random_state=self.seed,
        )

    def fit_effect(self, study: Study, evidence: Evidence, arm: int, output: int) -> Forest:
        rows, treatment, outcome = residuals(study, evidence, arm, output)
        spread = Spread.of(rows.x, rows.levels)
        # The library's thresholds for a worthwhile split are absolute.
        scale = outcome.std() or 1
        forest, x = self.library_forest(len(rows)), coarsened(spread(rows.x))
        forest.fit(x, treatment, outcome / scale, sample_weight=rows.weights)
        trees = [tree.tree_ for tree in forest.estimators_]
        totals = [tree.precond * scale for tree in trees]
        fitted = Forest.of(spread, trees, totals, [tree.jac for tree in trees])
        # Without overlap, t - e(x) is near zero and a slope on it can be of any size.
        share = np.mean(rows.arm == arm)
        least = len(trees) * LEAST_RELATIVE_CHANCE * share * (1 - share)
        means = np.average(evidence.outcomes[:, :, output], axis=0, weights=study.weights)
        return replace(fitted, least_mass=least, fallback=means[arm] - means[0])
