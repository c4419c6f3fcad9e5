"""The causal forest and the pollinated transformed outcome forest."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import erfcx

from ite_nets.data.indicators import OneHot
from ite_nets.data.memmap import blocks
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.inference.nuisances import MIN_RELATIVE_PROBABILITY, Nuisances, clip_propensity
from ite_nets.models.baselines.common import normal_bounds
from ite_nets.models.baselines.learners import Regression
from ite_nets.models.baselines.pseudo_outcomes import TransformedOutcome, TwoStage, residuals
from ite_nets.models.baselines.random_forests import (
    MAX_ROWS_IN_A_TREE,
    coarsened,
    random_trees,
    tree_count,
)
from ite_nets.models.trees.forest import Forest, descend

TREES_IN_A_BAG = 4
ROWS_AT_ONCE = 2_000


class CausalForest(TwoStage):
    """EconML's honest generalised random forest (Athey, Tibshirani and Wager 2019).

    Departures: the shared cross-fitter centres y and t, where the paper has out-of-bag forests.
    Leaves grow with the square root of the rows unless `min_samples_leaf` is set, and clusters are
    kept whole in cross-fitting but not in the trees' samples. Unless `trees` is set there are 500,
    or fewer on a large table, to which the limits in `random_forests` apply.
    Where overlap fails, effects move toward the outcome model's mean effect. With `own_intervals`,
    trees grow in groups of four, and row intervals are the paper's bootstrap of little bags.
    """

    takes_any_nuisances = True

    counts: ClassVar[dict[str, int]] = {"trees": 1, "min_samples_leaf": 1}

    def __init__(
        self,
        *,
        trees: int | None = None,
        min_samples_leaf: int | None = None,
        own_intervals: bool = False,
        seed: int = 0,
    ) -> None:
        self.own_intervals = own_intervals
        self.trees = trees
        self.min_samples_leaf = min_samples_leaf
        self.seed = seed

    def library_forest(self, rows: int) -> Any:
        """The unfitted forest for this many rows."""
        from econml import grf

        sample = min(rows // 2, MAX_ROWS_IN_A_TREE)
        if sample < 2:
            raise InputError("A causal forest needs at least 4 rows in each pair of arms.")
        trees = self.trees or tree_count(rows, usual=500)
        if self.own_intervals:
            trees = TREES_IN_A_BAG * max(math.ceil(trees / TREES_IN_A_BAG), 2)
        return grf.CausalForest(
            trees,
            min_samples_leaf=self.min_samples_leaf or max(5, round(sample**0.5 / 4)),
            max_samples=sample,
            # The default forbids a split that sets apart under 5% of rows, as a rare level's does.
            min_balancedness_tol=0.5,
            inference=self.own_intervals,
            subforest_size=TREES_IN_A_BAG,
            fit_intercept=False,
            random_state=self.seed,
        )

    def fit_effect(self, study: Study, nuisances: Nuisances, arm: int, output: int) -> Forest:
        rows, treatment, outcome = residuals(study, nuisances, arm, output)
        spread = OneHot.of(rows.x, rows.levels)
        # The library's thresholds for a worthwhile split are absolute.
        scale = outcome.std() or 1
        forest, x = self.library_forest(len(rows)), coarsened(spread(rows.x))
        forest.fit(x, treatment, outcome / scale, sample_weight=rows.weights)
        trees = [tree.tree_ for tree in forest.estimators_]
        totals = [tree.precond * scale for tree in trees]
        fitted = Forest.of(spread, trees, totals, [tree.jac for tree in trees])
        # Without overlap, t - e(x) is near zero and a slope on it can be of any size.
        share = np.mean(rows.arm == arm)
        least = len(trees) * MIN_RELATIVE_PROBABILITY * share * (1 - share)
        means = np.average(nuisances.outcomes[:, :, output], axis=0, weights=study.weights)
        return replace(fitted, least_mass=least, fallback=means[arm] - means[0])

    def learn(self, study: Study) -> dict[str, Any]:
        return super().learn(study) | {"bag_size": TREES_IN_A_BAG}

    def raw_bounds(self, x: np.ndarray, level: float) -> np.ndarray:
        forests, size = self.parts_["effects"], self.parts_["bag_size"]
        variances = np.array([[_bag_variance(each, size, x) for each in row] for row in forests])
        return normal_bounds(self.raw_effects(x), variances.transpose(2, 0, 1), level)


def _bag_variance(forest: Forest, bag_size: int, x: np.ndarray) -> np.ndarray:
    """(rows,) the variance between the bags' moments, less what the trees within them add."""
    variances = []
    for rows in blocks(len(x), ROWS_AT_ONCE):
        shape = forest.roots, forest.feature, forest.threshold, forest.children
        leaves = descend(forest.spread(x[rows]), *shape)
        masses = forest.masses[leaves]
        moments = forest.totals[leaves] - forest.predict(x[rows]) * masses
        by_bag = moments.reshape(-1, bag_size, moments.shape[1])
        between = (by_bag.mean(axis=1) ** 2).mean(axis=0)
        within = by_bag.var(axis=1).mean(axis=0) / (bag_size - 1)
        # The difference can be negative, so this is its posterior mean under a flat prior above 0.
        error = np.maximum(between, within).clip(1e-300) * np.sqrt(2 / len(by_bag))
        z_score = (between - within) / error
        variance = error * (z_score + np.sqrt(2 / np.pi) / erfcx(-z_score / np.sqrt(2)))
        variances.append(variance / masses.mean(axis=0).clip(1e-12) ** 2)
    return np.concatenate(variances)


@dataclass(frozen=True)
class Pollinated:
    """The same trees twice, with one arm's outcomes in their leaves each time."""

    control: Forest
    treated: Forest

    @classmethod
    def of(
        cls,
        spread: OneHot,
        trees: list[Any],
        x: np.ndarray,
        y: np.ndarray,
        weights: list[np.ndarray],
    ) -> "Pollinated":
        """`weights` holds the rows' weights for the control, and for the treated."""
        terms, by_tree = [term for w in weights for term in (w * y, w)], []
        for tree in trees:
            leaf = tree.apply(x)
            sums = np.array([np.bincount(leaf, term, tree.node_count) for term in terms])
            # Every tree gets the same say, whatever the size of its leaf.
            by_tree.append(sums / np.bincount(leaf, minlength=tree.node_count).clip(min=1))
        totals, masses, treated_totals, treated_masses = zip(*by_tree, strict=True)
        return cls(
            Forest.of(spread, trees, totals, masses),
            Forest.of(spread, trees, treated_totals, treated_masses),
        )

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.treated.predict(x) - self.control.predict(x)


class PTOForest(TransformedOutcome):
    """The PTO forest (Powers et al. 2018).

    A random forest is grown on the transformed outcome. Its leaves are then refilled with each
    arm's mean outcome, and the effect is the difference. With `smooth`, a second forest is fitted
    to those effects.

    Departures: those of `TransformedOutcome`. The leaves' means are weighted by the inverse
    propensity, without which they stay confounded, and pooled over the trees, since a small leaf
    may lack an arm. Unless `trees` is set there are 200, not 500, or fewer on a large table, to
    which the limits in `random_forests` apply.
    """

    counts: ClassVar[dict[str, int]] = {"trees": 1}

    def __init__(self, *, trees: int | None = None, smooth: bool = True, seed: int = 0) -> None:
        self.trees = trees
        self.smooth = smooth
        self.seed = seed

    def fit_effect(self, study: Study, nuisances: Nuisances, arm: int, output: int) -> Regression:
        spread = OneHot.of(study.x, study.levels)
        x, count = coarsened(spread(study.x)), self.trees or tree_count(len(study))
        grow = partial(random_trees, x, weights=study.weights, trees=count, seed=self.seed)
        transformed = self.pseudo_outcome(study, nuisances, arm, output)[1]
        trees = grow(transformed, min_samples_split=max(25, min(len(x), MAX_ROWS_IN_A_TREE) // 40))
        probability = clip_propensity(nuisances.propensity, nuisances.shares)[
            np.arange(len(x)), study.arm
        ]
        # Centred, so that leaves without an arm fall back on the mean outcome.
        y = study.targets[:, output] - nuisances.outcomes[:, 0, output]
        weights = [study.weights * (study.arm == own) / probability for own in (0, arm)]
        effect = Pollinated.of(spread, trees, x, y, weights)
        if not self.smooth:
            return effect
        return Forest.of(
            spread, grow(effect.predict(study.x), min_samples_leaf=5, max_features=1 / 3)
        )
