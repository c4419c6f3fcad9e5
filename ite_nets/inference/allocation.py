"""The best arm for each row, within a budget."""

from collections.abc import Iterator

import numpy as np

from ite_nets.data import scratch

UPGRADE = np.dtype([("row", np.intp), ("arm", np.int16), ("rate", float), ("price", float)])


def allocate(gains: np.ndarray, cost: np.ndarray, budget: float | None = None) -> np.ndarray:
    """(rows,) arms, from (rows, arms) gains net of `cost`. A gain of -inf rules an arm out.

    Every row starts on the cheapest arm, and upgrades are bought in order of gain for each unit
    spent until the next would pass `budget`, a total. That is optimal up to one row's upgrade.
    """
    arms = _best_among(gains, np.argsort(cost, kind="stable"))
    if budget is None or cost[arms].sum() <= budget:
        return arms
    arms = _best_among(gains, np.flatnonzero(cost == cost.min()))
    # Shuffled, so that ties are not settled by the order of the file.
    shuffled = np.random.default_rng(0).permutation(len(gains))
    blocks = (shuffled[block] for block in scratch.blocks(len(gains)))
    offers = np.concatenate(
        [u for rows in blocks for u in _upgrades(gains, cost, rows, arms[rows])]
    )
    order = np.argsort(-offers["rate"], kind="stable")
    bought = offers["price"][order].cumsum() <= (budget - cost[arms].sum()) * (1 + 1e-12)
    # Of a row's several upgrades, the last one is assigned last.
    arms[offers["row"][order[bought]]] = offers["arm"][order[bought]]
    return arms


def _best_among(gains: np.ndarray, arms: np.ndarray) -> np.ndarray:
    """A tie goes to the first of `arms`."""
    return arms[gains[:, arms].argmax(axis=1)]


def _upgrades(
    gains: np.ndarray, cost: np.ndarray, rows: np.ndarray, current: np.ndarray
) -> Iterator[np.ndarray]:
    """The first upgrade of every row that has one, then the second, and so on."""
    rate = np.full(len(rows), np.inf)
    while len(rows):
        extra = cost - cost[current, None]
        with np.errstate(invalid="ignore"):
            gained = gains[rows] - gains[rows, current, None]
        rates = np.divide(gained, extra, out=np.zeros_like(extra), where=(extra > 0) & (gained > 0))
        # A row's later upgrade must never come before its earlier one, whatever the rounding.
        rate, target = np.minimum(rate, rates.max(axis=1)), rates.argmax(axis=1)
        fields = rows, target, rate, cost[target] - cost[current]
        found = np.rec.fromarrays(fields, dtype=UPGRADE)[rate > 0]
        rows, current, rate = found.row, found.arm, found.rate
        yield found
