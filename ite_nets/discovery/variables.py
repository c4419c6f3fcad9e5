"""Encoded rows as the searches take them: one block of numbers for each original column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ite_nets.data.encoding.column_kinds import Column
from ite_nets.data.encoding.columns import feature_spans
from ite_nets.data.study import Study

MAX_LEVELS = 12
"""A category's rarer levels are pooled, since each level is paid for in every edge."""
MAX_MISSING_SHARE = 0.5
"""With more, a column is searched as the model sees it: filled in, and with an indicator."""
RIDGE = 1e-9
"""Keeps the correlations invertible when one column repeats others."""
IMPUTATION_SWEEPS = 15


@dataclass(frozen=True)
class Variables:
    """The columns in order, then the treatment, then the outcome."""

    values: np.ndarray
    """(rows, features) float64. A discrete variable has 0/1 indicators for all but one level."""
    blocks: list[np.ndarray]
    """Each variable's features."""
    discrete: list[bool]
    weights: np.ndarray
    missing: dict[int, np.ndarray]
    """(rows, 1) marks of the values that were drawn, for the variables that have some."""
    information: float
    """What a row is worth, which is less than one where values were filled in."""

    @classmethod
    def of(cls, study: Study, columns: Sequence[Column], rng: np.random.Generator) -> Self:
        parts = [
            _block(column, study.x[:, span].astype(np.float64))
            for column, span in zip(columns, feature_spans(columns), strict=True)
        ]
        outcome = _indicators(study.y) if study.classes else _standardised(study.y)[:, None]
        parts += [(_indicators(study.arm), True), (outcome, study.classes > 0)]
        values = np.hstack([block for block, _ in parts])
        ends = np.cumsum([block.shape[1] for block, _ in parts])
        blocks = np.split(np.arange(ends[-1]), ends[:-1])
        marked = enumerate(np.isnan(block[:, :1]) for block, _ in parts)
        missing = {node: marks for node, marks in marked if marks.any()}
        # Drawn values add their own noise to the loss of the real ones.
        lost = max((marks.mean() for marks in missing.values()), default=0)
        information = float((1 - lost) / (1 + lost))
        discrete = [flag for _, flag in parts]
        return cls(_imputed(values, rng), blocks, discrete, study.weights, missing, information)

    def take(self, rows: np.ndarray) -> Self:
        missing = {node: marks[rows] for node, marks in self.missing.items()}
        return replace(self, values=self.values[rows], weights=self.weights[rows], missing=missing)

    def features(self, nodes: Sequence[int]) -> np.ndarray:
        return np.concatenate([np.empty(0, dtype=int), *(self.blocks[node] for node in nodes)])

    @cached_property
    def shares(self) -> np.ndarray:
        return self.weights / self.weights.sum()

    @cached_property
    def rows(self) -> float:
        """The number of complete, equally weighted rows that would say as much."""
        return self.information / float(self.shares @ self.shares)

    @cached_property
    def standardised(self) -> np.ndarray:
        centred = self.values - self.shares @ self.values
        spread = np.sqrt(self.shares @ centred**2)
        return np.asfortranarray(centred / np.where(spread > 1e-9, spread, np.inf))

    @cached_property
    def correlations(self) -> np.ndarray:
        matrix = (self.standardised.T * self.shares) @ self.standardised
        np.fill_diagonal(matrix, 1 + RIDGE)
        return matrix


def _block(column: Column, features: np.ndarray) -> tuple[np.ndarray, bool]:
    """The column's numbers, with NaN where missing, and whether they are indicators."""
    if column.kind == "codes":
        return _indicators(features[:, 0]), True
    if not column.is_quantity:  # Missing is one more level.
        return _indicators((features > 0) @ 2.0 ** np.arange(features.shape[1])), True
    missing = features[:, -1] > 0 if column.gap_rate else np.zeros(len(features), dtype=bool)
    if column.two_valued and (
        missing.mean() > MAX_MISSING_SHARE or not np.ptp(features[~missing, 0])
    ):
        return _indicators(features[:, 0] + 2 * missing), True
    if missing.mean() > MAX_MISSING_SHARE:
        return features[:, [0, -1]], False
    values = 1.0 * (features[:, :1] > 0) if column.two_valued else features[:, :1]
    return np.where(missing[:, None], np.nan, values), column.two_valued


def _indicators(codes: np.ndarray) -> np.ndarray:
    """For all but the commonest level."""
    _, level, counts = np.unique(codes, return_inverse=True, return_counts=True)
    rank = (-counts).argsort(kind="stable").argsort()[level].clip(max=MAX_LEVELS - 1)
    return 1.0 * (rank[:, None] == np.arange(1, max(rank.max(), 1) + 1))


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1.0)


def _imputed(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw each missing value from its regression on all other features, in turn.

    A mean in their place would be a measurement error, which links the column's neighbours falsely.
    """
    missing = np.isnan(values)
    if not missing.any():
        return values
    values = np.where(missing, np.nanmean(values, axis=0), values)
    for _ in range(IMPUTATION_SWEEPS):
        mean = values.mean(axis=0)
        precision = np.linalg.inv(np.cov(values.T) + RIDGE * np.eye(len(mean)))
        for feature in np.flatnonzero(missing.any(axis=0)):
            rows, own = missing[:, feature], precision[feature, feature]
            residual = (values[rows] - mean) @ precision[feature] / own
            values[rows, feature] += rng.normal(size=rows.sum()) / np.sqrt(own) - residual
    return values
