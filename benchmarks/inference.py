"""`auto`'s intervals for the average effect, and its heterogeneity test, over simulated studies.

Run from the repository's root: python -m benchmarks.inference
"""

import argparse

import numpy as np
from scipy.special import expit

import ite_nets
from ite_nets.data.encoding.schema import prepare
from ite_nets.data.simulated import SMOOTH, STEPS, additive, linear, standardized
from ite_nets.inference.effects import average_effect
from ite_nets.inference.nuisances import Nuisances

CASES = {
    "constant": {"rows": 1000, "effect_sd": 0.0},
    "clusters": {"rows": 1000, "effect_sd": 0.0, "clusters": 100},
    "linear": {"rows": 2000, "effect_sd": 0.3},
}
EFFECT = 0.5


def simulate(seed, rows, effect_sd, clusters=0):
    """A confounded study of ten covariates with a noise SD of 1, and its true nuisances."""
    rng = np.random.default_rng([seed, rows, clusters])
    x, noise, draw, cluster = (
        rng.normal(size=(rows, 10)),
        rng.normal(size=rows),
        rng.random(rows),
        None,
    )
    if clusters:
        # Whole clusters are treated, according to three covariates that they share.
        cluster = np.arange(rows) % clusters
        x[:, :3], draw = x[cluster, :3], draw[cluster]
        noise = 0.8**0.5 * noise + 0.2**0.5 * rng.normal(size=clusters)[cluster]
    shared = standardized(additive(3, SMOOTH + STEPS)(x[:, :3], rng))
    control = shared + standardized(additive(4, SMOOTH + STEPS, 1)(x[:, 3:], rng))
    probability = expit(0.5 * shared.clip(-2, 2) + 0.5 * standardized(linear(2)(x[:, :3], rng)))
    arm = 1 * (draw < probability)
    means = np.column_stack([control, control + EFFECT + effect_sd * x[:, rng.integers(10)]])
    y = means[np.arange(rows), arm] + noise
    propensity, ones = np.column_stack([1 - probability, probability]), np.ones((rows, 2))
    oracle = Nuisances(arm, y[:, None], propensity, means[..., None], ones, ones[:, 0], cluster)
    return prepare(x, treatment=arm, outcome=y, clusters=cluster), oracle


def measure(case, seeds, budget):
    samples, oracles = zip(*(simulate(seed, **CASES[case]) for seed in seeds), strict=True)
    models = [ite_nets.create("auto", budget=budget, seed=seed) for seed in seeds]
    models[0].fit_samples(models, samples)
    for model, oracle in zip(models, oracles, strict=True):
        found, best = model.average_effect(), average_effect(oracle, arm=1)
        yield (
            found.low <= EFFECT <= found.high,
            (found.high - found.low) / (best.high - best.low),
            model.heterogeneity_test().p_value < 0.05,
            (found.estimate - EFFECT) / best.se,
            best.low <= EFFECT <= best.high,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cases", nargs="+", default=list(CASES))
    parser.add_argument("--budget", default="default")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.studies)
    names = "coverage", "width over the oracle's", "rejections", "bias in SEs", "oracle's coverage"
    for case in options.cases:
        blocks = (seeds[start : start + 20] for start in range(0, len(seeds), 20))
        results = np.array(
            [row for block in blocks for row in measure(case, block, options.budget)]
        )
        summary = zip(names, results.mean(0), results.std(0) / len(results) ** 0.5, strict=True)
        print(case, *(f"{name} {mean:.3f} ± {se:.3f};" for name, mean, se in summary), flush=True)


if __name__ == "__main__":
    main()
