"""Whether an arm and the control are alike, before and after weighting, and on how many rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ite_nets.errors import InputError
from ite_nets.inference.bins import Binned
from ite_nets.inference.estimates import SMALLEST_CELL
from ite_nets.inference.evidence import TINY, Evidence
from ite_nets.inference.trial import robust_effect
from ite_nets.inference.units import Units, effective_size

USUAL_LIMIT = 0.1
"""The standardised difference that is commonly taken as negligible."""
CHANCE_ERRORS = 3
PROPENSITY_BINS = 20
HEAVIEST_UNITS = 5
DOMINANT_SHARE = 0.5


@dataclass(frozen=True)
class Imbalance:
    """The arm's mean less the control's, in pooled standard deviations."""

    column: str
    term: str
    """The column, or its least balanced level."""
    before: float
    after: float
    stands_out: bool
    """Whether `after` is beyond both the usual limit and what chance would leave."""


@dataclass(frozen=True)
class ArmSize:
    rows: int
    """With overlap and an outcome."""
    effective_rows: float
    clusters: int | None


@dataclass(frozen=True)
class Overlap:
    rows: int
    """With a treatment."""
    left_out: int
    control: ArmSize
    treated: ArmSize
    histogram: list[list[int]]
    """The control's and the arm's rows by their chance of the arm, from 0 to 1 in equal bins.
    Bins with a few rows read zero."""


@dataclass(frozen=True)
class Dominance:
    units: int
    """The most influential rows, or clusters."""
    variance_share: float
    estimate_without: float
    dominated: bool


def overlap_summary(evidence: Evidence, arm: int) -> Overlap:
    population, kept = evidence.eligible, evidence.answerable(arm)
    pair, units = np.maximum(evidence.propensity[:, [0, arm]], TINY), Units(evidence.clusters)
    bins = (PROPENSITY_BINS * pair[:, 1] / pair.sum(axis=1)).clip(max=PROPENSITY_BINS - 1)
    bins, sizes, histogram = bins.astype(np.int8), [], []
    for side in (0, arm):
        weights = evidence.inverse_weights(side) * kept
        clusters = None if evidence.clusters is None else units.count(weights > 0)
        sizes.append(ArmSize(int((weights > 0).sum()), effective_size(weights), clusters))
        counts = np.bincount(bins[population & (evidence.arm == side)], minlength=PROPENSITY_BINS)
        histogram.append(np.where(counts < SMALLEST_CELL, 0, counts).tolist())
    left_out = int((population & ~kept).sum())
    return Overlap(int(population.sum()), left_out, sizes[0], sizes[1], histogram)


def raw_mean(evidence: Evidence, arm: int, output: int) -> float:
    rows = evidence.seen_in(arm)
    return float(np.average(evidence.targets[rows, output], weights=evidence.weights[rows]))


def balance(columns: Sequence[Binned], evidence: Evidence, arm: int) -> list[Imbalance]:
    """One entry for each column, the least balanced first."""
    kept, units = evidence.answerable(arm), Units(evidence.clusters)
    plain = [evidence.weights * evidence.seen_in(k) for k in (0, arm)]
    weighted = [evidence.inverse_weights(k) * kept for k in (0, arm)]
    if min(np.count_nonzero(weights) for weights in weighted) < SMALLEST_CELL:
        raise InputError(f"An arm has fewer than {SMALLEST_CELL} comparable rows.")
    error = sum(1 / effective_size(units.sums(weights)) for weights in weighted) ** 0.5
    limit, weights = max(USUAL_LIMIT, CHANCE_ERRORS * error), np.array([*plain, *weighted])
    found = []
    for column in columns:
        terms = []
        for term, means, squares in _moments(column, weights):
            spread = np.sqrt(np.maximum(squares - means**2, 0)[:2].mean())
            gaps = means[1::2] - means[::2]
            # A level that only one arm has, and has throughout, has no spread within arms.
            before, after = (gaps / max(spread, 0.1 * abs(gaps).max(), 1e-12)).tolist()
            terms.append(Imbalance(column.name, term, before, after, abs(after) > limit))
        found += [max(terms, key=lambda t: (t.stands_out, _worst(t)))] if terms else []
    return sorted(found, key=_worst, reverse=True)


def dominance(evidence: Evidence, arm: int, output: int) -> Dominance:
    kept = evidence.answerable(arm)
    scores, weights = robust_effect(evidence, kept, arm, output), evidence.weights[kept]
    units = Units(evidence.clusters, kept)
    squares = units.sums(weights * (scores - np.average(scores, weights=weights))) ** 2
    if len(squares) < 2 * SMALLEST_CELL:
        raise InputError("With so few rows or clusters, each one matters.")
    heaviest = np.zeros(len(squares), dtype=bool)
    heaviest[np.argpartition(squares, -HEAVIEST_UNITS)[-HEAVIEST_UNITS:]] = True
    share = float(squares[heaviest].sum() / max(squares.sum(), 1e-300))
    rest = kept.copy()
    rest[kept] = ~units.spread(heaviest)
    scores = robust_effect(evidence, rest, arm, output)
    without = float(np.average(scores, weights=evidence.weights[rest]))
    # Among few units the largest five carry much of the variance even when all is well.
    expected = 2 * np.log(len(squares)) * HEAVIEST_UNITS / len(squares)
    return Dominance(HEAVIEST_UNITS, share, without, bool(share > max(DOMINANT_SHARE, expected)))


def _worst(term: Imbalance) -> float:
    return max(abs(term.before), abs(term.after))


def _moments(column: Binned, weights: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each term's name, and its mean and mean square under each row of `weights`."""
    bins = np.arange(column.size)
    common = np.bincount(column.codes, minlength=column.size) >= SMALLEST_CELL
    if column.values is not None:
        known = column.codes < column.size - 1
        if (mass := weights @ known).all():
            values = np.where(known, column.values - column.values[known].mean(), 0)
            yield column.name, weights @ values / mass, weights @ values**2 / mass
        common[:-1] = False
    elif len(column.labels) == 2 and not common[-1]:
        common[0] = False
    if common.any():
        shares = np.array([np.bincount(column.codes, w, column.size) / w.sum() for w in weights])
        for at in bins[common]:
            yield column.describe(bins == at), shares[:, at], shares[:, at]
