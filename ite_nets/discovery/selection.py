"""From a graph, which may leave directions open, to the columns to adjust for."""

import itertools
from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from ite_nets.data.encoding.cells import listing
from ite_nets.discovery.graph import Graph, Question, reachable
from ite_nets.discovery.pattern import Pattern
from ite_nets.discovery.result import AdjustmentSet
from ite_nets.discovery.score import MixedLikelihood
from ite_nets.discovery.settings import Knowledge
from ite_nets.discovery.variables import Variables
from ite_nets.errors import InputError

MAX_READINGS = 128
CAUSE_PRIOR = 3.0
"""Log odds that a neighbour of the treatment came before it. A tie then keeps the column."""
DECISIVE = 8.0
"""The difference in log likelihood that rules a reading out."""
LEVEL = 0.002
"""Strict, because every dropped column is tested in every round."""


class Reading(NamedTuple):
    """One way to direct the treatment's open edges. The other open edges do not matter."""

    pattern: Pattern
    dag: list[set[int]]
    question: Question


def select(
    graph: Graph,
    method: str,
    knowledge: Knowledge | None = None,
    variables: Variables | None = None,
) -> AdjustmentSet:
    """`knowledge` and `variables` come with a learned graph, whose nodes they share."""
    names = graph.nodes
    treatment, outcome = names.index(str(graph.treatment)), names.index(str(graph.outcome))
    knowledge = knowledge or Knowledge.minimal(len(names), treatment, outcome)
    readings, complete = _readings(
        graph, knowledge, treatment, outcome, learned=variables is not None
    )
    plausible = _plausible(readings, knowledge, variables)
    question = plausible[0].question

    later = knowledge.later_than(treatment)
    columns = set(range(len(names))) - {treatment, outcome}
    measured = {node for node in columns - later if names[node] not in graph.latent}
    needed = question.optimal_set(measured)
    kept = set(needed)
    if variables is not None:
        for node in overlooked(variables, needed, measured - needed - question.affected):
            if question.is_valid(kept | {node}) or not question.is_valid(kept):
                kept.add(node)

    roles = _roles(question, needed, sorted(columns))
    roles |= dict.fromkeys(kept - needed, "predictor")
    roles |= dict.fromkeys(columns & later - question.affected, "later")
    status, doubts = _status(graph, plausible, kept, complete=complete)
    notes = []
    if not question.has_path:
        notes.append(
            "The graph has no path from the treatment to the outcome. That is not taken as proof "
            "of no effect: the columns are chosen as if there were an edge."
        )
    if status == "identified" and not all(r.question.is_valid(kept) for r in readings):
        notes.append(
            "Independences alone leave the treatment's edges open. Their directions come from the "
            "shapes of the distributions, which assumes linear effects with additive noise."
        )
    if status == "identified" and not graph.ancestral:
        graph = _directed_as(graph, plausible)
    return AdjustmentSet(
        {names[node]: role for node, role in roles.items()}, status, graph, method, notes, doubts
    )


def _readings(
    graph: Graph, knowledge: Knowledge, treatment: int, outcome: int, *, learned: bool
) -> tuple[list[Reading], bool]:
    """The readings, and whether they are all that there are."""
    pattern = Pattern.of(graph)
    if not learned:
        _refuse_cycles(pattern, graph.nodes, treatment, outcome)
    if outcome in pattern.siblings[treatment]:
        pattern.direct(treatment, outcome)
    pattern.propagate()
    found = []
    for choice in itertools.islice(pattern.settled_at(treatment), MAX_READINGS):
        dag, conflicts = choice.extend(knowledge, last=outcome)
        question = Question(choice.with_hidden_causes(dag), treatment, outcome)
        found.append((conflicts, Reading(choice, dag, question)))
    min_conflicts = min(conflicts for conflicts, _ in found)
    if min_conflicts and not learned:
        raise InputError(
            "The graph's undirected edges cannot be directed without a cycle, a new collider, or "
            "the outcome causing the treatment. Give some of them a direction."
        )
    return [r for conflicts, r in found if conflicts == min_conflicts], len(found) < MAX_READINGS


def _refuse_cycles(pattern: Pattern, names: Sequence[str], treatment: int, outcome: int) -> None:
    parents = pattern.parents
    if cycle := [name for n, name in enumerate(names) if n in reachable(parents, parents[n])]:
        raise InputError(f"The graph has a cycle, through {listing(cycle)}.")
    if outcome in reachable(parents, [treatment]):
        raise InputError(
            f"In the graph the outcome {names[outcome]!r} causes the treatment "
            f"{names[treatment]!r}. Edges run from causes to effects; in an adjacency frame, from "
            "rows to columns."
        )


def _plausible(
    readings: list[Reading], knowledge: Knowledge, variables: Variables | None
) -> list[Reading]:
    """The readings that the data does not rule out, the likeliest first."""
    if len(readings) == 1:
        return readings
    fits = [0.0] * len(readings)
    if variables is not None:
        likelihood, first = MixedLikelihood(variables), readings[0].dag
        differing = {n for r in readings for n, own in enumerate(r.dag) if own != first[n]}
        unsettled = differing.union(*(reachable(r.pattern.siblings, differing) for r in readings))
        fits = [likelihood.best_like(reading.dag, unsettled, knowledge) for reading in readings]
    close = [pair for pair in zip(fits, readings, strict=True) if pair[0] > max(fits) - DECISIVE]
    close.sort(key=lambda p: -p[0] - CAUSE_PRIOR * len(p[1].dag[p[1].question.treatment]))
    return [reading for _, reading in close]


def _roles(question: Question, kept: AbstractSet[int], columns: Sequence[int]) -> dict[int, str]:
    treatment, outcome = question.treatment, question.outcome
    bypassing = reachable(question.parents, [outcome], {treatment})
    treatment_causes = reachable(question.parents, [treatment])
    after_outcome = reachable(question.children, [outcome])
    beside_outcome = reachable(question.children, [treatment], {outcome})

    def role(node: int) -> str:
        if node in kept:
            confounds = node in treatment_causes or not question.is_valid(kept - {node})
            return "confounder" if confounds else "outcome cause"
        if node in question.on_path:
            return "mediator"
        if node in question.affected:
            return "collider" if node in after_outcome & beside_outcome else "descendant"
        if node in bypassing:
            return "upstream"
        return "instrument" if node in treatment_causes else "unrelated"

    return {node: role(node) for node in columns}


def _status(
    graph: Graph, plausible: list[Reading], kept: AbstractSet[int], *, complete: bool
) -> tuple[str, list[str]]:
    best = plausible[0].question
    valid = [reading.question.is_valid(kept) for reading in plausible]
    if not any(valid):
        return "not identified", [
            "The effect is not identified by adjustment: in this graph, no set of measured columns "
            "blocks every back-door path. The estimate may be biased."
        ]
    if not all(valid) or not complete:
        causes = best.parents[best.treatment]
        others = (reading.question.parents[best.treatment] for reading in plausible)
        unclear = sorted(set().union(*(causes ^ other for other in others)))
        names = listing(graph.nodes[node] for node in unclear) or "its neighbours"
        return "ambiguous", [
            f"The effect is not identified: it is open whether the treatment causes {names} or the "
            "reverse, and the columns follow the likeliest reading. Say what came first."
        ]
    if graph.ancestral and (steps := doubtful_first_steps(graph, best.treatment, best.outcome)):
        return "ambiguous", [
            "The effect is not identified: the graph does not rule out a hidden cause of the "
            f"treatment and {listing(graph.nodes[n] for n in steps)}. The columns assume none."
        ]
    return "identified", []


def _directed_as(graph: Graph, plausible: list[Reading]) -> Graph:
    """With the open edges directed on which all plausible readings agree."""
    number = {name: at for at, name in enumerate(graph.nodes)}

    def is_agreed(cause: str, effect: str) -> bool:
        return all(number[cause] in r.pattern.parents[number[effect]] for r in plausible)

    edges = []
    for start, mark, end in graph.edges:
        if mark == "--":
            mark = "->" if is_agreed(start, end) else "<-" if is_agreed(end, start) else mark
        edges.append((start, mark, end))
    return replace(graph, edges=Graph.of(edges).edges)


def doubtful_first_steps(graph: Graph, treatment: int, outcome: int) -> list[int]:
    """The treatment's neighbours that make the graph not amenable (Perković et al. 2018)."""
    number = {name: at for at, name in enumerate(graph.nodes)}
    adjacent, arrows, parents, maybe_parents = ([set[int]() for _ in graph.nodes] for _ in range(4))
    for start, mark, end in graph.edges:
        a, b = number[start], number[end]
        for near, far, into_near, into_far in (
            (a, b, mark[0] == "<", mark[-1] == ">"),
            (b, a, mark[-1] == ">", mark[0] == "<"),
        ):
            adjacent[near].add(far)
            if into_far:
                arrows[far].add(near)
            if not into_near:
                maybe_parents[far].add(near)
        if mark == "->":
            parents[b].add(a)

    def is_visible(child: int) -> bool:
        """Something apart from the child points at the treatment, through its parents only."""
        spouses = [
            {b for b in into if a in arrows[b]} & parents[child] for a, into in enumerate(arrows)
        ]
        colliders = reachable(spouses, [treatment])
        return any(arrows[node] - adjacent[child] - {child} for node in colliders)

    leading = reachable(maybe_parents, [outcome], {treatment})
    steps = sorted(node for node in leading if treatment in maybe_parents[node])
    return [node for node in steps if treatment not in parents[node] or not is_visible(node)]


def overlooked(
    variables: Variables, kept: AbstractSet[int], candidates: AbstractSet[int]
) -> list[int]:
    """The candidates that predict the outcome within arms, given the kept ones; strongest first."""
    root = np.sqrt(variables.shares)[:, None]
    arms = np.hstack([np.ones_like(root), variables.standardised[:, variables.blocks[-2]]]) * root

    def terms(node: int) -> np.ndarray:
        own = variables.standardised[:, variables.blocks[node]]
        if not variables.discrete[node]:
            own = np.hstack([own, own[:, :1].clip(-3, 3) ** 2])
        own = np.hstack([own, variables.missing[node]]) if node in variables.missing else own
        return (arms[:, :, None] * own[:, None]).reshape(len(own), -1)

    left = {node: terms(node) for node in sorted(candidates)}
    outcome = variables.standardised[:, variables.blocks[-1]] * root
    explained = np.hstack([arms, *map(terms, sorted(kept))])
    found: list[int] = []
    freedom = len(root)
    while left and (freedom := freedom - explained.shape[1]) > len(root) / 2:
        basis = _orthonormal(explained)
        outcome = outcome - basis @ (basis.T @ outcome)
        left = {node: own - basis @ (basis.T @ own) for node, own in left.items()}
        worth = variables.information * freedom / len(root)
        tests = {node: _score_test(own, outcome, worth) for node, own in left.items()}
        best = min(tests, key=tests.__getitem__)
        if tests[best][0] > LEVEL:
            break
        found.append(best)
        explained = left.pop(best)
    return found


def _orthonormal(matrix: np.ndarray) -> np.ndarray:
    sizes, directions = np.linalg.eigh(matrix.T @ matrix)
    real = sizes > 1e-10
    return matrix @ (directions[:, real] / np.sqrt(sizes[real]))


def _score_test(terms: np.ndarray, residuals: np.ndarray, worth: float) -> tuple[float, float]:
    """A p-value that allows unequal variances, and the negated statistic to break ties at zero."""
    products = (_orthonormal(terms)[:, :, None] * residuals[:, None]).reshape(len(terms), -1)
    products = _orthonormal(products / (np.linalg.norm(products) or 1))
    statistic = worth * float((products.sum(axis=0) ** 2).sum())
    return float(chdtrc(max(products.shape[1], 1), statistic)), -statistic
