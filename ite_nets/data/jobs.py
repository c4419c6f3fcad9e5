"""Jobs: LaLonde's experiment with survey controls, in the ten splits of Shalit et al. (2017)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ite_nets.data.downloads import Download, check_realizations, opened
from ite_nets.data.study import Benchmark, Part, Repeat, Truth

SPLITS = 10
FEATURES = 17
TRAIN = Download("https://www.fredjo.com/files/jobs_DW_bin.new.10.train.npz", None)
TEST = Download(
    "https://www.fredjo.com/files/jobs_DW_bin.new.10.test.npz",
    "11c198167ef322af50e48eb9d48857d6a76d8dea5eadfb2d60d4a82a6357e39f",
)


def load(root: str | None, realizations: Sequence[int], seed: int) -> Benchmark:
    """The splits are published, so `seed` has no effect."""
    check_realizations(realizations, SPLITS, "jobs")
    train = _read(TRAIN, root, rows=2570, randomized=578)
    test = _read(TEST, root, rows=642, randomized=144)
    repeats = [Repeat(number, train[number - 1], test[number - 1]) for number in realizations]
    return Benchmark("Jobs, the published 80/20 splits", repeats)


def _read(source: Download, root: str | None, rows: int, randomized: int) -> list[Part]:
    with opened(source, root, "jobs") as path, np.load(path) as file:
        x, treatment, outcome, experiment = (file[key] for key in ("x", "t", "yf", "e"))
        flags = np.stack([treatment, outcome, experiment])
        if x.shape != (rows, FEATURES, SPLITS) or flags.shape != (3, rows, SPLITS):
            raise ValueError(f"it should hold {SPLITS} splits of {rows} x {FEATURES}")
        if not np.isin(flags, (0, 1)).all() or (experiment.sum(axis=0) != randomized).any():
            raise ValueError(f"t, yf and e should be binary, with {randomized} randomised rows")
    names = [f"x{number}" for number in range(1, FEATURES + 1)]
    return [
        Part(
            pd.DataFrame(x[..., split], columns=names),
            treatment[:, split].astype(np.int64),
            outcome[:, split],
            Truth(randomized=experiment[:, split] == 1),
        )
        for split in range(SPLITS)
    ]
