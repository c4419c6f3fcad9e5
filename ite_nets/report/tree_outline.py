"""A tree of subgroups as plain data, which prints as an outline or draws from left to right."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LINE_CHARACTERS = 40
INCHES_A_CHARACTER = 0.08
INCHES_A_LINE = 0.16
STRONGEST_SHADE = 0.3
"""Of the colour map's half-range of 0.5; any darker and black text is hard to read."""


@dataclass(frozen=True, repr=False)
class OutlineNode:
    rule: str
    """What sets these rows apart within their parent."""
    effect: float
    rows: int | None = None
    trigger: Any = None
    """In a tree of triggers, the least dose that counts as treated."""
    children: tuple["OutlineNode", ...] = ()

    @property
    def summary(self) -> str:
        effect = f"{self.effect:+,.0f}" if abs(self.effect) >= 100 else f"{self.effect:+.3g}"
        parts = [f"effect {effect}"]
        if self.trigger is not None:
            dose = f"{self.trigger:.6g}" if isinstance(self.trigger, float) else self.trigger
            parts.insert(0, f"trigger {dose}")
        if self.rows is not None:
            parts.append(f"{self.rows:,} rows")
        return ", ".join(parts)

    def walk(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], "OutlineNode"]]:
        """Every subgroup, parents first, with the rules that lead to it from here."""
        yield path, self
        for child in self.children:
            yield from child.walk((*path, child.rule))

    def leaves(self) -> pd.DataFrame:
        """A line for each leaf: its rule, rows, effect, and any trigger."""
        lines = [
            (_joined(path) or self.rule, leaf.rows, leaf.trigger, leaf.effect)
            for path, leaf in self.walk()
            if not leaf.children
        ]
        table = pd.DataFrame(lines, columns=["rule", "rows", "trigger", "effect"])
        return table.dropna(axis=1, how="all")

    def draw(self, max_depth: int | None = None) -> "Figure":
        return draw_tree(self, max_depth)

    def __repr__(self) -> str:
        return "\n".join(f"{'  ' * len(path)}{g.rule}: {g.summary}" for path, g in self.walk())


def _joined(rules: tuple[str, ...]) -> str:
    return " and ".join(f"({rule})" if " or " in rule else rule for rule in rules)


def draw_tree(root: OutlineNode, max_depth: int | None = None) -> "Figure":
    """Blue boxes hold positive effects and red ones negative. `max_depth` hides deeper splits."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    boxes: list[tuple[int, float, str, float]] = []
    branches: list[tuple[int, float, float]] = []
    free_lines = count()

    def place(group: OutlineNode, depth: int) -> float:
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
