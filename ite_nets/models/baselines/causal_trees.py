"""Single trees of effects, on one grower."""

from typing import Any, ClassVar

import numpy as np

from ite_nets.data.folds import assign_folds
from ite_nets.data.indicators import OneHot
from ite_nets.data.study import Study
from ite_nets.inference.nuisances import Nuisances
from ite_nets.models.baselines.pseudo_outcomes import TwoStage, against_control, treatment_residual
from ite_nets.models.trees.criteria import Heterogeneity, LeafSize, Validated, honest_penalty
from ite_nets.models.trees.forest import Forest
from ite_nets.models.trees.grower import (
    cross_validated_tree,
    grow,
    growing_and_estimating,
    validated_interaction_tree,
)
from ite_nets.models.trees.rows import TreeRows
from ite_nets.models.trees.tree import Splits, Tree, outline
from ite_nets.report.tree_outline import OutlineNode


class SingleTree(TwoStage):
    """A tree whose nodes hold a difference of the arms' means. A subclass chooses the splits.

    Departures shared by all: the papers assume a randomised trial. Here rows are weighted by
    |t - e(x)|, which balances the arms in every node, and a cross-fitted prediction from x is
    subtracted from y, which lowers the variance. Thresholds come from up to 255 quantiles of each
    column, and a category splits as one level against the rest. Clusters stay whole in every
    sample, but the criteria count their rows as independent.
    """

    takes_any_nuisances = True

    counts: ClassVar[dict[str, int]] = {"min_samples_leaf": 1, "max_depth": 1}
    min_samples_leaf: int
    max_depth: int

    def choose_splits(self, study: Study, rows: TreeRows) -> tuple[Splits, np.ndarray]:
        """The tree, and a mask of the rows that estimate its effects."""
        raise NotImplementedError

    def fit_effect(self, study: Study, nuisances: Nuisances, arm: int, output: int) -> Tree:
        study, pair = against_control(study, nuisances, arm, output)
        y, spread = pair.targets[:, 0], OneHot.of(study.x, study.levels)
        # The rarer arm's noise dominates a difference of means, so its prediction counts for more.
        expected = pair.outcomes[..., 0] @ pair.shares[::-1]
        weights, scale = study.weights * np.abs(treatment_residual(pair)), float(y.std()) or 1
        rows = TreeRows.of(spread(study.x), pair.arm, (y - expected) / scale, weights)
        splits, estimating = self.choose_splits(study, rows)
        return Tree.estimate(spread, splits, rows, estimating, scale)

    def tree(self, *, arm: Any = None, outcome_class: Any = None) -> OutlineNode:
        """The tree of `arm` against the control, to print, `draw` or list as `leaves`.

        With several classes each has a tree, and `predict` shifts their effects to sum to zero.
        """
        encoder = self.schema_.columns
        tree = self.parts_["effects"][self._arm_index(arm) - 1][self._output_index(outcome_class)]
        if isinstance(tree, Forest):  # As older files hold a `causal_tree`.
            splits = Splits(tree.feature, tree.threshold, tree.children)
            tree = Tree(tree.spread, splits, tree.totals / tree.masses, np.zeros(len(splits)), None)
        return outline(tree, encoder)


class CausalTree(SingleTree):
    """The causal tree of Athey and Imbens (2016).

    Splits maximise the leaves' summed size times squared effect. An honest tree subtracts the
    variance that its estimates will have, is grown on half of the rows, and takes its effects from
    the other half. Five folds choose the cost-complexity penalty.

    Departures: those of `SingleTree`. A parent's effect counts as its children's weighted mean.
    Both kinds of tree are cross-validated by the held-out error of their effects; the paper's
    honest measure needs variances that the leaves of a small fold cannot supply.
    """

    def __init__(
        self, *, honest: bool = True, min_samples_leaf: int = 20, max_depth: int = 8, seed: int = 0
    ) -> None:
        self.honest = honest
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.seed = seed

    def choose_splits(self, study: Study, rows: TreeRows) -> tuple[Splits, np.ndarray]:
        growing, estimating = growing_and_estimating(study, self.honest, self.seed)
        penalty = honest_penalty(growing, estimating)
        criterion = Heterogeneity(LeafSize(self.min_samples_leaf), penalty)
        splits = cross_validated_tree(
            study.take(growing), rows.take(growing), criterion, self.max_depth, self.seed
        )
        return splits, estimating


class InteractionTree(SingleTree):
    """The interaction tree of Su, Tsai, Wang, Nickerson and Li (2009).

    Two thirds of the rows grow it, by the squared t statistic of each split's interaction with the
    treatment. The rest pick the subtree whose statistics most exceed `split_cost` for each split.
    All rows give the effects.

    Departures: those of `SingleTree`. The pruning is a reconstruction, not checked against the
    paper. There is no bootstrap variant of it, and similar leaves are not merged.
    """

    numbers: ClassVar[dict[str, float]] = {"split_cost": np.inf}

    def __init__(
        self,
        *,
        split_cost: float = 4.0,
        min_samples_leaf: int = 20,
        max_depth: int = 8,
        seed: int = 0,
    ) -> None:
        self.split_cost = split_cost
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.seed = seed

    def choose_splits(self, study: Study, rows: TreeRows) -> tuple[Splits, np.ndarray]:
        growing, leaf = assign_folds(study, 3, self.seed) < 2, LeafSize(self.min_samples_leaf)
        splits = validated_interaction_tree(
            rows.take(growing), rows.take(~growing), leaf, self.max_depth, self.split_cost
        )
        return splits, np.ones(len(rows), bool)


class CTL(SingleTree):
    """CT-L (Tran and Zheleva 2019): a split pays for effects that validation rows do not repeat.

    Half of the rows grow the tree and half validate each split; `validation_weight` is λ. There is
    no pruning. All rows give the effects.

    Departures: those of `SingleTree`. As in the authors' code, the score is not divided by the gap
    between the samples' sizes, and the cost is scaled by the growing rows. The outcome is
    standardised, because the score adds effects to their squares. A parent's effect counts as its
    children's weighted mean.
    """

    numbers: ClassVar[dict[str, float]] = {"validation_weight": 1}

    def __init__(
        self,
        *,
        validation_weight: float = 0.5,
        min_samples_leaf: int = 20,
        max_depth: int = 8,
        seed: int = 0,
    ) -> None:
        self.validation_weight = validation_weight
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.seed = seed

    def samples(self, quarter: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Masks of the growing, validating and estimating rows."""
        return quarter < 2, quarter >= 2, quarter >= 0

    def choose_splits(self, study: Study, rows: TreeRows) -> tuple[Splits, np.ndarray]:
        growing, validating, estimating = self.samples(assign_folds(study, 4, self.seed))
        leaf, penalty = LeafSize(self.min_samples_leaf), honest_penalty(growing, estimating)
        criterion = Validated(leaf, self.validation_weight, penalty)
        splits, _ = grow([rows.take(growing), rows.take(validating)], criterion, self.max_depth)
        return splits, estimating


class CTHL(CTL):
    """CT-HL: CT-L with the honest variance penalty, and its departures.

    Half of the rows validate, a quarter grow the tree, and a quarter give its effects.
    """

    def samples(self, quarter: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return quarter == 0, quarter >= 2, quarter == 1


class CTHV(CTL):
    """CT-HV: CT-L with the honest variance penalty, and its departures.

    The validating half gives the effects. It has helped to choose the splits, so they are not
    strictly honest.
    """

    def samples(self, quarter: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return quarter < 2, quarter >= 2, quarter >= 2
