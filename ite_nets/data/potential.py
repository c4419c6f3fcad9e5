"""Repeats of benchmarks in which both of each row's outcomes are known."""

import numpy as np
import pandas as pd

from ite_nets.data.study import Part, Repeat, Truth


def reveal(
    number: int,
    features: pd.DataFrame,
    treatment: np.ndarray,
    outcomes: np.ndarray,
    effect: np.ndarray,
    is_test: np.ndarray,
) -> Repeat:
    """Keep only the treatment's own column of the (rows, 2) `outcomes`, and split the rows."""

    def part(rows: np.ndarray) -> Part:
        return Part(
            features[rows].reset_index(drop=True),
            treatment[rows],
            outcomes[rows, treatment[rows]],
            Truth(effect=effect[rows]),
        )

    return Repeat(number, part(~is_test), part(is_test))
