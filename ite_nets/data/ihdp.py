"""IHDP: real covariates (Hill 2011) with the outcomes that Shalit et al. (2017) simulated."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ite_nets.data.study import Benchmark, Part, Repeat, Truth, reveal
from ite_nets.errors import InputError

REALIZATIONS = 1000
TEST_ROWS = 75
THINNED_ROWS = 400
CONTINUOUS_COLUMNS = 6


def load(
    root: str | None, realizations: Sequence[int], seed: int, selection_bias: float | None = None
) -> Benchmark:
    """The published files in `root`, or else the same outcomes under a split drawn from `seed`."""
    if root is None:
        _check_range(realizations, REALIZATIONS)
        repeats = [_split(number, seed) for number in realizations]
        description = f"IHDP, built in, a 90/10 split from seed {seed} (not the published split)"
    else:
        train, test = (_read_published(Path(root).expanduser(), part) for part in ("train", "test"))
        _check_range(realizations, min(train["t"].shape[1], test["t"].shape[1]))
        repeats = [Repeat(i, _published(train, i), _published(test, i)) for i in realizations]
        description = "IHDP, the published files and split"
    if selection_bias is not None:
        repeats = [_thin_controls(repeat, selection_bias, seed) for repeat in repeats]
        description += f", controls thinned with q = {selection_bias}"
    return Benchmark(description, repeats)


@cache
def covariates() -> tuple[pd.DataFrame, np.ndarray]:
    """The 747 x 25 features, and the treatment."""
    with files("ite_nets.data").joinpath("files/ihdp.csv").open() as file:
        table = pd.read_csv(file).astype(float)
    treatment = table.pop("treat").to_numpy(dtype=np.int64)
    continuous = table.iloc[:, :CONTINUOUS_COLUMNS]
    table[continuous.columns] = (continuous - continuous.mean()) / continuous.std()
    table["first"] += 1
    return table, treatment


def simulate(number: int) -> tuple[np.ndarray, np.ndarray]:
    """The means and the noisy outcomes of one realisation, each (747, 2) by arm."""
    features, treatment = covariates()
    x = features.to_numpy()
    rows, columns = x.shape
    uniforms = _r_uniforms(5 * number + (565 if number <= 500 else 7565), 1 + columns + 4 * rows)
    intercept = -1 + 0.25 * np.floor(9 * uniforms[0])
    interval = np.searchsorted([0.6, 0.7, 0.8, 0.9], uniforms[1 : 1 + columns], side="right")
    slopes = np.array([0, 0.2, 0.3, 0.4, 0.1])[interval]
    control = np.exp(intercept + (x + 0.5) @ slopes)
    treated = intercept + x @ slopes
    treated += 4 - (treated - control)[treatment == 1].mean()
    coarse, fine = uniforms[1 + columns :].reshape(-1, 2).T
    noise = ndtri((np.floor(2**27 * coarse) + fine) / 2**27).reshape(2, rows).T
    means = np.column_stack([control, treated])
    return means, means + noise


def _r_uniforms(seed: int, count: int) -> np.ndarray:
    """What R's `set.seed(seed); runif(count)` gives."""
    scrambled = []
    for _ in range(51 + 624):
        seed = (69069 * seed + 1) % 2**32
        scrambled.append(seed)
    twister = np.random.MT19937()
    key = np.array(scrambled[51:], dtype=np.uint32)
    twister.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": 624}}
    return twister.random_raw(count) * 2.0**-32


def _split(number: int, seed: int) -> Repeat:
    features, treatment = covariates()
    means, outcomes = simulate(number)
    order = np.random.default_rng([seed, number]).permutation(len(treatment))
    is_test = np.isin(np.arange(len(order)), order[:TEST_ROWS])
    return reveal(number, features, treatment, outcomes, means[:, 1] - means[:, 0], is_test)


def _thin_controls(repeat: Repeat, bias: float, seed: int) -> Repeat:
    """Only training rows are removed, so that every level of bias is scored on the same rows."""
    from sklearn.linear_model import LogisticRegression

    if not isinstance(bias, int | float) or not 0 <= bias <= 1:
        raise InputError(f"data.selection_bias must be a probability, not {bias!r}.")
    train, rng = repeat.train, np.random.default_rng([seed, repeat.number])
    model = LogisticRegression(max_iter=1000).fit(train.features, train.treatment)
    order = model.decision_function(train.features).argsort()
    controls = list(order[train.treatment[order] == 0])
    kept = np.ones(len(order), dtype=bool)
    for _ in range(len(order) - THINNED_ROWS):
        kept[controls.pop(-1 if rng.random() < bias else rng.integers(len(controls)))] = False
    assert train.truth.effect is not None
    features, truth = train.features[kept].reset_index(drop=True), Truth(train.truth.effect[kept])
    return replace(repeat, train=Part(features, train.treatment[kept], train.outcome[kept], truth))


def _check_range(realizations: Sequence[int], available: int) -> None:
    if not all(1 <= number <= available for number in realizations):
        raise InputError(f"data.realizations must lie within 1-{available} for this IHDP data.")


def _read_published(root: Path, part: str) -> dict[str, np.ndarray]:
    paths = [root / f"ihdp_npci_1-{count}.{part}.npz" for count in (1000, 100)]
    path = next((path for path in paths if path.is_file()), None)
    if path is None:
        raise InputError(
            f"{paths[1]} is missing. Download https://www.fredjo.com/files/{paths[1].name} into "
            "that folder, or leave out data.root to use the built-in data."
        )
    try:
        with np.load(path) as file:
            arrays = {key: file[key] for key in ("x", "t", "yf", "mu0", "mu1")}
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not an IHDP file: {error}") from error
    rows, count = len(arrays["x"]), arrays["x"].shape[-1]
    others = {array.shape for key, array in arrays.items() if key != "x"}
    if arrays["x"].shape != (rows, 25, count) or others != {(rows, count)}:
        raise InputError(f"{path} is not an IHDP file: x must be rows x 25 x realisations.")
    return arrays


def _published(arrays: dict[str, np.ndarray], number: int) -> Part:
    x, treatment, outcome, control, treated = (a[..., number - 1] for a in arrays.values())
    features = pd.DataFrame(x, columns=covariates()[0].columns)
    return Part(features, treatment.astype(np.int64), outcome, Truth(effect=treated - control))
