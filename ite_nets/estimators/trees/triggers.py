"""Triggers: for each subgroup, the dose from which a treatment makes the most difference."""

from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from ite_nets.data.encoding.columns import ColumnEncoder, describe_surprises
from ite_nets.data.encoding.labels import Outcome
from ite_nets.data.indicators import Spread
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.estimators.base import row_labels, warn
from ite_nets.estimators.baselines.causal_trees import CausalTree
from ite_nets.estimators.packing import pack, unpack
from ite_nets.estimators.regression.blend import fit_blend
from ite_nets.estimators.storage import read_state, write_state
from ite_nets.estimators.trees.criteria import LeafSize, Trigger, honest_penalty
from ite_nets.estimators.trees.doses import prepare_doses
from ite_nets.estimators.trees.fitted import Tree
from ite_nets.estimators.trees.pruning import cross_validated_tree, growing_and_estimating
from ite_nets.estimators.trees.rows import Contrast, Rows
from ite_nets.estimators.trees.rules import outline
from ite_nets.report.tree_outline import Subgroup

KIND = "trigger_tree"
MOST_DOSE_EXPLAINED = 0.05
"""The share of the dose's variance that features may predict before it looks confounded."""


class TriggerTree(BaseEstimator):
    """Subgroups, each with its own dose threshold (Tran and Zheleva 2019).

    A subgroup's effect is the mean outcome at doses from its trigger up, less that at lower doses.
    As in the paper, the dose must be as good as randomly assigned, at least once `weights` are
    applied. An honest tree takes its splits and triggers from half of the rows and its effects
    from the rest; otherwise the effects are overstated, having been chosen for their size.

    Departures: the score and pruning are those of `CausalTree`, not CT-L's, whose search over
    thresholds as well as splits leaves validation rows little power to refuse. The trigger has the
    largest absolute effect less two standard errors, among at most 31 quantiles of the dose. A
    ridge prediction from the features is subtracted from the outcome, which lowers the variance.
    """

    tree_: Tree
    columns_: ColumnEncoder
    outcome_: Outcome
    doses_: list[Any]
    """The trigger that each of the tree's dose thresholds stands for."""

    def __init__(
        self, *, honest: bool = True, min_samples_leaf: int = 40, max_depth: int = 5, seed: int = 0
    ) -> None:
        self.honest = honest
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.seed = seed

    def fit(
        self,
        X: Any,
        *,
        dose: Any,
        outcome: Any,
        weights: Any = None,
        clusters: Any = None,
        event: Any = None,
        categorical: Any = (),
        missing: Any = (),
        recode: Any = None,
    ) -> Self:
        """The dose is numbers or an ordered categorical. The rest are as in `Estimator.fit`.

        Rows without a dose or an outcome are left out.
        """
        CausalTree(**self.get_params()).check_settings()
        sample = prepare_doses(
            X, dose, outcome, weights, clusters, event, categorical, missing, recode
        )
        self.tree_ = self._learn(sample.study)
        self.columns_, self.outcome_, self.doses_ = sample.columns, sample.outcome, sample.triggers
        return self

    def _learn(self, study: Study) -> Tree:
        growing, estimating = growing_and_estimating(study, self.honest, self.seed)
        criterion = Trigger(LeafSize(self.min_samples_leaf), honest_penalty(growing, estimating))
        spread, scale = Spread.of(study.x, study.levels), float(study.y.std())
        rows = Rows.of(spread(study.x), study.arm, study.y, study.weights)
        if not criterion.leaf.allows(Contrast(rows.take(growing).sums())).any():
            raise InputError(
                f"A trigger needs {self.min_samples_leaf} rows, a quarter of that on each side of "
                f"some dose, and the {growing.sum():,} rows that choose it fall short. Add rows, "
                "or lower min_samples_leaf."
            )
        self._warn_if_confounded(study)
        rows = replace(rows, y=self._unexplained(study, study.y) / scale)
        chosen_on = rows.take(growing)
        splits = cross_validated_tree(
            study.take(growing), chosen_on, criterion, self.max_depth, self.seed
        )
        thresholds = criterion.thresholds(Contrast(splits.sums(chosen_on)))
        return Tree.estimate(spread, splits, rows, estimating, scale, thresholds)

    def _unexplained(self, study: Study, target: np.ndarray) -> np.ndarray:
        ridge = fit_blend(study, target, binary=False, seed=self.seed, members=["linear"])
        return target - ridge.predict(study.x)

    def _warn_if_confounded(self, study: Study) -> None:
        level = study.arm.astype(np.float64)
        left, whole = (
            np.cov(values, aweights=study.weights)
            for values in (self._unexplained(study, level), level)
        )
        if (explained := 1 - left / whole) > MOST_DOSE_EXPLAINED:
            message = (
                f"The features predict {explained:.0%} of the dose's variance, so it does not look "
                "randomly assigned, and triggers and effects may be confounded. Pass weights that "
                "undo the assignment."
            )
            warn([message])

    def predict(self, X: Any) -> pd.DataFrame:
        """Each row's `trigger`, the least dose that counts as treated, and its `effect`."""
        self._require_fit()
        x, surprises = self.columns_.encode(X)
        warn(describe_surprises(surprises))
        leaves = self.tree_.leaves(x)
        triggers = np.array(self.doses_)[self.tree_.thresholds[leaves]]
        effects = self.tree_.effects[leaves]
        return pd.DataFrame({"trigger": triggers, "effect": effects}, row_labels(X))

    def tree(self) -> Subgroup:
        """The subgroups, to print, `draw` or list as `leaves`."""
        self._require_fit()
        return outline(self.tree_, self.columns_, self.doses_)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, which holds no training rows."""
        self._require_fit()
        state = {
            "estimator": KIND,
            "settings": self.get_params(),
            "columns": self.columns_.to_state(),
            "outcome": asdict(self.outcome_),
            "doses": self.doses_,
            "tree": pack(self.tree_),
        }
        write_state(Path(path), state)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        state = read_state(Path(path))
        if state.get("estimator") != KIND:
            raise InputError(f"{path} does not hold a TriggerTree. Open it with ite_nets.load.")
        model = cls(**state["settings"])
        model.columns_ = ColumnEncoder.from_state(state["columns"])
        model.outcome_, model.doses_ = Outcome(**state["outcome"]), state["doses"]
        model.tree_ = unpack(state["tree"], trust=False)
        return model

    def _require_fit(self) -> None:
        if not hasattr(self, "tree_"):
            raise NotFittedError("Call fit first.")
