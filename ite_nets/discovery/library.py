"""PC, GRaSP, FCI and GFCI on causal-learn, with this package's score and test.

The library's own treat each feature as a variable, so they cannot take a categorical column.
"""

import itertools
import random
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from io import StringIO
from types import FunctionType
from typing import Any

import numpy as np
from causallearn.graph.Edge import Edge
from causallearn.graph.Endpoint import Endpoint
from causallearn.graph.GeneralGraph import GeneralGraph
from causallearn.graph.GraphNode import GraphNode
from causallearn.search.ConstraintBased import FCI, PC
from causallearn.search.PermutationBased import GRaSP
from causallearn.utils.cit import CIT_Base
from causallearn.utils.FAS import fas
from causallearn.utils.PCUtils.BackgroundKnowledge import BackgroundKnowledge

from ite_nets.discovery.score import GaussianScore, mask_of
from ite_nets.discovery.search import ges
from ite_nets.discovery.settings import Knowledge
from ite_nets.errors import InputError

MAX_TESTS = 300_000
MAX_CONDITIONS = 3
"""In the searches for separating sets that follow the first, which are otherwise exponential."""

Separators = dict[tuple[int, int], set[int]]


class Search:
    """Each method returns causal-learn's matrix of endpoints."""

    def __init__(self, score: GaussianScore, knowledge: Knowledge, alpha: float, seed: int) -> None:
        self.score = score
        self.knowledge = knowledge
        self.alpha = float(alpha)
        self.seed = seed
        self.test = _Test(score)
        self.nodes = [GraphNode(f"X{node + 1}") for node in range(score.size)]
        self.data = self.test.data

    def pc(self) -> np.ndarray:
        """The order-independent PC of Colombo and Maathuis (2014)."""
        known = BackgroundKnowledge()
        for node, parents in enumerate(self.knowledge.forbidden):
            # Given a pair that is forbidden both ways, the library skips the node's other tests.
            for parent in parents - {p for p in parents if node in self.knowledge.forbidden[p]}:
                known.add_forbidden_by_node(self.nodes[parent], self.nodes[node])
        run = _rebound(PC.pc_alg, CIT=lambda *_: self.test)
        found = run(self.data, None, self.alpha, None, True, 0, 2, known, show_progress=False)
        return found.G.graph

    def grasp(self) -> np.ndarray:
        """Lam, Andrews and Ramsey (2022), at depth 3."""
        score = _Score(self.score, self.data, self.knowledge.forbidden)
        own = {"LocalScoreClass": lambda **_: score, "random": random.Random(self.seed)}
        return _rebound(GRaSP.grasp, **own)(self.data, verbose=False).graph

    def fci(self) -> np.ndarray:
        """Spirtes et al. (2000), with Zhang's (2008) rules but those for selection bias.

        Departure: subsets of Possible-D-SEP have at most `MAX_CONDITIONS` members.
        """
        graph, separators, _ = fas(
            self.data, self.nodes, self.test, self.alpha, show_progress=False
        )
        return self._finish_pag(graph, separators)

    def gfci(self) -> np.ndarray:
        """Ogarrio, Spirtes and Ramsey (2016): FCI, starting from the edges and colliders of GES.

        Departures: plain GES for FGES, and separating sets of at most `MAX_CONDITIONS` members.
        """
        parents, graph = ges(self.score), GeneralGraph(self.nodes)
        separators: Separators = {}
        for a, b in itertools.combinations(range(len(parents)), 2):
            if a in parents[b] or b in parents[a]:
                graph.add_edge(Edge(self.nodes[a], self.nodes[b], Endpoint.CIRCLE, Endpoint.CIRCLE))
            else:  # These sets make FCI's first rule repeat the colliders of GES.
                separators[a, b] = separators[b, a] = parents[a] | parents[b]
        self._separate(graph, separators, lambda node, _: graph.get_adjacent_nodes(node))
        return self._finish_pag(graph, separators)

    def _separate(
        self, graph: GeneralGraph, separators: Separators, pool: Callable[[Any, Any], list]
    ) -> None:
        """Remove each edge whose ends are independent given some of either one's `pool`."""
        trials = []
        for edge in graph.get_graph_edges():
            ends = edge.get_node1(), edge.get_node2()
            a, b = (graph.node_map[end] for end in ends)
            pools = [
                {graph.node_map[n] for n in pool(*pair)} - {a, b} for pair in (ends, ends[::-1])
            ]
            trials.append((edge, a, b, pools))
        for edge, a, b, pools in trials:
            for size, nodes in itertools.product(range(MAX_CONDITIONS + 1), pools):
                subsets = itertools.combinations(sorted(nodes), size)
                given = next((s for s in subsets if self.test(a, b, s) > self.alpha), None)
                if given is not None:
                    graph.remove_edge(edge)
                    separators[a, b] = separators[b, a] = set(given)
                    break

    def _finish_pag(self, graph: GeneralGraph, separators: Separators) -> np.ndarray:
        nodes = graph.get_nodes()
        FCI.rule0(graph, nodes, separators, None, False)
        self._separate(graph, separators, lambda a, b: FCI.getPossibleDsep(a, b, graph, -1))
        FCI.rule0(graph, nodes, separators, None, False)
        self._mark_knowledge(graph)
        previous = np.empty(0)
        with redirect_stdout(StringIO()):
            for _ in range(len(nodes) ** 2):
                if np.array_equal(previous, graph.graph):
                    break
                previous = graph.graph.copy()
                FCI.rulesR1R2cycle(graph, None, False)
                FCI.ruleR3(graph, separators, None, False)
                FCI.ruleR4B(graph, -1, self.data, self.test, self.alpha, separators, False, None)
                FCI.rule8(graph, nodes, False)
                FCI.rule9(graph, nodes, False)
                FCI.rule10(graph, False)
        return graph.graph

    def _mark_knowledge(self, graph: GeneralGraph) -> None:
        """A node that cannot be the cause gets an arrowhead. The library would also put a tail at
        the other end, and so rule out a hidden cause on no evidence."""
        nodes = graph.get_nodes()
        for a, b in itertools.permutations(range(len(nodes)), 2):
            edge, required = graph.get_edge(nodes[a], nodes[b]), a in self.knowledge.required[b]
            if required or (edge and b in self.knowledge.forbidden[a]):
                start = Endpoint.TAIL if required else edge.get_proximal_endpoint(nodes[a])
                if edge:
                    graph.remove_edge(edge)
                graph.add_edge(Edge(nodes[a], nodes[b], start, Endpoint.ARROW))


class _Test(CIT_Base):
    method = "ite_nets"

    def __init__(self, score: GaussianScore) -> None:
        # The library reads only the shape of its data.
        super().__init__(np.zeros((score.size, score.size)))
        self.score, self.count = score, 0

    def __call__(self, a: int, b: int, given: Iterable[int] | None = None) -> float:
        self.count += 1
        if self.count > MAX_TESTS:
            raise InputError(
                f"The graph is too dense for this search, which passed {MAX_TESTS:,} independence "
                "tests. Use boss, or fewer columns."
            )
        return self.score.p_value(int(a), int(b), mask_of(() if given is None else given))


class _Score:
    def __init__(self, score: GaussianScore, data: np.ndarray, forbidden: list[set[int]]) -> None:
        self.local, self.data, self.forbidden = score.local, data, forbidden

    def score(self, node: int, parents: Sequence[int]) -> float:
        if not self.forbidden[node].isdisjoint(parents):
            return -np.inf
        return self.local(int(node), mask_of(parents))

    score_nocache = score


def _rebound(function: Any, **replacements: Any) -> Callable[..., Any]:
    """A copy of a function, and of its module's others, that sees other values for some globals.

    The library takes its scores only by name, and its randomness from the whole process's. Unlike
    patching its modules, this leaves other users of it undisturbed.
    """
    scope = function.__globals__ | replacements
    for name, value in function.__globals__.items():
        if isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
            scope[name] = FunctionType(value.__code__, scope, name, value.__defaults__)
        elif isinstance(value, type) and value.__module__ == function.__module__:
            own = value.__init__  # type: ignore[misc]
            scope[name] = type(name, (value,), {"__init__": FunctionType(own.__code__, scope)})
    return scope[function.__name__]
