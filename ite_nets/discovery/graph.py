"""A causal graph as plain data, and the adjustment criterion in a DAG with hidden nodes."""

from collections.abc import Iterable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

from ite_nets.errors import InputError

_TURNED = {"<-": "->", "<-o": "o->"}
MARKS = ("->", "--", "<->", "o->", "o-o", *_TURNED)
Links = Sequence[AbstractSet[int]]
"""For each node, some others: its parents, or its children."""


class Edge(NamedTuple):
    start: str
    mark: str
    """`->` a cause, `--` a cause in an unknown direction, `<->` a hidden common cause.
    In `o->` and `o-o`, a circle is an end that may be a tail or an arrowhead."""
    end: str


@dataclass(frozen=True)
class Graph:
    nodes: tuple[str, ...]
    edges: tuple[Edge, ...]
    latent: tuple[str, ...] = ()
    """Nodes that were not measured."""
    ancestral: bool = False
    """Whether it is a MAG or PAG, in which a directed edge may hide a common cause as well."""
    treatment: str | None = None
    outcome: str | None = None

    @classmethod
    def of(cls, edges: Iterable[Iterable[Any]], nodes: Iterable[Any] = (), **fields: Any) -> Self:
        """From (start, mark, end) triples, whose nodes need not be listed."""
        found: dict[Edge, None] = {}
        for start, mark, end in edges:
            start, end = str(start), str(end)
            if mark not in MARKS:
                raise InputError(f"The edge {start} {mark} {end} is none of {' '.join(MARKS)}.")
            if start == end:
                raise InputError(f"The graph has an edge from {start!r} to itself.")
            edge = Edge(end, _TURNED[mark], start) if mark in _TURNED else Edge(start, mark, end)
            found[edge] = None
        names = [*map(str, nodes), *(name for edge in found for name in (edge.start, edge.end))]
        fields["ancestral"] = fields.get("ancestral") or any("o" in edge.mark for edge in found)
        fields["latent"] = tuple(fields.get("latent", ()))
        return cls(tuple(dict.fromkeys(names)), tuple(found), **fields)

    def to_state(self) -> dict[str, Any]:
        """JSON values, which `Graph.of(**state)` takes back."""
        lists = {"nodes": list(self.nodes), "latent": list(self.latent)}
        return asdict(self) | lists | {"edges": [list(edge) for edge in self.edges]}


def reachable(links: Links, starts: Iterable[int], stops: AbstractSet[int] = frozenset()) -> set:
    """The starts and all that they lead to. A stop is reached but not passed."""
    found = set(starts)
    waiting = list(found)
    while waiting:
        if (node := waiting.pop()) not in stops:
            waiting += links[node] - found
            found |= links[node]
    return found


def reversed_links(links: Links) -> list[set[int]]:
    result: list[set[int]] = [set() for _ in links]
    for node, others in enumerate(links):
        for other in others:
            result[other].add(node)
    return result


class Question:
    """A DAG, and the effect that is asked for.

    The treatment always counts as a parent of the outcome. That changes nothing where a path joins
    them, and elsewhere leaves the effect to be estimated rather than declared zero.
    """

    def __init__(self, parents: Links, treatment: int, outcome: int) -> None:
        self.treatment, self.outcome = treatment, outcome
        self.has_path = treatment in reachable(parents, [outcome])
        self.parents = [set(own) for own in parents]
        self.parents[outcome].add(treatment)
        self.children = reversed_links(self.parents)
        self.affected = reachable(self.children, [treatment]) - {treatment}
        self.causes = reachable(self.parents, [outcome])
        self.on_path = self.affected & self.causes
        """The mediators and the outcome."""
        self.forbidden = reachable(self.children, self.on_path) | {treatment}

    def is_valid(self, columns: AbstractSet[int]) -> bool:
        """The criterion of Shpitser, VanderWeele and Robins (2010)."""
        return not columns & self.forbidden and self.treatment not in self._connected(columns)

    def optimal_set(self, measured: AbstractSet[int]) -> set[int]:
        """The measured causes that lie nearest the outcome. It is valid if any set is.

        With nothing hidden, this is the O-set of Henckel, Perković and Maathuis (2022): the
        parents of the outcome and of the mediators.
        """
        candidates = (self.causes & measured) - self.forbidden
        return self._connected(candidates) & candidates

    def _connected(self, given: AbstractSet[int]) -> set[int]:
        """What the outcome reaches in the moral graph, without the causal paths' first edges."""
        neighbours: list[set[int]] = [set() for _ in self.parents]
        for node in reachable(self.parents, {self.outcome, *given}):
            family = {node, *self.parents[node]}
            if node in self.on_path:
                family.discard(self.treatment)
            for member in family:
                neighbours[member] |= family
        return reachable(neighbours, [self.outcome], {self.treatment, *given})
