"""A causal graph, drawn from left to right with the adjustment set marked."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch
from matplotlib.text import Text

from ite_nets.report.figures import COLOURS

INCHES_A_LETTER = 0.075
ROW_HEIGHT = 0.4
MIN_SIZE = 6.5, 2.4
MAX_INCHES = 30
BENDS = (0, 0.08, -0.08, 0.16, -0.16, 0.25, -0.25, 0.35, -0.35, 0.5, -0.5)
SWEEPS = 4

Pairs = Sequence[tuple[str, str]]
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


@dataclass(frozen=True)
class Layout:
    size: np.ndarray
    """The width and the height."""
    number: dict[str, int]
    centres: np.ndarray
    """(nodes, 2)."""
    reach: np.ndarray
    """(nodes, 2) half of each label's size, and a margin."""

    @classmethod
    def of(cls, labels: Mapping[str, str], arrows: Pairs, links: Pairs) -> Self:
        """`arrows` point to the right, and all `links` stay about level."""
        near = _sources(labels, [*links, *((end, start) for start, end in links)])
        layers = _untangled(_layers(_sources(labels, arrows), near), near)
        nodes = [name for layer in layers for name in layer]
        reach = np.array([(0.15 + INCHES_A_LETTER * len(labels[n]) / 2, 0.17) for n in nodes])
        width = len(layers) * (2 * reach[:, 0].max() + 0.4)
        height = max(ROW_HEIGHT * max(map(len, layers)), min(0.35 * width, 8))
        size = np.clip([width, height], MIN_SIZE, MAX_INCHES)
        places = [
            ((depth + 0.5) / len(layers), 1 - (at + 0.5) / len(layer))
            for depth, layer in enumerate(layers)
            for at in range(len(layer))
        ]
        return cls(size, {name: at for at, name in enumerate(nodes)}, size * places, reach)

    def place(self, name: str) -> tuple[float, float]:
        x, y = self.centres[self.number[name]]
        return x, y

    def bend(self, start: str, end: str) -> float:
        """The slightest of matplotlib's `arc3` curves among those that cross the fewest labels."""
        ends = [self.number[start], self.number[end]]
        (first, last), along = self.centres[ends], np.linspace(0, 1, 40)[:, None]
        sideways = (last - first)[::-1] * [1, -1]
        centres, reach = np.delete(self.centres, ends, 0), np.delete(self.reach, ends, 0)

        def faults(bend: float) -> tuple[bool, int]:
            curve = first + along * (last - first) + 2 * along * (1 - along) * bend * sideways
            crossed = (np.abs(curve[:, None] - centres) < reach).all(axis=2).any(axis=0)
            return bool(((curve < 0) | (curve > self.size)).any()), int(crossed.sum())

        return min(BENDS, key=faults)


def _sources(nodes: Iterable[str], pairs: Pairs) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {name: set() for name in nodes}
    for start, end in pairs:
        found[end].add(start)
    return found


def _layers(causes: dict[str, set[str]], near: dict[str, set[str]]) -> list[list[str]]:
    """Each node to the right of its causes, and in another layer than its neighbours."""
    depths: dict[str, int] = {}
    count = 0
    while waiting := {n: len(own - depths.keys()) for n, own in causes.items() if n not in depths}:
        # Above zero only in a cycle, which a learned graph can have.
        min_waiting = min(waiting.values())
        for name, left in waiting.items():
            if left == min_waiting and all(depths.get(other) != count for other in near[name]):
                depths[name] = count
        count += 1
    for name, own in causes.items():
        if not own:  # It moves up to its first neighbour.
            first = min((depths[other] for other in near[name]), default=0)
            depths[name] = max(depths[name], first - 1)
    return [layer for at in range(count) if (layer := [n for n in causes if depths[n] == at])]


def _untangled(layers: list[list[str]], near: dict[str, set[str]]) -> list[list[str]]:
    """Each layer in the order of its nodes' neighbours."""
    height = {name: (at + 0.5) / len(layer) for layer in layers for at, name in enumerate(layer)}
    for layer in layers * SWEEPS:
        layer.sort(key=lambda name: fmean(height[other] for other in {name, *near[name]}))
        height |= {name: (at + 0.5) / len(layer) for at, name in enumerate(layer)}
    return layers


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
