"""Twins: first-year deaths of same-sex US twins under 2 kg (Louizos et al. 2017).

The treatment is being the heavier twin. A simulated assignment hides one twin of each pair.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from ite_nets.data.downloads import Download, check_realizations, opened
from ite_nets.data.study import Benchmark, reveal
from ite_nets.errors import InputError

REALIZATIONS = 1000
SOURCE = Download(
    "https://raw.githubusercontent.com/Quantco/metalearners/"
    "35c33a4697f0b87cc25646831d04bfddfe880568/data/twins.zip",
    "b08cb2a9befb3017a0078e0481099b1af20780a91319e3761a95c258fc892c77",
)
GESTATION = "gestat10"
NOT_FEATURES = ["infant_id", "wt", "treatment", "outcome"]


def load(
    root: str | None, realizations: Sequence[int], seed: int, gestation_bias: float | None = None
) -> Benchmark:
    """`gestation_bias` is mu_g of the ACE paper's second case of selection bias."""
    check_realizations(realizations, REALIZATIONS, "twins")
    if not isinstance(gestation_bias, int | float | None):
        raise InputError(f"data.gestation_bias must be a number or null, not {gestation_bias!r}.")
    features, outcomes = _complete_pairs(root)
    effect = outcomes[:, 1] - outcomes[:, 0]
    repeats = []
    for number in realizations:
        rng = np.random.default_rng([seed, number])
        is_test = rng.permutation(len(features)) < len(features) // 10
        treatment = _assign(features, gestation_bias, rng)
        repeats.append(reveal(number, features, treatment, outcomes, effect, is_test))
    bias = "" if gestation_bias is None else f", gestation bias {gestation_bias:g}"
    return Benchmark(
        f"Twins, {len(features):,} complete pairs, 90/10 splits from seed {seed}{bias}", repeats
    )


def _complete_pairs(root: str | None) -> tuple[pd.DataFrame, np.ndarray]:
    """The lighter twin's features, in the file's numeric codes, and (pairs, 2) outcomes."""
    with opened(SOURCE, root, "twins") as path:
        table = pd.read_csv(path).astype(float)
        if len(table) % 2 or (table["treatment"] != np.arange(len(table)) % 2).any():
            raise ValueError("it should hold two rows a pair, the lighter twin first")
        table = table[table.notna().all(axis=1).to_numpy().reshape(-1, 2).all(axis=1).repeat(2)]
        if GESTATION not in table or table.empty:
            raise ValueError(f"it should hold complete pairs with a column {GESTATION}")
        features = table.iloc[::2].drop(columns=NOT_FEATURES).reset_index(drop=True)
        return features, table["outcome"].to_numpy().reshape(-1, 2)


def _assign(
    features: pd.DataFrame, gestation_bias: float | None, rng: np.random.Generator
) -> np.ndarray:
    # Standardised, because raw codes such as a year of 89 would send every pair to one arm.
    x = ((features - features.mean()) / features.std()).fillna(0)
    slopes = pd.Series(rng.uniform(-0.1, 0.1, x.shape[1]), x.columns)
    noise, probability = rng.normal(0, 0.1, len(x)), rng.random(len(x))
    if gestation_bias is not None:
        x[GESTATION] = features[GESTATION] / 10 + 0.1
        slopes[GESTATION] = rng.normal(gestation_bias, 0.1)
    return (probability < expit((x @ slopes).to_numpy() + noise)).astype(np.int64)
