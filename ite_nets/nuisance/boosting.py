"""LightGBM on several splits at once, all stopped at their best common round."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from lightgbm import Booster, Dataset

MAX_ROUNDS = 1_000
PATIENCE = 12


def tree_settings(rows: int, *, binary: bool, seed: int) -> dict[str, Any]:
    return {
        "objective": "cross_entropy" if binary else "l2",
        "learning_rate": 0.12,
        "num_leaves": int(np.clip(rows**0.4 / 3, 4, 48)),
        "min_data_in_leaf": int(np.clip(rows**0.5 / 3, 5, 100)),
        "lambda_l2": 3.0,
        # A leaf of rare events would otherwise take one huge Newton step.
        "max_delta_step": 4.0 if binary else 0.0,
        "feature_fraction_bynode": 0.7,
        "min_data_per_group": 20,
        "max_cat_threshold": 64,
        "max_bin": 127,
        "feature_pre_filter": False,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": _threads(rows),
        "seed": seed % 2**31,
        "verbosity": -1,
    }


def boost(splits: "Sequence[Sequence[Dataset]]", settings: dict[str, Any]) -> "list[Booster]":
    """One booster for each pair of training and held-out rows."""
    import lightgbm

    boosters = [lightgbm.Booster(settings, train).add_valid(held, "held") for train, held in splits]
    best, rounds = np.inf, 1
    for done in range(1, MAX_ROUNDS + 1):
        for booster in boosters:
            booster.update()
        loss = sum(booster.eval_valid()[0][2] for booster in boosters)
        if loss < best * (1 - 1e-4):
            best, rounds = loss, done
        elif done - rounds >= PATIENCE:
            break
    return [lightgbm.Booster(model_str=booster.model_to_string(rounds)) for booster in boosters]


def raw_scores(booster: "Booster", inputs: np.ndarray) -> np.ndarray:
    return np.asarray(booster.predict(inputs, raw_score=True, num_threads=_threads(len(inputs))))


def to_bytes(booster: "Booster") -> np.ndarray:
    """Not text, because a saved model's JSON header has a size limit."""
    return np.frombuffer(booster.model_to_string().encode(), np.uint8)


def from_bytes(text: np.ndarray) -> "Booster":
    import lightgbm

    return lightgbm.Booster(model_str=text.tobytes().decode())


def _threads(rows: int) -> int:
    """Threads slow small problems down. 0 is OpenMP's default, which follows OMP_NUM_THREADS."""
    return 0 if rows > 10_000 else 1
