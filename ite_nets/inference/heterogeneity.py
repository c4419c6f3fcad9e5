"""Whether the effect differs between rows at all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from ite_nets.errors import InputError
from ite_nets.inference.evidence import Evidence
from ite_nets.inference.units import Units
from ite_nets.inference.untouched import SHARED_TRAINING_INFLATION, Untouched


@dataclass(frozen=True)
class HeterogeneityTest:
    p_value: float
    """For the hypothesis that every row has the same effect, as a difference in the outcome."""
    statistic: float
    rows: int


def heterogeneity_test(
    evidence: Evidence, scores: Untouched, contrasts: Sequence[tuple[int, int]]
) -> HeterogeneityTest:
    """Do rows ranked higher by `scores` show larger effects? One-sided, and centred within folds.

    Of several (arm, output) `contrasts`, the clearest is returned with Bonferroni's correction.
    """
    tests = [_one_contrast(evidence, scores, arm, output) for arm, output in contrasts]
    best = min(tests, key=lambda test: test.p_value)
    return HeterogeneityTest(min(best.p_value * len(tests), 1.0), best.statistic, best.rows)


def _one_contrast(
    evidence: Evidence, scores: Untouched, arm: int, output: int
) -> HeterogeneityTest:
    rows = evidence.seen_in(0, arm) & (scores.fold >= 0)
    if not rows.any():
        raise InputError("No row could be held out, so differences in the effect cannot be tested.")
    terms = _terms(evidence, scores, rows, arm, output)
    sums = Units(evidence.clusters, rows).sums(terms)
    if not (variance := max(terms @ terms, sums @ sums)):
        return HeterogeneityTest(1.0, 0.0, len(terms))
    statistic = float(terms.sum() / np.sqrt(SHARED_TRAINING_INFLATION * variance))
    return HeterogeneityTest(float(stdtr(max(len(sums) - 1, 1), -statistic)), statistic, len(terms))


def _terms(
    evidence: Evidence, scores: Untouched, rows: np.ndarray, arm: int, output: int
) -> np.ndarray:
    """Each row's part in the slope of the effect on the rank."""
    ranks, fold = scores.take(rows).ranks(arm, output) - 0.5, scores.fold[rows]
    treatment, outcome = evidence.by_row(
        lambda part: np.column_stack(part.two_arms(arm, output).residuals()), rows
    ).T
    weighted = evidence.weights[rows] * treatment
    information = np.bincount(fold, weighted * treatment) + 1e-300

    def fold_slope(values: np.ndarray) -> np.ndarray:
        return (np.bincount(fold, weighted * values) / information)[fold]

    ranks -= fold_slope(treatment * ranks)
    return weighted * (outcome - treatment * fold_slope(outcome)) * ranks
