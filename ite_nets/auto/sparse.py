"""A Bayesian sum of a few terms, each a line, curve or step of one column, or a product of two.

It extends the sum of single effects (Wang, Sarkar, Carbonetto and Stephens 2020): every term is a
posterior over all the shapes that it could take, with nothing at all among them, and the terms are
refitted in turn. So the fit is a constant unless the rows show more.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ite_nets.auto.binning import CURVE_SIZES, BinnedRows, Grid
from ite_nets.auto.learners import Predictor
from ite_nets.inference.residual import ResidualProblem
from ite_nets.storage.parts import PARTS

SIZES = np.array([2.5, 6.0, 15.0, 50.0])
"""A term's prior SDs, in standard errors of the constant."""
PRODUCT_PRIOR = 0.3
ROUNDS = 3
SWEEPS = 2
MAX_TERMS = 30
NEW_BLOCKS = 8
MAX_PARENTS = 8
ROUGH_PARENTS = 4
MAX_PAIRED_COLUMNS = 100
MAX_SEARCHED_CELLS = 1_000_000
"""The search only ranks blocks, for which a sample of the rows will do."""
FOUND = 0.75
"""The inclusion probability from which a term counts as real, and another is tried."""
NEGLIGIBLE = 1e-3
CURVE_PRIORS = np.array([0.3, 0.1, 0.2])
STEP_PRIOR = 0.4

_FAMILY = np.repeat(np.arange(len(CURVE_SIZES)), CURVE_SIZES)
_MEMBERSHIP = np.eye(len(CURVE_SIZES))[_FAMILY]

Parent = tuple[int, np.ndarray]


@PARTS.register("blocks")
@dataclass(frozen=True)
class Blocks:
    """Places for a term: a free function of `column`, times a fixed one of `parent`."""

    column: np.ndarray
    parent: np.ndarray
    """(blocks,) -1 for a term of one column."""
    factor: np.ndarray
    """(blocks, bins) the fixed function."""
    prior: np.ndarray
    """(blocks,) odds against an absent term."""

    def __len__(self) -> int:
        return len(self.column)

    @classmethod
    def under(cls, parent: int, factor: np.ndarray, columns: int, prior: float) -> Self:
        """One for each column, sharing the `prior`."""
        factors = np.tile(factor.astype(float), (columns, 1))
        return cls(
            np.arange(columns), np.full(columns, parent), factors, np.full(columns, prior / columns)
        )

    @classmethod
    def join(cls, *parts: Self) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    def take(self, chosen: np.ndarray) -> Self:
        return type(self)(*(values[chosen] for values in vars(self).values()))

    def factor_values(self, block: int, codes: np.ndarray) -> np.ndarray | float:
        parent = self.parent[block]
        return 1.0 if parent < 0 else self.factor[block].take(codes[parent])


class Shapes:
    """Every shape that a term can take in some blocks, centred under each bin's `information`.

    `noise` holds the bins' squared scores, and `variances` the prior's sizes.
    """

    def __init__(
        self,
        grid: Grid,
        blocks: Blocks,
        information: np.ndarray,
        noise: np.ndarray,
        variances: np.ndarray,
    ) -> None:
        total = information.sum(1, keepdims=True) + 1e-300
        self.unordered = grid.unordered[blocks.column, None]
        self.share = self._step_sums(information) / total
        curves = grid.curves[blocks.column].astype(float)
        curves -= (information / total)[:, None] @ curves
        gram = (curves * information[..., None]).swapaxes(1, 2) @ curves
        precision = np.empty(gram.shape[:2])
        for family in range(len(CURVE_SIZES)):
            own = slice(*np.searchsorted(_FAMILY, [family, family + 1]))
            precision[:, own], rotation = np.linalg.eigh(gram[:, own, own])
            curves[..., own] = curves[..., own] @ rotation
        self.curves = curves
        # Steps are of height two, which gives one at the median an SD of 1.
        precision = np.hstack([precision, 4 * total * self.share * (1 - self.share)]).clip(0)
        inside = self._step_sums(noise)
        everywhere = noise.sum(1, keepdims=True)
        on_steps = 4 * (inside * (1 - self.share) ** 2 + (everywhere - inside) * self.share**2)
        observed = np.hstack([(noise[:, None] @ curves**2)[:, 0], on_steps])
        # A shape that rests on a few wild outcomes gets a sandwich variance.
        self.trust = precision / np.maximum(observed, precision + 1e-300)
        spread = 1 + variances[:, None, None] * precision * self.trust
        self.posterior_variance = variances[:, None, None] / spread
        has_step, has_curves = grid.has_step[blocks.column], grid.has_curves[blocks.column, None]
        on_steps = np.where(has_curves, STEP_PRIOR, 1) / has_step.sum(1, keepdims=True).clip(1)
        prior = np.hstack([CURVE_PRIORS * has_curves, on_steps * has_step]) * blocks.prior[:, None]
        self.base = np.log(prior / len(variances) + 1e-300) - self._by_shape(np.log(spread)) / 2

    def _step_sums(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.unordered, values, values[:, ::-1].cumsum(1)[:, ::-1])

    @staticmethod
    def _by_shape(values: np.ndarray) -> np.ndarray:
        curves = len(_FAMILY)
        return np.concatenate([values[..., :curves] @ _MEMBERSHIP, values[..., curves:]], axis=2)

    def _log_odds(self, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(sizes, blocks, shapes) against no term, and the coefficients under each."""
        steps = 2 * (self._step_sums(score) - self.share * score.sum(1, keepdims=True))
        slopes = self.trust * np.hstack([(score[:, None] @ self.curves)[:, 0], steps])
        coefficients = self.posterior_variance * slopes
        return self.base + self._by_shape(coefficients * slopes) / 2, coefficients

    def posterior(self, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One term's mean as (blocks, bins) tables, and its (blocks,) probabilities."""
        log_odds, coefficients = self._log_odds(score)
        top = max(log_odds.max(), 0)
        probability = np.exp((log_odds - top).clip(-60))
        probability /= probability.sum() + np.exp(-top)
        families = len(CURVE_SIZES)
        curves = len(_FAMILY)
        on_curves = (probability[..., _FAMILY] * coefficients[..., :curves]).sum(0)
        on_steps = 2 * (probability[..., families:] * coefficients[..., curves:]).sum(0)
        tables = np.where(self.unordered, on_steps, on_steps.cumsum(1))
        tables -= (on_steps * self.share).sum(1, keepdims=True)
        return tables + (self.curves @ on_curves[..., None])[..., 0], probability.sum((0, 2))


def rough_log_odds(
    grid: Grid, blocks: Blocks, information: np.ndarray, score: np.ndarray
) -> np.ndarray:
    """(blocks,) roughly the log odds of each one's best line, parabola or step."""
    total = information.sum(1, keepdims=True) + 1e-300
    floor = 0.02 * total
    score = score - information * score.sum(1, keepdims=True) / total
    unordered = grid.unordered[blocks.column, None]
    share = np.where(unordered, information, information.cumsum(1)) / total
    steps = np.where(unordered, score, score.cumsum(1)) ** 2 / (total * share * (1 - share) + floor)
    line = grid.values[blocks.column]
    curves = np.zeros(len(blocks))
    for f in (line, line**2):
        spread = (information * f**2).sum(1) - (information * f).sum(1) ** 2 / total[:, 0]
        curves += (score * f).sum(1) ** 2 / (spread + floor[:, 0])
    return np.maximum(steps.max(1) - 2, curves) / 2 + np.log(blocks.prior)


@PARTS.register("sparse")
@dataclass(frozen=True)
class Sparse(Predictor):
    constant: float
    blocks: Blocks
    tables: np.ndarray
    """(blocks, bins)"""
    inclusion: np.ndarray
    """(blocks,) the expected number of terms in each."""

    def predict(self, rows: BinnedRows) -> np.ndarray:
        values = np.full(len(rows), self.constant)
        for block, table in enumerate(self.tables):
            own = table.take(rows.codes[self.blocks.column[block]])
            values += own * self.blocks.factor_values(block, rows.codes)
        return values

    def terms(self, columns: Sequence[str]) -> list[str]:
        found: dict[str, float] = {}
        for block in np.argsort(-self.tables.std(1)):
            own = {self.blocks.column[block], self.blocks.parent[block]} - {-1}
            term = " by ".join(dict.fromkeys(columns[j] for j in sorted(own)))
            found[term] = found.get(term, 0) + self.inclusion[block]
        return [term for term, inclusion in found.items() if inclusion > FOUND]


def fit_sparse(rows: BinnedRows, problem: ResidualProblem) -> Sparse:
    """Each round searches for blocks that explain what is left, then refits all terms."""
    fit = _Backfit(rows, problem)
    step = 1 + rows.x.size // max(MAX_SEARCHED_CELLS, 20_000 * rows.x.shape[1])
    searched = rows.take(slice(None, None, step))
    kept = Blocks.under(-1, np.ones(rows.grid.bins), 1, 1).take(np.arange(0))
    parents: list[Parent] = []
    for _ in range(ROUNDS):
        fit.problem = problem.calibrated(fit.fitted)
        score = fit.problem.score(fit.fitted)[::step]
        information = fit.problem.information[::step]
        blocks = Blocks.join(kept, _promising(searched, score, information, kept, parents))
        tables, inclusion = fit.run(blocks)
        found = [b for b in np.argsort(-tables.std(1)) if inclusion[b] > FOUND / 2]
        if not found:
            break
        parents = [_as_parent(searched, blocks.column[b], tables[b]) for b in found[:MAX_PARENTS]]
        kept = blocks.take(inclusion > 0.02)
    used = inclusion > NEGLIGIBLE
    return Sparse(fit.constant, blocks.take(used), tables[used], inclusion[used])


def _as_parent(rows: BinnedRows, column: int, table: np.ndarray) -> Parent:
    values = table[rows.codes[column]]
    return column, (table - values.mean()) / (values.std() or 1)


def _promising(
    rows: BinnedRows,
    score: np.ndarray,
    information: np.ndarray,
    kept: Blocks,
    parents: list[Parent],
) -> Blocks:
    """The best blocks besides those `kept`. Their priors count all that were searched."""
    from scipy import sparse

    columns = len(rows.codes)
    bins = rows.grid.bins
    offered = [Blocks.under(-1, np.ones(bins), columns, 1 - PRODUCT_PRIOR)]
    offered += [Blocks.under(*p, columns, PRODUCT_PRIOR / 2 / len(parents)) for p in parents]
    rough = _rough_parents(rows, score, information)
    offered += [Blocks.under(*p, columns, PRODUCT_PRIOR / 2 / columns) for p in rough]
    factors = np.empty((len(rows), len(offered)))
    for place, each in enumerate(offered):
        factors[:, place] = each.factor_values(0, rows.codes)
    places = (rows.codes.T + np.arange(columns, dtype=np.int32) * bins).ravel()
    starts = np.arange(len(rows) + 1, dtype=np.int32) * columns
    to_bins = sparse.csc_array((np.ones(len(places)), places, starts), (columns * bins, len(rows)))
    sums = to_bins @ np.hstack([factors**2 * information[:, None], factors * score[:, None]])
    blocks = Blocks.join(*offered)
    is_kept = (blocks.parent < 0) & np.isin(blocks.column, kept.column[kept.parent < 0])
    new = np.flatnonzero(~is_kept & (blocks.column != blocks.parent))
    odds = rough_log_odds(rows.grid, blocks, *sums.T.reshape(2, -1, bins))
    return blocks.take(new[np.argsort(-odds[new])[: NEW_BLOCKS + 2 * len(parents)]])


def _rough_parents(rows: BinnedRows, score: np.ndarray, information: np.ndarray) -> list[Parent]:
    """Factors of the clearest products, whose columns may show nothing on their own."""
    grid = rows.grid
    ordered = np.flatnonzero(~grid.unordered[: len(rows.codes)])[:MAX_PAIRED_COLUMNS]
    bent = ordered[grid.has_curves[ordered]]
    columns = np.r_[ordered, bent]
    tables = np.r_[grid.values[ordered].clip(-2, 2), np.abs(grid.values[bent]).clip(0, 2.5)]
    values = np.empty((len(columns), len(rows)), np.float32)
    for table, column, row in zip(tables, columns, values, strict=True):
        table.take(rows.codes[column], out=row)
    values -= values.mean(1, keepdims=True)
    slope = (values * (score / information.sum() ** 0.5).astype(np.float32)) @ values.T
    # As if the two columns were independent, which spares a second product.
    variances = values**2 @ (information / information.sum()).astype(np.float32) + 0.1
    evidence = slope**2 / np.outer(variances, variances)
    evidence[columns[:, None] == columns] = 0
    best = np.argsort(-evidence.max(1, initial=0))[:ROUGH_PARENTS]
    return [_as_parent(rows, columns[k], tables[k]) for k in best]


@dataclass
class _Term:
    values: np.ndarray | float = 0.0
    columns: np.ndarray | None = None
    """Once the term is found, it looks only at blocks within these."""


class _Backfit:
    def __init__(self, rows: BinnedRows, problem: ResidualProblem) -> None:
        self.rows = rows
        self.problem = problem
        self.terms: list[_Term] = []
        self.constant = problem.constant()
        self.fitted = np.full(len(rows), self.constant)

    def run(self, blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
        """The summed tables and probabilities, after adding terms for as long as they are real."""
        codes, bins = self.rows.codes, self.rows.grid.bins
        own = codes[blocks.column].astype(np.intp)
        factors = [blocks.factor_values(block, codes) for block in range(len(blocks))]

        def by_bin(values: np.ndarray, among: np.ndarray, power: int = 1) -> np.ndarray:
            sums = np.zeros((len(blocks), bins))
            for b in np.flatnonzero(among):
                weights = values if blocks.parent[b] < 0 else values * factors[b] ** power
                sums[b] = np.bincount(own[b], weights, bins)
            return sums

        information = self.problem.information
        score = self.problem.score(self.fitted)
        every = np.ones(len(blocks), bool)
        # A product varies within clusters if either of its columns does.
        inflation = np.r_[self.problem.inflation, np.inf]
        inflation = np.minimum(inflation[blocks.column], inflation[blocks.parent])
        noise = by_bin(score**2, every, 2) * inflation[:, None]
        shapes = Shapes(
            self.rows.grid,
            blocks,
            by_bin(information, every, 2),
            noise,
            SIZES**2 / information.sum(),
        )
        for _ in range(SWEEPS):
            waiting = self.terms[::-1]
            self.terms = []
            summed = np.zeros((len(blocks), bins))
            inclusion = np.zeros(len(blocks))
            while len(self.terms) < MAX_TERMS:
                old = waiting.pop() if waiting else _Term()
                among = every if old.columns is None else np.isin(blocks.column, old.columns)
                tables, probability = shapes.posterior(
                    by_bin(score + information * old.values, among)
                )
                used = np.flatnonzero(probability > NEGLIGIBLE)
                new = _Term(sum(tables[b].take(own[b]) * factors[b] for b in used))
                if probability.sum() > 1 - NEGLIGIBLE:
                    new.columns = np.r_[blocks.column[used], blocks.parent[used]]
                change = new.values - old.values
                score -= information * change
                self.fitted += change
                summed[used] += tables[used]
                inclusion[used] += probability[used]
                self.terms.append(new)
                if not waiting and probability.sum() < FOUND:
                    break
            shift = score.sum() / information.sum()
            score -= information * shift
            self.fitted += shift
            self.constant += shift
        return summed, inclusion
