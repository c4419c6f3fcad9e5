"""Simulated problems for developing defaults. Every seed draws new functions as well as rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from ite_nets.data.study import Part, Repeat, Truth

TEST_ROWS = 1000
Surface = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def standardized(values):
    return (values - values.mean()) / (values.std() or 1)


def linear(terms):
    def surface(x, rng):
        return x[:, rng.permutation(x.shape[1])[:terms]] @ rng.normal(size=terms)

    return surface


def additive(terms, shapes, pairs=0):
    def surface(x, rng):
        columns = [standardized(x[:, j]) for j in rng.permutation(x.shape[1])[:terms]]
        parts = [standardized(shapes[rng.integers(len(shapes))](c, rng)) for c in columns]
        parts += [parts[k] * parts[k - 1] / 2 for k in range(pairs)]
        return np.column_stack(parts) @ rng.normal(size=len(parts))

    return surface


def constant(x, rng):
    return np.zeros(len(x))


SMOOTH = [
    lambda c, rng: c,
    lambda c, rng: np.sin(c * rng.uniform(1, 2) + rng.uniform(0, 3)),
    lambda c, rng: np.tanh(2 * c + rng.normal()),
    lambda c, rng: (c.clip(-3, 3) + rng.normal()) ** 2,
]
STEPS = [lambda c, rng: 1.0 * (c > np.quantile(c, rng.uniform(0.2, 0.8)) - 1e-9)]


@dataclass
class Regime:
    rows: int
    columns: int
    baseline: Surface
    effect: Surface
    baseline_sd: float = 2.0
    effect_sd: float = 1.0
    treated: float = 0.4
    confounding: float = 1.0
    mixed: bool = False
    binary: bool = False


REGIMES = {
    "smooth": Regime(1000, 10, additive(5, SMOOTH, 2), additive(3, SMOOTH, 1)),
    "steps": Regime(2000, 15, additive(6, STEPS, 2), additive(2, STEPS, 1)),
    "dense": Regime(800, 20, linear(20), linear(5), effect_sd=0.6),
    "few_treated": Regime(2000, 12, additive(6, SMOOTH, 2), linear(1), 3, 0.5, treated=0.06),
    "constant": Regime(600, 12, additive(5, SMOOTH + STEPS, 1), constant),
    "mixed": Regime(
        4000, 40, additive(10, SMOOTH + STEPS, 3), additive(5, SMOOTH + STEPS, 2), 4, 3, mixed=True
    ),
    "weak": Regime(3000, 10, additive(4, SMOOTH), linear(2), 0.5, 0.2, 0.5, confounding=0),
    "binary": Regime(4000, 12, additive(5, SMOOTH, 1), linear(2), 1, 0.6, binary=True),
    "poor_overlap": Regime(
        2500, 12, additive(5, SMOOTH, 1), linear(2), 1, 0.15, 0.03, 2.5, mixed=True, binary=True
    ),
}


def draw(name: str, seed: int) -> Repeat:
    regime = REGIMES[name]
    rng = np.random.default_rng([seed, *name.encode()])
    total = regime.rows + TEST_ROWS
    x = 0.9 * rng.normal(size=(total, regime.columns)) + 0.4 * rng.normal(size=(total, 1))
    if regime.mixed:
        x[:, 0::4], x[:, 1::4] = x[:, 0::4] > 0.5, np.exp(x[:, 1::4] / 2).round()
    baseline, effect = (standardized(f(x, rng)) for f in (regime.baseline, regime.effect))
    selection = standardized(baseline.clip(-2, 2) + standardized(linear(3)(x, rng)))
    share = np.log(regime.treated / (1 - regime.treated))
    treatment = 1 * (rng.random(total) < expit(share + regime.confounding * selection))
    control = regime.baseline_sd * baseline
    means = np.column_stack([control, control + 0.5 + regime.effect_sd * effect])
    if regime.binary:
        means = expit(means - 1.5)
    own = means[np.arange(total), treatment]
    outcome = 1.0 * (rng.random(total) < own) if regime.binary else own + rng.normal(size=total)

    def part(rows):
        truth = Truth(effect=means[rows, 1] - means[rows, 0])
        return Part(pd.DataFrame(x[rows]).add_prefix("x"), treatment[rows], outcome[rows], truth)

    return Repeat(seed, part(slice(regime.rows)), part(slice(regime.rows, None)))
