"""Predictions for training rows from fits that left them out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ite_nets.data import memmap
from ite_nets.errors import InputError

SHARED_TRAINING_INFLATION = 2.0
"""Each fold's scores are learned from the other folds' noise. Where the scores are nothing but
noise, that doubles the variance of a sum over all folds; with a clear signal it adds nothing."""
TIE_WIDTH = 1e-5
"""As a share of the largest effect. A difference of two outcomes is constant up to rounding."""


@dataclass(frozen=True)
class HonestEffects:
    """No outcome of a fold has any part in that fold's effects, not even through a choice."""

    fold: np.ndarray
    """(rows,) -1 for a row that could not be held out."""
    effects: np.ndarray
    """(rows, arms, outputs), NaN where the fold is -1."""

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.fold[rows], self.effects[rows])

    def folds(self) -> Iterator[np.ndarray]:
        """The positions of each fold's rows."""
        for fold in np.flatnonzero(np.bincount(self.fold + 1)[1:]):
            yield np.flatnonzero(self.fold == fold)

    def ranks(self, arm: int, output: int = 0) -> np.ndarray:
        """(rows,) from 0 to 1 within each fold, with ties pooled.

        A fold's level of prediction runs against its own outcomes, so raw effects must never be
        compared across folds.
        """
        effects, ranks = self.effects[:, arm, output], np.full(len(self.fold), np.nan)
        unit = TIE_WIDTH * np.nanmax(np.abs(effects), initial=0) or 1
        for rows in self.folds():
            steps = ((effects[rows] - np.median(effects[rows])) / unit).round()
            tie = pd.factorize(steps, sort=True, use_na_sentinel=False)[0]
            counts = np.bincount(tie)
            ranks[rows] = ((counts.cumsum() - counts / 2) / len(rows))[tie]
        return ranks


@dataclass(frozen=True)
class HeldOut:
    """The one record of a model's predictions for its own training rows."""

    fold: np.ndarray
    """(rows,) -1 for a row that no fit left out."""
    outcomes: np.ndarray
    effects: np.ndarray
    """Both (rows, arms, outputs), out of fold. A choice among candidates may have seen the row."""
    honest_effects: np.ndarray | None
    """Not even a choice has seen the row. None for a model of format 1."""

    @property
    def honest(self) -> HonestEffects:
        """What may be tested or valued against the same rows' outcomes."""
        if self.honest_effects is None:
            raise InputError("This needs held-out effects, which were not saved. Train again.")
        return HonestEffects(self.fold, self.honest_effects)

    def among(self, rows: np.ndarray) -> Self:
        """A copy that is placed at the rows of a mask, with NaN elsewhere."""

        def placed(values: np.ndarray, blank: float) -> np.ndarray:
            whole = memmap.empty((len(rows), *values.shape[1:]), np.result_type(values, np.int64))
            whole[rows] = values
            whole[~rows] = blank
            return whole

        predictions = self.outcomes, self.effects, self.honest.effects
        return type(self)(placed(self.fold, -1), *(placed(each, np.nan) for each in predictions))
