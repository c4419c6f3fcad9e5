"""Triggers: for each subgroup, the dose from which a treatment makes the most difference."""

from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from ite_nets.data.binning import cut_points
from ite_nets.data.encoding.cells import blank, refuse
from ite_nets.data.encoding.columns import ColumnEncoder, learn_columns
from ite_nets.data.encoding.design import read_design
from ite_nets.data.encoding.frames import Inputs, as_list, row_labels
from ite_nets.data.encoding.labels import Outcome
from ite_nets.data.encoding.parsing import quantities, style_of, unit_of
from ite_nets.data.encoding.redaction import redacted_columns
from ite_nets.data.encoding.schema import categorical_columns, check_outcome_varies, missing_keys
from ite_nets.data.indicators import OneHot
from ite_nets.data.roles import all_keywords
from ite_nets.data.study import Study
from ite_nets.errors import InputError, warn
from ite_nets.models.baselines.causal_trees import CausalTree
from ite_nets.models.trees.criteria import LeafSize, Trigger, honest_penalty
from ite_nets.models.trees.grower import cross_validated_tree, growing_and_estimating
from ite_nets.models.trees.rows import NodeEffect, TreeRows
from ite_nets.models.trees.tree import Tree, outline
from ite_nets.nuisance.blend import fit_blend
from ite_nets.report.tree_outline import OutlineNode
from ite_nets.storage.files import read_model, write_model
from ite_nets.storage.parts import pack, unpack

KIND = "trigger_tree"
MAX_DOSE_EXPLAINED = 0.05
"""The share of the dose's variance that features may predict before it looks confounded."""
MAX_LEVELS = 32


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
    public_columns_: ColumnEncoder
    """Without the labels that few rows have."""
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
        roles = {"outcome": outcome, "weights": weights, "clusters": clusters}
        reading = {"event": event, "categorical": categorical, "missing": missing, "recode": recode}
        sample = prepare_doses(X, dose, **roles, **reading)
        self.tree_ = self._learn(sample.study)
        self.public_columns_ = sample.public_columns
        self.columns_ = sample.columns
        self.outcome_ = sample.outcome
        self.doses_ = sample.triggers
        return self

    def _learn(self, study: Study) -> Tree:
        growing, estimating = growing_and_estimating(study, self.honest, self.seed)
        criterion = Trigger(LeafSize(self.min_samples_leaf), honest_penalty(growing, estimating))
        spread, scale = OneHot.of(study.x, study.levels), float(study.y.std())
        rows = TreeRows.of(spread(study.x), study.arm, study.y, study.weights)
        if not criterion.leaf.allows(NodeEffect(rows.take(growing).sums())).any():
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
        thresholds = criterion.thresholds(NodeEffect(splits.sums(chosen_on)))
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
        if (explained := 1 - left / whole) > MAX_DOSE_EXPLAINED:
            message = (
                f"The features predict {explained:.0%} of the dose's variance, so it does not look "
                "randomly assigned, and triggers and effects may be confounded. Pass weights that "
                "undo the assignment."
            )
            warn([message])

    def predict(self, X: Any) -> pd.DataFrame:
        """Each row's `trigger`, the least dose that counts as treated, and its `effect`."""
        self._require_fit()
        x = self.columns_.encode_or_warn(X)
        leaves = self.tree_.leaves(x)
        triggers = np.array(self.doses_)[self.tree_.thresholds[leaves]]
        effects = self.tree_.effects[leaves]
        return pd.DataFrame({"trigger": triggers, "effect": effects}, row_labels(X))

    def tree(self) -> OutlineNode:
        """The subgroups, to print, `draw` or list as `leaves`."""
        self._require_fit()
        return outline(self.tree_, self.columns_, self.doses_)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file without training rows, and a private one if some labels are rare."""
        self._require_fit()
        state = {
            "estimator": KIND,
            "settings": self.get_params(),
            "columns": self.public_columns_.to_state(),
            "outcome": asdict(self.outcome_),
            "doses": self.doses_,
            "tree": pack(self.tree_),
        }
        is_whole = self.public_columns_ == self.columns_
        private = {} if is_whole else {"full_columns": self.columns_.to_state()}
        write_model(Path(path), state, private)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        state = read_model(Path(path))
        if state.get("estimator") != KIND:
            raise InputError(f"{path} does not hold a TriggerTree. Open it with ite_nets.load.")
        model = cls(**state["settings"])
        model.public_columns_ = ColumnEncoder.from_state(state["columns"])
        model.columns_ = ColumnEncoder.from_state(state.get("full_columns") or state["columns"])
        model.outcome_, model.doses_ = Outcome(**state["outcome"]), state["doses"]
        model.tree_ = unpack(state["tree"], trust=False)
        return model

    def _require_fit(self) -> None:
        if not hasattr(self, "tree_"):
            raise NotFittedError("Call fit first.")


@dataclass(frozen=True)
class DoseSample:
    study: Study
    """Only the rows with a dose, an outcome and some weight."""
    columns: ColumnEncoder
    public_columns: ColumnEncoder
    outcome: Outcome
    triggers: list[Any]
    """The least dose in each level but the first."""


def prepare_doses(X: Any, dose: Any, **keywords: Any) -> DoseSample:
    """Like `prepare`, with the dose's levels as the arms."""
    given = all_keywords(keywords)
    inputs = Inputs.for_training(X, dose)
    missing = missing_keys(given["missing"])
    doses = blank(inputs.column(dose, "dose"), missing)
    amounts, labels = _read_dose(doses)
    outcomes = blank(inputs.column(given["outcome"], "outcome"), missing)
    meaning = Outcome.learn(outcomes, as_list(given["event"]), False, None, given["recode"])
    if meaning.classes > 2:
        raise InputError(f"The outcome {meaning.name!r} has several classes. Set event= to some.")
    y = meaning.encode(outcomes)
    design = read_design(inputs, given, ~np.isnan(amounts))
    usable = ~np.isnan(amounts) & ~np.isnan(y) & (design["weights"] > 0)
    if not usable.any() or np.ptp(amounts[usable]) == 0:
        raise InputError(f"The dose {doses.name!r} needs two or more values with an outcome.")
    check_outcome_varies(outcomes, y, usable)

    categorical = categorical_columns(given["categorical"], list(inputs.frame.columns))
    columns, x, _ = learn_columns(inputs.features, usable, categorical, missing, None)
    level = cut_points(np.sort(amounts[usable]), MAX_LEVELS).searchsorted(amounts)
    least = pd.Series(amounts[usable]).groupby(level[usable]).min().tolist()
    kinds = columns.numeric, columns.levels
    study = Study(x, *kinds, level, y, len(least), meaning.classes, **design).take(usable)
    study = replace(study, weights=study.weights / study.weights.mean())
    triggers = [labels[int(rank)] for rank in least[1:]] if labels else least[1:]
    public = redacted_columns(columns, inputs.features, len(x))
    return DoseSample(study, columns, public, meaning, triggers)


def _read_dose(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Amounts, NaN where missing. An ordered categorical gives ranks, and their labels."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        labels = column.cat.categories
        labels = labels if labels.dtype.kind in "iuf" else labels.astype(str)
        return np.where(column.isna(), np.nan, column.cat.codes), labels.tolist()
    amounts, unreadable = quantities(column, "number", style_of(column, "number"), unit_of(column))
    mend = "A dose must be a finite number, or a level of an ordered pandas Categorical."
    refuse(column, unreadable | np.isinf(amounts), mend)
    return amounts, []
