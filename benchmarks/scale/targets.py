"""The speed targets, each against its peer or its limit."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

import ite_nets
from benchmarks.scale.common import (
    command,
    gigabytes,
    in_new_process,
    root_pehe,
    table,
    timed,
    warmed_up,
)


def start_up(options, folder):
    for word in ("--help", "modle=ace", "model=aec", "model.bugdet=fast", "recipe.stpes=1"):
        print(f"{word}: {command('train.py', word, code=2 * (word != '--help'))[0]:.2f} s")


def paper(options, folder):
    from benchmarks.plain_loop import train_plainly
    from benchmarks.speed import plan
    from ite_nets.data import ihdp
    from ite_nets.experiments.benchmark_run import training_sample
    from ite_nets.training.devices import resolve_device

    words = "model=ace", "recipe=paper", "data=ihdp", f"device={options.device}", f"out={folder}"
    whole = command("train.py", *words)[0]
    samples = [training_sample(repeat) for repeat in ihdp.load(None, [1, 2], 0).repeats]
    (variant,), members = plan("paper", samples)
    device = resolve_device(options.device)
    plain = 5 * timed(lambda: [train_plainly(variant, member, device) for member in members])[0]
    print(f"Whole command {whole:.1f} s; plain loop, two fits scaled to ten, {plain:.1f} s")
    print(f"{plain / whole:.1f}x")


def acic(options, folder):
    from ite_nets.data.acic import load

    warmed_up(options)
    models = {
        "bcf": ite_nets.create("bcf", draws=300),
        **{
            b: ite_nets.create("auto", budget=b, device=options.device) for b in ("default", "fast")
        },
    }
    lines = []
    for repeat in load(options.root, range(1, options.repeats + 1), 0).repeats:
        part, test = repeat.train, repeat.test
        for name, model in models.items():
            started = time.perf_counter()
            model.fit(part.features, treatment=part.treatment, outcome=part.outcome)
            error = np.sqrt(np.mean((model.predict(test.features) - test.truth.effect) ** 2))
            lines.append({"model": name, "seconds": time.perf_counter() - started, "error": error})
    print(pd.DataFrame(lines).groupby("model").agg(["mean", "sem"]).round(3))


def peers(options, folder):
    from econml.dml import CausalForestDML
    from econml.metalearners import XLearner
    from lightgbm import LGBMClassifier, LGBMRegressor

    warmed_up(options)
    columns = options.columns or 50
    x, t, y, _ = table((options.rows or [200_000])[0], columns)
    regressor, classifier = LGBMRegressor(verbosity=-1), LGBMClassifier(verbosity=-1)
    forest = CausalForestDML(
        model_y=regressor, model_t=classifier, discrete_treatment=True, random_state=0
    )

    def ours(budget):
        model = ite_nets.create("auto", budget=budget, device=options.device)
        return model.fit(x, treatment=t, outcome=y).predict

    fits = {
        "auto, fast": lambda: ours("fast"),
        "X-learner": lambda: (
            XLearner(models=regressor, propensity_model=classifier).fit(y, t, X=x).effect
        ),
        "auto": lambda: ours("default"),
        "CausalForestDML": lambda: forest.fit(y, t, X=x).effect,
    }
    for name, fit in fits.items():
        if not options.models or name in options.models:
            seconds, predict = timed(fit)
            print(
                f"{name}: {seconds:.1f} s, root PEHE {root_pehe(predict, columns):.3f}", flush=True
            )


def _grow(rows, options):
    warmed_up(options)
    columns = options.columns or 50
    x, t, y, _ = table(rows, columns, dtype=options.dtype)
    model = ite_nets.create("auto", device=options.device)
    seconds = timed(lambda: model.fit(x, treatment=t, outcome=y))[0]
    error = root_pehe(model.predict, columns)
    return f"{rows:,} x {columns}: {seconds:.0f} s, {gigabytes():.1f} GB, root PEHE {error:.3f}"


def growth(options, folder):
    for rows in options.rows or [1_000_000, 10_000_000]:
        print(in_new_process(_grow, rows, options), flush=True)


def ihdp(options, folder):
    words = "model=ace", "data=ihdp", "data.realizations=1-1000", f"device={options.device}"
    seconds = command("train.py", *words, f"out={folder}")[0]
    print(f"{seconds:.0f} s", Path(folder, "comparison.md").read_text(), sep="\n")


def gpu(options, folder):
    from benchmarks import speed

    speed.main(["--device", options.device, "--recipes", "paper", "--realizations", "100"])
    ihdp(options, folder)
    growth(options, folder)
