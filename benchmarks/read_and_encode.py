"""Time reading, checking and encoding a mixed table, against pandas.read_csv alone.

python -m benchmarks.read_and_encode --rows 1000000
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from ite_nets.data.tables.export import write_csv
from ite_nets.data.tables.loading import TableSpec, load_table


def mixed_table(rows: int, seed: int) -> pd.DataFrame:
    """50 columns: amounts (some with gaps), counts, categories, flags, dates, arm and outcome."""
    rng = np.random.default_rng(seed)
    columns = {}
    for j in range(22):
        amounts = rng.lognormal(size=rows).round(6)
        columns[f"amount{j}"] = np.where(rng.random(rows) < 0.05 * (j % 2), np.nan, amounts)
    for j in range(10):
        columns[f"count{j}"] = rng.poisson(3 + 10 * j, rows)
    for j, levels in enumerate((2, 3, 4, 5, 6, 8, 12, 20, 200, 5000)):
        columns[f"category{j}"] = rng.choice([f"level {k}" for k in range(levels)], rows)
    for j in range(4):
        columns[f"flag{j}"] = rng.random(rows) < 0.3
    for j in range(2):
        columns[f"date{j}"] = (np.datetime64("2020-01-01") + rng.integers(0, 1500, rows)).astype(
            str
        )
    columns["arm"] = rng.choice(["control", "email"], rows)
    columns["spend"] = rng.gamma(2, 20, rows).round(2)
    return pd.DataFrame(columns)


def best_time(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "mixed.csv"
        starts = range(0, arguments.rows, 100_000)
        write_csv(path, (mixed_table(min(100_000, arguments.rows - s), s) for s in starts))
        spec = TableSpec(str(path), treatment="arm", outcome="spend", features="all")
        plain = best_time(lambda: pd.read_csv(path), arguments.repeats)
        ours = best_time(lambda: load_table(spec), arguments.repeats)
        print(f"{arguments.rows:,} rows of 50 columns, {path.stat().st_size / 1e6:.0f} MB")
    print(f"pandas.read_csv {plain:.2f} s, load_table {ours:.2f} s, ratio {ours / plain:.2f}")


if __name__ == "__main__":
    main()
