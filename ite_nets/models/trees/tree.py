"""One fitted tree: its splits, an estimate in every node, and its rules in the user's own terms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ite_nets.data.encoding.column_kinds import Column, comparison
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.data.indicators import OneHot
from ite_nets.models.trees.criteria import at_thresholds
from ite_nets.models.trees.forest import descend
from ite_nets.models.trees.rows import NodeEffect, TreeRows
from ite_nets.report.tree_outline import OutlineNode


@dataclass(frozen=True)
class Splits:
    """Node 0 is the root, and children come after their parents."""

    feature: np.ndarray
    """(nodes,) negative at a leaf."""
    threshold: np.ndarray
    """(nodes,) a bin while the tree is fitted, and an encoded value afterwards."""
    children: np.ndarray
    """(nodes, 2) for rows at or below the threshold, and above it."""

    def __len__(self) -> int:
        return len(self.feature)

    @property
    def inner(self) -> np.ndarray:
        return np.flatnonzero(self.feature >= 0)

    def leaves(self, x: np.ndarray) -> np.ndarray:
        """(rows,) the node at which each row ends."""
        return descend(x, np.zeros(1, np.intp), self.feature, self.threshold, self.children)[0]

    def sums(self, rows: TreeRows) -> np.ndarray:
        """(TERMS, levels, nodes) over the rows that pass through each node."""
        sums = rows.sums(self.leaves(rows.bins), len(self))
        for node in self.inner[::-1]:
            sums[..., node] = sums[..., self.children[node]].sum(axis=-1)
        return sums

    def pruned(self, kept: np.ndarray) -> "Splits":
        """With only the splits marked in `kept`, which must include their ancestors."""
        stays = np.zeros(len(self), bool)
        stays[0] = stays[self.children[kept]] = True
        children = np.where(kept[:, None], (stays.cumsum() - 1)[self.children], -1)
        feature = np.where(kept, self.feature, -1)
        return Splits(feature[stays], self.threshold[stays], children[stays])

    def unbinned(self, edges: np.ndarray) -> "Splits":
        threshold = np.zeros(len(self))
        threshold[self.inner] = edges[self.feature[self.inner], self.threshold[self.inner]]
        return Splits(self.feature, threshold, self.children)


@dataclass(frozen=True)
class Tree:
    spread: OneHot
    splits: Splits
    effects: np.ndarray
    """(nodes,) in the outcome's units."""
    thresholds: np.ndarray
    """(nodes,) the highest level of the dose that counts as untreated."""
    counts: np.ndarray | None
    """(nodes,) training rows, of every sample."""

    @classmethod
    def estimate(
        cls,
        spread: OneHot,
        splits: Splits,
        rows: TreeRows,
        estimating: np.ndarray,
        scale: float,
        thresholds: np.ndarray | None = None,
    ) -> "Tree":
        """Effects from the `estimating` rows. A node with too few of them takes its parent's."""
        everyone = NodeEffect(splits.sums(rows))
        thresholds = np.zeros(len(splits), np.intp) if thresholds is None else thresholds.copy()
        # Where nothing was chosen, there is nothing to be honest about.
        nothing_chosen = len(splits) == 1 and rows.levels == 2
        own = everyone if nothing_chosen else NodeEffect(splits.sums(rows.take(estimating)))
        effects, usable = (at_thresholds(each, thresholds) for each in (own.effect, own.holds()))
        if not usable[0]:
            effects[0] = everyone.effect[thresholds[0], 0]
        for parent in splits.inner:
            lacking = splits.children[parent][~usable[splits.children[parent]]]
            effects[lacking], thresholds[lacking] = effects[parent], thresholds[parent]
        counts = everyone.counts[:, 0].sum(axis=0).astype(np.int64)
        return cls(spread, splits.unbinned(rows.edges), scale * effects, thresholds, counts)

    def leaves(self, x: np.ndarray) -> np.ndarray:
        return self.splits.leaves(self.spread(x))

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.effects[self.leaves(x)]


def outline(
    tree: Tree, encoder: ColumnEncoder, triggers: Sequence[Any] | None = None
) -> OutlineNode:
    """`triggers` holds the dose that each of the tree's dose thresholds stands for."""
    sources = _sources(encoder, tree.spread.kept)

    def subgroup(node: int, rule: str) -> OutlineNode:
        children: tuple[OutlineNode, ...] = ()
        if (feature := tree.splits.feature[node]) >= 0:
            column, position = sources[int(feature)]
            rules = _rules(column, position, float(tree.splits.threshold[node]))
            children = tuple(map(subgroup, tree.splits.children[node], rules))
        rows = None if tree.counts is None else int(tree.counts[node])
        trigger = None if triggers is None else triggers[tree.thresholds[node]]
        return OutlineNode(rule, float(tree.effects[node]), rows, trigger, children)

    return subgroup(0, "all rows")


def _sources(encoder: ColumnEncoder, kept: np.ndarray) -> list[tuple[Column, int]]:
    """For each column of a `OneHot`, the user's column, and which of its features or codes."""
    plain, codes = [], []
    for column in encoder.columns:
        if column.kind == "codes":
            codes += [(column, code) for code in range(len(column.keys) + 1)]
        else:
            plain += [(column, position) for position in range(len(column.features))]
    return plain + [codes[index] for index in kept]


def _rules(column: Column, position: int, threshold: float) -> list[str]:
    """For rows at or below an encoded threshold, and above it."""
    name = column.name
    if column.kind == "codes":
        if position == 0:
            return [f"{name} is a known level", f"{name} is rare or missing"]
        return _level_rules(column, column.keys[position - 1])
    if column.gap_rate and position == len(column.features) - 1:
        return [f"{name} is recorded", f"{name} is missing"]
    if column.kind == "category":
        rules = _level_rules(column, column.means[position][0])
    elif position:
        rules = _derived_rules(name, *column.means[position - 1], threshold)
    elif column.kind == "flag":
        rules = [f"{name} = no", f"{name} = yes"]
    else:
        value = _spelled(column, column.center + column.scale * threshold)
        rules = [f"{name} <= {value}", f"{name} > {value}"]
    if column.gap_rate:
        rules[1 if threshold < 0 else 0] += " or missing"  # Missing is encoded as zero.
    return rules


def _level_rules(column: Column, level: str) -> list[str]:
    others = [other for other in column.keys if other != level]
    rest = f"= {others[0]}" if len(others) == 1 else f"!= {level}"
    return [f"{column.name} {rest}", f"{column.name} = {level}"]


def _derived_rules(name: str, part: str, mean: float, threshold: float) -> list[str]:
    if comparison(part):
        return [f"not {name} {part}", f"{name} {part}"]
    if part == "weekend":
        return [f"{name} is on a weekday", f"{name} is at a weekend"]
    return [f"{name} ({part}) {sign} {threshold + mean:.3f}" for sign in ("<=", ">")]


def _spelled(column: Column, value: float) -> str:
    if column.kind == "date":
        return str(pd.to_datetime(round(value * 24 * 60), unit="m")).removesuffix(":00")
    # Digits follow the column's spread rather than its size, so that 2019.5 is not cut to 2020.
    decimals = max(4 - math.floor(math.log10(column.scale)), 1)
    return np.format_float_positional(round(value, decimals) + 0.0, trim="-")
