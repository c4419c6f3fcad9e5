"""The simulated table, and the clocks."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy.special import expit

import ite_nets

ROOT = Path(__file__).parents[2]
TEST_ROWS = 10_000


def table(rows, columns, seed=0, dtype=np.float32):
    """Features, treatment, outcome and effect: a bend, a step and a product, under confounding."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, columns), dtype)
    t = 1 * (rng.random(rows) < expit(0.6 * x[:, 0] - 0.4 * np.abs(x[:, 1])))
    effect = np.logaddexp(0, x[:, 1] + x[:, 5]) + (x[:, 2] > 0.5) + 0.5 * x[:, 6] * np.tanh(x[:, 0])
    level = np.sin(x[:, 0] + x[:, 7]) + x[:, 3] * x[:, 4] + x[:, 8:18].sum(1) / 3
    return x, t, level + t * effect + rng.normal(size=rows), effect


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def root_pehe(predict, columns):
    x, _, _, effect = table(TEST_ROWS, columns, seed=1)
    return np.sqrt(np.mean((predict(x) - effect) ** 2))


def command(script, *words, code=0):
    """Seconds, and the peak resident GB of the largest process."""
    started = time.perf_counter()
    errors = subprocess.DEVNULL if code else None
    arguments = [sys.executable, ROOT / script, *words]
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=errors)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != code:
        sys.exit(f"{script} {' '.join(words)} failed")
    return time.perf_counter() - started, gigabytes(usage)


def warmed_up(options):
    """Imports are not what is being timed."""
    x, t, y, _ = table(200, 20)
    ite_nets.create("auto", steps=5, device=options.device).fit(x, treatment=t, outcome=y)


def gigabytes(usage=None):
    """The peak resident memory of a finished process, or of this one."""
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * 1024 / 1e9


def in_new_process(work, *arguments):
    """So that its peak memory is its own."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["ite_nets.auto.estimator", "econml.grf", "lightgbm"])
    with ProcessPoolExecutor(1, context, warnings.simplefilter, ["ignore"]) as fresh:
        return fresh.submit(work, *arguments).result()
