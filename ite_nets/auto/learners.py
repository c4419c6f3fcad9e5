"""The second stage's models. Each is fitted without each fold in turn, and on all rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ite_nets.auto.regression import BinnedRows, Predictor, ResidualProblem
from ite_nets.auto.sparse import fit_sparse
from ite_nets.data.threads import map_threads
from ite_nets.nuisance import boosting
from ite_nets.nuisance.blend import MIN_ROWS_FOR_TREES
from ite_nets.storage.files import State
from ite_nets.storage.parts import PARTS

SLOPE_VARIANCES = np.geomspace(0.3, 3e4, 14)
"""The prior variances to average over, in those of the constant's estimate."""
MIN_DOSE = 1e-4


@PARTS.register("line")
@dataclass(frozen=True)
class Line:
    intercept: float
    slopes: np.ndarray | None = None

    def predict(self, rows: BinnedRows) -> np.ndarray:
        if self.slopes is None:
            return np.full(len(rows), self.intercept)
        return self.intercept + np.concatenate([x @ self.slopes for _, x in rows.quantities()])


@PARTS.register("boosted")
@dataclass(frozen=True)
class Boosted:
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
class CrossFitted:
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
    """(rows,) -1 for rows that the networks have seen in every fold, which cannot judge."""
    seed: int

    @property
    def count(self) -> int:
        return int(self.fold.max()) + 1

    def possible(self, names: Sequence[str]) -> list[str]:
        return [n for n in names if n != "trees" or len(self.rows) >= MIN_ROWS_FOR_TREES]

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
    score, total = problem.score(constant), problem.mass.sum()
    centre, gram = spread_of(rows, problem.mass)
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


def spread_of(rows: BinnedRows, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and covariance of the columns."""
    share = (mass / mass.sum()).astype(np.float32)
    centre = rows.weighted_sums(share)
    covariance = np.zeros((len(centre), len(centre)))
    for block, x in rows.quantities():
        scaled = (x - centre) * np.sqrt(share[block, None])
        covariance += scaled.T @ scaled
    return centre.astype(float), covariance


def cross_trees(folds: Folds, problem: ResidualProblem) -> CrossFitted:
    import lightgbm

    constant, mass = problem.constant(), problem.mass / problem.mass.mean()
    dose = np.where(np.abs(problem.dose) < MIN_DOSE, np.inf, problem.dose)
    target = (problem.outcome - problem.dose * constant) / dose
    scale = float(np.sqrt(np.mean(mass * target**2))) or 1.0
    rows = len(target)
    settings = boosting.tree_settings(rows, binary=False, seed=folds.seed)
    # With few treated, a few rows hold most of the information. Leaves are sized by that.
    settings |= {"min_sum_hessian_in_leaf": rows**0.5 / 3, "min_data_in_leaf": 10, "max_bin": 255}
    whole = lightgbm.Dataset(
        folds.rows.x,
        target / scale,
        weight=mass,
        categorical_feature=np.flatnonzero(folds.rows.grid.unordered[:-1]).tolist(),
        params=settings,
    ).construct()
    splits = [
        [whole.subset(np.flatnonzero(side).tolist()) for side in (~own, own)]
        for own in (folds.fold == number for number in range(folds.count))
    ]
    return CrossFitted(
        [Boosted(constant, scale, b) for b in boosting.boost(splits, settings)], None
    )


Learner = Callable[[BinnedRows, ResidualProblem], Predictor]
FITS: dict[str, Learner] = {
    "constant": fit_constant,
    "linear": fit_linear,
    "sparse": fit_sparse,
}


def cross(name: str, folds: Folds, problem: ResidualProblem, *, whole: bool = True) -> CrossFitted:
    if name == "trees":
        return cross_trees(folds, problem)
    return cross_with(FITS[name], folds, problem, whole=whole)


def cross_with(
    learner: Learner, folds: Folds, problem: ResidualProblem, *, whole: bool = True
) -> CrossFitted:
    def fit(without: int | None) -> Predictor:
        rows = np.flatnonzero((folds.fold != without) & (problem.weights > 0))
        return learner(folds.rows.take(rows), problem.take(rows))

    left_out = [None] * whole + list(range(folds.count))
    models = map_threads(fit, left_out, len(folds.rows))
    return CrossFitted(models[whole:], models[0] if whole else None)
