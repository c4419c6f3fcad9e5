"""Which new rows lie outside what training saw, so that their effects are extrapolated."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import blank
from ite_nets.data.encoding.column_kinds import Cells, Column
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.data.encoding.frames import at_most, sample_rows

MAX_ROWS = 100_000
"""The margins allow for the number of rows, so a sample of them will do."""
FALSE_FLAG_RATE = 0.001
"""The share of rows like the training rows that may lie beyond a limit, over all columns."""
MIN_TAIL_LENGTHS = 2
MIN_HEAP = 10
"""So many rows at the very end of a column show that it stops there, unless it is thinning out."""
MIN_TAIL_ROWS = 25
TAIL_SHARES = (0.64, 0.16, 0.04)
TAIL_SHAPE_MARGIN = 0.05
MAX_UNKNOWN_SHARE = 0.01
"""Where more training rows had a level too rare to learn, an unseen level is nothing new."""


@dataclass(frozen=True)
class Support:
    limits: dict[str, list[float]]
    """For each quantity: its training range, with a margin for what chance would add to it."""
    open_ended: list[str]
    """The categories in which new levels are to be expected."""

    @classmethod
    def learn(cls, encoder: ColumnEncoder, frame: pd.DataFrame, trainable: np.ndarray) -> Self:
        rows = at_most(np.flatnonzero(trainable), MAX_ROWS)
        frame = sample_rows(encoder.select(frame), rows)
        tails = 2 * sum(column.is_quantity for column in encoder.columns)
        limits, open_ended = {}, []
        for column in encoder.columns:
            cells = _read(encoder, column, frame)
            if not column.is_quantity:
                if _is_unknown(cells).mean() > MAX_UNKNOWN_SHARE:
                    open_ended.append(column.name)
            elif len(values := np.sort(cells.values[~cells.missing])):
                limits[column.name] = [-_limit(-values[::-1], tails), _limit(values, tails)]
        return cls(limits, open_ended)

    def to_state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)

    def excludes(self, encoder: ColumnEncoder, X: Any) -> np.ndarray:
        """(rows,) bool: beyond a limit, or with a new level or a newly missing value."""
        frame = encoder.select(X)
        outside = np.zeros(len(frame), dtype=bool)
        for column in encoder.columns:
            cells = _read(encoder, column, frame)
            if not column.gap_rate:
                outside |= cells.missing
            if column.name in self.limits:
                low, high = self.limits[column.name]
                outside |= ((cells.values < low) | (cells.values > high)) & ~cells.missing
            elif not column.is_quantity and column.name not in self.open_ended:
                outside |= _is_unknown(cells)
        return outside


def _read(encoder: ColumnEncoder, column: Column, frame: pd.DataFrame) -> Cells:
    return column.coded(column.read(blank(frame[column.name], encoder.missing)))


def _is_unknown(cells: Cells) -> np.ndarray:
    return (cells.values == 0) & ~cells.missing


def _limit(values: np.ndarray, tails: int) -> float:
    """The upper limit for ascending `values`, as one of so many `tails`.

    A new row passes the largest of n values with probability 1/n, which over hundreds of columns
    would flag most rows. So the tail is extended as a generalised Pareto distribution, with
    Pickands' (1975) estimate of its shape.
    """
    values = values.clip(-1e100, 1e100)  # So that nothing overflows.
    top, median = values[-1], values[len(values) // 2]
    rounding = 1e-6 * (top - values[0]) + 1e-7 * abs(top)
    tail = values[values > median]
    levels, counts = np.unique(tail, return_counts=True)
    if not len(tail) or counts[-1] >= max(MIN_HEAP, counts[-2:][0] / 2):
        return float(top + rounding)
    # Each length of the tail divides the probability of lying beyond it by e.
    lengths = max(np.log(tails / (len(values) * FALSE_FLAG_RATE)), MIN_TAIL_LENGTHS)
    if len(tail) < MIN_TAIL_ROWS:
        return float(top + lengths * (top - median))
    near, middle, far = np.quantile(tail, 1 - np.array(TAIL_SHARES))
    step = np.log(TAIL_SHARES[1] / TAIL_SHARES[2])
    shape = TAIL_SHAPE_MARGIN
    if near < middle < far:
        shape += np.clip(np.log((far - middle) / (middle - near)) / step, 0, 1)
    # Whole numbers may tie in these quantiles, and their next value is still no surprise.
    spacing = np.diff(levels, prepend=median).min()
    length = max((far - middle) / step, spacing) + shape * (top - (middle + far) / 2)
    return float(top + length * np.expm1(shape * lengths) / shape + rounding)
