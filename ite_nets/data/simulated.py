"""The development suite. Every realisation draws new functions as well as new rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, ndtr

from ite_nets.data.study import Benchmark, Repeat, reveal
from ite_nets.errors import unknown

Surface = Callable[[np.ndarray, np.random.Generator], np.ndarray]

SMOOTH: list[Surface] = [
    lambda c, rng: c,
    lambda c, rng: np.sin(c * rng.uniform(1, 2) + rng.uniform(0, 3)),
    lambda c, rng: np.tanh(2 * c + rng.normal()),
    lambda c, rng: (c.clip(-3, 3) + rng.normal()) ** 2,
]
STEPS: list[Surface] = [lambda c, rng: 1.0 * (c > np.quantile(c, rng.uniform(0.2, 0.8)) - 1e-9)]
TEST_ROWS = 1000
LEVELS = np.array(list("ABCDEFGH"))


def standardized(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1)


def linear(terms: int) -> Surface:
    def surface(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return x[:, rng.permutation(x.shape[1])[:terms]] @ rng.normal(size=terms)

    return surface


def additive(terms: int, shapes: Sequence[Surface], pairs: int = 0) -> Surface:
    """Shapes of `terms` columns, and weaker products of `pairs` of them."""

    def surface(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        columns = [standardized(x[:, j]) for j in rng.permutation(x.shape[1])[:terms]]
        parts = [standardized(shapes[int(rng.integers(len(shapes)))](c, rng)) for c in columns]
        parts += [parts[k] * parts[k - 1] / 2 for k in range(pairs)]
        return np.column_stack(parts) @ rng.normal(size=len(parts))

    return surface


def products(terms: int, shapes: Sequence[Surface]) -> Surface:
    """Products of two columns' shapes, without main effects."""

    def surface(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        def product() -> np.ndarray:
            first, second = (
                standardized(shapes[int(rng.integers(len(shapes)))](standardized(x[:, j]), rng))
                for j in rng.permutation(x.shape[1])[:2]
            )
            return first * second

        return np.column_stack([product() for _ in range(terms)]) @ rng.normal(size=terms)

    return surface


def ridge(terms: int) -> Surface:
    """A sigmoid of one direction through `terms` columns."""
    return lambda x, rng: np.tanh(1.5 * standardized(linear(terms)(x, rng)) + rng.normal() / 2)


def constant(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.zeros(len(x))


@dataclass(frozen=True)
class Regime:
    """Spreads are in noise SDs, or on the log scale for events and money."""

    rows: int
    columns: int
    baseline: Surface
    effect: Surface
    baseline_sd: float = 2.0
    effect_sd: float = 1.0
    effect_mean: float = 0.5
    treated: float = 0.4
    confounding: float = 1.0
    """The SD of the log odds of treatment, half of whose variance follows the baseline."""
    outcome: str = "normal"
    mixed: bool = False
    """Whether columns are also flags, counts and categories, with missing values."""


ANY = SMOOTH + STEPS
REGIMES = {
    "tiny": Regime(300, 8, additive(4, SMOOTH, 1), linear(2), treated=0.5, confounding=0.7),
    "smooth": Regime(1000, 10, additive(5, SMOOTH, 2), additive(3, SMOOTH, 1)),
    "steps": Regime(2000, 15, additive(6, STEPS, 2), additive(2, STEPS, 1)),
    "dense": Regime(1000, 25, linear(25), linear(15), effect_sd=0.7),
    "wide": Regime(600, 100, additive(5, ANY), additive(2, ANY)),
    "interactions": Regime(3000, 10, products(4, ANY), products(2, ANY)),
    "zero": Regime(1000, 12, additive(5, ANY, 2), constant, effect_mean=0, confounding=1.5),
    "constant": Regime(600, 12, additive(5, ANY, 1), constant),
    "few_treated": Regime(3000, 12, additive(6, SMOOTH, 2), linear(1), 3, 0.5, treated=0.03),
    "weak": Regime(
        3000, 10, additive(4, SMOOTH), additive(1, STEPS), 0.5, 0.2, treated=0.5, confounding=0
    ),
    "confounded": Regime(1500, 10, additive(5, ANY, 2), ridge(3), 3, confounding=1.8),
    "poor_overlap": Regime(
        2000, 10, additive(5, SMOOTH, 1), linear(2), effect_sd=0.5, treated=0.25, confounding=3.5
    ),
    "rare_binary": Regime(
        10_000, 10, additive(5, ANY, 1), linear(2), 0.8, 0.4, 0.4, 0.5, 0, outcome="event"
    ),
    "money": Regime(
        4000, 10, additive(5, ANY, 1), additive(2, ANY), 0.6, 0.25, 0.2, 0.5, 0.5, outcome="money"
    ),
    "mixed": Regime(3000, 30, additive(10, ANY, 3), additive(5, ANY, 2), 4, 2, mixed=True),
    "large": Regime(50_000, 12, additive(8, ANY, 3), additive(5, ANY, 2), effect_sd=0.5),
}
EVENT_RATE = 0.02


def load(realizations: Sequence[int], seed: int, regime: str) -> Benchmark:
    """With `all`, repeats run through the regimes for one realisation after another."""
    if regime != "all" and regime not in list(REGIMES):
        raise unknown("regime", regime, ["all", *REGIMES])
    names = list(REGIMES) if regime == "all" else [regime]
    repeats = [
        draw(name, realization, (realization - 1) * len(names) + place)
        for realization in realizations
        for place, name in enumerate(names, start=1)
    ]
    which = f"all {len(names)} regimes" if regime == "all" else f"the regime {regime}"
    return Benchmark(f"Simulations of {which}, with {TEST_ROWS:,} rows to test", repeats)


def draw(name: str, realization: int, number: int | None = None) -> Repeat:
    regime, rng = REGIMES[name], np.random.default_rng([realization, *name.encode()])
    total = regime.rows + TEST_ROWS
    x = 0.9 * rng.normal(size=(total, regime.columns)) + 0.4 * rng.normal(size=(total, 1))
    features = pd.DataFrame(x).add_prefix("x")
    if regime.mixed:
        features, x = _mix(features, rng)
    baseline, effect = (standardized(f(x, rng)) for f in (regime.baseline, regime.effect))
    selection = standardized(baseline.clip(-2, 2) + standardized(linear(3)(x, rng)))
    propensity = _probabilities(regime.confounding * selection, regime.treated)
    treatment = (rng.random(total) < propensity).astype(int)
    shift = regime.effect_mean + regime.effect_sd * effect
    scores = regime.baseline_sd * baseline[:, None] + np.outer(shift, [0, 1])
    means, outcomes = _outcomes(regime.outcome, scores, rng)
    is_test = np.arange(total) >= regime.rows
    effect = means[:, 1] - means[:, 0]
    return reveal(number or realization, features, treatment, outcomes, effect, is_test)


def _probabilities(log_odds: np.ndarray, mean: float) -> np.ndarray:
    return expit(log_odds + brentq(lambda shift: expit(log_odds + shift).mean() - mean, -30, 30))


def _outcomes(
    kind: str, scores: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each arm's mean, and a draw from it."""
    if kind == "event":
        means = _probabilities(scores, EVENT_RATE)
        return means, 1.0 * (rng.random(scores.shape) < means)
    if kind == "money":
        # Most people spend nothing, and the rest a log-normal amount.
        buys, amount = expit(scores - 1), 100 * np.exp(scores / 2)
        spent = amount * rng.lognormal(-0.32, 0.8, scores.shape)
        return buys * amount, spent * (rng.random(scores.shape) < buys)
    return scores, scores + rng.normal(size=scores.shape)


def _mix(features: pd.DataFrame, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """The columns as recorded, and the numbers through which they act."""
    x = features.to_numpy(copy=True)
    for j, name in enumerate(features.columns):
        column = x[:, j]
        if j % 5 == 0:
            features[name] = x[:, j] = column > rng.uniform(0, 1)
        elif j % 5 == 1:
            features[name] = x[:, j] = np.exp(column / 1.5).round()
        elif j % 5 == 2:
            level = (ndtr(column) ** 1.5 * len(LEVELS)).astype(int)
            features[name], x[:, j] = LEVELS[level], rng.normal(size=len(LEVELS))[level]
        elif j % 5 == 3:
            missing = rng.random(len(x)) < 0.1
            features[name], x[missing, j] = np.where(missing, np.nan, column), rng.normal()
    return features, x
