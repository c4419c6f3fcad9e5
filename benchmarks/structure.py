"""What a learned adjustment set does to a linear T-learner's error on random causal models.

python -m benchmarks.structure [--models 200] [--seed 2] [--method boss] [--only NAME ...]
                               [--variables 10 20 30]
"""

import argparse
import time
from collections import Counter
from dataclasses import replace

import numpy as np

from ite_nets.data import scm
from ite_nets.discovery import find_adjustment_set

SUITES = {
    "mediators": {"mediators": [1, 2]},
    "clean": {"mediators": 0},  # Everything that the treatment affects is taken out, below.
    "colliders": {"mediators": 0},
}
AFFECTED = ("mediator", "collider", "descendant")


def error(repeat, columns):
    """The root mean squared error, on test rows, of least squares in each arm."""
    train, test = repeat.train, repeat.test
    seen, new = (np.c_[np.ones(len(p.outcome)), p.features[columns]] for p in (train, test))
    control, treated = (
        np.linalg.lstsq(seen[rows], train.outcome[rows], rcond=None)[0]
        for rows in (train.treatment == 0, train.treatment == 1)
    )
    return np.sqrt(np.mean((new @ (treated - control) - test.truth.effect) ** 2))


def table(part):
    return part.features.assign(t=part.treatment, y=part.outcome)


def score(suite, number, seed, method, variables):
    (repeat,) = scm.load(None, [number], seed, variables=variables, **SUITES[suite]).repeats
    known = find_adjustment_set(table(repeat.train), graph=repeat.graph)
    columns = [c for c, role in known.roles.items() if suite != "clean" or role not in AFFECTED]
    if not columns:
        return None
    train = replace(repeat.train, features=repeat.train.features[columns])
    learned = find_adjustment_set(table(train), method=method, resamples=0)
    return [error(repeat, c) for c in (columns, learned.columns, known.columns)], learned.status


def accuracy(suite, models, seed, method, variables):
    results, number, start = [], 0, time.process_time()
    while len(results) < models:
        number += 1
        if result := score(suite, number, seed, method, variables):
            results.append(result)
    errors = np.array([errors for errors, _ in results])
    means, spreads = errors.mean(axis=0), errors.std(axis=0, ddof=1) / np.sqrt(models)
    ratio = means[1] / means[0]
    ratio_se = (errors[:, 1] - ratio * errors[:, 0]).std(ddof=1) / np.sqrt(models) / means[0]
    print(f"{suite}: {models} models, {time.process_time() - start:.0f} s")
    for name, mean, se in zip(("all columns", "learned", "known"), means, spreads, strict=True):
        print(f"  {name:12} {mean:.4f} ± {se:.4f}")
    print(f"  learned / all {ratio:.2f} ± {ratio_se:.2f}")
    statuses = np.array([status for _, status in results])
    for status, count in Counter(statuses.tolist()).most_common():
        everything, learned, _ = errors[statuses == status].mean(axis=0)
        print(f"  {status}: {count} models, all columns {everything:.3f}, learned {learned:.3f}")


def timing(seed, method):
    """12,500 rows leave 10,000 to train on."""
    for density in (0.1, 0.3, 0.5):
        settings = {"rows": 12_500, "variables": 30, "edge_probability": density, "mediators": 1}
        seconds = []
        for repeat in scm.load(realizations=[1, 2, 3], seed=seed, **settings).repeats:
            start = time.process_time()
            find_adjustment_set(table(repeat.train), method=method)
            seconds.append(f"{time.process_time() - start:.1f}")
        print(f"30 variables, edge probability {density}: {', '.join(seconds)} s of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--method", default="boss")
    parser.add_argument("--variables", nargs="+", type=int, default=[10, 20, 30])
    parser.add_argument("--only", nargs="+", choices=[*SUITES, "timing"])
    arguments = parser.parse_args()
    for name in arguments.only or [*SUITES, "timing"]:
        if name == "timing":
            timing(arguments.seed, arguments.method)
        else:
            accuracy(name, arguments.models, arguments.seed, arguments.method, arguments.variables)
