"""A column as its owner knows it: its name, and a few ranges or levels that can be put in words."""

from dataclasses import dataclass

import numpy as np

from ite_nets.inference.estimates import SMALLEST_CELL

PROFILE_GROUPS = 6


@dataclass(frozen=True)
class Binned:
    name: str
    codes: np.ndarray
    """(rows,) each row's bin. Gaps have the bin after the last label."""
    labels: list[str]
    """A level's name, or the upper limit of a range."""
    values: np.ndarray | None = None
    """(rows,) for a quantity, whose bins are in order. NaN for a gap."""
    exact: bool = False
    """Whether each range of a quantity holds one value only."""

    @property
    def size(self) -> int:
        """Bins, counting that of the gaps."""
        return len(self.labels) + 1

    def describe(self, chosen: np.ndarray) -> str:
        """A mask over the bins, in words. A quantity's bins must be adjacent."""
        bins, name = np.flatnonzero(chosen[:-1]), self.name
        if not len(bins):
            return f"{name} is missing"
        if len(bins) == len(self.labels):
            return f"{name} is recorded"
        has_gaps = bool((self.codes == len(self.labels)).any())
        gaps = " or missing" if chosen[-1] and has_gaps else ""
        if self.values is None:
            others = np.flatnonzero(~chosen[:-1])
            if len(bins) > max(len(others), 2) and (gaps or not has_gaps):
                listed = ", ".join(self.labels[at] for at in others)
                return f"{name} is {'none of' if len(others) > 1 else 'not'} {listed}"
            return f"{name} is {' or '.join(self.labels[at] for at in bins)}{gaps}"
        first, last = bins[0], bins[-1]
        if self.exact and first == last:
            return f"{name} is {self.labels[first]}{gaps}"
        if last == len(self.labels) - 1:
            return f"{name} > {self.labels[first - 1]}{gaps}"
        above = f"{self.labels[first - 1]} < " if first else ""
        return f"{above}{name} ≤ {self.labels[last]}{gaps}"

    def coarse(self, groups: int) -> np.ndarray:
        """(size,) each bin's group: ranges of about equal rows, or the commonest levels."""
        counts = np.bincount(self.codes, minlength=self.size)[:-1]
        if self.values is None:
            group = np.argsort(np.argsort(-counts, kind="stable")).clip(max=groups - 1)
        elif len(counts) <= groups:
            group = np.arange(len(counts))
        else:
            group = (groups * (counts.cumsum() - counts / 2) / (counts.sum() + 1)).astype(int)
        return np.append(group, groups)


@dataclass(frozen=True)
class ProfilePoint:
    """The model's effects in one range or level of a column. These are not measurements."""

    condition: str
    rows: int
    mean: float
    lower_quartile: float
    upper_quartile: float


def profile(column: Binned, effects: np.ndarray, weights: np.ndarray) -> list[ProfilePoint]:
    groups, points = column.coarse(PROFILE_GROUPS), []
    for group in np.unique(groups):
        inside = (groups[column.codes] == group) & (weights > 0)
        if inside.sum() >= SMALLEST_CELL:
            own, mass = effects[inside], weights[inside]
            quartiles = np.quantile(own, [0.25, 0.75]).tolist()
            mean = float(np.average(own, weights=mass))
            points.append(
                ProfilePoint(column.describe(groups == group), len(own), mean, *quartiles)
            )
    return points
