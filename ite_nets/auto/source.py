"""A source model as the fine-tuned one keeps it: whole, and reading the new columns and arms."""

import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from ite_nets.auto.binning import BinnedRows, Grid
from ite_nets.auto.learners import Predictor, fit_linear
from ite_nets.auto.sparse import fit_sparse
from ite_nets.data.encoding.columns import feature_spans
from ite_nets.data.encoding.schema import Sample
from ite_nets.inference.residual import ResidualProblem
from ite_nets.model import Model, from_state, to_state
from ite_nets.storage.files import State
from ite_nets.storage.parts import PARTS

LEVEL = 0.9
SUMMARISED_ROWS = 5_000
SWAPPED = 0.3
"""The share of cells that a made-up row takes from other rows."""


@PARTS.register("fit with intervals")
@dataclass(frozen=True)
class Fit:
    model: Model
    intervals: Model
    """The model whose bounds serve, which is often the same one."""

    def half_widths(self, x: np.ndarray, level: float) -> np.ndarray:
        """(rows, arms, outputs), NaN for a model that was saved without intervals."""
        low, high = self.intervals.effect_bounds(x, self.model.expected_effects(x), level)
        return (high - low) / 2

    def detached(self) -> Self:
        """A copy that a later `fit` or `set_params` of the original cannot change."""
        model = copy.copy(self.model)
        return type(self)(model, model if self.intervals is self.model else self.intervals)

    def to_state(self) -> State:
        other = None if self.intervals is self.model else to_state(self.intervals)
        return {"model": to_state(self.model), "intervals": other}

    @classmethod
    def restore(cls, state: State, *, trust: bool) -> Self:
        model = from_state(state["model"], trust=trust)
        other = state["intervals"]
        return cls(model, from_state(other, trust=trust) if other else model)


@PARTS.register("alignment")
@dataclass(frozen=True)
class Alignment:
    """Between two models' features and arms. It holds positions, and so no label."""

    features: np.ndarray
    """Each old feature's place among the new ones, or -1. It is then 0, an unknown value."""
    limits: np.ndarray
    """Each old feature's largest value. A code beyond it is a level that is unknown too."""
    arms: np.ndarray
    """Each new arm's old number, or -1."""

    def rows(self, x: np.ndarray) -> np.ndarray:
        taken = x[:, self.features]
        return np.where((self.features < 0) | (taken > self.limits), np.float32(0), taken)

    def effects(self, old: np.ndarray) -> np.ndarray:
        """Against the new control. An added arm's are zero."""
        return (old[:, self.arms] - old[:, self.arms[:1]]) * (self.arms >= 0)[:, None]

    def half_widths(self, old: np.ndarray) -> np.ndarray:
        return np.hypot(old[:, self.arms], old[:, self.arms[:1]])

    def then(self, later: Self) -> Self:
        features = np.where(self.features < 0, -1, later.features[self.features])
        arms = np.where(later.arms < 0, -1, self.arms[later.arms])
        return type(self)(features, self.limits, arms)


@PARTS.register("kept source")
@dataclass(frozen=True)
class KeptSource:
    fit: Fit
    alignment: Alignment

    def effects(self, x: np.ndarray) -> np.ndarray:
        return self.alignment.effects(self.fit.model.expected_effects(self.alignment.rows(x)))

    def outcomes(self, x: np.ndarray) -> np.ndarray:
        """An added arm gets the old control's."""
        outcomes = self.fit.model.expected_outcomes(self.alignment.rows(x))
        return outcomes[:, self.alignment.arms.clip(0)]

    def half_widths(self, x: np.ndarray, level: float) -> np.ndarray:
        return self.alignment.half_widths(self.fit.half_widths(self.alignment.rows(x), level))

    def squared_errors(self, x: np.ndarray) -> np.ndarray:
        """(arms, outputs) what its intervals expect for these rows."""
        return np.mean((self.half_widths(x, LEVEL) / ndtri((1 + LEVEL) / 2)) ** 2, axis=0)


def binned(x: np.ndarray, grid: Grid) -> BinnedRows:
    return BinnedRows(x, grid.codes(x), grid)


def rows_like(sample: Sample, seed: int) -> np.ndarray:
    """Made-up encoded rows that fill the space around the sample's, however few those are."""
    rng = np.random.default_rng(seed)
    x = sample.study.x
    own = rng.integers(len(x), size=SUMMARISED_ROWS)
    made_up = x[own]
    for span in feature_spans(sample.schema.columns.columns):
        donors = np.where(rng.random(len(own)) < SWAPPED, rng.permutation(own), own)
        made_up[:, span] = x[np.ix_(donors, span)]
    return made_up


def summarise(rows: BinnedRows, values: np.ndarray) -> list[Predictor]:
    """A line and a few sparse terms whose sum is close to the (rows,) `values`."""
    ones = np.ones(len(rows))
    problem = ResidualProblem(ones, values, ones, np.ones(len(rows.codes)))
    line = fit_linear(rows, problem)
    return [line, fit_sparse(rows, replace(problem, response=values - line.predict(rows)))]
