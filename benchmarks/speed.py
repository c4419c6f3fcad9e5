"""The stacked engine against a plain loop, on the networks of `model=ace data=ihdp`.

    python benchmarks/speed.py [--device cuda] [--realizations 10] [--plain 2]

The stack trains every network. The plain loop trains `--plain` of each variant's networks for all
their steps, one after another, and its time is scaled to the rest; `--plain 0` trains them all.
"""

import argparse
import time

from plain_loop import train_plainly

import ite_nets
from ite_nets.data import ihdp
from ite_nets.estimators.members import build_members, split_rows
from ite_nets.experiments.benchmark_run import training_sample
from ite_nets.training.devices import resolve_device
from ite_nets.training.stacks import train


def plan(recipe_name, samples, **settings):
    recipe = ite_nets.create("ace", recipe=recipe_name, **settings).resolved_recipe()
    members = []
    for sample in samples:
        variants, fold = recipe.variants(sample.study), split_rows(sample.study, recipe, 0)
        members += build_members(sample.study, variants, fold, recipe.folds, 0)
    return variants, members


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--realizations", type=int, default=10)
    parser.add_argument("--plain", type=int, default=2)
    parser.add_argument("--recipes", nargs="+", default=["paper", "default"])
    options = parser.parse_args()
    device = resolve_device(options.device)
    repeats = ihdp.load(None, range(1, options.realizations + 1), 0).repeats
    samples = [training_sample(repeat) for repeat in repeats]

    variants, members = plan("default", samples[:1], steps=10)
    train_plainly(variants[0], members[0], device)
    train(members, device)

    for recipe in options.recipes:
        variants, members = plan(recipe, samples)
        plain = 0
        for variant in variants:
            own = [member for member in members if member.label == variant.name]
            times = [
                seconds(train_plainly, variant, m, device) for m in own[: options.plain or None]
            ]
            plain += sum(times) / len(times) * len(own)
        stacked = seconds(train, members, device)
        steps = sum(member.stages[0].steps for member in members)
        print(
            f"recipe={recipe} on {device.type}, {len(members)} networks: "
            f"plain {1000 * plain / steps:.3f} ms a step, stacked {1000 * stacked / steps:.3f} ms, "
            f"{plain / stacked:.1f}x"
        )


if __name__ == "__main__":
    main()
