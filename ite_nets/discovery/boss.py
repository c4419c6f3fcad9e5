"""Best order score search (Andrews et al. 2023).

Departures: every order respects the background knowledge; a binary treatment's score has a logistic
term, and an edge out of the outcome costs double; the search starts again from shaken copies of its
best order; and the optional last phase of backward equivalence search is left out.
"""

import numpy as np

from ite_nets.discovery.graph import Links, reachable
from ite_nets.discovery.score import MIN_GAIN, GaussianScore, mask_of, nodes_of
from ite_nets.discovery.settings import Knowledge

SHAKES = 4
"""In dense graphs one descent often ends with the treatment placed after its own effects."""
SWAPS = 3
MAX_WORK = 1_500_000
"""No shake follows this much, which takes dense graphs of fifty columns or more."""


def boss(
    score: GaussianScore, knowledge: Knowledge, rng: np.random.Generator, near: Links | None = None
) -> list[set[int]]:
    """Each node's parents in the best DAG found. A start `near` a good DAG is shaken only once."""
    families = [_Family(node, score, knowledge) for node in range(score.size)]
    order = rng.permutation(score.size).tolist()
    if near is not None:
        order.sort(key=lambda node: len(reachable(near, [node])))
    best_order, best_total, best_parents = order, -np.inf, [0]
    for _ in range(1 + (SHAKES if near is None else 1)):
        order = _in_time_order(order, knowledge)
        while sum(_move(n, order, families, knowledge) for n in rng.permutation(order).tolist()):
            pass
        found = [family.best(mask_of(order[: order.index(family.node)])) for family in families]
        if (total := sum(value for value, _ in found)) > best_total - MIN_GAIN:
            best_order, best_total, best_parents = order, total, [parents for _, parents in found]
        if score.work > MAX_WORK:
            break
        order = _shaken(best_order, rng)
    return [set(nodes_of(parents)) for parents in best_parents]


def _shaken(order: list[int], rng: np.random.Generator) -> list[int]:
    order = list(order)
    for a, b in rng.integers(len(order), size=(SWAPS, 2)):
        order[a], order[b] = order[b], order[a]
    return order


def _in_time_order(order: list[int], knowledge: Knowledge) -> list[int]:
    """The same order, but with each node waiting for those that are known to precede it."""
    placed: dict[int, None] = {}
    for _ in order:
        ready = (n for n in order if n not in placed and knowledge.earlier[n] <= placed.keys())
        placed[next(ready)] = None
    return list(placed)


def _move(node: int, order: list[int], families: list["_Family"], knowledge: Knowledge) -> bool:
    """Put the node where the order scores best, and say whether that is a new place."""
    place = order.index(node)
    others = order[:place] + order[place + 1 :]
    first = max((at + 1 for at, n in enumerate(others) if n in knowledge.earlier[node]), default=0)
    prefix, passed = mask_of(others[:first]), 0.0
    totals = {first: families[node].best(prefix)[0]}
    for at, other in enumerate(others[first:], start=first + 1):
        if node in knowledge.earlier[other]:
            break
        passed += families[other].best(prefix)[0] - families[other].best(prefix | 1 << node)[0]
        prefix |= 1 << other
        totals[at] = passed + families[node].best(prefix)[0]
    best = max(totals, key=totals.__getitem__)
    if totals[best] < totals[place] + MIN_GAIN:
        return False
    order.insert(best, order.pop(place))
    return True


class _Family:
    """One node's best parents among any predecessors, by growing and then shrinking the set."""

    def __init__(self, node: int, score: GaussianScore, knowledge: Knowledge) -> None:
        self.node, self.score = node, score
        self.required = mask_of(knowledge.required[node])
        self.free = ~mask_of({node, *knowledge.forbidden[node]}) & ~self.required
        self._improvements: dict[int, list[int]] = {}
        self._best: dict[int, tuple[float, int]] = {}

    def best(self, predecessors: int) -> tuple[float, int]:
        """The score and the parents."""
        if predecessors not in self._best:
            parents = self.required
            while step := self._step(parents, predecessors & ~parents):
                parents |= step
            while step := self._step(parents, parents):
                parents ^= step
            self._best[predecessors] = self.score.order_score(self.node, parents), parents
        return self._best[predecessors]

    def _step(self, parents: int, among: int) -> int:
        """The bit of the node whose joining or leaving helps most, or 0."""
        if parents not in self._improvements:
            changes = self.score.changes(self.node, parents)
            ranked = (-changes).argsort()[: np.count_nonzero(changes > 0)]
            self._improvements[parents] = [1 << node for node in ranked.tolist()]
        among &= self.free
        for bit in self._improvements[parents]:
            if bit & among:
                return bit
        return 0
