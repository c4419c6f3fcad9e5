"""Fine-tuning, against the untouched source and against training on the new rows alone.

    python -m benchmarks.finetuning drift [--seeds 20] [--first 0] [--model auto] [--budget fast]
    python -m benchmarks.finetuning refresh [the same] [--sources 20]

`drift`: each seed draws new nonlinear functions of twelve covariates. The source has 20,000 rows.
In the 300 new rows every covariate is shifted by 0.4 SD, and the effect moves by half its SD,
partly as a whole and partly along one covariate. The unrelated source is the next seed's.

`refresh`: nothing drifts. A source has 20,000 rows of a campaign with 7% conversion, and each
refresh has 3,000 more. The sources take turns.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import ite_nets
from benchmarks.campaigns import campaign
from ite_nets.data.encoding.schema import prepare
from ite_nets.data.simulated import SMOOTH, additive, standardized

SOURCE_ROWS, NEW_ROWS, TEST_ROWS, COLUMNS = 20_000, 300, 2000, 12
REFRESH_ROWS = 3000


def draw(seed):
    """Frames of source, new and test rows, with the columns t, y and effect after the features."""
    rng = np.random.default_rng([seed, 7])
    is_new = np.arange(SOURCE_ROWS + NEW_ROWS + TEST_ROWS) >= SOURCE_ROWS
    x = rng.normal(size=(len(is_new), COLUMNS)) + 0.4 * is_new[:, None]
    baseline = 2 * standardized(additive(6, SMOOTH, 2)(x, rng))
    effect = 1 + standardized(additive(4, SMOOTH, 1)(x, rng))
    effect += is_new * (0.4 + 0.3 * (x[:, rng.integers(COLUMNS)] - 0.4))
    t = 1 * (rng.random(len(x)) < expit(0.5 * x[:, 0] - 0.5 * x[:, 1]))
    y = baseline + t * effect + rng.normal(size=len(x))
    frame = pd.DataFrame(x).add_prefix("x").assign(t=t, y=y, effect=effect)
    return frame[~is_new], frame[is_new][:NEW_ROWS], frame[is_new][NEW_ROWS:]


def trial(rows, seed):
    return campaign(seed, rows).rename(columns={"tau": "effect"})


def fit_all(create, frames):
    models = [create() for _ in frames]
    samples = [prepare(f.drop(columns="effect"), treatment="t", outcome="y") for f in frames]
    models[0].fit_samples(models, samples)
    return models


def finetune(source, frame):
    return source.finetune(frame.drop(columns="effect"), treatment="t", outcome="y")


def root_pehe(model, test):
    return np.sqrt(np.mean((model.predict(test) - test.effect) ** 2))


def drift(create, seeds):
    old, new, tests = zip(*map(draw, seeds), strict=True)
    sources = fit_all(create, old)
    models = {
        "300 rows alone": fit_all(create, new),
        "untouched source": sources,
        "fine-tuned": map(finetune, sources, new),
        "fine-tuned from an unrelated source": map(finetune, [*sources[1:], sources[0]], new),
    }
    errors = pd.DataFrame({name: list(map(root_pehe, own, tests)) for name, own in models.items()})
    table = errors.agg(["mean", "sem"]).T
    print(table.assign(ratio=table["mean"] / table["mean"].iloc[0]).round(3))
    wins = (errors["fine-tuned"] < errors["untouched source"]).sum()
    print(f"Fine-tuning beats the untouched source on {wins} of {len(errors)} seeds.")


def refresh(create, seeds, count):
    sources = fit_all(create, [trial(SOURCE_ROWS, [seed, 0]) for seed in seeds[:count]])
    lines = []
    for number, seed in enumerate(seeds):
        source = sources[number % len(sources)]
        tuned = finetune(source, trial(REFRESH_ROWS, [seed, 1]))
        test = trial(4 * TEST_ROWS, [seed, 2])
        before = root_pehe(source, test)
        low, high = tuned.predict_interval(test)
        line = {
            "source's root PEHE": before,
            "fine-tuned / source": root_pehe(tuned, test) / before,
            "refit alone / source": root_pehe(tuned.best_, test) / before,
            "coverage of 90% intervals": test.effect.between(low, high).mean(),
        }
        lines.append(line)
    print(pd.DataFrame(lines).agg(["mean", "sem", "min", "max"]).T.round(4))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", choices=["drift", "refresh"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--sources", type=int, default=20)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--budget")
    options = parser.parse_args()
    budget = {"budget": options.budget} if options.budget else {}
    create = partial(ite_nets.create, options.model, **budget)
    seeds = range(options.first, options.first + options.seeds)
    if options.problem == "drift":
        drift(create, seeds)
    else:
        refresh(create, seeds, options.sources)


if __name__ == "__main__":
    main()
