"""The columns to adjust for, with the reasons and the doubts."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from ite_nets.data.encoding.cells import listing
from ite_nets.discovery.graph import Graph

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STEADY_SHARE = 0.7

KEPT = {
    "confounder": "it lies on a back-door path from the treatment to the outcome",
    "outcome cause": "it bears on the outcome or a mediator, and may modify the effect",
    "predictor": "the graph does not need it, but it predicts the outcome within the arms",
}
DROPPED = {
    "mediator": "it is a mediator, which carries part of the effect",
    "collider": "it is a collider, affected by both the treatment and the outcome",
    "descendant": "it is affected by the treatment, a mediator or the outcome",
    "later": "it was measured after the treatment",
    "instrument": "it is an instrument, which reaches the outcome only through the treatment",
    "upstream": "it reaches the outcome only through columns that are kept",
    "unrelated": "it causes neither the treatment nor the outcome",
    "latent": "the graph marks it as unmeasured",
    "absent": "it is not in the graph",
    "unusable": "it is constant, empty or an identifier",
}


@dataclass(frozen=True)
class AdjustmentSet:
    roles: dict[str, str]
    """For each column in order, a key of `KEPT` or of `DROPPED`."""
    status: str
    """`identified`; `ambiguous`, if the graph leaves open whether the set is valid; or
    `not identified`, if no set is. The columns are the best available in every case."""
    graph: Graph
    method: str
    """The search, or `given`."""
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """What may make the estimate wrong. `warnings` adds instability to these."""
    stability: dict[str, float] | None = None
    """For each column, the share of resamples that decided alike. None without resampling."""

    @property
    def columns(self) -> list[str]:
        return [name for name, role in self.roles.items() if role in KEPT]

    @property
    def reasons(self) -> dict[str, str]:
        return {
            name: f"Kept: {KEPT[role]}." if role in KEPT else f"Dropped: {DROPPED[role]}."
            for name, role in self.roles.items()
        }

    @property
    def identified(self) -> bool:
        return self.status == "identified"

    @property
    def unstable(self) -> list[str]:
        return [name for name, share in (self.stability or {}).items() if share < STEADY_SHARE]

    @property
    def stable(self) -> bool | None:
        return None if self.stability is None else not self.unstable

    @property
    def warnings(self) -> list[str]:
        unstable = f"The choice is unstable under resampling for {listing(self.unstable)}."
        return [*self.doubts, unstable] if self.unstable else list(self.doubts)

    @property
    def summary(self) -> str:
        source = "the given graph" if self.method == "given" else f"a graph from {self.method}"
        return f"Adjusting for {listing(self.columns, 30) or 'no column'}, by {source}."

    def to_frame(self) -> pd.DataFrame:
        kept = {name: role in KEPT for name, role in self.roles.items()}
        table = pd.DataFrame({"kept": kept, "role": self.roles, "reason": self.reasons})
        return table.assign(stability=pd.Series(self.stability, dtype=float))

    def figure(self) -> "Figure":
        from ite_nets.report.graph_figure import draw_graph

        return draw_graph(self.graph.to_state(), self.columns)

    def __str__(self) -> str:
        reasons = [f"  {name}: {reason}" for name, reason in self.reasons.items()]
        return "\n".join([self.summary, *reasons, *self.notes, *self.warnings])

    def to_state(self) -> dict[str, Any]:
        """JSON values. The roles are pairs, so that sorting keys cannot reorder the columns."""
        roles = [list(pair) for pair in self.roles.items()]
        return vars(self) | {"roles": roles, "graph": self.graph.to_state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        rebuilt: dict[str, Any] = {
            "roles": dict(state["roles"]),
            "graph": Graph.of(**state["graph"]),
        }
        return cls(**state | rebuilt)
