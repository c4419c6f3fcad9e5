"""Partly directed graphs over numbered nodes, and the DAGs that they stand for."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from ite_nets.discovery.graph import Graph, Links, reversed_links
from ite_nets.discovery.settings import Knowledge


@dataclass
class Pattern:
    """Each field holds a set for each node."""

    parents: list[set[int]]
    siblings: list[set[int]]
    """Neighbours by an edge whose direction is open."""
    spouses: list[set[int]]
    """Nodes with which it shares a hidden cause."""

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(*([set[int]() for _ in range(size)] for _ in range(3)))

    @classmethod
    def of(cls, graph: Graph) -> Self:
        """A PAG's `o->` is read as `->`, which is one of the graphs that it allows (Zhang 2006)."""
        pattern, number = cls.empty(len(graph.nodes)), {n: i for i, n in enumerate(graph.nodes)}
        for start, mark, end in graph.edges:
            a, b = number[start], number[end]
            if mark in ("->", "o->"):
                pattern.parents[b].add(a)
            else:
                links = pattern.spouses if mark == "<->" else pattern.siblings
                links[a].add(b)
                links[b].add(a)
        return pattern

    @classmethod
    def equivalent_to(cls, dag: Links, knowledge: Knowledge) -> Self:
        """Direct only the edges that colliders or the knowledge compel."""
        children, pattern = reversed_links(dag), cls.empty(len(dag))
        pattern.siblings = [{*own, *children[node]} for node, own in enumerate(dag)]
        for node, own in enumerate(dag):
            for parent in own:
                collides = own - dag[parent] - children[parent] - {parent}
                if collides or node in knowledge.forbidden[parent]:
                    pattern.direct(parent, node)
        pattern.propagate()
        return pattern

    def to_graph(self, names: Sequence[str]) -> Graph:
        kinds = {"->": self.parents, "--": self.siblings, "<->": self.spouses}
        edges = [
            (names[other], mark, names[node])
            for mark, links in kinds.items()
            for node, others in enumerate(links)
            for other in sorted(others)
            if mark == "->" or other < node
        ]
        return Graph.of(edges, names)

    def copy(self) -> Self:
        return type(self)(*([set(own) for own in links] for links in vars(self).values()))

    def direct(self, cause: int, effect: int) -> None:
        self.siblings[cause].discard(effect)
        self.siblings[effect].discard(cause)
        self.parents[effect].add(cause)

    def adjacent(self, a: int, b: int) -> bool:
        linked = self.parents[a], self.siblings[a], self.spouses[a]
        return a in self.parents[b] or any(b in others for others in linked)

    def propagate(self) -> None:
        """Apply Meek's (1995) four rules until none does anything."""
        changed = True
        while changed:
            changed = False
            for a, siblings in enumerate(self.siblings):
                for b in sorted(siblings):
                    if self._is_compelled(a, b):
                        self.direct(a, b)
                        changed = True

    def _is_compelled(self, a: int, b: int) -> bool:
        """Whether b -> a would lead to a cycle or to a new collider."""
        into_b, beside_a = self.parents[b], self.siblings[a] - {b}
        return (
            any(not self.adjacent(c, b) for c in self.parents[a])
            or any(a in self.parents[c] for c in into_b)
            or any(
                not self.adjacent(*pair) for pair in itertools.combinations(into_b & beside_a, 2)
            )
            or any(
                not self.adjacent(c, b) and self.adjacent(a, d)
                for d in into_b
                for c in self.parents[d] & beside_a
            )
        )

    def settled_at(self, node: int) -> Iterator[Self]:
        """Every way to direct one node's open edges, beginning with those that point at it."""
        if not self.siblings[node]:
            yield self
            return
        other = min(self.siblings[node])
        for edge in ((other, node), (node, other)):
            choice = self.copy()
            choice.direct(*edge)
            choice.propagate()
            yield from choice.settled_at(node)

    def extend(self, knowledge: Knowledge, last: int) -> tuple[list[set[int]], int]:
        """A DAG with these edges, and how many arrows it had to turn or colliders to add.

        As Dor and Tarsi (1992), it removes one sink after another, `last` as soon as it can. Where
        no node qualifies, as in many learned graphs, it takes the one that conflicts least.
        """
        children = reversed_links(self.parents)
        later = reversed_links(knowledge.earlier)
        left, conflicts = set(range(len(children))), 0
        dag: list[set[int]] = [set() for _ in children]

        def cost(node: int) -> int:
            siblings = self.siblings[node] & left
            others = siblings | self.parents[node] & left
            apart = sum(a != b and not self.adjacent(a, b) for a in siblings for b in others)
            banned = knowledge.forbidden[node] & others
            return len(children[node] & left) + apart + len(banned)

        while left:
            costs = {node: cost(node) for node in sorted(left) if not later[node] & left}
            sink = min(costs, key=lambda node: (costs[node], node != last))
            conflicts += costs[sink]
            left.remove(sink)
            neighbours = self.parents[sink] | self.siblings[sink] | children[sink]
            dag[sink] = (neighbours & left) - knowledge.forbidden[sink] | knowledge.required[sink]
        return dag, conflicts

    def with_hidden_causes(self, dag: Links) -> list[set[int]]:
        """The DAG, followed by a new node for each pair of spouses."""
        parents = [set(own) for own in dag]
        for node, spouses in enumerate(self.spouses):
            for spouse in sorted(spouses):
                if spouse < node:
                    parents[node].add(len(parents))
                    parents[spouse].add(len(parents))
                    parents.append(set())
        return parents
