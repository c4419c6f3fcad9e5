"""A graph from whatever the user or another library has one in.

For text, one grammar covers edge lists with arrows, DOT and dagitty.
"""

import csv
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ite_nets.data.encoding.frames import as_list
from ite_nets.discovery.graph import Graph
from ite_nets.errors import InputError

_TAIL, _ARROW, _CIRCLE = -1, 1, 2
_STARTS = {_TAIL: "", _ARROW: "<", _CIRCLE: "o"}
_ENDS = {_TAIL: "", _ARROW: ">", _CIRCLE: "o"}
DEEPEST_BRACES = 50

_TOKEN = re.compile(
    r"""(?P<skip>[^\S\n]+|//[^\n]*|\#[^\n]*|/\*.*?\*/)
    |(?P<quoted>"(?:[^"\\]|\\.)*")
    |(?P<mark>(?:[<@]|(?<!\S)o)?-{1,3}(?:[>@]|o(?!\S))|[<@]-{1,2}|-{2,3})
    |(?P<sign>[{}\[\];,=\n])
    |(?P<word>(?:[^\s{}\[\];,="<>@-]|-(?![->@]))+)""",
    re.VERBOSE | re.DOTALL,
)
_HEADER = re.compile(r"(strict )?(digraph|graph|dag|pdag|cpdag|mag|pag)( \S+)? \{", re.IGNORECASE)
_DOT_DEFAULTS = ("graph", "node", "edge")
_DOT_DIRECTIONS = {"both": "<->", "none": "--", "back": "<-", "forward": "->"}
_ROLES = {"exposure": "treatment", "treatment": "treatment", "outcome": "outcome"}
_LIST_HEADERS = (["from", "to"], ["source", "target"], ["cause", "effect"], ["parent", "child"])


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


class _Token(NamedTuple):
    kind: str
    text: str


def parse_graph(text: str) -> Graph:
    if not re.search(r"->|<-|--|[o@]-[o@]|\{", text):
        return _parse_pairs(text)
    return _Parser(_tokens(text)).graph()


def _parse_pairs(text: str) -> Graph:
    """A cause and its effect on each line."""
    lines = [line.strip() for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")]
    separator = next((sign for sign in "\t;,|" if lines and sign in lines[0]), " ")
    cells = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [filled for row in cells if (filled := [cell.strip() for cell in row if cell.strip()])]
    if rows and [cell.lower() for cell in rows[0][:2]] in _LIST_HEADERS:
        rows = [row[:2] for row in rows[1:]]
    for row in rows:
        if len(row) != 2:
            raise InputError(f"Each line of an edge list holds a cause and its effect, not {row}.")
    return Graph.of((cause, "->", effect) for cause, effect in rows)


def _tokens(text: str) -> list[_Token]:
    tokens, at = [], 0
    while at < len(text):
        if not (match := _TOKEN.match(text, at)):
            raise InputError(f"Cannot read the graph at {text[at : at + 20]!r}. Quote odd names.")
        kind, found, at = str(match.lastgroup), match.group(), match.end()
        if kind == "quoted":
            found = re.sub(r'\\(["\\])', r"\1", found[1:-1])
        elif kind == "mark":
            found = re.sub("-+", "-", found).replace("@", "o") if found.strip("-") else "--"
        if kind != "skip":
            tokens.append(_Token(found if kind == "sign" else kind, found))
    return tokens


class _Parser:
    def __init__(self, tokens: list[_Token]) -> None:
        self.tokens = tokens
        self.at = 0
        self.depth = 0
        self.nodes: list[str] = []
        self.edges: list[tuple[str, str, str]] = []
        self.latent: list[str] = []
        self.roles: dict[str, str] = {}
        opening = [token for token in tokens if token.kind != "\n"][:4]
        self.header = _HEADER.match(" ".join("_" if k == "quoted" else t for k, t in opening))

    def graph(self) -> Graph:
        if self.header:
            self.at = [token.kind for token in self.tokens].index("{")
        self._statements(until="end")
        ancestral = bool(self.header and self.header[2].lower() in ("mag", "pag"))
        return Graph.of(
            self.edges, self.nodes, latent=self.latent, ancestral=ancestral, **self.roles
        )

    def _peek(self, ahead: int = 0) -> _Token:
        at = self.at + ahead
        return self.tokens[at] if at < len(self.tokens) else _Token("end", "the end")

    def _take(self, *kinds: str) -> _Token | None:
        if (token := self._peek()).kind not in kinds:
            return None
        self.at += 1
        return token

    def _statements(self, until: str) -> None:
        while not self._take(until):
            if self._take(";", ",", "\n"):
                continue
            first, second = self._peek(), self._peek(1)
            if second.kind == "=":  # A setting of the drawing.
                self.at += 3
            elif first.kind == "word" and first.text in _DOT_DEFAULTS and second.kind == "[":
                self.at += 1
                self._attributes()
            elif first == ("word", "subgraph"):
                self.at += 1 if second.kind == "{" else 2
            else:
                self._chain()

    def _chain(self) -> None:
        names, edges = self._listed(is_first=True), []
        while mark := self._take("mark"):
            while self._take("\n"):
                pass
            starts, names = names, self._listed(is_first=False)
            edges += [(start, mark.text, end) for start in starts for end in names]
        attributes = self._attributes()
        if direction := _DOT_DIRECTIONS.get(attributes.get("dir", "")):
            edges = [(start, direction, end) for start, _, end in edges]
        self.edges += edges
        if not edges and names:
            self.latent += names if attributes.keys() & {"latent", "unobserved"} else []
            self.roles |= {_ROLES[key]: names[0] for key in attributes if key in _ROLES}

    def _listed(self, *, is_first: bool) -> list[str]:
        """Commas join the names in `a -> b, c`, but part the edges in `a -> b, c -> d`."""
        names, count = self._group(), 1
        is_dot = self.header and self.header[2].lower().endswith("graph")
        while self._peek().kind == "," and self._peek(1).kind in ("word", "quoted"):
            after = 2
            while not self.depth and self._peek(after).kind == "word":
                after += 1
            if self._peek(after).kind == "mark" and not (is_first or is_dot):
                if count > 1:
                    raise InputError(
                        f"It is unclear which edge {names[-1]!r} belongs to. Part edges with ';'."
                    )
                break
            self.at += 1
            names, count = names + self._group(), count + 1
        return names

    def _group(self) -> list[str]:
        first = len(self.nodes)
        if self._take("{"):
            self.depth += 1
            if self.depth > DEEPEST_BRACES:
                raise InputError(f"The graph nests braces over {DEEPEST_BRACES} deep.")
            self._statements(until="}")
            self.depth -= 1
        elif token := self._take("word", "quoted"):
            words = [token.text]
            # Within braces a space parts two names, but a bare list may hold `annual income`.
            while not self.depth and (more := self._take("word")):
                words.append(more.text)
            self.nodes.append(" ".join(words))
        else:
            raise InputError(f"Cannot read the graph: expected a name, not {self._peek().text!r}.")
        return self.nodes[first:]

    def _attributes(self) -> dict[str, str]:
        found: dict[str, str] = {}
        while self._take("["):
            while not self._take("]"):
                if not (key := self._take("word", "quoted", ",", ";", "\n")):
                    raise InputError(f"Cannot read the graph: no ] before {self._peek().text!r}.")
                value = self._take("word", "quoted") if self._take("=") else None
                found[key.text] = value.text if value else ""
        return found
