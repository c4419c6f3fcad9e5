"""A model's training rows under their original names, levels and units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import blank
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.data.encoding.frames import sample_rows
from ite_nets.estimators.decisions.binning import binned
from ite_nets.inference.bins import Binned

MOST_ROWS = 500_000
MOST_CELLS = 20_000_000
NEEDS_FEATURES = "A saved model holds no features. Pass its training rows as X=."


def sampled_rows(encoder: ColumnEncoder, rows: int, seed: int) -> np.ndarray:
    """Positions of all the rows, or of a random sample that pictures cannot tell from them."""
    most = min(MOST_ROWS, MOST_CELLS // len(encoder.numeric))
    if rows <= most:
        return np.arange(rows)
    return np.sort(np.random.default_rng(seed).choice(rows, most, replace=False))


@dataclass(frozen=True)
class Described:
    rows: np.ndarray
    frame: pd.DataFrame
    encoder: ColumnEncoder

    @classmethod
    def of(cls, encoder: ColumnEncoder, frame: pd.DataFrame, seed: int) -> Self:
        rows = sampled_rows(encoder, len(frame), seed)
        return cls(rows, sample_rows(encoder.select(frame), rows), encoder)

    @cached_property
    def x(self) -> np.ndarray:
        return self.encoder.transform(self.frame)

    @cached_property
    def columns(self) -> list[Binned]:
        missing = self.encoder.missing
        return [
            binned(each, blank(self.frame[each.name], missing)) for each in self.encoder.columns
        ]
