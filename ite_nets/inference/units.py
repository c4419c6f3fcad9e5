"""The units that are independent of each other: clusters, or else single rows."""

import numpy as np
import pandas as pd


class Units:
    def __init__(
        self,
        clusters: np.ndarray | None,
        rows: np.ndarray | slice = slice(None),
        counts: np.ndarray | None = None,
    ) -> None:
        """Those of the chosen `rows`, which all other arguments and results follow.

        Outside clusters, a row may stand for `counts` people, each of whom is a unit.
        """
        self._people = 1.0 if counts is None or clusters is not None else counts[rows]
        self._numbers = None if clusters is None else pd.factorize(clusters[rows], sort=True)[0]
        self.name = "rows" if clusters is None else "clusters"

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(units,) from (rows,)."""
        return values if self._numbers is None else np.bincount(self._numbers, values)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """(rows,) from (units,)."""
        return values if self._numbers is None else values[self._numbers]

    def count(self, rows: np.ndarray) -> int:
        """How many have a row in the mask."""
        return int(np.count_nonzero(self.sums(rows)))

    def influence(self, values: np.ndarray, share: np.ndarray) -> np.ndarray:
        """(units,) parts in the error of `share @ values`, corrected for their own leverage."""
        parts = self.sums(share * (values - share @ values))
        parts /= np.sqrt(np.maximum(self._people - self.sums(share), 1e-12))
        return parts

    def effective_number(self, weights: np.ndarray) -> float:
        """Kish's effective size, in units."""
        sums = self.sums(weights)
        return float(sums.sum() ** 2 / (sums**2 / self._people).sum()) if sums.any() else 0.0


def effective_size(weights: np.ndarray) -> float:
    """Kish's: how many equally weighted units would be as informative."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0
