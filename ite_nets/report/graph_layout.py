"""Where a graph's nodes go, in inches, and how its edges bend to pass between them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np

INCHES_A_LETTER = 0.075
ROW_HEIGHT = 0.4
LEAST_SIZE = 6.5, 2.4
MOST_INCHES = 30
BENDS = (0, 0.08, -0.08, 0.16, -0.16, 0.25, -0.25, 0.35, -0.35, 0.5, -0.5)
SWEEPS = 4

Pairs = Sequence[tuple[str, str]]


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
        size = np.clip([width, height], LEAST_SIZE, MOST_INCHES)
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
        fewest = min(waiting.values())
        for name, left in waiting.items():
            if left == fewest and all(depths.get(other) != count for other in near[name]):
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
