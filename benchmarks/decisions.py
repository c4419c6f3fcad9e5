"""How often a policy's intervals cover the truth, and how often targeting is proven.

Each study is fitted in full, nuisances included. The truth is the value of the final model's
choices on 20,000 new rows. `python -m benchmarks.decisions --help` lists the options.
"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import ite_nets
from ite_nets.analysis.policy import Policy
from ite_nets.data.encoding.schema import Sample, prepare

NEW_ROWS = 20_000
ROUNDING = 1e-9
"""A policy that treats nobody gains exactly zero."""


@dataclass(frozen=True)
class Case:
    cost: float
    slope: float = 1.0
    """Of the effect on the third column. The average effect is 1."""
    confounded: bool = False
    shuffled: bool = False
    arms: int = 2
    binary: bool = False
    clustered: bool = False
    gaps: bool = False
    allowance: float | None = None


CASES = {
    "shuffled": Case(cost=0, confounded=True, shuffled=True),
    "shuffled, 3 arms": Case(cost=0, shuffled=True, arms=3),
    "constant": Case(cost=1, slope=0, confounded=True),
    "weak": Case(cost=1, slope=0.25),
    "strong": Case(cost=1, confounded=True),
    "3 arms, budget": Case(cost=0.5, arms=3, allowance=0.15),
    "binary": Case(cost=0.15, binary=True),
    "clusters, gaps": Case(cost=1, clustered=True, gaps=True),
}


def population(case: Case, rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Features, and (rows, arms) expected outcomes."""
    x = rng.normal(size=(rows, 5))
    effects = [np.zeros(rows), *(1 + case.slope * x[:, 1 + arm] for arm in range(1, case.arms))]
    means = (x[:, 0] + 0.5 * np.abs(x[:, 1]))[:, None] + np.column_stack(effects)
    return x, expit(means - 1) if case.binary else means


def simulate(case: Case, rows: int, rng: np.random.Generator) -> Sample:
    x, means = population(case, rows, rng)
    arm, clusters = rng.integers(case.arms, size=rows), None
    if case.confounded:
        arm = 1 * (rng.random(rows) < expit(0.7 * x[:, 0]))
    noise = rng.normal(size=rows)
    if case.clustered:
        clusters = np.arange(rows) % 60
        arm, noise = clusters % 2, noise + 0.5 * rng.normal(size=60)[clusters]
    mean = means[np.arange(rows), arm]
    y = 1.0 * (rng.random(rows) < mean) if case.binary else mean + noise
    if case.gaps:
        y[rng.random(rows) < expit(0.7 * x[:, 2] - 1.5)] = np.nan
    treatment = rng.permutation(arm) if case.shuffled else arm
    return prepare(x, treatment=treatment, outcome=y, clusters=clusters)


def judge(case: Case, policy: Policy, rng: np.random.Generator) -> dict[str, float]:
    x, means = population(case, NEW_ROWS, rng)
    if case.shuffled:
        # The labels then tell nothing, so every arm has the outcome that the rows really had.
        treated = expit(0.7 * x[:, [0]])
        shares = np.hstack([1 - treated, treated]) if case.confounded else 1 / case.arms
        means = np.repeat((means * shares).sum(axis=1, keepdims=True), case.arms, axis=1)
    net = means - policy.utility.cost
    value = net[np.arange(NEW_ROWS), policy.recommend(x)].mean()
    pairs = {"value": (policy.value, value), "gain": (policy.gain, value - net[:, 0].mean())}
    covered = {
        name: found.low - ROUNDING <= truth <= found.high + ROUNDING
        for name, (found, truth) in pairs.items()
    }
    bias = policy.gain.estimate - pairs["gain"][1]
    return {"proven": policy.decision.proven, **covered, "bias": bias}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ols2")
    parser.add_argument("--budget", help="of auto")
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--rows", type=int, default=600)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    options = parser.parse_args()
    warnings.simplefilter("ignore", ite_nets.DataWarning)
    print("The share of runs that prove targeting, the coverage of two 95% intervals, and the bias")
    print(f"{'case':18}{'proven':>9}{'value':>9}{'gain':>9}{'bias of the gain':>19}")
    settings = {"budget": options.budget} if options.budget else {}
    block = ite_nets.create(options.model, **settings).studies_at_once()
    for name in options.cases:
        case, results = CASES[name], []
        rng = np.random.default_rng(list(CASES).index(name))
        budget = None if case.allowance is None else case.allowance * options.rows
        for start in range(0, options.repeats, block):
            seeds = range(start, min(start + block, options.repeats))
            models = [ite_nets.create(options.model, seed=seed, **settings) for seed in seeds]
            models[0].fit_samples(models, [simulate(case, options.rows, rng) for _ in seeds])
            for model in models:
                policy = model.policy(better="higher", cost=case.cost, budget=budget)
                results.append(judge(case, policy, rng))
        found = pd.DataFrame(results)
        bias = found.pop("bias")
        rates = "".join(f"{rate:9.1%}" for rate in found.mean())
        print(f"{name:18}{rates}{bias.mean():+11.3f} ± {bias.sem():.3f}", flush=True)


if __name__ == "__main__":
    main()
