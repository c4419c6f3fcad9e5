"""The columns to adjust for, from a graph that is given or one that is learned."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ite_nets.data.encoding.cells import find_name, listing, match_name
from ite_nets.data.encoding.frames import as_frame
from ite_nets.data.encoding.schema import Schema, prepare
from ite_nets.data.roles import KEYWORDS, ROLES
from ite_nets.data.study import Study
from ite_nets.discovery.graph import Graph
from ite_nets.discovery.knowledge import Knowledge
from ite_nets.discovery.learning import learn
from ite_nets.discovery.result import AdjustmentSet
from ite_nets.discovery.selection import select
from ite_nets.discovery.settings import Settings
from ite_nets.errors import InputError

MAX_NODES = 1_000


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
    encoder, treatment, outcome = schema.columns, schema.arms.name, schema.outcome.name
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
