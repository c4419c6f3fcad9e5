"""The two score-based searches that need no other library: BOSS and GES."""

from collections.abc import Iterator
from collections.abc import Set as AbstractSet
from typing import NamedTuple

import numpy as np

from ite_nets.discovery.graph import Links, reachable, reversed_links
from ite_nets.discovery.pattern import Pattern
from ite_nets.discovery.score import MIN_GAIN, GaussianScore, mask_of, nodes_of
from ite_nets.discovery.settings import Knowledge
from ite_nets.errors import InputError

SHAKES = 4
"""In dense graphs one descent often ends with the treatment placed after its own effects."""
SWAPS = 3
MAX_WORK = 1_500_000
"""No shake follows this much, which takes dense graphs of fifty columns or more."""
MAX_CLIQUES = 200_000
"""A node's open edges can form exponentially many."""


def boss(
    score: GaussianScore, knowledge: Knowledge, rng: np.random.Generator, near: Links | None = None
) -> list[set[int]]:
    """Best order score search (Andrews et al. 2023): each node's parents in the best DAG found.

    Departures: every order respects the background knowledge; a binary treatment's score has a
    logistic term, and an edge out of the outcome costs double; the search starts again from shaken
    copies of its best order, only once from a start `near` a good DAG; and the optional last phase
    of backward equivalence search is left out.
    """
    families = [_Family(node, score, knowledge) for node in range(score.size)]
    order = rng.permutation(score.size).tolist()
    if near is not None:
        order.sort(key=lambda node: len(reachable(near, [node])))
    best_order, best_total, best_parents = order, -np.inf, [0]
    for _ in range(1 + (SHAKES if near is None else 1)):
        order = _in_time_order(order, knowledge)
        while sum(
            _relocate(n, order, families, knowledge) for n in rng.permutation(order).tolist()
        ):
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


def _relocate(node: int, order: list[int], families: list["_Family"], knowledge: Knowledge) -> bool:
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


class _Move(NamedTuple):
    """Insert or delete the edge from `cause` to `effect`."""

    gain: float
    cause: int
    effect: int
    clique: frozenset[int]
    """The effect's siblings that become its parents."""


def ges(score: GaussianScore) -> list[set[int]]:
    """Greedy equivalence search (Chickering 2002), which takes no background knowledge.

    Returns each node's parents in one DAG of the best class found.
    """
    search = _EquivalenceSearch(score)
    for deleting in (False, True):
        while move := search.best_move(deleting=deleting):
            search.make(move)
    return search.dag


class _EquivalenceSearch:
    def __init__(self, score: GaussianScore) -> None:
        self.score, self.nothing_known = score, Knowledge.empty(score.size)
        self.dag: list[set[int]] = [set() for _ in range(score.size)]
        self.pattern = Pattern.empty(score.size)
        self._changes: dict[tuple[int, int], np.ndarray] = {}
        self._visited = 0

    def best_move(self, *, deleting: bool) -> _Move | None:
        pattern, children = self.pattern, reversed_links(self.pattern.parents)
        onward = [own | children[node] for node, own in enumerate(pattern.siblings)]
        adjacent = [own | onward[node] for node, own in enumerate(pattern.parents)]
        moves = self._deletions(adjacent) if deleting else self._insertions(adjacent)
        for move in sorted(moves, key=lambda move: -move.gain):
            if deleting or move.cause not in reachable(onward, [move.effect], move.clique):
                return move
        return None

    def make(self, move: _Move) -> None:
        pattern, (_, cause, effect, clique) = self.pattern, move
        if pattern.adjacent(cause, effect):
            pattern.direct(cause, effect)
            pattern.parents[effect].remove(cause)
            for node in pattern.siblings[effect] - clique:
                if pattern.adjacent(cause, node):
                    pattern.direct(effect, node)
                    if node in pattern.siblings[cause]:
                        pattern.direct(cause, node)
        else:
            for node in (*(n for n in clique if not pattern.adjacent(cause, n)), cause):
                pattern.direct(node, effect)
        self.dag, _ = pattern.extend(self.nothing_known, last=self.score.size - 1)
        self.pattern = Pattern.equivalent_to(self.dag, self.nothing_known)

    def _insertions(self, adjacent: list[set[int]]) -> Iterator[_Move]:
        """All but the check for cycles. A clique must hold the siblings that touch the cause."""
        for effect, siblings in enumerate(self.pattern.siblings):
            for clique in self._cliques(siblings, adjacent):
                gains = self._gains(effect, clique)
                barred = adjacent[effect].union({effect}, *(adjacent[n] for n in siblings - clique))
                for cause in np.flatnonzero(gains > MIN_GAIN).tolist():
                    if cause not in barred:
                        yield _Move(gains[cause], cause, effect, clique)

    def _deletions(self, adjacent: list[set[int]]) -> Iterator[_Move]:
        for effect, siblings in enumerate(self.pattern.siblings):
            for cause in sorted(siblings | self.pattern.parents[effect]):
                for clique in self._cliques(siblings & adjacent[cause], adjacent):
                    if (gain := self._gains(effect, clique | {cause})[cause]) > MIN_GAIN:
                        yield _Move(gain, cause, effect, clique)

    def _gains(self, node: int, more_parents: AbstractSet[int]) -> np.ndarray:
        key = node, mask_of(self.pattern.parents[node] | more_parents)
        if key not in self._changes:
            self._changes[key] = self.score.changes(*key)
        return self._changes[key]

    def _cliques(self, nodes: set[int], adjacent: list[set[int]]) -> list[frozenset[int]]:
        """Every set of mutually adjacent `nodes`, the empty one included."""
        found = [frozenset[int]()]
        for node in sorted(nodes):
            found += [clique | {node} for clique in found if clique <= adjacent[node]]
            if self._visited + len(found) > MAX_CLIQUES:
                raise InputError(
                    "The graph is too dense for this search. Use boss, or fewer columns."
                )
        self._visited += len(found)
        return found
