"""Out-of-fold propensities and outcome means, shared by inference, metrics and meta-learners."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ite_nets.data import scratch
from ite_nets.data.folds import assign_folds
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.estimators.regression.blend import NUISANCE_MEMBERS, Blend, fit_blend
from ite_nets.estimators.regression.eligibility import apply_limits, find_limits
from ite_nets.estimators.regression.level_effects import level_corrections
from ite_nets.estimators.storage import State
from ite_nets.inference.evidence import Evidence, arm_shares

FOLDS_FROM_ROWS = {0: 5, 20_000: 3, 50_000: 2}
"""With many rows, half of them train as good a nuisance as four fifths do, and far sooner."""
ROWS_FOR_LIMITS = 100_000
ENOUGH_ROWS = 250_000
"""A nuisance learns from a sample of about this many. Only products of their errors are bias."""
ENOUGH_IN_AN_ARM = 20_000


@dataclass(frozen=True)
class PropensityModel:
    shares: np.ndarray
    """(arms,) each arm's share of the rows, or the known constant propensity."""
    models: list[Blend]
    """One for arm 1 of two, one for each of more arms, and none for a constant."""
    limits: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))
    """As `find_limits` gives them."""

    def predict(self, x: np.ndarray) -> np.ndarray:
        """(rows, arms) assignment probabilities."""
        if not self.models:
            return np.tile(self.shares, (len(x), 1))
        chances = np.column_stack([model.predict(x) for model in self.models])
        chances = (
            np.hstack([1 - chances, chances]) if len(self.models) == 1 else sum_to_one(chances)
        )
        return sum_to_one(apply_limits(chances, x, self.limits)) if len(self.limits) else chances

    def to_state(self) -> State:
        return {**vars(self), "models": [model.to_state() for model in self.models]}

    @classmethod
    def from_state(cls, state: State) -> "PropensityModel":
        fields: State = {**state, "models": [Blend.from_state(model) for model in state["models"]]}
        return cls(**fields)


@dataclass(frozen=True)
class CrossFit:
    evidence: Evidence
    propensity_model: PropensityModel

    def to_state(self) -> State:
        return {name: part.to_state() for name, part in vars(self).items()}

    @classmethod
    def from_state(cls, state: State) -> "CrossFit":
        return cls(
            Evidence.from_state(state["evidence"]),
            PropensityModel.from_state(state["propensity_model"]),
        )


def cross_fit(study: Study, seed: int) -> CrossFit:
    """`held_out_evidence`, and a propensity model for new rows."""
    return CrossFit(held_out_evidence(study, seed), fit_propensity(study, seed))


def held_out_evidence(study: Study, seed: int) -> Evidence:
    """Nuisances for all rows, also those without a treatment or an outcome.

    No row's outcome plays a part in its own predictions, not even through tuning.
    """
    return gather_evidence(study, held_out_outcomes(study, seed), seed)


def gather_evidence(
    study: Study, outcomes: np.ndarray, seed: int, propensity: np.ndarray | None = None
) -> Evidence:
    """Add the other nuisances to out-of-fold `outcomes` of shape (rows, arms, outputs)."""
    return Evidence(
        arm=study.arm,
        targets=np.where(np.isnan(study.y)[:, None], np.nan, study.targets),
        propensity=held_out_propensity(study, seed) if propensity is None else propensity,
        outcomes=outcomes,
        observed=_held_out_observed(study, seed),
        weights=study.weights,
        clusters=study.clusters,
        binary=study.classes > 0,
    )


def fit_propensity(
    study: Study, seed: int, members: Collection[str] = NUISANCE_MEMBERS
) -> PropensityModel:
    """A model for new rows. Known propensities, where they vary, are what it learns from."""
    study = study.take(_assigned(study))
    known = study.propensity
    if known is not None and (known == known[0]).all():
        return PropensityModel(known[0], [])
    labels = np.eye(study.arms)[study.arm] if known is None else known
    columns = labels.T[1:] if study.arms == 2 else labels.T
    models = [
        _fit_nuisance(study, column, binary=True, seed=seed, members=members) for column in columns
    ]
    limits = find_limits(study.take(np.arange(0, len(study), 1 + len(study) // ROWS_FOR_LIMITS)))
    return PropensityModel(arm_shares(study.arm, study.weights, study.arms), models, limits)


def held_out_propensity(study: Study, seed: int) -> np.ndarray:
    """(rows, arms). Known propensities are used as given."""
    known = study.propensity
    if known is not None and not np.isnan(known).any():
        return known
    estimated = held_out(
        study, _assigned(study), seed, lambda train, x: fit_propensity(train, seed).predict(x)
    )
    return estimated if known is None else np.where(np.isnan(known), estimated, known)


def held_out_outcomes(study: Study, seed: int) -> np.ndarray:
    """(rows, arms, outputs), from one model of all arms, so that a small arm borrows strength."""

    def predict_one(train: Study, target: np.ndarray, x: np.ndarray) -> np.ndarray:
        model = _fit_nuisance(train, target, binary=study.classes > 0, seed=seed, by_arm=True)
        means = model.predict_arms(x)
        if study.propensity is None:
            own = np.arange(len(train)), train.arm
            means += level_corrections(train, lambda: target - model.predict_arms(train.x)[own], x)
        return means.clip(0, 1) if study.classes else means

    def predict(train: Study, x: np.ndarray) -> np.ndarray:
        means = np.dstack([predict_one(train, target, x) for target in train.targets.T])
        return sum_to_one(means) if study.outputs > 1 else means

    return held_out(study, study.complete, seed, predict)


def held_out(
    study: Study, usable: np.ndarray, seed: int, predict: Callable[[Study, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Gather `predict(usable rows of the other folds, this fold's x)` in input order."""
    found = None
    for fold in _folds(study, usable, seed):
        part = predict(study.take(usable & ~fold), scratch.take_rows(study.x, fold))
        found = scratch.empty((len(study), *part.shape[1:]), part.dtype) if found is None else found
        found[fold] = part
    assert found is not None
    return found


def sum_to_one(chances: np.ndarray) -> np.ndarray:
    """Make one-against-the-rest probabilities agree, along the last axis."""
    chances = np.maximum(chances, 1e-12)
    return chances / chances.sum(-1, keepdims=True)


def _fit_nuisance(study: Study, target: np.ndarray, *, seed: int, **options: Any) -> Blend:
    """`fit_blend` on enough rows."""
    if len(study) <= ENOUGH_ROWS:
        return fit_blend(study, target, seed=seed, **options)
    rows, sample = study.thinned(ENOUGH_IN_AN_ARM, seed, ENOUGH_ROWS)
    return fit_blend(sample, target[rows], seed=seed, **options)


def _folds(study: Study, usable: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    folds = min(count for rows, count in FOLDS_FROM_ROWS.items() if len(study) >= rows)
    fold = assign_folds(study, folds, seed)
    if len(np.unique(fold[usable])) < 2:
        raise InputError(
            "Too few rows or clusters have a treatment and an outcome to hold any out. "
            "Add rows, or name finer clusters."
        )
    return (fold == number for number in np.unique(fold))


def _held_out_observed(study: Study, seed: int) -> np.ndarray:
    assigned = _assigned(study)
    if study.complete[assigned].all():
        return np.broadcast_to(1.0, (len(study), study.arms))

    def predict(train: Study, x: np.ndarray) -> np.ndarray:
        model = _fit_nuisance(train, 1.0 * train.complete, binary=True, seed=seed, by_arm=True)
        return model.predict_arms(x)

    return held_out(study, assigned, seed, predict)


def _assigned(study: Study) -> np.ndarray:
    return (study.arm >= 0) & (study.weights > 0)
