"""Whether an arm and the control are alike, before and after weighting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ite_nets.errors import InputError
from ite_nets.inference.bins import Binned
from ite_nets.inference.estimates import SMALLEST_CELL
from ite_nets.inference.evidence import Evidence
from ite_nets.inference.units import Units, effective_size

USUAL_LIMIT = 0.1
"""The standardised difference that is commonly taken as negligible."""
CHANCE_ERRORS = 3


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
