"""A Bayesian sum of a few terms, each a line, curve or step of one column, or a product of two.

It extends the sum of single effects (Wang, Sarkar, Carbonetto and Stephens 2020): every term is a
posterior over all the shapes that it could take, with nothing at all among them, and the terms are
refitted in turn. So the fit is a constant unless the rows show more.
"""

from dataclasses import dataclass

import numpy as np

from ite_nets.auto.basis import Blocks, Shapes, promise
from ite_nets.auto.regression import BinnedRows, ResidualProblem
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

Parent = tuple[int, np.ndarray]
PARTS.register("blocks")(Blocks)


@PARTS.register("sparse")
@dataclass(frozen=True)
class Sparse:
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


def fit_sparse(rows: BinnedRows, problem: ResidualProblem) -> Sparse:
    """Each round searches for blocks that explain what is left, then refits all terms."""
    fit = _Backfit(rows, problem)
    step = 1 + rows.x.size // max(MAX_SEARCHED_CELLS, 20_000 * rows.x.shape[1])
    searched = rows.take(slice(None, None, step))
    kept = Blocks.under(-1, np.ones(rows.grid.bins), 1, 1).take(np.arange(0))
    parents: list[Parent] = []
    for _ in range(ROUNDS):
        fit.problem = problem.calibrated(fit.fitted)
        score, mass = fit.problem.score(fit.fitted)[::step], fit.problem.mass[::step]
        blocks = Blocks.join(kept, _promising(searched, score, mass, kept, parents))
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
    rows: BinnedRows, score: np.ndarray, mass: np.ndarray, kept: Blocks, parents: list[Parent]
) -> Blocks:
    """The best blocks besides those `kept`. Their priors count all that were searched."""
    from scipy import sparse

    columns, bins = len(rows.codes), rows.grid.bins
    offered = [Blocks.under(-1, np.ones(bins), columns, 1 - PRODUCT_PRIOR)]
    offered += [Blocks.under(*p, columns, PRODUCT_PRIOR / 2 / len(parents)) for p in parents]
    rough = _rough_parents(rows, score, mass)
    offered += [Blocks.under(*p, columns, PRODUCT_PRIOR / 2 / columns) for p in rough]
    factors = np.empty((len(rows), len(offered)))
    for place, each in enumerate(offered):
        factors[:, place] = each.factor_values(0, rows.codes)
    places = (rows.codes.T + np.arange(columns, dtype=np.int32) * bins).ravel()
    starts = np.arange(len(rows) + 1, dtype=np.int32) * columns
    to_bins = sparse.csc_array((np.ones(len(places)), places, starts), (columns * bins, len(rows)))
    sums = to_bins @ np.hstack([factors**2 * mass[:, None], factors * score[:, None]])
    blocks = Blocks.join(*offered)
    is_kept = (blocks.parent < 0) & np.isin(blocks.column, kept.column[kept.parent < 0])
    new = np.flatnonzero(~is_kept & (blocks.column != blocks.parent))
    odds = promise(rows.grid, blocks, *sums.T.reshape(2, -1, bins))
    return blocks.take(new[np.argsort(-odds[new])[: NEW_BLOCKS + 2 * len(parents)]])


def _rough_parents(rows: BinnedRows, score: np.ndarray, mass: np.ndarray) -> list[Parent]:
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
    slope = (values * (score / mass.sum() ** 0.5).astype(np.float32)) @ values.T
    # As if the two columns were independent, which spares a second product.
    information = values**2 @ (mass / mass.sum()).astype(np.float32) + 0.1
    evidence = slope**2 / np.outer(information, information)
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
        self.rows, self.problem, self.terms = rows, problem, list[_Term]()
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

        mass, score, every = self.problem.mass, self.problem.score(self.fitted), blocks.column >= 0
        # A product varies within clusters if either of its columns does.
        inflation = np.r_[self.problem.inflation, np.inf]
        inflation = np.minimum(inflation[blocks.column], inflation[blocks.parent])
        noise = by_bin(score**2, every, 2) * inflation[:, None]
        shapes = Shapes(
            self.rows.grid, blocks, by_bin(mass, every, 2), noise, SIZES**2 / mass.sum()
        )
        for _ in range(SWEEPS):
            waiting, self.terms = self.terms[::-1], []
            summed, inclusion = np.zeros((len(blocks), bins)), np.zeros(len(blocks))
            while len(self.terms) < MAX_TERMS:
                old = waiting.pop() if waiting else _Term()
                among = every if old.columns is None else np.isin(blocks.column, old.columns)
                tables, probability = shapes.posterior(by_bin(score + mass * old.values, among))
                used = np.flatnonzero(probability > NEGLIGIBLE)
                new = _Term(sum(tables[b].take(own[b]) * factors[b] for b in used))
                if probability.sum() > 1 - NEGLIGIBLE:
                    new.columns = np.r_[blocks.column[used], blocks.parent[used]]
                change = new.values - old.values
                score -= mass * change
                self.fitted += change
                summed[used] += tables[used]
                inclusion[used] += probability[used]
                self.terms.append(new)
                if not waiting and probability.sum() < FOUND:
                    break
            shift = score.sum() / mass.sum()
            score -= mass * shift
            self.fitted += shift
            self.constant += shift
        return summed, inclusion
