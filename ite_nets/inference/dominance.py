"""Whether a few rows or clusters decide an average effect."""

from dataclasses import dataclass

import numpy as np

from ite_nets.errors import InputError
from ite_nets.inference.estimates import SMALLEST_CELL
from ite_nets.inference.evidence import Evidence
from ite_nets.inference.trial import robust_effect
from ite_nets.inference.units import Units

HEAVIEST_UNITS = 5
DOMINANT_SHARE = 0.5


@dataclass(frozen=True)
class Dominance:
    units: int
    """The most influential rows, or clusters."""
    variance_share: float
    estimate_without: float
    dominated: bool


def dominance(evidence: Evidence, arm: int, output: int) -> Dominance:
    kept = evidence.answerable(arm)
    scores, weights = robust_effect(evidence, kept, arm, output), evidence.weights[kept]
    units = Units(evidence.clusters, kept)
    squares = units.sums(weights * (scores - np.average(scores, weights=weights))) ** 2
    if len(squares) < 2 * SMALLEST_CELL:
        raise InputError("With so few rows or clusters, each one matters.")
    heaviest = np.zeros(len(squares), dtype=bool)
    heaviest[np.argpartition(squares, -HEAVIEST_UNITS)[-HEAVIEST_UNITS:]] = True
    share = float(squares[heaviest].sum() / max(squares.sum(), 1e-300))
    rest = kept.copy()
    rest[kept] = ~units.spread(heaviest)
    scores = robust_effect(evidence, rest, arm, output)
    without = float(np.average(scores, weights=evidence.weights[rest]))
    # Among few units the largest five carry much of the variance even when all is well.
    expected = 2 * np.log(len(squares)) * HEAVIEST_UNITS / len(squares)
    return Dominance(HEAVIEST_UNITS, share, without, bool(share > max(DOMINANT_SHARE, expected)))
