"""The causal tree and the causal forest."""

from typing import Any, ClassVar

import numpy as np

from ite_nets.data.folds import assign_folds
from ite_nets.data.indicators import Spread
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.estimators.baselines.forest import Forest
from ite_nets.estimators.baselines.pseudo_outcomes import TwoStage, r_loss_problem, residuals
from ite_nets.inference.evidence import Evidence

LEAF_CHOICES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
MOST_ROWS_IN_A_TREE = 20_000


class CausalTree(TwoStage):
    """One tree of effects (Athey and Imbens 2016), on scikit-learn's regression tree.

    Splits maximise the leaves' summed size times squared effect. An honest tree is grown on half
    of the rows, and takes its effects from the other half.

    Departures: a leaf's effect is the slope of y - m(x) on t - e(x), which stays valid under
    confounding. The cross-validated R-loss sets the number of leaves, in place of the paper's
    variance penalty and cost-complexity pruning.
    """

    counts: ClassVar[dict[str, int]] = {"min_samples_leaf": 1}

    def __init__(self, *, honest: bool = True, min_samples_leaf: int = 20, seed: int = 0) -> None:
        self.honest = honest
        self.min_samples_leaf = min_samples_leaf
        self.seed = seed

    def fit_effect(self, study: Study, evidence: Evidence, arm: int, output: int) -> Forest:
        rows, target = r_loss_problem(study, evidence, arm, output)
        spread = Spread.of(rows.x, rows.levels)
        x = spread(rows.x)
        growing = estimating = np.ones(len(rows), bool)
        if self.honest:
            growing = assign_folds(rows, 2, self.seed) == 0
            estimating = ~growing
        leaves = self._best_size(rows.take(growing), x[growing], target[growing])
        tree = self._grow(leaves, x[growing], target[growing], rows.weights[growing])
        if leaves == 1:
            estimating = np.ones(len(rows), bool)  # No split has seen any outcome.
        paths, weights = tree.decision_path(x), rows.weights * estimating
        totals, masses = (weights * target) @ paths, weights @ paths
        for parent in np.flatnonzero(tree.tree_.feature >= 0):
            for child in (tree.tree_.children_left[parent], tree.tree_.children_right[parent]):
                # A few rows, or rows without overlap, would give a wild slope.
                if masses[child] < self.min_samples_leaf / 4:
                    totals[child], masses[child] = totals[parent], masses[parent]
        return Forest.of(spread, [tree.tree_], [totals], [masses])

    def _grow(self, leaves: int, x: np.ndarray, target: np.ndarray, weights: np.ndarray) -> Any:
        from sklearn.tree import DecisionTreeRegressor

        return DecisionTreeRegressor(
            max_leaf_nodes=max(leaves, 2),
            min_samples_split=2 if leaves > 1 else len(x) + 2,
            min_samples_leaf=self.min_samples_leaf,
            min_weight_fraction_leaf=min(self.min_samples_leaf / len(x) / 2, 0.5),
            random_state=self.seed,
        ).fit(x, target, weights)

    def _best_size(self, rows: Study, x: np.ndarray, target: np.ndarray) -> int:
        fold = assign_folds(rows, 5, self.seed)
        folds = [fold == number for number in np.unique(fold)]

        def loss(leaves: int, held_out: np.ndarray) -> float:
            tree = self._grow(leaves, x[~held_out], target[~held_out], rows.weights[~held_out])
            return rows.weights[held_out] @ (tree.predict(x[held_out]) - target[held_out]) ** 2

        if len(folds) < 2:
            return 1
        losses: dict[int, float] = {}
        for leaves in (1, *LEAF_CHOICES):
            losses[leaves] = sum(loss(leaves, held_out) for held_out in folds)
            best = min(losses, key=losses.__getitem__)
            if leaves > 3 * best:
                break
        return best


class CausalForest(TwoStage):
    """EconML's honest generalised random forest (Athey, Tibshirani and Wager 2019).

    Departures: the shared cross-fitter centres y and t, where the paper has out-of-bag forests.
    Leaves grow with the square root of the rows unless `min_samples_leaf` is set, a tree sees at
    most 20,000 rows, and clusters are kept whole in cross-fitting but not in the trees' samples.
    """

    counts: ClassVar[dict[str, int]] = {"trees": 1, "min_samples_leaf": 1}

    def __init__(
        self, *, trees: int = 500, min_samples_leaf: int | None = None, seed: int = 0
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
            self.trees,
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
        forest = self.library_forest(len(rows))
        forest.fit(spread(rows.x), treatment, outcome / scale, sample_weight=rows.weights)
        trees = [tree.tree_ for tree in forest.estimators_]
        totals = [tree.precond * scale for tree in trees]
        return Forest.of(spread, trees, totals, [tree.jac for tree in trees])
