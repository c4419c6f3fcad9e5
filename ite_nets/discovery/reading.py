"""A graph from whatever the user or another library has one in."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ite_nets.data.encoding.frames import as_list
from ite_nets.discovery.graph import Graph
from ite_nets.discovery.syntax import parse_graph
from ite_nets.errors import InputError

_TAIL, _ARROW, _CIRCLE = -1, 1, 2
_STARTS = {_TAIL: "", _ARROW: "<", _CIRCLE: "o"}
_ENDS = {_TAIL: "", _ARROW: ">", _CIRCLE: "o"}


def is_graph_text(text: str) -> bool:
    """As opposed to a file's path or a method's name."""
    return bool(re.search(r"->|<-|\s(--+|o-o)\s|\{|\n", text))


def read_graph(source: Any) -> Graph:
    """From text, a file, pairs or triples, a mapping from causes to effects, an adjacency frame
    (rows are causes), or a graph of networkx or causal-learn."""
    graph = _read(source)
    if not graph.nodes:
        raise InputError("The graph is empty.")
    return graph


def edge_pairs(edges: Any, setting: str) -> list[tuple[str, str]]:
    if not as_list(edges):
        return []
    found = () if isinstance(edges, str) and not is_graph_text(edges) else read_graph(edges).edges
    if not found or any(edge.mark != "->" for edge in found):
        raise InputError(f"{setting} takes edges such as 'a -> b' or [('a', 'b')], not {edges!r}.")
    return [(edge.start, edge.end) for edge in found]


def _read(source: Any) -> Graph:
    if isinstance(source, Graph):
        return source
    if isinstance(source, str) and is_graph_text(source):
        return parse_graph(source)
    if isinstance(source, str | PathLike):
        try:
            return parse_graph(Path(source).expanduser().read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeError) as error:
            raise InputError(f"Cannot read a graph from {str(source)!r}: {error}") from error
    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    if isinstance(source, Mapping):
        return _from_mapping(source)
    if hasattr(source, "G"):  # What causal-learn's PC returns.
        return _read(source.G)
    if hasattr(source, "get_node_names"):
        is_pag = hasattr(source, "is_pag") and bool(source.is_pag())
        return from_endpoints(source.graph, source.get_node_names(), ancestral=is_pag)
    if hasattr(source, "is_directed"):
        mark = "->" if source.is_directed() else "--"
        return Graph.of([(start, mark, end) for start, end in source.edges()], source.nodes)
    if isinstance(source, Iterable) and not isinstance(source, np.ndarray):
        return _from_list(list(source))
    raise InputError(
        f"Cannot read a graph from a {type(source).__name__}. Pass edges, DOT or dagitty text, "
        "or an adjacency frame that has the columns' names on both axes."
    )


def from_endpoints(ends: np.ndarray, names: Sequence[str], *, ancestral: bool = False) -> Graph:
    """causal-learn's matrix, in which `ends[a, b]` is the mark at a's end of the edge to b."""
    edges = []
    for a, b in itertools.combinations(range(len(names)), 2):
        if ends[a, b] in _STARTS and ends[b, a] in _ENDS:
            mark = f"{_STARTS[ends[a, b]]}-{_ENDS[ends[b, a]]}"
            edges.append((names[a], "--" if mark == "-" else mark, names[b]))
        elif ends[a, b] or ends[b, a]:
            raise InputError(f"The edge between {names[a]!r} and {names[b]!r} has unknown marks.")
    return Graph.of(edges, names, ancestral=ancestral)


def _from_mapping(source: Mapping[Any, Any]) -> Graph:
    if source.keys() >= {"nodes", "edges", "ancestral"}:
        return Graph.of(**source)
    if hasattr(source.get("G"), "get_node_names"):  # What causal-learn's GES returns.
        return _read(source["G"])
    effects = {k: v if pd.api.types.is_list_like(v) else [v] for k, v in source.items()}
    return Graph.of([(cause, "->", end) for cause in effects for end in effects[cause]], effects)


def _from_list(items: list[Any]) -> Graph:
    if all(isinstance(item, str) for item in items):
        return parse_graph("\n".join(items))
    for item in items:
        if not isinstance(item, list | tuple) or len(item) not in (2, 3):
            raise InputError(f"An edge is (cause, effect) or (start, mark, end), not {item!r}.")
    return Graph.of(item if len(item) == 3 else (item[0], "->", item[1]) for item in items)


def _from_frame(frame: pd.DataFrame) -> Graph:
    if not frame.index.is_unique or set(frame.index) != set(frame.columns):
        if frame.shape[1] == 2 and frame.select_dtypes("number").empty:
            return _from_list(frame.to_numpy().tolist())
        raise InputError("An adjacency frame needs the same names for its rows and its columns.")
    try:
        linked = frame.loc[frame.columns].astype(float).fillna(0).to_numpy() != 0
    except (TypeError, ValueError) as error:
        raise InputError(f"An adjacency frame must hold numbers: {error}") from error
    names = list(frame.columns)
    edges = [
        (names[a], "--" if linked[b, a] else "->", names[b])
        for a, b in np.argwhere(linked)
        if a <= b or not linked[b, a]
    ]
    return Graph.of(edges, names)
