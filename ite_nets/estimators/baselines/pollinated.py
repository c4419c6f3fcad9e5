"""The pollinated transformed outcome forest."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ite_nets.data.indicators import Spread
from ite_nets.data.study import Study
from ite_nets.estimators.baselines.learners import Regression
from ite_nets.estimators.baselines.pseudo_outcomes import TransformedOutcome
from ite_nets.estimators.baselines.random_forests import (
    MOST_ROWS_IN_A_TREE,
    coarsened,
    random_trees,
    tree_count,
)
from ite_nets.estimators.trees.forest import Forest
from ite_nets.inference.evidence import Evidence
from ite_nets.inference.overlap import clip_propensity


@dataclass(frozen=True)
class Pollinated:
    """The same trees twice, with one arm's outcomes in their leaves each time."""

    control: Forest
    treated: Forest

    @classmethod
    def of(
        cls,
        spread: Spread,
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

    def fit_effect(self, study: Study, evidence: Evidence, arm: int, output: int) -> Regression:
        spread = Spread.of(study.x, study.levels)
        x, count = coarsened(spread(study.x)), self.trees or tree_count(len(study))
        grow = partial(random_trees, x, weights=study.weights, trees=count, seed=self.seed)
        transformed = self.pseudo_outcome(study, evidence, arm, output)[1]
        trees = grow(transformed, min_samples_split=max(25, min(len(x), MOST_ROWS_IN_A_TREE) // 40))
        chance = clip_propensity(evidence.propensity, evidence.shares)[np.arange(len(x)), study.arm]
        # Centred, so that leaves without an arm fall back on the mean outcome.
        y = study.targets[:, output] - evidence.outcomes[:, 0, output]
        weights = [study.weights * (study.arm == own) / chance for own in (0, arm)]
        effect = Pollinated.of(spread, trees, x, y, weights)
        if not self.smooth:
            return effect
        return Forest.of(
            spread, grow(effect.predict(study.x), min_samples_leaf=5, max_features=1 / 3)
        )
