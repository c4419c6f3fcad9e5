"""Columns cut into bins, so that any function of one column is a short table."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ite_nets.data.binning import cut_points
from ite_nets.data.memmap import blocks
from ite_nets.storage.parts import PARTS

MAX_BINS = 256
ROWS_IN_A_BIN = 6
SUMMARY_ROWS = 20_000
LARGEST_VALUE = 4.0
"""In standard deviations. Curves are flat beyond it."""
WAVES = np.array([0.8, 1.6, 2.6])
WAVE_SIZES = np.array([1.0, 0.7, 0.3])
CURVE_SIZES = (1, 2, 2 + 2 * len(WAVES))
"""The functions in each family of curves: lines, parabolas, and both with waves."""
CELLS, CELLS_IN_A_UNIT = 2**14, 2**11
MIN_ROWS_FOR_CELLS = 2_000


@PARTS.register("grid")
@dataclass(frozen=True)
class Grid:
    edges: np.ndarray
    """(columns, bins - 1), padded with infinity."""
    values: np.ndarray
    """(columns, bins) each bin's mean, standardised."""
    unordered: np.ndarray
    """(columns,) bool: codes of a category."""
    linear_limit: float = 6.0
    """In standard deviations: the largest value that a linear model takes."""

    @classmethod
    def of(cls, x: np.ndarray, unordered: np.ndarray) -> Self:
        sample = np.sort(x[:: 1 + len(x) // SUMMARY_ROWS].T, axis=1).astype(np.float32)
        bins = int(np.clip(len(x) // ROWS_IN_A_BIN, 8, MAX_BINS))
        # Finer in the tails, where a smooth function changes most within a bin.
        levels = np.linspace(0, 1, bins + 1)[1:-1]
        places = ((0.7 * levels + 0.3 * (1 - np.cos(np.pi * levels)) / 2) * sample.shape[1]).astype(
            int
        )
        edges = np.full((len(sample), bins - 1), np.inf, np.float32)
        values = np.zeros((len(sample), bins), np.float32)
        for j, column in enumerate(sample):
            cuts = cut_points(column, bins, places)
            edges[j, : len(cuts)] = cuts
            code = cuts.searchsorted(column)
            scaled = column - column.mean()
            means = np.bincount(code, scaled) / np.bincount(code).clip(1)
            values[j, : len(means)] = means / (scaled.std() or 1)
        return cls(edges, values.clip(-LARGEST_VALUE, LARGEST_VALUE), unordered)

    @property
    def bins(self) -> int:
        return self.values.shape[1]

    @property
    def linear_limits(self) -> np.ndarray:
        """(columns,) the largest size that a linear model takes. It leaves codes out."""
        return np.where(self.unordered, 0, self.linear_limit).astype(np.float32)

    def codes(self, x: np.ndarray) -> np.ndarray:
        """(columns, rows) bin numbers."""
        codes = np.empty(x.shape[::-1], np.uint8)
        for start in range(0, len(x), SUMMARY_ROWS):
            block = slice(start, start + SUMMARY_ROWS)
            for j, column in enumerate(x[block].T.copy()):
                codes[j, block] = count_below(self.edges[j], column)
        return codes

    @cached_property
    def has_step(self) -> np.ndarray:
        """(columns, bins) bool: a bin's lower edge can be a threshold, or its level set apart."""
        return np.column_stack([self.unordered, np.isfinite(self.edges)])

    @cached_property
    def has_curves(self) -> np.ndarray:
        return ~self.unordered & (self.has_step.sum(1) > 1)

    @cached_property
    def curves(self) -> np.ndarray:
        """(columns, bins, functions). With standard normal weights a family has an SD of 1."""
        line = self.values[..., None] * self.has_curves[:, None, None]
        bend = (line**2 - 1) / 2**0.5
        waves = [wave(line * WAVES) * WAVE_SIZES * 0.8 for wave in (np.sin, np.cos)]
        return np.concatenate([line, 0.8 * line, 0.6 * bend, 0.4 * line, 0.2 * bend, *waves], 2)


@dataclass(frozen=True)
class BinnedRows:
    x: np.ndarray
    """(rows, columns)"""
    codes: np.ndarray
    """(columns, rows) bin numbers."""
    grid: Grid

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.x[rows], np.ascontiguousarray(self.codes[:, rows]), self.grid)

    def without_last_column(self) -> Self:
        return type(self)(self.x[:, :-1], self.codes[:-1], self.grid)

    def quantities(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of `x` as a linear model may use it. Whole copies would add up."""
        limit = self.grid.linear_limits[: self.x.shape[1]]
        return ((b, self.x[b].clip(-limit, limit)) for b in blocks(len(self), SUMMARY_ROWS))

    def weighted_sums(self, weights: np.ndarray) -> np.ndarray:
        """(columns,) of the quantities."""
        weights = weights.astype(np.float32)
        return np.sum([weights[block] @ x for block, x in self.quantities()], axis=0)


def count_below(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`edges.searchsorted(values)`, several times sooner for standardised float32 values.

    A table of narrow cells answers for all but the values that share a cell with an edge.
    """
    if len(values) < MIN_ROWS_FOR_CELLS:
        return edges.searchsorted(values)
    inside = np.bincount(_cell(edges), minlength=CELLS + 1)
    counts = np.where(inside, -1, inside.cumsum()).astype(np.int16).take(_cell(values))
    unsure = np.flatnonzero(counts < 0)
    counts[unsure] = edges.searchsorted(values[unsure])
    return counts


def _cell(values: np.ndarray) -> np.ndarray:
    return (values * CELLS_IN_A_UNIT + CELLS // 2).clip(0, CELLS).astype(np.intp)
