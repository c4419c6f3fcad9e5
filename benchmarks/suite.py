"""`auto` against four peers on fresh draws of the development suite, and what each part buys.

Run from the repository's root: python -m benchmarks.suite. It resumes in `--out`.
"""

import argparse
import copy
from pathlib import Path

import numpy as np
import pandas as pd

import ite_nets
from benchmarks import other_problems
from benchmarks.suite_peers import PEERS
from ite_nets.auto.budget import budget_of
from ite_nets.data import simulated
from ite_nets.data.encoding.schema import prepare
from ite_nets.experiments.settings import parse_numbers

PEER_NAMES = ["bcf", "causal_forest", "linear_dml", "x_learner"]
FLOOR = 0.02
"""In outcome SDs. It is added to both errors of a ratio, so that a zero effect cannot decide it."""


def ablations():
    effects = budget_of("default").effects

    def without(word):
        return {"effects": {name: prior for name, prior in effects.items() if word not in name}}

    return {
        "networks alone": {"baselines": ["networks"], "effects": {"networks": 1}},
        "no networks' effect": without("networks"),
        "no constant": without("constant"),
        "no linear effect": without("linear"),
        "no sparse effect": without("sparse"),
        "no tree effect": without("trees"),
        "no relative effects": without("relative"),
        "no sparse baseline": {"baselines": ["networks", "trees"]},
        "no tree baseline": {"baselines": ["networks", "sparse"]},
    }


def run_auto(repeats, budget):
    """Predictions for each repeat. The ablations reuse the default budget's networks."""
    parts = [repeat.train for repeat in repeats]
    samples = [prepare(p.features, treatment=p.treatment, outcome=p.outcome) for p in parts]
    models = [
        ite_nets.create("auto", budget="default" if budget == "ablated" else budget) for _ in parts
    ]
    models[0].fit_samples(models, samples)
    for model, sample, repeat in zip(models, samples, repeats, strict=True):
        rows, name = repeat.test.features, "auto" if budget in ("default", "ablated") else budget
        found = {name: [model.predict(rows), *model.predict_interval(rows)]}
        for label, changes in ablations().items() if budget == "ablated" else ():
            changed = copy.copy(model)
            changed.fit_second_stage(sample.study, budget_of(changes))
            found[label] = [changed.predict(rows)]
        yield found


def scores(repeat, effect, low=None, high=None):
    truth = repeat.test.truth.effect
    error = np.sqrt(np.mean((effect - truth) ** 2))
    found = {"error": error, "floored": error + FLOOR * repeat.train.outcome.std()}
    if low is not None:
        outside = (low - truth).clip(0) + (truth - high).clip(0)
        found |= {"coverage": np.mean(outside == 0), "score": np.mean(high - low + 20 * outside)}
    return found


def run(job, regime, numbers, out):
    files = {number: out / f"{job}-{regime}-{number}.csv" for number in numbers}
    source = other_problems if regime in other_problems.NAMES else simulated
    repeats = [source.draw(regime, n) for n, file in files.items() if not file.exists()]
    if not repeats:
        return
    if job == "peers":
        results = ({k: v for peer in PEERS for k, v in peer(repeat).items()} for repeat in repeats)
    else:
        results = run_auto(repeats, job)
    for repeat, found in zip(repeats, results, strict=True):
        lines = [{"model": name} | scores(repeat, *values) for name, values in found.items()]
        table = pd.DataFrame(lines).assign(regime=regime, draw=repeat.number)
        table.to_csv(files[repeat.number], index=False)


def geometric(logs):
    """The mean over regimes of each one's mean log ratio, with its standard error."""
    by_regime = logs.dropna().groupby("regime")
    means, errors = by_regime.mean(), by_regime.sem()
    ratio = np.exp(means.mean())
    return f"{ratio:.3f} ± {ratio * np.sqrt((errors**2).sum()) / len(means):.3f}"


def summarise(out):
    table = pd.concat(map(pd.read_csv, out.glob("*.csv")))
    wide = table.pivot_table(index=["regime", "draw"], columns="model")
    wide = wide.reindex([*simulated.REGIMES, *other_problems.NAMES], level="regime")
    if "auto" not in wide.error:
        return
    if "bcf" in wide.error:
        against_peers(wide)
    logs = np.log(wide.floored)
    for name in logs.columns.difference(["auto", *PEER_NAMES]):
        gaps = logs[name] - logs.auto
        worst = np.exp(gaps.groupby("regime").mean())
        print(f"{name} over auto: {geometric(gaps)}; at worst {worst.max():.2f} ({worst.idxmax()})")
    print(
        "Coverage of 90% intervals",
        wide.coverage.groupby("regime").mean().mean().round(3),
        sep="\n",
    )


def against_peers(wide):
    means, logs = wide.groupby("regime", sort=False).mean(), np.log(wide.floored)
    regimes = means.error[["auto", *PEER_NAMES]].assign(
        se=wide.error.auto.groupby("regime").sem(),
        over_best_peer=means.floored.auto / means.floored[PEER_NAMES].min(axis=1),
        coverage=means.coverage.auto,
        score_over_bcf=means.score.auto / means.score.bcf,
    )
    print(regimes.round(3).to_string())
    for name in PEER_NAMES[:2]:
        print(
            f"Interval score of auto over {name}:",
            geometric(np.log(wide.score.auto / wide.score[name])),
        )
    for name in PEER_NAMES:
        print(f"Error of auto over {name}:", geometric(logs.auto - logs[name]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", default="1-5")
    parser.add_argument("--large-draws", type=int, default=1, help="of 50,000 rows")
    parser.add_argument("--regimes", nargs="+", default=list(simulated.REGIMES))
    parser.add_argument("--other", action="store_true", help="benchmarks.other_problems instead")
    parser.add_argument("--jobs", nargs="*", default=["peers", "ablated", "fast", "best"])
    parser.add_argument("--out", type=Path, default=Path("runs/suite"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    numbers = parse_numbers(options.draws)
    for job in options.jobs:
        for regime in other_problems.NAMES if options.other else options.regimes:
            run(
                job,
                regime,
                numbers[: options.large_draws if regime == "large" else None],
                options.out,
            )
    summarise(options.out)


if __name__ == "__main__":
    main()
