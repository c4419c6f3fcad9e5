"""Perfect Match (Schwab, Linhardt and Karlen 2018): batches that look like a randomised trial."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ite_nets.training.member import Member, index_type


class Matcher:
    """Joins each row of a batch with a real training row of similar propensity from every other
    arm, drawn from the `neighbours` around it in that arm's order of propensity.

    Departures: the propensity is a class-balanced logistic model, not an SVM. Rows that tie in it
    are equally likely matches. A match counts as much as the row that called for it, times its
    own sampling weight relative to its neighbours'. Settings are not searched by NN-PEHE.
    """

    def __init__(
        self,
        members: Sequence[Member],
        rows: Sequence[np.ndarray],
        neighbours: int,
        device: torch.device,
    ) -> None:
        """`rows` are each member's rows, sorted by arm. A place counts through all in turn."""
        ranked, firsts, widths = [], [], []
        means: list[np.ndarray] = []
        start = placed = 0
        index = index_type(sum(map(len, rows)))
        for member, own in zip(members, rows, strict=True):
            rng, scores = np.random.default_rng(member.seed), _propensity(member)[own]
            for arm in range(member.study.arms):
                places = np.flatnonzero(member.study.arm[own] == arm)
                places = places[scores[places, arm].argsort(kind="stable")]
                width = min(neighbours, len(places))
                first = _window_starts(scores[places, arm], scores[:, arm], width, rng)
                totals = np.r_[0, member.study.weights[own[places]].cumsum()]
                mean = (totals[first + width] - totals[first]) / max(width, 1)
                means.append(mean.astype(np.float32))
                firsts.append(index(first + placed))
                widths.append(width)
                ranked.append(index(start + places))
                placed += len(places)
            start += len(own)
        arms = members[0].study.arms

        def by_place(columns: list[np.ndarray]) -> Tensor:
            table = np.column_stack([np.concatenate(columns[arm::arms]) for arm in range(arms)])
            # Like the pool, it ends in a spare row for empty arms to point at.
            return torch.as_tensor(np.pad(table, ((0, 1), (0, 0))), device=device)

        self.first, self.mean_weight = by_place(firsts), by_place(means)
        self.ranked = torch.as_tensor(np.concatenate([*ranked, index([start])]), device=device)
        self.widths = torch.tensor(widths, device=device).view(-1, arms, 1)

    def match(self, places: Tensor, luck: Tensor) -> tuple[Tensor, Tensor]:
        """For (steps, members, rows) places: the matches' places, and the factors that turn their
        sampling weights into relative ones. Those and `luck` are (steps, members, arms, rows)."""
        chosen = self.first[places].mT + luck % self.widths.clamp_min(1)
        return self.ranked[chosen], (self.widths > 0) / self.mean_weight[places].mT.clamp_min(1e-12)


def _propensity(member: Member) -> np.ndarray:
    """(rows, arms) each arm's chance, were the arms equally common."""
    against_control = member.balanced_propensity.astype(np.float64).clip(1e-7, 1 - 1e-7)
    odds = np.pad(against_control / (1 - against_control), ((0, 0), (1, 0)), constant_values=1)
    return odds / odds.sum(1, keepdims=True)


def _window_starts(
    ranked: np.ndarray, wanted: np.ndarray, width: int, rng: np.random.Generator
) -> np.ndarray:
    """For each wanted value, where the `width` sorted values around it begin."""
    # In order, the searches stay in the cache.
    order, (low, high) = wanted.argsort(), np.empty((2, len(wanted)), int)
    low[order], high[order] = (ranked.searchsorted(wanted[order], s) for s in ("left", "right"))
    # Among ties, keep the window inside them, and spread it so that all get used.
    earliest = np.where(high - low >= width, low, (low + high - width) // 2)
    return rng.integers(earliest, np.maximum(high - width, earliest) + 1).clip(
        0, len(ranked) - width
    )
