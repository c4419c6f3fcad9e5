"""The records that pass between data, estimators and the evaluation loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.data.groups import is_constant_within
from ite_nets.data.memmap import take_rows

MAX_REPEATED_ROWS = 200_000
MIN_REPEATS = 10
_BY_ROW = (
    *("x", "arm", "y", "weights", "clusters", "propensity"),
    *("strata", "counts", "fixed_effects", "balancing"),
)


def repeat_rows(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The origin of each row of the table of people, and how many people that row stands for.

    A held-out count would leave its cell without those outcomes, so folds must split people. Beyond
    `MAX_REPEATED_ROWS`, the largest counts are cut into equal parts instead.
    """
    ordered = np.sort(counts)
    smaller = ordered.cumsum() - ordered
    affordable = (MAX_REPEATED_ROWS - smaller) / np.arange(len(counts), 0, -1)
    repeats = counts.clip(1, max(affordable.max(), MIN_REPEATS)).astype(np.int64)
    origin = np.repeat(np.arange(len(counts)), repeats)
    return origin, (counts / repeats)[origin]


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
    strata: np.ndarray | None = None
    """(rows,) int64 codes of the blocks within which arms were assigned."""
    counts: np.ndarray | None = None
    """(rows,) the independent people behind each row, where some row has more than one."""
    fixed_effects: np.ndarray | None = None
    """(rows, factors) int64 codes of the groups within which arms are compared, strata first."""
    balancing: np.ndarray | None = None
    """(rows,) factors on the weights that give those groups the same shares of the arms."""
    blocked: bool = False
    """Whether the clusters are only small groups, such as pairs, that are kept whole."""
    estimand: str = "arms"
    """The causal question, by its name in `ite_nets.estimands`."""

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

    @property
    def has_features(self) -> bool:
        """A table without any has a single column of zeros."""
        return self.x.shape[1] > 1 or bool(self.x.any())

    @property
    def assigned_by_cluster(self) -> bool:
        if self.clusters is None:
            return False
        assigned = self.arm >= 0
        return is_constant_within(self.clusters[assigned], self.arm[assigned])

    def for_training(self) -> Self:
        """The complete rows, weighted so that no fixed effect confounds what is learned."""
        study = replace(self.take(self.complete), strata=None, fixed_effects=None)
        if study.balancing is None:
            return study
        weights = study.weights * study.balancing
        return replace(study, weights=weights / weights.mean(), propensity=None, balancing=None)

    def unweighted(self, seed: int) -> Self:
        """A sample drawn in proportion to the weights, for a model that cannot take them."""
        if np.ptp(self.weights) == 0:
            return self
        probability = self.weights / np.quantile(self.weights, 0.99)
        kept = np.random.default_rng(seed).random(len(self)) < probability
        return replace(self.take(kept), weights=np.ones(kept.sum()))

    def expanded(self) -> tuple[np.ndarray, Self]:
        """Each row's origin, and the study in which aggregated rows are repeated."""
        if self.counts is None:
            return np.arange(len(self)), self
        origin, people = repeat_rows(self.counts)
        study = self.take(origin)
        return origin, study.standing_for(people)

    def standing_for(self, people: np.ndarray) -> Self:
        weights = self.weights * people
        counts = people.clip(1) if people.max() > 1 else None
        return replace(self, weights=weights / (weights.mean() or 1), counts=counts)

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
        by_arm = in_an_arm / np.bincount(self.arm).clip(1)
        probability = by_arm.clip(rows / len(self), 1)[self.arm]
        kept = np.random.default_rng(seed).random(len(self)) < probability
        return kept, replace(self.take(kept), weights=self.weights[kept] / probability[kept])

    def followed_by(self, other: Self) -> Self:
        rows, later = self._by_row(), other._by_row()
        joined: dict[str, Any] = {name: np.concatenate([rows[name], later[name]]) for name in rows}
        return replace(self, **joined)

    def _by_row(self) -> dict[str, Any]:
        return {name: values for name in _BY_ROW if (values := getattr(self, name)) is not None}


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


def reveal(
    number: int,
    features: pd.DataFrame,
    treatment: np.ndarray,
    outcomes: np.ndarray,
    effect: np.ndarray,
    is_test: np.ndarray,
) -> Repeat:
    """Keep only the treatment's own column of the (rows, 2) `outcomes`, and split the rows."""

    def part(rows: np.ndarray) -> Part:
        return Part(
            features[rows].reset_index(drop=True),
            treatment[rows],
            outcomes[rows, treatment[rows]],
            Truth(effect=effect[rows]),
        )

    return Repeat(number, part(~is_test), part(is_test))
