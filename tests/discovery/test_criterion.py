"""Adjustment sets against an enumeration of every path."""

import itertools

import numpy as np
import pytest

from ite_nets.discovery import Graph, find_adjustment_set
from ite_nets.discovery.graph import Question
from ite_nets.discovery.pattern import Pattern
from ite_nets.discovery.settings import Knowledge


def descendants(edges, node):
    return {node}.union(*(descendants(edges, b) for a, b in edges if a == node))


def paths(edges, path, end):
    if path[-1] == end:
        yield path
        return
    for node in {b if a == path[-1] else a for a, b in edges if path[-1] in (a, b)} - set(path):
        yield from paths(edges, [*path, node], end)


def is_open(edges, path, given):
    for before, node, after in zip(path, path[1:], path[2:], strict=False):
        if (before, node) in edges and (after, node) in edges:
            if not descendants(edges, node) & given:
                return False
        elif node in given:
            return False
    return True


def is_valid(edges, t, y, given):
    for path in paths(edges, [t], y):
        if set(itertools.pairwise(path)) <= edges:
            if any(descendants(edges, node) & given for node in path[1:]):
                return False
        elif is_open(edges, path, given):
            return False
    return True


def subsets(items):
    sizes = range(len(items) + 1)
    return [set(s) for size in sizes for s in itertools.combinations(sorted(items), size)]


def random_questions(count, size, seed):
    rng = np.random.default_rng(seed)
    while count:
        density = rng.uniform(0.25, 0.65)
        edges = {pair for pair in itertools.combinations(range(size), 2) if rng.random() < density}
        t, y = sorted(rng.choice(size, 2, replace=False).tolist())
        if y in descendants(edges, t):
            count -= 1
            yield edges, t, y, rng


def parents_of(edges, size):
    return [{a for a, b in edges if b == node} for node in range(size)]


def chosen(graph, t, y):
    found = find_adjustment_set(graph=graph, treatment=str(t), outcome=str(y))
    return found, set(map(int, found.columns))


def test_sets_agree_with_brute_force_d_separation_with_hidden_nodes():
    unidentified = 0
    for edges, t, y, rng in random_questions(300, 7, seed=0):
        others = set(range(7)) - {t, y}
        hidden = {node for node in others if rng.random() < 0.3}
        question = Question(parents_of(edges, 7), t, y)
        valid = [given for given in subsets(others - hidden) if is_valid(edges, t, y, given)]
        assert valid == [given for given in subsets(others - hidden) if question.is_valid(given)]
        graph = Graph.of([(a, "->", b) for a, b in edges], range(7), latent=map(str, hidden))
        found, columns = chosen(graph, t, y)
        assert found.identified == bool(valid)
        assert columns in valid or not valid
        unidentified += not valid
    assert 10 < unidentified < 150


def test_no_valid_set_gives_a_linear_model_less_variance():
    for edges, t, y, rng in random_questions(60, 6, seed=1):
        slopes = np.zeros((6, 6))
        slopes[tuple(np.transpose(list(edges)))] = rng.uniform(0.3, 1, len(edges))
        mixing = np.linalg.inv(np.eye(6) - slopes)
        covariance = mixing.T @ mixing

        def left(node, given, covariance=covariance):
            nodes = [node, *given]
            return 1 / np.linalg.inv(covariance[np.ix_(nodes, nodes)])[0, 0]

        _, best = chosen(Graph.of([(a, "->", b) for a, b in edges], range(6)), t, y)
        for given in subsets(set(range(6)) - {t, y}):
            if is_valid(edges, t, y, given):
                ours, theirs = (left(y, {t, *s}) / left(t, s) for s in (best, given))
                assert ours <= theirs + 1e-9


def colliders(edges):
    pairs = itertools.permutations(edges, 2)
    return {(a, b, c) for (a, b), (c, d) in pairs if b == d and not {(a, c), (c, a)} & edges}


def is_acyclic(edges):
    while sinks := {b for _, b in edges} - {a for a, _ in edges}:
        edges = {(a, b) for a, b in edges if b not in sinks}
    return not edges


def test_a_set_from_an_equivalence_class_is_called_identified_only_if_valid_in_all_of_it():
    statuses = []
    for edges, t, y, _ in random_questions(120, 5, seed=2):
        members = []
        for turned in subsets(edges):
            dag = edges - turned | {(b, a) for a, b in turned}
            if is_acyclic(dag) and colliders(dag) == colliders(edges):
                members.append(dag)
        nothing = Knowledge(*([set() for _ in range(5)] for _ in range(3)))
        pattern = Pattern.equivalent_to(parents_of(edges, 5), nothing)
        assert pattern.parents == parents_of(set.intersection(*members), 5)
        found, columns = chosen(pattern.to_graph("01234"), t, y)
        members = [dag | {(t, y)} for dag in members if t not in descendants(dag, y)]
        everywhere = [
            given
            for given in subsets(set(range(5)) - {t, y})
            if all(is_valid(dag, t, y, given) for dag in members)
        ]
        assert columns in everywhere if found.identified else not everywhere
        statuses.append(found.status)
    assert 20 < statuses.count("ambiguous") < 100


@pytest.mark.parametrize(
    ("graph", "status", "columns"),
    [
        ("t -> y; t <-> y; x -> y", "not identified", ["x"]),
        ("t <-> m; m <-> y; t -> y", "identified", []),
        ("u -> x -> t -> y; u -> y; u [latent]", "identified", ["x"]),
        ("pag { z @-> t; t -> y; x @-> y; x @-> t }", "identified", ["x"]),
        ("pag { t @-> y; x @-> y }", "ambiguous", ["x"]),
        ("mag { x -> t -> y; x -> y }", "ambiguous", ["x"]),
        ("mag { z -> x; x <-> t; x -> y; t -> y }", "identified", ["x"]),
    ],
)
def test_hidden_causes(graph, status, columns):
    found = find_adjustment_set(graph=graph)
    assert (found.status, found.columns) == (status, columns)
    assert bool(found.warnings) == (status != "identified")
