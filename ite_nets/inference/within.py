"""The within estimator: nuisances that compare rows only with others of their own group.

A model that is tuned for prediction shrinks the levels of small groups, in the outcome and in the
propensity alike, and the shared error biases the average effect. Fixed effects leave none.
"""

from dataclasses import replace

import numpy as np

from ite_nets.data.groups import arm_totals, cross, group_means, renumber
from ite_nets.errors import InputError
from ite_nets.inference.nuisances import TINY, Nuisances

RAKING_ROUNDS = 20
MAX_SWEEPS = 200
UNITS_FOR_A_SLOPE = 20
MIN_INFORMATION = 1e-6


def rake(
    propensity: np.ndarray, groups: np.ndarray, arm: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """(rows, arms) propensities that add up to each group's own arms, as a fixed effect would."""
    observed = arm_totals(groups, arm, weights, propensity.shape[1])
    known = observed.any(axis=1)
    weights = weights * (arm >= 0)
    raked = np.maximum(propensity, TINY)
    for _ in range(RAKING_ROUNDS):
        expected = np.column_stack([np.bincount(groups, weights * column) for column in raked.T])
        factors = np.ones_like(observed)
        factors[known] = observed[known] / expected[known].clip(1e-300)
        raked *= factors[groups]
        raked /= raked.sum(axis=1, keepdims=True)
        if abs(factors[observed > 0] - 1).max() < 1e-4:
            break
    return raked


def absorb(nuisances: Nuisances, groups: np.ndarray, x: np.ndarray | None = None) -> Nuisances:
    """Refit the outcomes so that no group's level can reach an estimate.

    `groups` is (rows, factors). Within groups, the outcome is regressed on its out-of-fold
    prediction, on the quantities `x` if there are rows enough, and on the arms. Each row's offset
    then holds its group's level, and leaves a residual whose inverse-propensity weighted sums have
    the within estimator's variance.
    """
    rows = nuisances.complete
    within = _Within(nuisances, groups)
    if x is None or x.shape[1] * UNITS_FOR_A_SLOPE > within.units:
        x = np.empty((len(nuisances), 0))
    controls = within.demean(x[rows].astype(float))
    regressors = np.hstack([within.arms, controls])
    slopes_used = np.linalg.matrix_rank(controls) if controls.size else 0
    scale = within.residual_scale(slopes_used)

    outcomes = np.empty_like(nuisances.outcomes)
    offsets = np.empty(nuisances.targets.shape)
    for output, y in enumerate(nuisances.targets[rows].T):
        predicted = nuisances.outcomes[..., output]
        own = predicted[rows, nuisances.arm[rows]]
        both = within.demean(np.column_stack([y, own]))
        coefficients = within.regress(regressors, both)
        unexplained = both - regressors @ coefficients
        # A large group's other folds mirror a row's own noise, which a negative slope would use.
        trust = within.regress(unexplained[:, 1:], unexplained[:, 0])[0].clip(0, 1)
        slopes = (coefficients @ [1, -trust])[within.arms.shape[1] :]
        shifts, residuals = within.arm_shifts(both @ [1, -trust] - controls @ slopes)
        means = trust * predicted + (x @ slopes)[:, None] + shifts
        levels = y - means[rows, nuisances.arm[rows]] - scale * residuals
        offsets[:, output] = np.average(levels, weights=nuisances.weights[rows])
        offsets[rows, output] = levels
        outcomes[..., output] = means + offsets[:, [output]]
    return replace(nuisances, outcomes=outcomes, groups=groups, offsets=offsets)


def within_subgroup(nuisances: Nuisances, rows: np.ndarray) -> Nuisances:
    """Refitted for a mask's rows. Group mates outside it would pull its effect toward their own."""
    part = nuisances.take(rows)
    if part.groups is None or part.offsets is None or part is nuisances:
        return nuisances
    part = absorb(replace(part, outcomes=part.outcomes - part.offsets[:, None]), part.groups)
    outcomes = nuisances.outcomes.copy()
    outcomes[rows] = part.outcomes
    return replace(nuisances, outcomes=outcomes)


class _Within:
    """Linear algebra on the complete rows, less their groups' means."""

    def __init__(self, nuisances: Nuisances, groups: np.ndarray) -> None:
        rows = nuisances.complete
        if not rows.any():
            raise InputError("No row has an outcome, so no average effect can be estimated.")
        treated_arms = list(range(1, nuisances.propensity.shape[1]))
        self.weights = nuisances.weights[rows]
        self.factors = [renumber(factor[rows]) for factor in groups.T]
        self.clusters = None if nuisances.clusters is None else renumber(nuisances.clusters[rows])
        self.units = len(self.weights) if self.clusters is None else self.clusters.max() + 1
        self.arms = self.demean(1.0 * (nuisances.arm[rows, None] == treated_arms))
        self.contrasts = np.array([_contrast(nuisances, arm)[rows] for arm in treated_arms])
        self.jacobian = self.contrasts @ self.arms

    def demean(self, columns: np.ndarray) -> np.ndarray:
        """By alternating projections, of which one factor needs a single sweep."""
        columns = columns.copy(order="F")
        for column in columns.T:
            tolerance = 1e-7 * column.std()
            for _ in range(MAX_SWEEPS):
                for factor in self.factors:
                    means = group_means(factor, column, self.weights)
                    column -= means[factor]
                if len(self.factors) == 1 or abs(means).max() <= tolerance:
                    break
        return columns

    def regress(self, regressors: np.ndarray, targets: np.ndarray) -> np.ndarray:
        weighted = regressors.T * self.weights
        return np.linalg.lstsq(weighted @ regressors, weighted @ targets, rcond=1e-10)[0]

    def arm_shifts(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(arms,) shifts that leave each contrast's weighted residuals summing to zero."""
        shifts = np.linalg.lstsq(self.jacobian, self.contrasts @ errors, rcond=1e-10)[0]
        return np.r_[0, shifts], errors - self.arms @ shifts

    def residual_scale(self, slopes: int) -> float:
        """Undoes the loss of the differences between groups, and of degrees of freedom."""
        information = self.jacobian.diagonal()
        information = information[information > MIN_INFORMATION]
        if not len(information):
            raise InputError("No stratum or level holds two arms, so the arms cannot be compared.")
        leverage = sum(map(self._leverage, self.factors)) + slopes / self.units
        return float(1 / information.mean() / max(1 - leverage, 0.25) ** 0.5)

    def _leverage(self, factor: np.ndarray) -> float:
        """A unit's mean share of its group. A group inside one cluster loses no variance."""
        cells = np.arange(len(factor)) if self.clusters is None else cross(factor, self.clusters)
        shares = np.bincount(cells)[cells] / np.bincount(factor)[factor]
        return float(np.mean(shares * (shares < 1)))


def _contrast(nuisances: Nuisances, arm: int) -> np.ndarray:
    """(rows,) the weight of each residual in the average effect of `arm`."""
    kept = nuisances.answerable(arm)
    treated, control = (nuisances.inverse_weights(side) * kept for side in (arm, 0))
    if not treated.any() or not control.any():
        return np.zeros(len(nuisances))
    return treated / treated.sum() - control / control.sum()
