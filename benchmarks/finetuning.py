"""Fine-tuning on 300 rows, against training on them alone and against the untouched source.

    python -m benchmarks.finetuning [--seeds 20] [--first 0] [--model ace]

Each seed draws new nonlinear functions of twelve covariates. The source has 20,000 rows. In the
new rows every covariate is shifted by 0.4 SD, and the effect moves by half its SD, partly as a
whole and partly along one covariate. The unrelated source is the next seed's.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

import ite_nets
from ite_nets.data.encoding.schema import prepare
from ite_nets.data.simulated import SMOOTH, additive, standardized

SOURCE_ROWS, NEW_ROWS, TEST_ROWS, COLUMNS = 20_000, 300, 2000, 12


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


def fit_all(name, frames):
    models = [ite_nets.create(name) for _ in frames]
    samples = [prepare(f.drop(columns="effect"), treatment="t", outcome="y") for f in frames]
    models[0].fit_samples(models, samples)
    return models


def finetune(source, frame):
    return source.finetune(frame.drop(columns="effect"), treatment="t", outcome="y")


def root_pehe(model, test):
    return np.sqrt(np.mean((model.predict(test) - test.effect) ** 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--model", default="ace")
    options = parser.parse_args()
    old, new, tests = zip(*(draw(options.first + k) for k in range(options.seeds)), strict=True)
    sources = fit_all(options.model, old)
    models = {
        "300 rows alone": fit_all(options.model, new),
        "untouched source": sources,
        "fine-tuned": map(finetune, sources, new),
        "fine-tuned from an unrelated source": map(finetune, [*sources[1:], sources[0]], new),
    }
    errors = pd.DataFrame({name: list(map(root_pehe, own, tests)) for name, own in models.items()})
    table = errors.agg(["mean", "sem"]).T
    print(table.assign(ratio=table["mean"] / table["mean"].iloc[0]).round(3))
    wins = (errors["fine-tuned"] < errors["untouched source"]).sum()
    print(f"Fine-tuning beats the untouched source on {wins} of {len(errors)} seeds.")


if __name__ == "__main__":
    main()
