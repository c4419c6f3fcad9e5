"""How an adjustment set is to be found, and what the user knows before any search."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from importlib.util import find_spec
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

from pandas.api.types import is_list_like

from ite_nets.data.encoding.cells import find_name
from ite_nets.data.encoding.frames import as_list
from ite_nets.discovery.graph import reachable
from ite_nets.discovery.reading import edge_pairs, is_graph_text, read_graph
from ite_nets.errors import InputError, unknown

MAX_COLUMNS = {"boss": 80, "grasp": 40, "ges": 40, "pc": 40, "fci": 40, "gfci": 40}
"""For each search. The time grows faster than the cube of the columns."""
_KNOWLEDGE = ("before", "after", "tiers", "required", "forbidden")


@dataclass(frozen=True)
class Settings:
    graph: Any = None
    """A known graph, in any form that `read_graph` takes. There is then no search."""
    method: str = "boss"
    before: Any = ()
    """Columns that were settled before the treatment, or `all` for all but those in `after`."""
    after: Any = ()
    """Columns that were measured after it. They are never kept."""
    tiers: Any = ()
    """Lists of names, earliest first. Names that are in none may come at any time."""
    required: Any = ()
    forbidden: Any = ()
    penalty: float = 2.0
    """Multiplies BIC's price for an edge."""
    alpha: float = 0.01
    """The level of the independence tests in PC, FCI and GFCI."""
    resamples: int | None = None
    """Random halves of the rows on which the search is repeated, to judge its stability.
    None means ten, or none after a long search."""

    @classmethod
    def of(cls, adjust: Any) -> Self:
        """From `True`, a method's name, a graph, or a mapping of these fields; checked."""
        names = [field.name for field in fields(cls)]
        if adjust is True:
            adjust = {}
        elif isinstance(adjust, str) and (adjust in MAX_COLUMNS or not _names_a_graph(adjust)):
            adjust = {"method": adjust}
        elif not isinstance(adjust, Mapping):
            adjust = {"graph": adjust}
        for key in adjust.keys() - set(names):
            raise unknown("adjustment option", key, names)
        if (graph := adjust.get("graph")) is not None:
            adjust = {**adjust, "graph": read_graph(graph)}
        settings = cls(**adjust)
        settings._check()
        return settings

    def _check(self) -> None:
        if not isinstance(self.method, str) or self.method not in MAX_COLUMNS:
            raise unknown("search", self.method, [*MAX_COLUMNS, "or give a graph or its file"])
        if not isinstance(self.penalty, Real) or not 0 < self.penalty < float("inf"):
            raise InputError(f"penalty must be a positive number, not {self.penalty!r}.")
        if not isinstance(self.alpha, Real) or not 0 < self.alpha < 1:
            raise InputError(f"alpha must lie between 0 and 1, not {self.alpha!r}.")
        resamples = 0 if self.resamples is None else self.resamples
        if not isinstance(resamples, Integral) or not 0 <= int(resamples) <= 1000:
            raise InputError(f"resamples must be a whole number to 1000, not {self.resamples!r}.")
        if self.graph is not None:
            if given := [name for name in _KNOWLEDGE if as_list(getattr(self, name))]:
                raise InputError(f"{given[0]} guides a search. With a graph, draw it in the graph.")
        elif self.method not in ("boss", "ges") and find_spec("causallearn") is None:
            raise InputError(
                f"The search {self.method} needs causal-learn: pip install '.[structure]'. "
                "The searches boss and ges do not."
            )

    def to_state(self) -> dict[str, Any]:
        """JSON values that `of` takes back. They hold a graph itself, and not its file's path."""
        graph = None if self.graph is None else self.graph.to_state()
        edges = {name: edge_pairs(getattr(self, name), name) for name in ("required", "forbidden")}
        orders = {name: _plain(getattr(self, name)) for name in ("before", "after", "tiers")}
        return vars(self) | orders | edges | {"graph": graph}


def _plain(names: Any) -> Any:
    return [_plain(name) for name in names] if is_list_like(names) else names


def _names_a_graph(text: str) -> bool:
    return is_graph_text(text) or not text.isidentifier() or Path(text).is_file()


@dataclass(frozen=True)
class Knowledge:
    """Time order, and edges that must or cannot exist. Each field holds a set for each node."""

    earlier: list[set[int]]
    """The nodes that precede it, so that it cannot affect them."""
    required: list[set[int]]
    """The parents that it must have."""
    forbidden: list[set[int]]
    """The parents that it cannot have."""

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(*([set[int]() for _ in range(size)] for _ in range(3)))

    @classmethod
    def minimal(cls, size: int, treatment: int, outcome: int) -> Self:
        """Only that the treatment precedes the outcome."""
        known = cls.empty(size)
        known.earlier[outcome].add(treatment)
        known.forbidden[treatment].add(outcome)
        return known

    @classmethod
    def of(cls, settings: Settings, names: Sequence[str], unusable: Sequence[str]) -> Self:
        """`names` end with the treatment and the outcome. `unusable` columns are no nodes."""
        size, treatment = len(names), len(names) - 2
        known = cls.minimal(size, treatment, size - 1)

        def nodes(given: Any, setting: str) -> list[int]:
            found = [find_name(str(name), [*names, *unusable], setting) for name in as_list(given)]
            return [names.index(name) for name in found if name in names]

        after = nodes(settings.after, "after")
        if isinstance(settings.before, str) and settings.before == "all" and "all" not in names:
            before = [node for node in range(treatment) if node not in after]
        else:
            before = nodes(settings.before, "before")
        tiers = [nodes(tier, "tiers") for tier in as_list(settings.tiers)]
        for sequence in (tiers, [before, [treatment], after]):
            for first, second in itertools.combinations(sequence, 2):
                for node in second:
                    known.earlier[node].update(first)
        for setting in ("required", "forbidden"):
            for pair in edge_pairs(getattr(settings, setting), setting):
                if len(edge := nodes(pair, setting)) == 2:
                    getattr(known, setting)[edge[1]].add(edge[0])
        known._complete(names)
        return known

    def _complete(self, names: Sequence[str]) -> None:
        for node, parents in enumerate(self.required):
            self.earlier[node] |= parents
        for node, name in enumerate(names):
            self.earlier[node] = reachable(self.earlier, self.earlier[node])
            if node in self.earlier[node] or self.required[node] & self.forbidden[node]:
                raise InputError(
                    f"The background knowledge contradicts itself about {name!r}. "
                    "The treatment always precedes the outcome."
                )
        for node, earlier in enumerate(self.earlier):
            for other in earlier:
                self.forbidden[other].add(node)

    def later_than(self, node: int) -> set[int]:
        return {other for other, earlier in enumerate(self.earlier) if node in earlier}
