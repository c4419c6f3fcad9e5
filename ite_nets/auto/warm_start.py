"""What a fine-tuned `auto` keeps of its source's second stage: the terms of each sparse effect."""

from dataclasses import dataclass, replace

import numpy as np

from ite_nets.auto.basis import Blocks
from ite_nets.auto.binning import Grid
from ite_nets.auto.regression import BinnedRows, ResidualProblem
from ite_nets.auto.sparse import Sparse, fit_sparse


@dataclass(frozen=True)
class WarmStart:
    name: str
    prior: float
    model: Sparse
    grid: Grid
    columns: list[int]
    """Each new column's number in the source, or -1."""

    def on(self, rows: BinnedRows) -> Sparse:
        """The terms whose columns are still there, as tables over the new rows' bins."""
        places = {old: new for new, old in enumerate(self.columns) if old >= 0}
        blocks, bins = self.model.blocks, rows.grid.bins
        kept = np.isin(blocks.column, list(places)) & np.isin(blocks.parent, [*places, -1])
        blocks, places[-1] = blocks.take(kept), -1

        def moved(columns: np.ndarray, tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            found = np.ones((len(columns), bins))
            for at in np.flatnonzero(columns >= 0):
                old, new = columns[at], places[columns[at]]
                values = tables[at][self.grid.edges[old].searchsorted(rows.x[:, new])]
                counts = np.bincount(rows.codes[new], minlength=bins).clip(1)
                found[at] = np.bincount(rows.codes[new], values, bins) / counts
            return np.array([places[old] for old in columns], dtype=np.int64), found

        column, tables = moved(blocks.column, self.model.tables[kept])
        blocks = Blocks(column, *moved(blocks.parent, blocks.factor), blocks.prior)
        return Sparse(0.0, blocks, tables, self.model.inclusion[kept])


def fit_inherited(inherited: Sparse, rows: BinnedRows, problem: ResidualProblem) -> Sparse:
    """A multiple of the inherited terms, as the outcome's unit may differ, and any new ones."""
    values, mass = inherited.predict(rows), problem.mass
    centred = values - mass @ values / mass.sum()
    multiple = max(problem.score(0.0) @ centred / (mass @ centred**2 + 1e-300), 0)
    new = fit_sparse(
        rows, replace(problem, outcome=problem.outcome - problem.dose * multiple * values)
    )
    return Sparse(
        new.constant,
        Blocks.join(inherited.blocks, new.blocks),
        np.vstack([multiple * inherited.tables, new.tables]),
        np.r_[inherited.inclusion * (multiple > 0), new.inclusion],
    )
