"""How strong a confounder that is not in the table must be to erase an average effect.

The bound is that of Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis (2022). A confounder that
explains the share r of the outcome's remaining variance, and the share s of the variance of the
weights that would remove all confounding, moves the estimate by at most
sqrt(r s / (1 - s)) times the residual standard deviation times the weights' root mean square.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ite_nets.inference.described import Binned
from ite_nets.inference.effects import AverageEffect
from ite_nets.inference.nuisances import Nuisances

MAX_ROWS = 20_000
MAX_COLUMNS = 100
MAX_GROUPS = 8
ROWS_FOR_A_TERM = 10


@dataclass(frozen=True)
class CovariateBenchmark:
    """A hidden confounder that adds as much to the other columns as this column does."""

    column: str
    outcome_share: float
    treatment_share: float
    bias: float
    """The most that it could move the estimate."""


@dataclass(frozen=True)
class Sensitivity:
    to_erase: float
    """The robustness value: the share of both variances that would bring the estimate to zero."""
    to_doubt: float
    """The share that would bring the interval to zero, at its present width."""


def sensitivity(nuisances: Nuisances, effect: AverageEffect, arm: int, output: int) -> Sensitivity:
    scale, margin = _scale(nuisances, arm, output), max(effect.low, -effect.high, 0)
    return Sensitivity(_robustness(abs(effect.estimate), scale), _robustness(margin, scale))


def covariate_benchmarks(
    columns: Sequence[Binned], nuisances: Nuisances, arm: int, output: int
) -> list[CovariateBenchmark]:
    """What each column adds to an additive model of the outcome, and to one of the treatment.

    One regression on ranges and levels stands in for refitting the nuisances without each column.
    The strongest comes first, and there are none if the rows are too few.
    """
    rows = np.flatnonzero(nuisances.seen_in(0, arm) & nuisances.answerable(arm))
    rows = np.random.default_rng(0).permutation(rows)[:MAX_ROWS]
    if not (columns := columns[:MAX_COLUMNS]):
        return []
    groups = int(np.clip(len(rows) / (ROWS_FOR_A_TERM * len(columns)), 2, MAX_GROUPS))
    blocks = []
    for column in columns:
        group = column.coarse(groups)[column.codes[rows]]
        blocks.append(group[:, None] == np.unique(group)[1:])
    if len(rows) < 2 * (sum(block.shape[1] for block in blocks) + ROWS_FOR_A_TERM):
        return []
    treated, weights = nuisances.arm[rows] == arm, nuisances.weights[rows]
    on_treatment = _gains(blocks, treated.astype(float), weights)
    on_outcome = _gains([*blocks, treated[:, None]], nuisances.targets[rows, output], weights)
    scale = _scale(nuisances, arm, output)
    found = [
        CovariateBenchmark(column.name, min(y, 1), t / (1 + t), scale * (min(y, 1) * t) ** 0.5)
        for column, y, t in zip(columns, on_outcome[:-1], on_treatment, strict=True)
    ]
    return sorted(found, key=lambda each: (each.bias, each.outcome_share), reverse=True)


def e_value(ratio: float) -> float:
    """VanderWeele and Ding's (2017): the risk ratio that a confounder needs with both."""
    ratio = max(ratio, 1 / ratio)
    return ratio + (ratio * (ratio - 1)) ** 0.5


def _scale(nuisances: Nuisances, arm: int, output: int) -> float:
    """The residual standard deviation times the weights' root mean square, within the two arms."""

    def squares(part: Nuisances) -> np.ndarray:
        pair = part.two_arms(arm, output)
        errors = pair.targets[:, 0] - pair.outcomes[np.arange(len(pair)), pair.arm, 0]
        return np.column_stack([errors**2, (1 / pair.propensity).sum(axis=1)])

    rows = nuisances.seen_in(0, arm) & nuisances.answerable(arm)
    share = nuisances.weights[rows] / nuisances.weights[rows].sum()
    return float(np.sqrt((share @ nuisances.by_row(squares, rows)).prod()))


def _robustness(distance: float, scale: float) -> float:
    """Solves share^2 / (1 - share) = (distance / scale)^2."""
    return 2 * distance / (distance + (distance**2 + 4 * scale**2) ** 0.5) if distance else 0.0


def _gains(blocks: Sequence[np.ndarray], target: np.ndarray, weights: np.ndarray) -> list[float]:
    """The share by which the squared error grows without each block, less that due to chance."""
    design = np.hstack([*blocks, target[:, None]], dtype=np.float64)
    design -= np.average(design, axis=0, weights=weights)
    design *= np.sqrt(weights / weights.mean())[:, None]
    gram = design.T @ design
    # The ridge makes columns that copy each other add nothing, as they should.
    inverse = np.linalg.inv(gram[:-1, :-1] + 1e-6 * np.eye(len(gram) - 1))
    slopes = inverse @ gram[:-1, -1]
    error = max(gram[-1, -1] - slopes @ gram[:-1, -1], 1e-12 * gram[-1, -1], 1e-300)
    gains, start = [], 0
    for block in blocks:
        own = slice(start, start := start + block.shape[1])
        growth = slopes[own] @ np.linalg.solve(inverse[own, own], slopes[own])
        gains.append(max(float(growth / error) - block.shape[1] / (len(design) - len(gram)), 0))
    return gains
