"""A regression that tunes itself: ridge and boosted trees, weighted by their held-out error."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, logit
from threadpoolctl import ThreadpoolController

from ite_nets.data.folds import assign_folds
from ite_nets.data.memmap import by_blocks
from ite_nets.data.study import Study
from ite_nets.nuisance import boosting
from ite_nets.nuisance.ridge import BENDS, INTERCEPT_PENALTY, Bends, Design, loss_and_slope
from ite_nets.nuisance.stacking import calibrated_stacking
from ite_nets.storage.files import State

if TYPE_CHECKING:
    from lightgbm import Booster

ENOUGH_HELD_OUT_ROWS = 5_000
"""Once this many rows have been held out, the remaining inner folds are skipped."""
MIN_ROWS_FOR_TREES = 60
MAX_CELLS_TO_BEND = 1_000_000
"""Bends quadruple the design, and with this much data the trees find them anyway."""
CLUSTER_PENALTY = 6.0
NUISANCE_MEMBERS = ("linear", "additive", "trees")
THREAD_POOLS = ThreadpoolController()


@dataclass(frozen=True)
class Blend:
    levels: np.ndarray
    binary: bool
    centre: float
    """The mean outcome, or its log odds."""
    scale: float
    intercepts: np.ndarray
    """(arms,). A model that ignores the treatment has one."""
    lines: list[tuple[np.ndarray, np.ndarray]]
    """The bent columns and the coefficients of each ridge regression."""
    boosters: "list[tuple[float, Booster]]"
    bends: Bends = BENDS

    def predict(self, x: np.ndarray, arm: int = 0) -> np.ndarray:
        """(rows,) means or probabilities, were every row in `arm`."""
        return by_blocks(lambda block: self._predict_block(x[block], arm), len(x))

    def _predict_block(self, x: np.ndarray, arm: int) -> np.ndarray:
        in_arm = np.eye(len(self.intercepts))[np.full(len(x), arm)]
        score = in_arm @ self.intercepts
        for bent, coefficients in self.lines:
            score += Design.of(x, self.levels, in_arm, bent, self.bends).scores(coefficients)
        if self.boosters and len(x):
            inputs = _tree_inputs(x, in_arm)
            for weight, booster in self.boosters:
                score += weight * boosting.raw_scores(booster, inputs)
        score = self.centre + self.scale * score
        return expit(score) if self.binary else score

    def predict_arms(self, x: np.ndarray) -> np.ndarray:
        """(rows, arms)."""
        return np.column_stack([self.predict(x, arm) for arm in range(len(self.intercepts))])

    def to_state(self) -> State:
        boosters = [[weight, boosting.to_bytes(booster)] for weight, booster in self.boosters]
        return {**vars(self), "boosters": boosters}

    @classmethod
    def from_state(cls, state: State) -> "Blend":
        boosters = [(weight, boosting.from_bytes(text)) for weight, text in state["boosters"]]
        fields: State = {**state, "boosters": boosters}
        return cls(**fields)


def fit_blend(
    study: Study,
    target: np.ndarray,
    *,
    binary: bool,
    seed: int,
    by_arm: bool = False,
    members: Collection[str] = NUISANCE_MEMBERS,
    folds: int = 3,
) -> Blend:
    """Regress `target` on the study's covariates, and with `by_arm` on its arms too.

    `members` are among "linear", "additive", "trees" and "corrected" (trees on a ridge's errors).
    Inner folds choose the penalty, the number of trees and the members' weights.
    """
    weights = study.weights / study.weights.mean()
    mean = float(np.average(target, weights=weights))
    if binary:
        centre = float(logit((mean * len(study) + 0.05) / (len(study) + 0.1)))
        scale = 1.0
    else:
        centre = mean
        scale = float(np.average((target - mean) ** 2, weights=weights) ** 0.5)
        target = (target - mean) / (scale or 1)
    in_arm = np.eye(study.arms)[study.arm] if by_arm else np.ones((len(study), 1))
    blend = Blend(study.levels, binary, centre, scale, np.zeros(in_arm.shape[1]), [], [])
    splits = _inner_splits(study, folds, seed)
    if not splits or np.ptp(target) == 0:
        return blend
    task = _Task(study, in_arm, target, weights, binary, centre if binary else 0, splits, seed)
    # NumPy's and SciPy's BLAS each spin their own threads, which slowed L-BFGS sixfold.
    with THREAD_POOLS.limit(limits=1, user_api="blas"):
        weighted, blend.intercepts[:] = task.weighted_members(members)
    for share, member in weighted:
        blend.lines.extend((bent, share * coefficients) for bent, coefficients in member.lines)
        blend.boosters.extend((share / len(splits), booster) for booster in member.boosters)
    return blend


def fit_cluster_logistic(study: Study, in_arm: np.ndarray) -> Blend:
    """A logistic ridge regression for an arm that few whole clusters got.

    Those are too few to tune a model on, so the penalty is fixed and each cluster is one
    observation on average.
    """
    assert study.clusters is not None
    weights = study.weights * len(np.unique(study.clusters)) / study.weights.sum()
    centre = float(logit(np.average(in_arm, weights=weights).clip(1e-6, 1 - 1e-6)))
    straight = np.arange(0)
    design = Design.of(study.x, study.levels, np.ones((len(study), 1)), straight)
    coefficients = design.solve(
        in_arm,
        weights,
        binary=True,
        offset=centre,
        penalty=max(CLUSTER_PENALTY, study.x.shape[1] / 2),
        start=np.zeros(design.width),
    )
    return Blend(study.levels, True, centre, 1.0, np.zeros(1), [(straight, coefficients)], [])


def _inner_splits(study: Study, folds: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    folds = max(folds, min(10, len(study) // ENOUGH_HELD_OUT_ROWS))
    fold = assign_folds(study, folds, seed)
    splits: list[tuple[np.ndarray, np.ndarray]] = []
    for number in np.unique(fold):
        held_out = fold == number
        if held_out.all() or sum(len(rows) for _, rows in splits) >= ENOUGH_HELD_OUT_ROWS:
            break
        splits.append((np.flatnonzero(~held_out), np.flatnonzero(held_out)))
    return splits


@dataclass(frozen=True)
class _Member:
    scores: list[np.ndarray]
    """For each inner split, (rows,) scores less the offset. Trees fill in only those held out."""
    lines: list[tuple[np.ndarray, np.ndarray]]
    boosters: "list[Booster]"


@dataclass(frozen=True)
class _Task:
    study: Study
    in_arm: np.ndarray
    target: np.ndarray
    weights: np.ndarray
    binary: bool
    offset: float
    splits: list[tuple[np.ndarray, np.ndarray]]
    seed: int

    def weighted_members(
        self, names: Collection[str]
    ) -> tuple[list[tuple[float, _Member]], np.ndarray]:
        """The members that earn a share, and an intercept for each arm."""
        members = []
        has_trees = len(self.study) >= MIN_ROWS_FOR_TREES
        numeric = np.flatnonzero(self.study.numeric)
        if "linear" in names or not has_trees:
            members.append(self._ridge(bent=numeric[:0]))
        if "additive" in names and 0 < len(numeric) * len(self.study) <= MAX_CELLS_TO_BEND:
            members.append(self._ridge(bent=numeric))
        if "corrected" in names and has_trees:
            losses = [self._held_out_loss(self._held_out(ridge.scores))[0] for ridge in members]
            members.append(self._boost(members[np.argmin(losses)]))
        if "trees" in names and has_trees:
            zeros = [np.zeros(len(self.study))] * len(self.splits)
            members.append(self._boost(_Member(zeros, [], [])))
        scores = np.column_stack([self._held_out(each.scores) for each in members])
        shares, intercepts = self._shares(scores)
        weighted = [(share, each) for share, each in zip(shares, members, strict=True) if share > 0]
        return weighted, intercepts

    def _held_out(self, scores: list[np.ndarray]) -> np.ndarray:
        pairs = zip(self.splits, scores, strict=True)
        return np.concatenate([split_scores[rows] for (_, rows), split_scores in pairs])

    def _held_out_loss(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        rows = np.concatenate([held_out for _, held_out in self.splits])
        loss, slope = loss_and_slope(self.offset + scores, self.target[rows], self.binary)
        return self.weights[rows] @ loss, self.weights[rows] * slope

    def _ridge(self, bent: np.ndarray) -> _Member:
        """Weaken the penalty for as long as that helps, then fit all rows."""
        design = Design.of(self.study.x, self.study.levels, self.in_arm, bent)

        def solve(rows: np.ndarray, penalty: float, start: np.ndarray) -> np.ndarray:
            return design.take(rows).solve(
                self.target[rows],
                self.weights[rows],
                binary=self.binary,
                offset=self.offset,
                penalty=penalty,
                start=start,
            )

        best = np.inf
        fits = [np.zeros(design.width)] * len(self.splits)
        for penalty in min(len(self.study) / 2, 1_000) / 6.0 ** np.arange(7):
            pairs = zip(self.splits, fits, strict=True)
            trial = [solve(train, penalty, start) for (train, _), start in pairs]
            loss = self._held_out_loss(self._held_out([design.scores(fit) for fit in trial]))[0]
            if loss > best * (1 - 1e-4):
                break
            best, fits, chosen = loss, trial, penalty
        final = solve(np.arange(len(self.study)), chosen, np.mean(fits, axis=0))
        return _Member([design.scores(fit) for fit in fits], [(bent, final)], [])

    def _boost(self, base: _Member) -> _Member:
        """Boost every split from `base`, and stop all at the best common round."""
        import lightgbm

        inputs = _tree_inputs(self.study.x, self.in_arm)
        settings = boosting.tree_settings(len(inputs), binary=self.binary, seed=self.seed)
        categories = np.flatnonzero(self.study.levels).tolist()
        splits = []
        for (train, held_out), start in zip(self.splits, base.scores, strict=True):
            sets: list[lightgbm.Dataset] = []
            for rows in (train, held_out):
                sets.append(
                    lightgbm.Dataset(
                        inputs[rows],
                        self.target[rows],
                        weight=self.weights[rows],
                        init_score=self.offset + start[rows],
                        reference=sets[0] if sets else None,
                        categorical_feature=categories,
                        params=settings,
                    )
                )
            splits.append(sets)
        boosters = boosting.boost(splits, settings)
        scores = [start.copy() for start in base.scores]
        for (_, rows), split_scores, booster in zip(self.splits, scores, boosters, strict=True):
            split_scores[rows] += boosting.raw_scores(booster, inputs[rows])
        return _Member(scores, base.lines, boosters)

    def _shares(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Non-negative weights, free to sum to more or less than one, which calibrates them.

        Arms get intercepts of their own, so that shrinking a member does not shrink the effect.
        """
        members, arms = scores.shape[1], self.in_arm.shape[1]
        noise = 2 * min(self._held_out_loss(member)[0] for member in scores.T) / len(scores)
        shrinkage = (1.0 if self.binary else noise) * self._rows_per_independent_target()
        prior = np.repeat([shrinkage, INTERCEPT_PENALTY], [members, arms])
        in_arm = self._held_out([self.in_arm for _ in self.splits])
        columns = np.hstack([scores, in_arm if arms > 1 else np.zeros_like(in_arm)])
        found = calibrated_stacking(self._held_out_loss, columns, members, prior)
        return found[:members], found[members:]

    def _rows_per_independent_target(self) -> float:
        """A treatment given to whole clusters is observed once for each, not once for each row."""
        if self.study.clusters is None:
            return 1.0
        _, first, cluster = np.unique(self.study.clusters, return_index=True, return_inverse=True)
        shared = (self.target == self.target[first][cluster]).all()
        return len(cluster) / len(first) if shared else 1.0


def _tree_inputs(x: np.ndarray, in_arm: np.ndarray) -> np.ndarray:
    return np.hstack([x, in_arm], dtype=np.float32)
