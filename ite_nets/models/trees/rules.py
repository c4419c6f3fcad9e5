"""A tree's splits in the user's own columns, levels and units."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ite_nets.data.encoding.column_kinds import Column, comparison
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.models.trees.tree import Tree
from ite_nets.report.tree_outline import OutlineNode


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
    """For each column of a `Spread`, the user's column, and which of its features or codes."""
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
        rules[threshold < 0] += " or missing"  # A gap is encoded as zero.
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
