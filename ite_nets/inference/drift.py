"""Whether new rows are distributed like the training rows, judged from histograms.

A histogram's cells are ranges or levels, then one for all other levels and one for missing values.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, stdtr
from scipy.stats import hypergeom

from ite_nets.inference.estimates import SMALLEST_CELL

FALSE_ALARM_RATE = 0.03
"""Over all histograms together. It is under 5%, since two of the tests are approximate."""
MIN_DISTANCE = 0.15
"""Enough rows make any change significant, so a smaller one is not called drift."""
CUT_QUANTILES = (0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98)
MAX_LEVELS = 100
MAX_UNNAMED_LEVELS = 2
MIN_EXPECTED = 10
WITHHELD = -1
"""The count of a cell with a few rows. They are added to the largest cell instead."""
OTHER = -2
MISSING = -1


@dataclass(frozen=True)
class Change:
    """How the new rows differ in one histogram."""

    distance: float
    """Twice the Bhattacharyya angle: about a normal's shift in SDs, and a flag's Cohen's h."""
    p_value: float
    cell: int
    """The cell whose share changed most."""
    training_share: float
    new_share: float


@dataclass(frozen=True)
class Histogram:
    """Of the training rows. It shows no label, and no count below `SMALLEST_CELL` but zero."""

    cuts: list[float] | None
    """Between the ranges of a quantity. None for a category."""
    levels: list[int]
    """The codes of the levels that have a cell of their own."""
    counts: list[float]
    design_effect: float = 1.0
    """The factor by which clusters raise the variance of a share."""
    mean: float | None = None
    sd: float | None = None

    @classmethod
    def of_quantity(
        cls, values: np.ndarray, people: np.ndarray, clusters: np.ndarray | None, step: float = 0
    ) -> Self:
        """`values` are NaN where missing. Those within about `step` of each other count as tied."""
        known = ~np.isnan(values)
        ordered = np.sort(values[known])
        if step:
            ordered = (ordered / step).round() * step
        empty = cls(_cuts(ordered), [], [])
        if len(ordered) >= SMALLEST_CELL:
            mean = np.average(values[known], weights=people[known])
            variance = np.average((values[known] - mean) ** 2, weights=people[known])
            empty = replace(empty, mean=float(mean), sd=float(variance**0.5))
        return empty._filled(values, people, clusters)

    @classmethod
    def of_category(
        cls, codes: np.ndarray, people: np.ndarray, clusters: np.ndarray | None
    ) -> Self:
        """`codes` are NaN where missing, and 0 for an unknown level."""
        levels = _common_levels(codes)
        if len(np.unique(codes[codes >= 0])) > len(levels) + MAX_UNNAMED_LEVELS:
            # Levels that are picked for their counts have too many rows by luck, so one half of
            # the rows picks them and the other counts them.
            units = np.arange(len(codes)) if clusters is None else clusters
            picks = np.random.default_rng(0).random(units.max() + 1)[units] < 0.5
            if (~picks).sum() >= 2 * SMALLEST_CELL:
                levels = _common_levels(codes[picks])
                codes = codes[~picks]
                people = people[~picks]
                clusters = None if clusters is None else clusters[~picks]
        return cls(None, levels, [])._filled(codes, people, clusters)

    @property
    def size(self) -> int:
        return 2 + (len(self.levels) if self.cuts is None else len(self.cuts) + 1)

    def cells(self, values: np.ndarray) -> np.ndarray:
        """(rows,) the cell of each value."""
        if self.cuts is None:
            cells = np.searchsorted(self.levels, values)
            cells[~np.isin(values, self.levels)] = self.size + OTHER
        else:
            cells = np.searchsorted(self.cuts, values)
        cells[np.isnan(values)] = self.size + MISSING
        return cells

    def change(self, counts: np.ndarray, *, location_only: bool = False) -> Change:
        """From the new rows' `counts`. Bonferroni's correction joins up to three tests."""
        training = self._training_counts(counts / counts.sum())
        before = training / training.sum()
        after = counts / counts.sum()
        training = training / self.design_effect
        counts = counts / self.design_effect
        shift, rank_p = _rank_sum_test(training[:OTHER], counts[:OTHER])
        if location_only:
            distance = abs(shift)
            p_value = rank_p
        else:
            distance = 2 * np.arccos(min(np.sqrt(before * after).sum(), 1))
            p_value = 2 * min(_fisher_test(training, counts), _pearson_test(training, counts))
            if self.cuts is not None and len(self.cuts) > 1:
                p_value = 2 * min(p_value, rank_p)
        angles = np.abs(np.arcsin(np.sqrt(after)) - np.arcsin(np.sqrt(before)))
        cell = self.size - 1 - int(angles.round(9)[::-1].argmax())
        shares = float(before[cell]), float(after[cell])
        return Change(float(distance), min(p_value, 1.0), cell, *shares)

    def _training_counts(self, new_shares: np.ndarray) -> np.ndarray:
        """A withheld count is taken to be the one that agrees best with the new rows."""
        counts = np.array(self.counts, dtype=float)
        withheld = counts == WITHHELD
        counts[withheld] = 0
        guesses = (new_shares[withheld] * counts.sum()).clip(1, SMALLEST_CELL - 1)
        largest = counts.argmax()
        counts[largest] = max(counts[largest] - guesses.sum(), 1)
        counts[withheld] = guesses
        return counts

    def _filled(self, values: np.ndarray, people: np.ndarray, clusters: np.ndarray | None) -> Self:
        cells = self.cells(values)
        counts = np.bincount(cells, people, self.size).round()
        design_effect = 1.0 if clusters is None else _design_effect(cells, people, clusters)
        few = (counts > 0) & (counts < SMALLEST_CELL)
        counts[counts.argmax()] += counts[few].sum()
        counts[few] = WITHHELD
        return replace(self, counts=counts.tolist(), design_effect=design_effect)


def has_drifted(change: Change, histograms: int) -> bool:
    """Whether the change is large, and beyond what chance would leave in one of so many."""
    return change.distance >= MIN_DISTANCE and change.p_value < FALSE_ALARM_RATE / histograms


def _cuts(ordered: np.ndarray) -> list[float]:
    """Round numbers near the deciles, and on both sides of a value that many rows share."""
    if not len(ordered):
        return []
    quantiles = ordered[(len(ordered) * np.array(CUT_QUANTILES)).astype(int)]
    ends = np.union1d(ordered.searchsorted(quantiles), ordered.searchsorted(quantiles, "right"))
    cuts = []
    start = 0
    for end in ends:
        if min(end - start, len(ordered) - end) >= SMALLEST_CELL:
            below, above = ordered[end - 1 : end + 1].tolist()
            places = int(np.ceil(np.log10(2) - np.log10(above - below)))
            cuts.append(round((below + above) / 2, places))
            start = end
    return cuts


def _common_levels(codes: np.ndarray) -> list[int]:
    counts = np.bincount(codes[codes > 0].astype(np.int64))
    commonest = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    return np.sort(commonest[counts[commonest] >= SMALLEST_CELL]).tolist()


def _design_effect(cells: np.ndarray, people: np.ndarray, clusters: np.ndarray) -> float:
    """The largest ratio of a cluster-robust variance to the usual one: a cell's, or the trend's."""
    table = sparse.csr_array((people, (clusters, cells)))
    sizes = table.sum(axis=1)
    shares = table.sum(axis=0) / sizes.sum()
    robust = (
        (table * table).sum(axis=0) - 2 * shares * (sizes @ table) + shares**2 * (sizes @ sizes)
    )
    usual = sizes.sum() * shares * (1 - shares)
    trend = _centred_ranks(shares)
    robust = np.append(robust, np.sum((table @ trend) ** 2))
    usual = np.append(usual, sizes.sum() * shares @ trend**2)
    return float(np.max(robust / usual.clip(1), initial=1))


def _centred_ranks(shares: np.ndarray) -> np.ndarray:
    return shares.cumsum() - shares / 2 - 0.5


def _rank_sum_test(training: np.ndarray, new: np.ndarray) -> tuple[float, float]:
    """The shift of the mean rank in standard deviations, and Wilcoxon's p-value."""
    table = np.stack([training, new])
    sizes = table.sum(axis=1)
    if sizes.min() < 2:
        return 0.0, 1.0
    pooled_shares = table.sum(axis=0) / sizes.sum()
    ranks = _centred_ranks(pooled_shares)
    pooled = pooled_shares @ ranks**2
    if pooled < 1e-12:
        return 0.0, 1.0
    means = table @ ranks / sizes
    separate = table @ ranks**2 / sizes - means**2
    # With many ties, each variance alone is too small for a shift in one of the directions.
    variance = max(np.sum(pooled / sizes), np.sum(separate / sizes))
    difference = means[1] - means[0]
    p_value = 2 * stdtr(sizes.min() - 1, -abs(difference) / variance**0.5)
    return float(difference / pooled**0.5), float(p_value)


def _fisher_test(training: np.ndarray, new: np.ndarray) -> float:
    """Fisher's exact test of each cell against the rest, for the cell that differs most clearly."""
    training = training.round()
    new = new.round()
    totals = training + new
    cells = np.count_nonzero(totals)
    if cells < 2 or not new.any() or not training.any():
        return 1.0
    drawn = totals.sum(), totals, new.sum()
    tail = np.minimum(hypergeom.cdf(new, *drawn), hypergeom.sf(new - 1, *drawn))
    return float(2 * tail.min() * (1 if cells == 2 else cells))


def _pearson_test(training: np.ndarray, new: np.ndarray) -> float:
    """The chi-squared test, for a change that is spread over many cells. Thin cells are pooled."""
    table = np.stack([training, new])
    shares = table.sum(axis=1) / table.sum()
    thin = table.sum(axis=0) * shares.min() < MIN_EXPECTED
    table = np.column_stack([table[:, ~thin], table[:, thin].sum(axis=1)])
    table = table[:, table.sum(axis=0) * shares.min() >= MIN_EXPECTED]
    if table.shape[1] < 2 or not table.sum(axis=1).all():
        return 1.0
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(chdtrc(table.shape[1] - 1, np.sum((table - expected) ** 2 / expected)))
