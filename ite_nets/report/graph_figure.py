"""A causal graph, drawn from left to right with the adjustment set marked."""

from collections.abc import Collection, Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch
from matplotlib.text import Text

from ite_nets.report.figures import COLOURS
from ite_nets.report.graph_layout import Layout

LONGEST_LABEL = 22
LEGEND_LINE = 0.25
STYLES: dict[str, dict[str, Any]] = {
    "treatment": {"facecolor": COLOURS[4], "edgecolor": "black"},
    "outcome": {"facecolor": COLOURS[5], "edgecolor": "black"},
    "kept": {"facecolor": "#A6E3CF", "edgecolor": COLOURS[2], "linewidth": 2},
    "dropped": {"facecolor": "#EEEEEE", "edgecolor": "#999999"},
    "unmeasured": {"facecolor": "white", "edgecolor": "#666666", "linestyle": "--"},
}
EDGES = {
    "->": ("-|>", "-", None),
    "--": ("-", "-", "direction unknown"),
    "<->": ("<|-|>", "--", "hidden common cause"),
    "o->": ("-|>", ":", "cause, or hidden common cause"),
    "o-o": ("-", ":", "cause, or hidden common cause"),
}
"""Each mark's arrow, line and legend."""


def draw_graph(graph: Mapping[str, Any], kept: Collection[str]) -> Figure:
    """`graph` has nodes, edges as (start, mark, end), latent, treatment and outcome."""
    kinds = dict.fromkeys(graph["nodes"], "dropped") | dict.fromkeys(kept, "kept")
    kinds |= dict.fromkeys(graph["latent"], "unmeasured")
    kinds |= {graph[role]: role for role in ("treatment", "outcome") if graph[role]}
    links = [(start, end) for start, _, end in graph["edges"]]
    linked = {name for link in links for name in link}
    shown = {n: _shortened(n) for n, kind in kinds.items() if n in linked or kind != "dropped"}
    arrows = [(start, end) for start, mark, end in graph["edges"] if mark in ("->", "o->")]
    if graph["treatment"] and graph["outcome"]:
        arrows.append((graph["treatment"], graph["outcome"]))
    layout = Layout.of(shown, arrows, links)

    marks = {mark for _, mark, _ in graph["edges"]}
    legend = _legend({kinds[name] for name in shown}, marks, len(kinds) - len(shown))
    (width, height), below = layout.size, LEGEND_LINE * (len(legend) + 1)
    figure = Figure(figsize=(width, height + below))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(-below, height))
    axes.set_axis_off()
    # A box has no size until it is drawn. One below the edges tells them where to end, and one
    # above keeps the name legible.
    boxes, _ = (
        {n: _label(axes, layout.place(n), text, kinds[n], level) for n, text in shown.items()}
        for level in (1, 3)
    )
    for start, mark, end in graph["edges"]:
        bend, faint = layout.bend(start, end), kinds[end] == "dropped"
        axes.add_artist(_edge(boxes[start], mark, boxes[end], bend, faint=faint))
    for line, handles in enumerate(reversed(legend)):
        place = 0.5, LEGEND_LINE * line / (height + below)
        figure.legend(
            handles=handles,
            loc="lower center",
            bbox_to_anchor=place,
            ncols=len(handles),
            frameon=False,
            fontsize=9,
            columnspacing=1.2,
        )
    return figure


def _shortened(name: str) -> str:
    return name if len(name) <= LONGEST_LABEL else f"{name[: LONGEST_LABEL - 1]}…"


def _label(axes: Axes, place: tuple[float, float], text: str, kind: str, level: int) -> Text:
    box = {"boxstyle": "round,pad=0.35", **STYLES[kind]}
    return axes.text(
        *place, text, ha="center", va="center", size=9, bbox=box, parse_math=False, zorder=level
    )


def _edge(start: Text, mark: str, end: Text, bend: float, *, faint: bool) -> FancyArrowPatch:
    arrow, line, _ = EDGES[mark]
    return FancyArrowPatch(
        start.get_position(),
        end.get_position(),
        arrowstyle=arrow,
        connectionstyle=f"arc3,rad={bend}",
        patchA=start.get_bbox_patch(),
        patchB=end.get_bbox_patch(),
        mutation_scale=11,
        linestyle=line,
        linewidth=0.9,
        color="#AAAAAA" if faint else "#222222",
        zorder=1.5 if faint else 2,
    )


def _legend(kinds: set[str], marks: set[str], left_out: int) -> list[list[Any]]:
    """Its lines: the boxes, any special edges, and what is not drawn."""
    edges = {text: line for mark, (_, line, text) in EDGES.items() if text and mark in marks}
    note = Line2D([], [], ls="", label=f"Dropped columns with no edge, not drawn: {left_out:,}")
    lines: list[list[Any]] = [
        [Patch(label=kind, **style) for kind, style in STYLES.items() if kind in kinds],
        [Line2D([], [], color="#222222", ls=line, label=text) for text, line in edges.items()],
        [note] if left_out else [],
    ]
    return [line for line in lines if line]
