"""Columns that give away the treatment or the outcome.

Data cannot show that a column predates treatment, so a clean result proves nothing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import blank, listing
from ite_nets.data.encoding.column_kinds import Cells
from ite_nets.data.encoding.frames import at_most, sample_rows
from ite_nets.data.encoding.schema import Sample

MAX_ROWS = 20_000
NEAR_COPY_CORRELATION = 0.99
NEAR_COPY_ERRORS = {"treatment": 0.12, "outcome": 0.08}
"""As a share of the errors of a constant guess. Last year's outcome may honestly come close."""
SIGNIFICANCE = 1e-9
"""How unlikely a group with a single outcome must be before it counts."""
MAX_IDENTITY_ROWS = 3000
MAX_COLUMNS = 300
EXACT = 0.01
"""The residual, in standard deviations of the target, that rounding can explain."""


@dataclass(frozen=True)
class Leak:
    columns: list[str]
    reason: str

    def __str__(self) -> str:
        return f"{listing(self.columns, len(self.columns))}: {self.reason}"


def leak_warnings(sample: Sample) -> list[str]:
    advice = "Leave out whatever was recorded after treatment."
    return [f"Possible leak in {leak}. {advice}" for leak in find_leaks(sample)]


def find_leaks(sample: Sample) -> list[Leak]:
    study, schema = sample.study, sample.schema
    rows = at_most(np.flatnonzero(study.complete), MAX_ROWS)
    frame = sample.frame if len(rows) == len(study) else sample_rows(sample.frame, rows)
    clusters = None if study.clusters is None else study.clusters[rows]
    targets = [
        _Target("treatment", study.arm[rows].astype(float), True, clusters),
        _Target("outcome", study.y[rows], study.classes > 0, clusters),
    ]
    leaks, amounts = [], {}
    for column in schema.columns.columns:
        cells = column.read(blank(frame[column.name], schema.columns.missing))
        if column.is_quantity:  # So that squares cannot overflow.
            cells = cells._replace(values=cells.values.clip(-1e100, 1e100))
            amounts[column.name] = cells.values
        groups = _groups(cells, column.is_quantity)
        reasons = (target.given_away_by(cells, groups, column.is_quantity) for target in targets)
        if reason := next(filter(None, reasons), None):
            leaks.append(Leak([column.name], reason))
    for target in targets:
        if len(found := find_identity(amounts, target.values)) > 1:
            leaks.append(Leak(found, f"together they give the {target.role} exactly"))
    return leaks


def _groups(cells: Cells, is_quantity: bool) -> np.ndarray:
    """Each level; for an amount, its usual value (such as zero) and the rest. 0 is missing."""
    if not is_quantity:
        return cells.values + 1
    codes = pd.factorize(cells.values)[0]
    counts = np.bincount(codes[codes >= 0], minlength=1)
    if len(counts) <= 5:
        return codes + 1
    usual = (codes == counts.argmax()) & (counts.max() >= 0.2 * counts.sum())
    return np.where(cells.missing, 0, 1 + usual)


class _Target:
    def __init__(
        self, role: str, values: np.ndarray, discrete: bool, clusters: np.ndarray | None
    ) -> None:
        self.role = role
        self.values = values
        self.discrete = discrete
        self.clusters = clusters
        _, self.codes, self.counts = np.unique(values, return_inverse=True, return_counts=True)

    def given_away_by(self, cells: Cells, groups: np.ndarray, is_quantity: bool) -> str | None:
        known = ~cells.missing
        amounts = cells.values[known] if is_quantity and known.sum() >= 20 else None
        if any(self._copies(amounts, known, groups)):
            return f"nearly a copy of the {self.role}"
        if rows := self._fixed_rows(groups):
            return f"its value fixes the {self.role} in {rows / len(groups):.1%} of the rows"
        return None

    def _copies(
        self, amounts: np.ndarray | None, known: np.ndarray, groups: np.ndarray
    ) -> Iterator[bool]:
        tolerance = NEAR_COPY_ERRORS[self.role]
        if self.discrete:
            for code in range(len(self.counts) == 2, len(self.counts)):
                side = self.codes == code
                yield _grouping_errors(groups, side) <= tolerance
                yield amounts is not None and _threshold_errors(amounts, side[known]) <= tolerance
            return
        if amounts is None:
            return
        values = self.values[known]
        # Only a column that follows the outcome at all is worth ranking.
        if (linear := _correlation(amounts, values)) < 0.1:
            return
        ranked = _correlation(*(pd.Series(v).rank().to_numpy() for v in (amounts, values)))
        yield max(linear, ranked) >= NEAR_COPY_CORRELATION and ranked >= 0.9
        unusual = self.codes[known] != self.counts.argmax()
        yield len(self.counts) > 20 and (amounts == values)[unusual].sum() > 0.9 * unusual.sum()
        # A flag such as "spent over 100".
        yield len(pd.unique(amounts)) == 2 and _threshold_errors(values, amounts == amounts[0]) == 0

    def _fixed_rows(self, groups: np.ndarray) -> int:
        """Rows in groups that hold one value of the target, and too many for that to be chance."""
        sizes = np.bincount(groups)
        example = np.zeros(len(sizes), dtype=np.int64)
        example[groups] = self.codes
        pure = np.bincount(groups, self.codes != example[groups]) == 0
        independent = sizes
        if self.clusters is not None:
            pairs = pd.unique(self.clusters * len(sizes) + groups)
            independent = np.bincount(pairs % len(sizes))
        surprise = (independent - 1) * np.log(self.counts[example] / len(groups))
        return int(sizes[pure & (surprise < np.log(SIGNIFICANCE))].sum())


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    a, b = a - a.mean(), b - b.mean()
    return float(abs(a @ b) / (np.linalg.norm(a) * np.linalg.norm(b) or 1))


def _relative(errors: float, side: np.ndarray) -> float:
    """Against always guessing the commoner side. A handful of rows can be split by chance."""
    rarer = min(side.sum(), (~side).sum())
    return errors / rarer if rarer >= 10 else np.inf


def _grouping_errors(groups: np.ndarray, side: np.ndarray) -> float:
    inside, sizes = np.bincount(groups, side), np.bincount(groups)
    # A row that is alone in its group is right only by construction.
    return _relative(np.minimum(inside, sizes - inside).sum() + (sizes == 1).sum(), side)


def _threshold_errors(amounts: np.ndarray, side: np.ndarray) -> float:
    order = amounts.argsort()
    cuts = np.flatnonzero(np.diff(amounts[order]))
    below = side[order].cumsum()[cuts]
    errors = below + (~side).sum() - (cuts + 1 - below)
    return _relative(np.minimum(errors, len(side) - errors).min(initial=len(side)), side)


def find_identity(columns: Mapping[str, np.ndarray], target: np.ndarray) -> list[str]:
    """The columns of one identity, or none. They may have missing values."""
    if not columns:
        return []
    rows = np.random.default_rng(0).permutation(len(target))[:MAX_IDENTITY_ROWS]
    names = np.array(list(columns))
    x, y = np.stack([values[rows] for values in columns.values()], axis=1), target[rows]
    terms = _terms(x, y)
    if not len(terms) and len(np.unique(y[y > 0])) > 20:
        x = x[y > 0]
        terms = _terms(np.log(np.where(x > 0, x, np.nan)), np.log(y[y > 0]))
    return names[terms].tolist()


def _terms(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    nothing = np.empty(0, dtype=np.int64)
    if np.ptp(y) == 0:
        return nothing
    missing = np.isnan(x)
    x = np.where(missing, 0, x - np.nansum(x, axis=0) / (~missing).sum(axis=0).clip(min=1))
    spread = x.std(axis=0)
    x = x / np.where(spread > 0, spread, np.inf)
    y = (y - y.mean()) / y.std()
    terms = np.sort(np.argsort(-abs(y @ x))[: min(MAX_COLUMNS, len(y) // 3)])
    rows = np.ones(len(y), dtype=bool)
    slopes, residuals = _fit(x[:, terms], y, rows)
    # Missing values spoil the fit, so narrow down the terms and leave those rows out.
    for cut in (0.2, 0.05, EXACT):
        if residuals[rows].std() > 0.8 or not len(terms):
            return nothing
        rows = ~missing[:, terms[abs(slopes) > cut * abs(slopes).max()]].any(axis=1)
        if rows.sum() < max(20, 2 * len(terms)):
            return nothing
        slopes, residuals = _fit(x[:, terms], y, rows)
    exact = residuals[rows].std() < EXACT * y[rows].std()
    return terms[abs(slopes) > EXACT] if exact else nothing


def _fit(x: np.ndarray, y: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y = x - x[rows].mean(axis=0), y - y[rows].mean()
    used = x[rows]
    slopes = np.linalg.solve(used.T @ used + 1e-7 * len(used) * np.eye(x.shape[1]), y[rows] @ used)
    return slopes, y - x @ slopes
