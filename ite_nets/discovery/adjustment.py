"""The columns to adjust for, from a graph that is given or one that is learned."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ite_nets.data.encoding.cells import find_name, listing, match_name
from ite_nets.data.encoding.column_kinds import Column
from ite_nets.data.encoding.frames import as_frame
from ite_nets.data.encoding.schema import Schema, prepare
from ite_nets.data.roles import KEYWORDS, ROLES
from ite_nets.data.study import Study
from ite_nets.discovery.graph import Graph, Links
from ite_nets.discovery.pattern import Pattern
from ite_nets.discovery.reading import from_endpoints
from ite_nets.discovery.result import AdjustmentSet
from ite_nets.discovery.score import GaussianScore
from ite_nets.discovery.search import boss, ges
from ite_nets.discovery.selection import select
from ite_nets.discovery.settings import MAX_COLUMNS, Knowledge, Settings
from ite_nets.discovery.variables import Variables
from ite_nets.errors import InputError

MAX_NODES = 1_000
MAX_ROWS = 50_000
"""More would cost memory, and turn every slight curvature into edges."""
MIN_ROWS_A_FEATURE = 4
USUAL_RESAMPLES = 10
LONG_SEARCH = 750_000
"""Of `GaussianScore.work`: several seconds."""


def find_adjustment_set(
    frame: Any = None, treatment: Any = "t", outcome: Any = "y", *, seed: int = 0, **options: Any
) -> AdjustmentSet:
    """Which of the frame's other columns to adjust for, and why. Pass training rows only.

    Args:
        frame: The data. With a `graph` only its names count, so it may be left out.
        treatment: A column's name. Without a graph, its values will do.
        outcome: Likewise.
        options: `graph`, or a search's `method`, `before`, `after`, `tiers`, `required`,
            `forbidden`, `penalty`, `alpha` and `resamples`; see docs/structure.md. Also the
            keywords of `Estimator.fit`.
    """
    reading = {key: options.pop(key) for key in KEYWORDS if key in options}
    settings = Settings.of(options)
    if settings.graph is not None:
        if not isinstance(treatment, str) or not isinstance(outcome, str):
            raise InputError("With a graph, give the names of the treatment and the outcome.")
        names = None if frame is None else list(as_frame(frame).columns)
        if names is not None:
            roles = [treatment, outcome, *map(reading.get, ROLES)]
            taken = [match_name(role, names) for role in roles if isinstance(role, str)]
            names = [name for name in names if name not in taken]
        return _from_graph(settings.graph, names, treatment, outcome)
    if frame is None:
        raise InputError("Pass a frame to learn from, or a graph.")
    if isinstance(treatment, str) and not reading.keys() & {"control", "missing"}:
        # Which arm is the control has no bearing on the graph, so do not ask.
        table = as_frame(frame)
        arms = table[find_name(treatment, list(table.columns), "treatment")].dropna()
        reading["control"] = arms.iloc[0] if len(arms) else None
    sample = prepare(frame, treatment=treatment, outcome=outcome, **reading)
    return choose_columns(sample.study, sample.schema, settings, seed)


def choose_columns(study: Study, schema: Schema, settings: Settings, seed: int) -> AdjustmentSet:
    """The same for rows that `schema` has encoded."""
    encoder = schema.columns
    treatment, outcome = schema.arms.name, schema.outcome.name
    unusable = [name for name in encoder.inputs if name not in encoder.required]
    if settings.graph is not None:
        found = _from_graph(settings.graph, encoder.inputs, treatment, outcome)
    else:
        names = list(encoder.required)
        for name in (treatment, outcome):
            while name in names:
                name += "'"
            names.append(name)
        knowledge = Knowledge.of(settings, names, unusable)
        found = learn(study, encoder.columns, names, knowledge, settings, seed)
    roles = {name: "unusable" if name in unusable else found.roles[name] for name in encoder.inputs}
    doubts = list(found.doubts)
    if lost := [name for name in found.columns if name in unusable]:
        doubts.append(
            f"The graph calls for {listing(lost)}, which cannot be features. That is harmless for "
            "a constant, but not for an empty column or an identifier."
        )
    return replace(found, roles=roles, doubts=doubts)


def _from_graph(
    graph: Graph, columns: Sequence[str] | None, treatment: str, outcome: str
) -> AdjustmentSet:
    if len(graph.nodes) > MAX_NODES:
        raise InputError(f"A graph may have {MAX_NODES:,} nodes, not {len(graph.nodes):,}.")
    treatment = _node(graph, "treatment", treatment, graph.treatment, "t")
    outcome = _node(graph, "outcome", outcome, graph.outcome, "y")
    if treatment == outcome:
        raise InputError(f"{outcome!r} cannot be both the treatment and the outcome.")
    others = [node for node in graph.nodes if node not in (treatment, outcome)]
    if columns is None:
        columns = [node for node in others if node not in graph.latent]
    spare = [node for node in others if node not in columns]
    node_of = {name: name if name in others else match_name(name, spare) for name in columns}
    unmeasured = [n for n in spare if n not in node_of.values() and n not in graph.latent]
    latent = (*graph.latent, *unmeasured)
    found = select(replace(graph, latent=latent, treatment=treatment, outcome=outcome), "given")
    roles = {
        name: "absent" if node is None else "latent" if node in latent else found.roles[node]
        for name, node in node_of.items()
    }
    notes, doubts = list(found.notes), list(found.doubts)
    if unmeasured:
        notes.append(f"Nodes that are no feature count as unmeasured: {listing(unmeasured)}.")
    if absent := [name for name, node in node_of.items() if node is None]:
        # Names left over on both sides are probably one name misspelt.
        line = f"Columns that are not in the graph are dropped: {listing(absent)}."
        (doubts if unmeasured else notes).append(line)
    return replace(found, roles=roles, notes=notes, doubts=doubts)


def _node(graph: Graph, role: str, name: str, marked: str | None, letter: str) -> str:
    """A vector that had no name is called by its role, and may then go by its usual letter."""
    for candidate in (name, marked, letter if name == role else None):
        if candidate and (found := match_name(candidate, graph.nodes)) is not None:
            return found
    raise InputError(
        f"The graph has no node for the {role} {name!r}. Its nodes are {listing(graph.nodes, 40)}."
    )


def learn(
    study: Study,
    columns: Sequence[Column],
    names: Sequence[str],
    knowledge: Knowledge,
    settings: Settings,
    seed: int,
) -> AdjustmentSet:
    """`names` are those of the columns, the treatment and the outcome."""
    if len(columns) > (most := MAX_COLUMNS[settings.method]):
        raise InputError(
            f"The search {settings.method} takes up to {most} columns, not {len(columns):,}. "
            "Give a graph, or name fewer features."
        )
    rng, notes = np.random.default_rng(seed), []
    if len(rows := np.flatnonzero(study.complete)) > MAX_ROWS:
        notes.append(f"The search saw a random {MAX_ROWS:,} of the {len(rows):,} rows.")
        rows = rng.choice(rows, MAX_ROWS, replace=False)
    study = study.take(rows)
    variables = Variables.of(study, columns, rng)
    if variables.rows < (least := MIN_ROWS_A_FEATURE * variables.values.shape[1]):
        raise InputError(
            f"Learning a graph of these columns needs {least:,} complete rows, and the data is "
            f"worth {variables.rows:,.0f}. Give a graph, or name fewer features."
        )

    def choose(score: GaussianScore, near: Links | None = None) -> AdjustmentSet:
        graph = _search(score, names, knowledge, settings, rng, near)
        graph = replace(graph, treatment=names[-2], outcome=names[-1])
        return select(graph, settings.method, knowledge, score.variables)

    result = choose(score := GaussianScore(variables, settings.penalty))
    if not result.graph.ancestral:
        notes.append("The search assumes that no unmeasured variable causes two measured ones.")
    resamples = USUAL_RESAMPLES if settings.resamples is None else settings.resamples
    if settings.resamples is None and score.work > LONG_SEARCH:
        resamples = 0
        notes.append("This search was long, so its stability is checked only if resamples is set.")
    result = replace(result, notes=result.notes + notes)
    if not resamples:
        return result
    dag, _ = Pattern.of(result.graph).extend(knowledge, last=len(names) - 1)
    halves = (variables.take(_half(study, rng)) for _ in range(resamples))
    again = [choose(GaussianScore(half, settings.penalty), dag).columns for half in halves]
    alike = {
        name: float(np.mean([(name in kept) == (name in result.columns) for kept in again]))
        for name in result.roles
    }
    return replace(result, stability=alike)


def _search(
    score: GaussianScore,
    names: Sequence[str],
    knowledge: Knowledge,
    settings: Settings,
    rng: np.random.Generator,
    near: Links | None,
) -> Graph:
    if settings.method == "boss":
        return Pattern.equivalent_to(boss(score, knowledge, rng, near), knowledge).to_graph(names)
    if settings.method == "ges":
        pattern = Pattern.equivalent_to(ges(score), Knowledge.empty(len(names)))
    else:
        from ite_nets.discovery.library import Search

        search = Search(score, knowledge, settings.alpha, int(rng.integers(2**31)))
        allows_hidden = settings.method in ("fci", "gfci")
        graph = from_endpoints(getattr(search, settings.method)(), names, ancestral=allows_hidden)
        if allows_hidden:
            return graph
        pattern = Pattern.of(graph)
    # Sampling error can leave cycles, or arrows against the knowledge.
    dag, _ = pattern.extend(knowledge, last=len(names) - 1)
    return Pattern.equivalent_to(dag, knowledge).to_graph(names)


def _half(study: Study, rng: np.random.Generator) -> np.ndarray:
    """Clusters stay whole. A bootstrap's repeated rows would pass for evidence of edges."""
    units = np.arange(len(study)) if study.clusters is None else study.clusters
    distinct = np.unique(units)
    return np.isin(units, rng.choice(distinct, (len(distinct) + 1) // 2, replace=False))
