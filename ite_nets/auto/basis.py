"""The shapes that one term of a sparse model can take, and the evidence for each."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ite_nets.auto.binning import CURVE_SIZES, Grid

CURVE_PRIORS = np.array([0.3, 0.1, 0.2])
STEP_PRIOR = 0.4

_FAMILY = np.repeat(np.arange(len(CURVE_SIZES)), CURVE_SIZES)
_MEMBERSHIP = np.eye(len(CURVE_SIZES))[_FAMILY]


@dataclass(frozen=True)
class Blocks:
    """Places for a term: a free function of `column`, times a fixed one of `parent`."""

    column: np.ndarray
    parent: np.ndarray
    """(blocks,) -1 for a term of one column."""
    factor: np.ndarray
    """(blocks, bins) the fixed function."""
    prior: np.ndarray
    """(blocks,) odds against an absent term."""

    def __len__(self) -> int:
        return len(self.column)

    @classmethod
    def under(cls, parent: int, factor: np.ndarray, columns: int, prior: float) -> Self:
        """One for each column, sharing the `prior`."""
        factors = np.tile(factor.astype(float), (columns, 1))
        return cls(
            np.arange(columns), np.full(columns, parent), factors, np.full(columns, prior / columns)
        )

    @classmethod
    def join(cls, *parts: Self) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    def take(self, chosen: np.ndarray) -> Self:
        return type(self)(*(values[chosen] for values in vars(self).values()))

    def factor_values(self, block: int, codes: np.ndarray) -> np.ndarray | float:
        parent = self.parent[block]
        return 1.0 if parent < 0 else self.factor[block].take(codes[parent])


class Shapes:
    """Every shape in some blocks. `mass` is each bin's information, under which shapes are centred,
    `noise` its squared scores, and `variances` the prior's sizes."""

    def __init__(
        self, grid: Grid, blocks: Blocks, mass: np.ndarray, noise: np.ndarray, variances: np.ndarray
    ) -> None:
        total = mass.sum(1, keepdims=True) + 1e-300
        self.unordered = grid.unordered[blocks.column, None]
        self.share = self._step_sums(mass) / total
        curves = grid.curves[blocks.column].astype(float)
        curves -= (mass / total)[:, None] @ curves
        gram = (curves * mass[..., None]).swapaxes(1, 2) @ curves
        information = np.empty(gram.shape[:2])
        for family in range(len(CURVE_SIZES)):
            own = slice(*np.searchsorted(_FAMILY, [family, family + 1]))
            information[:, own], rotation = np.linalg.eigh(gram[:, own, own])
            curves[..., own] = curves[..., own] @ rotation
        self.curves = curves
        # Steps are of height two, which gives one at the median an SD of 1.
        information = np.hstack([information, 4 * total * self.share * (1 - self.share)]).clip(0)
        inside, everywhere = self._step_sums(noise), noise.sum(1, keepdims=True)
        on_steps = 4 * (inside * (1 - self.share) ** 2 + (everywhere - inside) * self.share**2)
        observed = np.hstack([(noise[:, None] @ curves**2)[:, 0], on_steps])
        # A shape that rests on a few wild outcomes gets a sandwich variance.
        self.trust = information / np.maximum(observed, information + 1e-300)
        spread = 1 + variances[:, None, None] * information * self.trust
        self.posterior_variance = variances[:, None, None] / spread
        has_step, has_curves = grid.has_step[blocks.column], grid.has_curves[blocks.column, None]
        on_steps = np.where(has_curves, STEP_PRIOR, 1) / has_step.sum(1, keepdims=True).clip(1)
        prior = np.hstack([CURVE_PRIORS * has_curves, on_steps * has_step]) * blocks.prior[:, None]
        self.base = np.log(prior / len(variances) + 1e-300) - self._by_shape(np.log(spread)) / 2

    def _step_sums(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.unordered, values, values[:, ::-1].cumsum(1)[:, ::-1])

    @staticmethod
    def _by_shape(values: np.ndarray) -> np.ndarray:
        curves = len(_FAMILY)
        return np.concatenate([values[..., :curves] @ _MEMBERSHIP, values[..., curves:]], axis=2)

    def _log_odds(self, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(sizes, blocks, shapes) against no term, and the coefficients under each."""
        steps = 2 * (self._step_sums(score) - self.share * score.sum(1, keepdims=True))
        slopes = self.trust * np.hstack([(score[:, None] @ self.curves)[:, 0], steps])
        coefficients = self.posterior_variance * slopes
        return self.base + self._by_shape(coefficients * slopes) / 2, coefficients

    def posterior(self, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One term's mean as (blocks, bins) tables, and its (blocks,) probabilities."""
        log_odds, coefficients = self._log_odds(score)
        top = max(log_odds.max(), 0)
        probability = np.exp((log_odds - top).clip(-60))
        probability /= probability.sum() + np.exp(-top)
        families, curves = len(CURVE_SIZES), len(_FAMILY)
        on_curves = (probability[..., _FAMILY] * coefficients[..., :curves]).sum(0)
        on_steps = 2 * (probability[..., families:] * coefficients[..., curves:]).sum(0)
        tables = np.where(self.unordered, on_steps, on_steps.cumsum(1))
        tables -= (on_steps * self.share).sum(1, keepdims=True)
        return tables + (self.curves @ on_curves[..., None])[..., 0], probability.sum((0, 2))


def promise(grid: Grid, blocks: Blocks, mass: np.ndarray, score: np.ndarray) -> np.ndarray:
    """(blocks,) roughly the log odds of each one's best line, parabola or step."""
    total, overall = mass.sum(1, keepdims=True) + 1e-300, score.sum(1, keepdims=True)
    floor = 0.02 * total
    score = score - mass * overall / total
    unordered = grid.unordered[blocks.column, None]
    share = np.where(unordered, mass, mass.cumsum(1)) / total
    steps = np.where(unordered, score, score.cumsum(1)) ** 2 / (total * share * (1 - share) + floor)
    line = grid.values[blocks.column]
    curves = sum(
        (score * f).sum(1) ** 2
        / ((mass * f**2).sum(1) - (mass * f).sum(1) ** 2 / total[:, 0] + floor[:, 0])
        for f in (line, line**2)
    )
    return np.maximum(steps.max(1) - 2, curves) / 2 + np.log(blocks.prior)
