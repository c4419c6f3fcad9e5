"""A tree of subgroups, drawn from left to right with a line for each leaf."""

import textwrap
from itertools import count
from typing import TYPE_CHECKING

from matplotlib import colormaps
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from ite_nets.report.tree_outline import OutlineNode

LINE_CHARACTERS = 40
INCHES_A_CHARACTER = 0.08
INCHES_A_LINE = 0.16
STRONGEST_SHADE = 0.3
"""Of the colour map's half-range of 0.5; any darker and black text is hard to read."""


def draw_tree(root: "OutlineNode", max_depth: int | None = None) -> Figure:
    """Blue boxes hold positive effects and red ones negative. `max_depth` hides deeper splits."""
    boxes: list[tuple[int, float, str, float]] = []
    branches: list[tuple[int, float, float]] = []
    free_lines = count()

    def place(group: "OutlineNode", depth: int) -> float:
        shown = group.children if max_depth is None or depth < max_depth else ()
        below = [place(child, depth + 1) for child in shown]
        line = sum(below) / len(below) if below else next(free_lines)
        label = [*textwrap.wrap(group.rule, LINE_CHARACTERS), group.summary]
        if group.children and not shown:
            label.append("(split further)")
        boxes.append((depth, line, "\n".join(label), group.effect))
        branches.extend((depth, line, child_line) for child_line in below)
        return line

    place(root, 0)
    depths, _, labels, effects = zip(*boxes, strict=True)
    columns, lines = max(depths) + 1, next(free_lines)
    width = 0.5 + INCHES_A_CHARACTER * max(map(len, "\n".join(labels).splitlines()))
    height = 0.3 + INCHES_A_LINE * max(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(width * columns, height * lines))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.5, columns - 0.5), ylim=(lines - 0.5, -0.5))
    axes.set_axis_off()
    for depth, start, end in branches:
        across = [depth, depth + 0.5, depth + 0.5, depth + 1]
        axes.plot(across, [start, start, end, end], color="0.6", linewidth=1)
    largest = max(map(abs, effects)) or 1
    for depth, line, label, effect in boxes:
        shade = colormaps["RdBu"](0.5 + STRONGEST_SHADE * effect / largest)
        box = {"boxstyle": "round,pad=0.4", "facecolor": shade, "edgecolor": "0.4"}
        axes.text(depth, line, label, ha="center", va="center", size=9, bbox=box, parse_math=False)
    return figure
