"""What the user knows before any search: time order, and edges that must or cannot exist."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from ite_nets.data.encoding.cells import find_name
from ite_nets.data.encoding.frames import as_list
from ite_nets.discovery.criterion import reachable
from ite_nets.discovery.reading import edge_pairs
from ite_nets.discovery.settings import Settings
from ite_nets.errors import InputError


@dataclass(frozen=True)
class Knowledge:
    """Each field holds a set for each node."""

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
