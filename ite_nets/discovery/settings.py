"""How an adjustment set is to be found."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from importlib.util import find_spec
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

from pandas.api.types import is_list_like

from ite_nets.data.encoding.frames import as_list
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
