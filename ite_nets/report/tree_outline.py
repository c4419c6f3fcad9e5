"""A tree of subgroups as plain data, which prints as an outline."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
        from ite_nets.report.tree_figure import draw_tree

        return draw_tree(self, max_depth)

    def __repr__(self) -> str:
        return "\n".join(f"{'  ' * len(path)}{g.rule}: {g.summary}" for path, g in self.walk())


def _joined(rules: tuple[str, ...]) -> str:
    return " and ".join(f"({rule})" if " or " in rule else rule for rule in rules)
