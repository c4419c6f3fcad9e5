"""How often the 95% interval of the average effect covers the truth, with fitted nuisances.

Run from the repository's root: python -m benchmarks.average_effect_coverage
"""

import argparse

import numpy as np
from scipy.special import expit

from ite_nets.data.study import Study
from ite_nets.inference.effects import average_effect
from ite_nets.nuisance.crossfit import held_out_nuisances

ROWS = {
    "small": 50,
    "plain": 500,
    "curved": 500,
    "clusters": 500,
    "weights": 500,
    "missing": 500,
    "holdout": 1000,
}


def simulate(kind: str, rng: np.random.Generator) -> tuple[Study, float]:
    """A study and its true average effect."""
    rows = ROWS[kind]
    x = rng.normal(size=(rows, 5))
    propensity, weights = expit(0.8 * x[:, 0] - 0.4 * x[:, 1]), np.ones(rows)
    y, clusters, truth = 2 * x[:, 0] + np.abs(x[:, 1]) + rng.normal(size=rows), None, 1.0
    if kind == "curved":
        propensity = expit(0.7 * (x[:, 0] ** 2 - 1) + 0.5 * np.sign(x[:, 1]))
        y += x[:, 0] ** 2
    elif kind == "clusters":
        clusters = np.arange(rows) % 10
        propensity = clusters < 5
        y += rng.normal(size=10)[clusters]
    elif kind == "weights":
        weights, truth = np.exp(0.7 * x[:, 2]), 1.7
    elif kind == "holdout":
        propensity = np.full(rows, 0.98)
    arm = (rng.random(rows) < propensity).astype(np.int64)
    y += arm * (1 + x[:, 2])
    if kind == "missing":
        y[rng.random(rows) < expit(arm * x[:, 2] + 0.5 * x[:, 0] - 1)] = np.nan
    columns = x.astype(np.float32), np.ones(5, bool), np.zeros(5, np.int64)
    return Study(*columns, arm, y, 2, 0, weights / weights.mean(), clusters), truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100)
    repeats = parser.parse_args().repeats
    print(f"{'case':10}{'rows':>6}{'bias':>8}{'spread':>8}{'mean se':>9}{'coverage':>10}")
    for kind, rows in ROWS.items():
        results = []
        for seed in range(repeats):
            study, truth = simulate(kind, np.random.default_rng(seed))
            found = average_effect(held_out_nuisances(study, seed), arm=1)
            results.append([found.estimate - truth, found.se, found.low <= truth <= found.high])
        (bias, se, coverage), spread = np.mean(results, axis=0), np.std(results, axis=0)[0]
        print(f"{kind:10}{rows:6}{bias:8.3f}{spread:8.3f}{se:9.3f}{coverage:10.0%}", flush=True)


if __name__ == "__main__":
    main()
