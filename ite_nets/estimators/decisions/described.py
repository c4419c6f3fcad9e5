"""A model's training rows under their original names, levels and units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import blank
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.data.encoding.frames import sample_rows
from ite_nets.errors import InputError
from ite_nets.estimators.base import Estimator
from ite_nets.estimators.decisions.binning import binned
from ite_nets.inference.bins import Binned

MOST_ROWS = 500_000
MOST_CELLS = 20_000_000
NEEDS_FEATURES = "A saved model holds no features. Pass its training rows as X=."


def sampled_rows(model: Estimator, rows: int) -> np.ndarray:
    """Positions of all the rows, or of a random sample that pictures cannot tell from them."""
    most = min(MOST_ROWS, MOST_CELLS // len(model.schema_.columns.numeric))
    if rows <= most:
        return np.arange(rows)
    return np.sort(np.random.default_rng(model.seed).choice(rows, most, replace=False))


@dataclass(frozen=True)
class Described:
    rows: np.ndarray
    frame: pd.DataFrame
    encoder: ColumnEncoder

    @classmethod
    def of(cls, model: Estimator, X: Any = None) -> Self | None:
        """None for a loaded model, unless `X` brings its training rows back."""
        records, encoder = model.records_, model.schema_.columns
        if X is None and records.is_loaded:
            return None
        frame = encoder.select(records.sample.frame if X is None else X)
        if X is not None and not records.has_features(frame, encoder):
            raise InputError("X= must hold the model's training rows, in their first order.")
        rows = sampled_rows(model, len(frame))
        return cls(rows, sample_rows(frame, rows), encoder)

    @cached_property
    def x(self) -> np.ndarray:
        return self.encoder.transform(self.frame)

    @cached_property
    def columns(self) -> list[Binned]:
        missing = self.encoder.missing
        return [
            binned(each, blank(self.frame[each.name], missing)) for each in self.encoder.columns
        ]
