"""Whether the effect differs between rows at all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtr, stdtrit

from ite_nets.errors import InputError
from ite_nets.inference.held_out import SHARED_TRAINING_INFLATION, HonestEffects
from ite_nets.inference.interactions import Interaction, Pair
from ite_nets.inference.nuisances import Nuisances

SIGNIFICANCE = 0.05
POWER = 0.8

Interactions = Mapping[tuple[int, int], Interaction]
"""By (arm, output), for the contrasts whose columns could be tested."""


@dataclass(frozen=True)
class HeterogeneityTest:
    p_value: float
    """For the hypothesis that every row has the same effect, as a difference in the outcome."""
    statistic: float
    """Of the test of the model's ranking."""
    rows: int
    ranking_p_value: float
    """For the model's ranking alone. Only if this is small do its row effects have support."""
    interaction: Interaction | None = None
    """The clearest of the tests column by column."""
    detectable_difference: float | None = None
    """Between the effects in two equal groups that a column marks, for a power of 80% or more."""


def heterogeneity_test(
    nuisances: Nuisances,
    scores: HonestEffects,
    contrasts: Sequence[tuple[int, int]],
    interactions: Interactions | None = None,
) -> HeterogeneityTest:
    """The clearest of the (arm, output) `contrasts`, with Bonferroni's correction."""
    return clearest(contrast_tests(nuisances, scores, contrasts, interactions))


def contrast_tests(
    nuisances: Nuisances,
    scores: HonestEffects,
    contrasts: Sequence[tuple[int, int]],
    interactions: Interactions | None = None,
) -> list[HeterogeneityTest]:
    """One for each contrast, corrected for their number.

    Each joins two tests, again by Bonferroni's correction: whether rows ranked higher by `scores`
    show larger effects, and whether the effect differs along any one column.
    """
    found = interactions or {}
    return [
        _one_contrast(nuisances, scores, *contrast, found.get(contrast), len(contrasts))
        for contrast in contrasts
    ]


def clearest(tests: Sequence[HeterogeneityTest]) -> HeterogeneityTest:
    """With the largest difference that any of the tests could have missed."""
    best = min(tests, key=lambda test: test.p_value)
    sizes = [test.detectable_difference for test in tests if test.detectable_difference]
    return replace(best, detectable_difference=max(sizes, default=None))


def _one_contrast(
    nuisances: Nuisances,
    scores: HonestEffects,
    arm: int,
    output: int,
    interaction: Interaction | None,
    contrasts: int,
) -> HeterogeneityTest:
    rows = nuisances.seen_in(0, arm) & (scores.fold >= 0)
    if not rows.any():
        raise InputError("No row could be held out, so differences in the effect cannot be tested.")
    pair = Pair(nuisances, rows, arm, output)
    terms = _terms(pair, scores, arm, output)
    freedom = max(pair.units.count(rows[rows]) - 1, 1)
    statistic, ranking = 0.0, 1.0
    if variance := pair.variance(terms):
        statistic = float(terms.sum() / np.sqrt(SHARED_TRAINING_INFLATION * variance))
        ranking = min(contrasts * float(stdtr(freedom, -statistic)), 1.0)
    if interaction is None:
        return HeterogeneityTest(ranking, statistic, len(terms), ranking)

    interaction = replace(interaction, p_value=min(contrasts * interaction.p_value, 1.0))
    level = SIGNIFICANCE / 2 / contrasts / interaction.comparisons
    errors = float(stdtrit(freedom, 1 - level / 2) + stdtrit(freedom, POWER))
    return HeterogeneityTest(
        p_value=min(2 * ranking, 2 * interaction.p_value, 1.0),
        statistic=statistic,
        rows=len(terms),
        ranking_p_value=ranking,
        interaction=interaction,
        # The difference between two halves has twice the standard error of the whole.
        detectable_difference=errors * 2 * pair.slope_se(),
    )


def _terms(pair: Pair, scores: HonestEffects, arm: int, output: int) -> np.ndarray:
    """Each row's part in the slope of the effect on its rank, centred within folds."""
    ranks = scores.take(pair.rows).ranks(arm, output) - 0.5
    fold = scores.fold[pair.rows]
    weighted = pair.weights * pair.treatment
    information = np.bincount(fold, weighted * pair.treatment) + 1e-300

    def fold_slope(values: np.ndarray) -> np.ndarray:
        return (np.bincount(fold, weighted * values) / information)[fold]

    ranks -= fold_slope(pair.treatment * ranks)
    return weighted * (pair.outcome - pair.treatment * fold_slope(pair.outcome)) * ranks
