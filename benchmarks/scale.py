"""Time and peak memory of training on a table and of scoring it, through the command line.

    python benchmarks/scale.py [--rows 1000 100000 1000000] [--model ace]

The table has 20 numeric features. Memory is the largest resident size of any one process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

ROOT = Path(__file__).parents[1]
COLUMNS = 20


def write_tables(rows, folder):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, COLUMNS)).round(3)
    t = 1 * (rng.random(rows) < expit(x[:, 0] / 2))
    effect = np.sin(x[:, 1]) + (x[:, 2] > 0.5)
    y = x[:, 0] + x[:, 3] * x[:, 4] + t * effect + rng.normal(size=rows)
    features = pd.DataFrame(x).add_prefix("x")
    features.to_parquet(folder / "new.parquet", row_group_size=100_000)
    features.assign(t=t, y=y).to_parquet(folder / "train.parquet")
    np.save(folder / "effect.npy", effect)


def measure(script, *words):
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, ROOT / script, *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{script} failed")
    return f"{time.perf_counter() - started:.0f} s, {usage.ru_maxrss / 2**20:.2f} GB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    parser.add_argument("--model", default="ace")
    options = parser.parse_args()
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_tables(rows, folder)
            roles = "data.treatment=t", "data.outcome=y", "data.features=all"
            source, run = f"data.path={folder}/train.parquet", f"{folder}/run"
            train = measure("train.py", f"model={options.model}", source, *roles, f"out={run}")
            new = f"data.path={folder}/new.parquet"
            score = measure("evaluate.py", f"run={run}", new, f"out={folder}/scored")
            effects = pd.read_csv(f"{run}/effects.csv").effect
            error = np.sqrt(np.mean((effects - np.load(folder / "effect.npy")) ** 2))
            print(f"{rows:,} rows: train {train}; score {score}; out-of-fold root PEHE {error:.3f}")


if __name__ == "__main__":
    main()
