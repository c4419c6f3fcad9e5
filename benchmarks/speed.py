"""The stacked engine against a plain loop, on the networks of `model=ace data=ihdp`.

    python -m benchmarks.speed [--realizations 10] [--plain 2]

The stack trains every network. The plain loop trains `--plain` of each variant's networks for all
their steps, one after another, and its time is scaled to the rest; `--plain 0` trains them all.
The limit is the time of a step's matrix products alone, at the rate of one large product.
The plain loop and the limit are in float32, also where the recipe has the stack use TF32 on a GPU.
"""

import argparse
import time
from dataclasses import replace

import torch
from torch.utils.flop_counter import FlopCounterMode

import ite_nets
from benchmarks.plain_loop import train_plainly
from ite_nets.data import ihdp
from ite_nets.experiments.benchmark_run import training_sample
from ite_nets.models.networks.members import build_members, split_rows
from ite_nets.training.devices import fastest_products, resolve_device
from ite_nets.training.session import Session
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


def product_rate(device):
    """Float32 operations a second."""
    size = 8192 if device.type == "cuda" else 1024
    square = torch.randn(1, size, size, device=device)
    with fastest_products(size**3 if device.type == "cpu" else 0):
        # Reading a value waits for the device.
        best = min(seconds(lambda: square.bmm(square)[0, 0, 0].item()) for _ in range(10))
    return 2 * size**3 / best


def product_operations(member):
    """In all of a member's steps, counted over one round of steps with and without pairs."""
    schedule = member.stages[0]
    brief = replace(schedule, steps=schedule.pair_interval, keep_best=False)
    copy = replace(member, stages=(brief,))
    with FlopCounterMode(display=False) as counter:
        train([copy], torch.device("cpu"))
    return counter.get_total_flops() * schedule.steps / brief.steps


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--realizations", type=int, default=10)
    parser.add_argument("--plain", type=int, default=2)
    parser.add_argument("--recipes", nargs="+", default=["paper", "default"])
    parser.add_argument("--steps", type=int, help="instead of the recipe's, for a quick look")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--no-graphs", action="store_true")
    options = parser.parse_args(arguments)
    settings = {"steps": options.steps} if options.steps else {}
    session = Session(devices=options.devices, cuda_graphs=not options.no_graphs)
    device = resolve_device(options.device)
    repeats = ihdp.load(None, range(1, options.realizations + 1), 0).repeats
    samples = [training_sample(repeat) for repeat in repeats]

    variants, members = plan("default", samples[:1], steps=10)
    train_plainly(variants[0], members[0], device)
    train(members, device, replace(session, devices=1))
    rate = product_rate(device) * options.devices

    for recipe in options.recipes:
        variants, members = plan(recipe, samples, **settings)
        plain = limit = 0
        for variant in variants:
            own = [member for member in members if member.label == variant.name]
            times = [
                seconds(train_plainly, variant, m, device) for m in own[: options.plain or None]
            ]
            plain += sum(times) / len(times) * len(own)
            limit += product_operations(own[0]) * len(own) / rate
        stacked = seconds(train, members, device, session)
        steps = sum(member.stages[0].steps for member in members)
        print(
            f"recipe={recipe} on {device.type}, {len(members)} networks: "
            f"plain {1000 * plain / steps:.3f} ms a step, stacked {1000 * stacked / steps:.3f} ms, "
            f"{plain / stacked:.1f}x; limit {1000 * limit / steps:.4f} ms, "
            f"{stacked / limit:.1f}x from it"
        )


if __name__ == "__main__":
    main()
