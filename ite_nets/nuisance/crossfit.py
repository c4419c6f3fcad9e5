"""Out-of-fold propensities and outcome means, shared by inference, metrics and meta-learners."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy.special import betaln

from ite_nets.data import memmap
from ite_nets.data.folds import assign_folds
from ite_nets.data.groups import MAX_SMALL_GROUP
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.inference.nuisances import MIN_RELATIVE_PROBABILITY, Nuisances, arm_shares
from ite_nets.inference.within import absorb, rake
from ite_nets.nuisance.blend import NUISANCE_MEMBERS, Blend, fit_blend, fit_cluster_logistic
from ite_nets.storage.files import State

FOLDS_FROM_ROWS = {0: 5, 20_000: 3, 50_000: 2}
"""With many rows, half of them train as good a nuisance as four fifths do, and far sooner."""
ROWS_FOR_LIMITS = 100_000
ENOUGH_ROWS = 250_000
"""A nuisance learns from a sample of about this many. Only products of their errors are bias."""
ENOUGH_IN_AN_ARM = 20_000
MAX_CELLS_FOR_SLOPES = 2_000_000
"""In a larger table the outcome model leaves no slope for the within regression to find."""
ENOUGH_CLUSTERS_TO_TUNE = 100
LIMIT_P_VALUE = 1e-6
"""How unlikely an arm's absence must be, given how common it is just inside the limit."""
MIN_ROWS_BEYOND = 20


@dataclass(frozen=True)
class PropensityModel:
    shares: np.ndarray
    """(arms,) each arm's share of the rows, or the known constant propensity."""
    models: list[Blend]
    """One for arm 1 of two, one for each of more arms, and none for a constant."""
    limits: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))
    """As `find_limits` gives them."""
    beyond_limit: float = 1e-3
    """The factor on an arm's probability there. Zero could leave a row without any arm."""
    min_relative_probability: float = MIN_RELATIVE_PROBABILITY

    def predict(self, x: np.ndarray) -> np.ndarray:
        """(rows, arms) assignment probabilities."""
        if not self.models:
            return np.tile(self.shares, (len(x), 1))
        found = np.column_stack([model.predict(x) for model in self.models])
        found = np.hstack([1 - found, found]) if len(self.models) == 1 else sum_to_one(found)
        for arm, column, sign, bound in self.limits:
            found[sign * x[:, int(column)].astype(float) > bound, int(arm)] *= self.beyond_limit
        return sum_to_one(found) if len(self.limits) else found

    def out_of_reach(self, propensity: np.ndarray) -> np.ndarray:
        """(rows, arms) bool: the arms that rows of each kind almost never get."""
        return propensity <= self.min_relative_probability * self.shares

    def to_state(self) -> State:
        return {**vars(self), "models": [model.to_state() for model in self.models]}

    @classmethod
    def from_state(cls, state: State) -> "PropensityModel":
        fields: State = {**state, "models": [Blend.from_state(model) for model in state["models"]]}
        return cls(**fields)


@dataclass(frozen=True)
class CrossFit:
    nuisances: Nuisances
    propensity_model: PropensityModel


def cross_fit(study: Study, seed: int) -> CrossFit:
    """`held_out_nuisances`, and a propensity model for new rows."""
    return CrossFit(held_out_nuisances(study, seed), fit_propensity(study, seed))


def held_out_nuisances(study: Study, seed: int) -> Nuisances:
    """Nuisances for all rows, also those without a treatment or an outcome.

    No row's outcome plays a part in its own predictions, not even through tuning.
    """
    return gather_nuisances(study, held_out_outcomes(study, seed), seed)


def gather_nuisances(
    study: Study, outcomes: np.ndarray, seed: int, propensity: np.ndarray | None = None
) -> Nuisances:
    """Add the other nuisances to out-of-fold `outcomes` of shape (rows, arms, outputs)."""
    if not study.has_features:
        outcomes = held_out_outcomes(study, seed)
    nuisances = Nuisances(
        arm=study.arm,
        targets=np.where(np.isnan(study.y)[:, None], np.nan, study.targets),
        propensity=held_out_propensity(study, seed) if propensity is None else propensity,
        outcomes=outcomes,
        observed=_held_out_observed(study, seed),
        weights=study.weights,
        clusters=study.clusters,
        binary=study.classes > 0,
        counts=study.counts,
        blocked=study.blocked,
        assigned_by_cluster=study.assigned_by_cluster,
    )
    if study.fixed_effects is None:
        return nuisances
    x = study.x[:, study.levels == 0] if study.x.size <= MAX_CELLS_FOR_SLOPES else None
    return absorb(nuisances, study.fixed_effects, x)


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
    if known is None and _has_few_assignments(study):
        models = [fit_cluster_logistic(study, column) for column in columns]
    else:
        fit = partial(_fit_nuisance, study, binary=True, seed=seed, members=members)
        models = [fit(column) for column in columns]
    limits = find_limits(study.take(np.arange(0, len(study), 1 + len(study) // ROWS_FOR_LIMITS)))
    return PropensityModel(arm_shares(study.arm, study.weights, study.arms), models, limits)


def find_limits(study: Study) -> np.ndarray:
    """Sharp rules of assignment, such as an age limit, which a smooth model would blur.

    (limits, 4): arm, column, sign and bound. No row with sign * x > bound has the arm.
    """
    limits = []
    in_arm = [study.arm == arm for arm in range(study.arms)]
    for column in np.flatnonzero(study.levels == 0):
        for sign in (1, -1):
            values = sign * study.x[:, column]
            for arm, own in enumerate(in_arm):
                if (bound := _bound(values, own, study.clusters)) is not None:
                    limits.append([arm, column, sign, bound])
    return np.array(limits).reshape(-1, 4)


def _bound(values: np.ndarray, own: np.ndarray, clusters: np.ndarray | None) -> float | None:
    edge = values.max(where=own, initial=-np.inf)
    beyond = values > edge
    if not MIN_ROWS_BEYOND <= beyond.sum() < len(values):
        return None
    inside = values[~beyond]
    nearest = max(len(inside) - max(beyond.sum() // 4, 2 * MIN_ROWS_BEYOND), 0)
    near = ~beyond & (values >= np.partition(inside, nearest)[nearest])
    units, in_arm, outside = (
        int(rows.sum()) if clusters is None else len(np.unique(clusters[rows]))
        for rows in (near | beyond, near & own, beyond)
    )
    # Fisher's test. A propensity that fades out smoothly is small near the edge, and passes.
    others = max(units - outside - in_arm, 0) + 1
    log_p = betaln(others + outside, in_arm) - betaln(others, in_arm)
    is_sharp = log_p < np.log(LIMIT_P_VALUE) and own[near].mean() > own.mean() / 4
    return float(edge + values[beyond].min()) / 2 if is_sharp else None


def held_out_propensity(study: Study, seed: int) -> np.ndarray:
    """(rows, arms). Known propensities are used as given."""
    known = study.propensity
    if known is not None and not np.isnan(known).any():
        return known
    if _has_few_assignments(study):
        # Fitted in sample, a small model evens out chance imbalances; out of fold it adds to them.
        estimated = fit_propensity(study, seed).predict(study.x)
    else:
        estimated = held_out(
            study, _assigned(study), seed, lambda train, x: fit_propensity(train, seed).predict(x)
        )
    estimated = _with_group_shares(estimated, study)
    return estimated if known is None else np.where(np.isnan(known), estimated, known)


def _with_group_shares(propensity: np.ndarray, study: Study) -> np.ndarray:
    """Raked to each stratum, and to each confounded group that is too large to be a cluster."""
    if study.fixed_effects is None:
        return propensity
    for number, groups in enumerate(study.fixed_effects.T):
        is_stratum = number == 0 and study.strata is not None
        if is_stratum or study.balancing is not None:
            large = np.bincount(groups)[groups] > MAX_SMALL_GROUP
            raked = rake(propensity, groups, study.arm, study.weights)
            propensity = np.where((large | is_stratum)[:, None], raked, propensity)
    return propensity


def _has_few_assignments(study: Study) -> bool:
    if study.clusters is None or not study.assigned_by_cluster:
        return False
    return len(np.unique(study.clusters)) < ENOUGH_CLUSTERS_TO_TUNE


def held_out_outcomes(study: Study, seed: int) -> np.ndarray:
    """(rows, arms, outputs), from one model of all arms, so that a small arm borrows strength."""

    if not study.has_features:
        train = study.take(study.complete)
        means = [_arm_means(train, target) for target in train.targets.T]
        return np.tile(np.column_stack(means), (len(study), 1, 1))

    def predict_one(train: Study, target: np.ndarray, x: np.ndarray) -> np.ndarray:
        model = _fit_nuisance(train, target, binary=study.classes > 0, seed=seed, by_arm=True)
        return model.predict_arms(x)

    def predict(train: Study, x: np.ndarray) -> np.ndarray:
        means = np.dstack([predict_one(train, target, x) for target in train.targets.T])
        return sum_to_one(means) if study.outputs > 1 else means

    return held_out(study, study.complete, seed, predict)


def held_out(
    study: Study, usable: np.ndarray, seed: int, predict: Callable[[Study, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Gather `predict(usable rows of the other folds, this fold's x)` in input order."""
    if not study.has_features:  # There is nothing to overfit, and folds would only add noise.
        return predict(study.take(usable), study.x)
    found = None
    for fold in _folds(study, usable, seed):
        part = predict(study.take(usable & ~fold), memmap.take_rows(study.x, fold))
        found = memmap.empty((len(study), *part.shape[1:]), part.dtype) if found is None else found
        found[fold] = part
    assert found is not None
    return found


def sum_to_one(probabilities: np.ndarray) -> np.ndarray:
    """Make one-against-the-rest probabilities agree, along the last axis."""
    probabilities = np.maximum(probabilities, 1e-12)
    return probabilities / probabilities.sum(-1, keepdims=True)


def _fit_nuisance(study: Study, target: np.ndarray, *, seed: int, **options: Any) -> Blend:
    """`fit_blend` on enough rows."""
    if len(study) <= ENOUGH_ROWS:
        return fit_blend(study, target, seed=seed, **options)
    rows, sample = study.thinned(ENOUGH_IN_AN_ARM, seed, ENOUGH_ROWS)
    return fit_blend(sample, target[rows], seed=seed, **options)


def _arm_means(study: Study, target: np.ndarray) -> np.ndarray:
    totals = np.bincount(study.arm, study.weights, study.arms)
    return np.bincount(study.arm, study.weights * target, study.arms) / totals.clip(1e-300)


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
