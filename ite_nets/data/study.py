"""The records that pass between data, estimators and the evaluation loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.data.scratch import take_rows


@dataclass(frozen=True)
class Study:
    """Encoded rows: all that an estimator may learn from."""

    x: np.ndarray
    """(rows, features) float32, finite. If large, it lies on disk: work on it in blocks."""
    numeric: np.ndarray
    """(features,) bool: standardised quantities, as opposed to indicators and codes."""
    levels: np.ndarray
    """(features,) int. Where positive, the feature holds category codes below it; 0 is unknown."""
    arm: np.ndarray
    """(rows,) int64. 0 is the control, and -1 a missing treatment."""
    y: np.ndarray
    """(rows,) float64, in the outcome's own units or as a class index; NaN where missing."""
    arms: int
    classes: int
    """0 for a continuous outcome, 2 for a binary one."""
    weights: np.ndarray
    """(rows,) the user's sampling weights, scaled to a mean of one."""
    clusters: np.ndarray | None = None
    """(rows,) int64 codes."""
    propensity: np.ndarray | None = None
    """(rows, arms) assignment probabilities, where the user knows them."""

    def __len__(self) -> int:
        return len(self.arm)

    @property
    def outputs(self) -> int:
        """Numbers predicted for each arm: a mean, a risk, or one probability for each class."""
        return self.classes if self.classes > 2 else 1

    @property
    def complete(self) -> np.ndarray:
        """(rows,) bool: the rows that can be trained on."""
        return (self.arm >= 0) & ~np.isnan(self.y) & (self.weights > 0)

    @property
    def targets(self) -> np.ndarray:
        """(rows, outputs): the outcome, with several classes spread into indicators."""
        if self.classes > 2:
            return (self.y[:, None] == np.arange(self.classes)).astype(np.float64)
        return self.y[:, None]

    def for_training(self) -> Self:
        """The complete rows, as an estimator learns from them."""
        return self.take(self.complete)

    def take(self, rows: np.ndarray) -> Self:
        """The study of some rows, given as indices or a mask."""
        if rows.dtype == bool and rows.all():
            return self
        chosen: dict[str, Any] = {k: take_rows(v, rows) for k, v in self._by_row().items()}
        return replace(self, **chosen)

    def thinned(self, in_an_arm: float, seed: int, rows: int = 0) -> tuple[np.ndarray, Self]:
        """A random mask and its study, whose weights undo the sampling. All rows need an arm.

        Each arm keeps about `in_an_arm` rows, or its share of `rows` if that is more.
        """
        chance = (in_an_arm / np.bincount(self.arm).clip(1)).clip(rows / len(self), 1)[self.arm]
        kept = np.random.default_rng(seed).random(len(self)) < chance
        return kept, replace(self.take(kept), weights=self.weights[kept] / chance[kept])

    def followed_by(self, other: Self) -> Self:
        rows, later = self._by_row(), other._by_row()
        joined: dict[str, Any] = {name: np.concatenate([rows[name], later[name]]) for name in rows}
        return replace(self, **joined)

    def _by_row(self) -> dict[str, Any]:
        names = ("x", "arm", "y", "weights", "clusters", "propensity")
        return {name: values for name in names if (values := getattr(self, name)) is not None}


@dataclass(frozen=True)
class Truth:
    """What only the evaluation loop may see. No estimator is handed one."""

    effect: np.ndarray | None = None
    """(rows,) the true effect of arm 1."""
    randomized: np.ndarray | None = None
    """(rows,) bool: the rows that come from an experiment."""


@dataclass(frozen=True)
class Part:
    """The training or the test rows of one repeat of a benchmark."""

    features: pd.DataFrame
    treatment: np.ndarray
    outcome: np.ndarray
    truth: Truth


@dataclass(frozen=True)
class Repeat:
    """One realisation, split or instance of a benchmark."""

    number: int
    train: Part
    test: Part
    graph: Sequence[tuple[str, str]] | None = None
    """A simulation's true (cause, effect) edges, among the features, `t` and `y`."""
    setting: Mapping[str, Any] | None = None
    """The parameters that it was drawn with. Like the graph, only for the evaluation loop."""


@dataclass(frozen=True)
class Benchmark:
    description: str
    """One line for the terminal: which data, and which split."""
    repeats: Sequence[Repeat]
