"""Solvers of a `ResidualProblem`, and their cross-fitting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ite_nets.auto.binning import BinnedRows
from ite_nets.data.threads import map_threads
from ite_nets.inference.residual import ResidualProblem
from ite_nets.nuisance import boosting
from ite_nets.storage.files import State
from ite_nets.storage.parts import PARTS

SLOPE_VARIANCES = np.geomspace(0.3, 3e4, 14)
"""The prior variances to average over, in those of the constant's estimate."""


class Predictor:
    """A fitted f(x). To be saved, a subclass is a dataclass that is registered as a part."""

    def predict(self, rows: BinnedRows) -> np.ndarray:
        """(rows,)"""
        raise NotImplementedError

    def terms(self, columns: Sequence[str]) -> list[str] | None:
        """The terms that it found, in words, if it selects any."""
        return None

    def holds_rows(self) -> bool:
        return False

    def place_on(self, device: str) -> None:
        """As `Model.place_on`."""


Learner = Callable[[BinnedRows, ResidualProblem], Predictor]


@PARTS.register("line")
@dataclass(frozen=True)
class Line(Predictor):
    intercept: float
    slopes: np.ndarray | None = None

    def predict(self, rows: BinnedRows) -> np.ndarray:
        if self.slopes is None:
            return np.full(len(rows), self.intercept)
        return self.intercept + np.concatenate([x @ self.slopes for _, x in rows.quantities()])


@PARTS.register("boosted")
@dataclass(frozen=True)
class Boosted(Predictor):
    centre: float
    scale: float
    booster: Any

    def predict(self, rows: BinnedRows) -> np.ndarray:
        return self.centre + self.scale * boosting.raw_scores(self.booster, rows.x)

    def to_state(self) -> State:
        return {**vars(self), "booster": boosting.to_bytes(self.booster)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["centre"], state["scale"], boosting.from_bytes(state["booster"]))


@PARTS.register("crossed")
@dataclass(frozen=True)
class CrossFitted(Predictor):
    by_fold: list[Predictor]
    whole: Predictor | None
    """Without it, the folds' models are averaged."""

    def predict(self, rows: BinnedRows) -> np.ndarray:
        return self.whole.predict(rows) if self.whole else self.predict_by_fold(rows).mean(0)

    def predict_by_fold(self, rows: BinnedRows) -> np.ndarray:
        return np.array([model.predict(rows) for model in self.by_fold])


@dataclass(frozen=True)
class Folds:
    rows: BinnedRows
    fold: np.ndarray
    """(rows,) -1 for a row that is never held out, and so cannot judge."""
    seed: int

    @property
    def count(self) -> int:
        return int(self.fold.max()) + 1

    def judging(self, problem: ResidualProblem) -> ResidualProblem:
        return replace(problem, weights=problem.weights * (self.fold >= 0))

    def held_out(self, model: CrossFitted) -> np.ndarray:
        values = np.zeros(len(self.fold))
        for number, own in enumerate([model, *model.by_fold], start=-1):
            if len(rows := np.flatnonzero(self.fold == number)):
                values[rows] = own.predict(self.rows.take(rows))
        return values


def fit_constant(rows: BinnedRows, problem: ResidualProblem) -> Line:
    return Line(problem.constant())


def fit_linear(rows: BinnedRows, problem: ResidualProblem) -> Line:
    """Ridge regression, averaged over its penalty by the evidence. Half the prior is on none."""
    constant = problem.constant()
    problem = problem.calibrated(constant, problem.inflation.mean())
    score = problem.score(constant)
    total = problem.information.sum()
    centre, gram = weighted_moments(rows, problem.information)
    information, axes = np.linalg.eigh(gram * total)
    scale = np.abs(score).max() or 1
    slopes = scale * rows.weighted_sums(score / scale) @ axes
    variances = np.r_[0, SLOPE_VARIANCES / total][:, None]
    spread = 1 + variances * information.clip(0)
    explained = (variances / spread * slopes**2).sum(1)
    # The noise is not known either: what the slopes explain lowers it.
    units = max(len(rows), 1.001 * explained.max())
    evidence = -units / 2 * np.log1p(-explained / units) - np.log(spread).sum(1) / 2
    evidence[0] += np.log(len(SLOPE_VARIANCES))
    probability = np.exp(evidence - evidence.max())
    coefficients = axes @ (probability / probability.sum() @ (variances / spread) * slopes)
    return Line(constant - centre @ coefficients, coefficients)


def weighted_moments(rows: BinnedRows, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and covariance of the columns."""
    share = (weights / weights.sum()).astype(np.float32)
    centre = rows.weighted_sums(share)
    covariance = np.zeros((len(centre), len(centre)))
    for block, x in rows.quantities():
        scaled = (x - centre) * np.sqrt(share[block, None])
        covariance += scaled.T @ scaled
    return centre.astype(float), covariance


def cross_trees(folds: Folds, problem: ResidualProblem) -> CrossFitted:
    import lightgbm

    constant = problem.constant()
    target = problem.pseudo_outcome(constant)
    weights = problem.information / problem.information.mean()
    scale = float(np.sqrt(np.mean(weights * target**2))) or 1.0
    rows = len(target)
    settings = boosting.tree_settings(rows, binary=False, seed=folds.seed)
    # With few treated, a few rows hold most of the information. Leaves are sized by that.
    settings |= {"min_sum_hessian_in_leaf": rows**0.5 / 3, "min_data_in_leaf": 10, "max_bin": 255}
    whole = lightgbm.Dataset(
        folds.rows.x,
        target / scale,
        weight=weights,
        categorical_feature=np.flatnonzero(folds.rows.grid.unordered[:-1]).tolist(),
        params=settings,
    ).construct()
    splits = [
        [whole.subset(np.flatnonzero(side).tolist()) for side in (~own, own)]
        for own in (folds.fold == number for number in range(folds.count))
    ]
    boosters = boosting.boost(splits, settings)
    return CrossFitted([Boosted(constant, scale, booster) for booster in boosters], None)


def cross(
    learner: Learner, folds: Folds, problem: ResidualProblem, *, whole: bool = True
) -> CrossFitted:
    """Fits without each fold in turn and, with `whole`, on all rows."""

    def fit(without: int | None) -> Predictor:
        rows = np.flatnonzero((folds.fold != without) & (problem.weights > 0))
        return learner(folds.rows.take(rows), problem.take(rows))

    if not folds.count:
        return CrossFitted([], learner(folds.rows, problem))
    if not whole:
        return CrossFitted(map_threads(fit, range(folds.count), len(folds.rows)), None)
    *by_fold, on_all_rows = map_threads(fit, [*range(folds.count), None], len(folds.rows))
    return CrossFitted(by_fold, on_all_rows)
