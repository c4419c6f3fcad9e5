"""Greedy equivalence search (Chickering 2002). Background knowledge plays no part in it."""

from collections.abc import Iterator
from collections.abc import Set as AbstractSet
from typing import NamedTuple

import numpy as np

from ite_nets.discovery.graph import reachable, reversed_links
from ite_nets.discovery.pattern import Pattern
from ite_nets.discovery.score import MIN_GAIN, GaussianScore, mask_of
from ite_nets.discovery.settings import Knowledge
from ite_nets.errors import InputError

MAX_CLIQUES = 200_000
"""A node's open edges can form exponentially many."""


class _Move(NamedTuple):
    """Insert or delete the edge from `cause` to `effect`."""

    gain: float
    cause: int
    effect: int
    clique: frozenset[int]
    """The effect's siblings that become its parents."""


def ges(score: GaussianScore) -> list[set[int]]:
    """Each node's parents in one DAG of the best class found."""
    search = _Search(score)
    for deleting in (False, True):
        while move := search.best_move(deleting=deleting):
            search.make(move)
    return search.dag


class _Search:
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
