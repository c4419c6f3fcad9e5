"""A source model's effect, updated by new rows: multiple * source(x) + a line in x.

It is a Bayesian linear regression on the R-loss, averaged over hypotheses. If nothing has drifted,
the prior is as narrow as the source's own evidence, and the result is close to a fit to both sets
of rows. The other hypotheses let the level, the multiple and the slopes move, or ignore the source.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from ite_nets.auto.binning import BinnedRows
from ite_nets.auto.learners import Line, weighted_moments
from ite_nets.inference.residual import ResidualProblem

NO_DRIFT = 0.6
UNRELATED = 0.03
OTHER_UNIT = 0.05
"""Prior probabilities."""
LEVEL_DRIFTS = (0.0, 10.0, 30.0, 1000.0)
SLOPE_DRIFTS = (0.0, 0.0, 1.0, 10.0, 300.0)
"""Prior variances, in those of the new rows' estimate of a constant effect."""
MULTIPLE_DRIFTS = (0.0, 0.1, 2.0)
LINEAR_SHARE = 0.5
"""The most of the source's squared error that slopes are expected to mend."""


@dataclass(frozen=True)
class Precision:
    """How well the source knows one effect, in its own unit."""

    constant_variance: float
    """That of its estimate of a constant effect. NaN if the source was saved without it."""
    squared_error: float
    """Expected for a row."""


@dataclass(frozen=True)
class Update:
    multiple: float
    line: Line
    no_drift: float
    related: float
    """Posterior probabilities."""
    share: float
    """The source's share of all the information, if nothing has drifted."""
    keeps_differences: bool
    """Whether at least half of the source's differences between rows remain."""
    constant_variance: float

    def predict(self, rows: BinnedRows, source: np.ndarray) -> np.ndarray:
        return self.multiple * source + self.line.predict(rows)


def fit_update(
    rows: BinnedRows,
    problem: ResidualProblem,
    source: np.ndarray,
    precision: Precision,
    unit: float,
) -> Update:
    """`source` holds its (rows,) effects. `unit` is the factor by which its outcomes seem off."""
    level = problem.information @ source / (problem.information.sum() + 1e-300)
    centred = source - level if np.ptp(source) else np.zeros(len(source))
    slope = problem.score(0.0) @ centred / (problem.information @ centred**2 + 1e-300)
    problem = problem.calibrated(problem.constant() + slope * centred, problem.inflation.mean())
    total = problem.information.sum() + 1e-300
    spread = problem.information @ centred**2 / total

    # In the axes of the columns' covariance, the constant and the slopes are all independent.
    centre, gram = weighted_moments(rows, problem.information + 1e-300)
    sizes, axes = np.linalg.eigh(gram)
    information = total * np.r_[1, sizes.clip(0)]

    def scores(terms: np.ndarray) -> np.ndarray:
        scale = np.abs(terms).max() or 1
        slopes = scale * rows.weighted_sums(terms / scale) - centre * terms.sum()
        return np.r_[terms.sum(), slopes @ axes]

    of_outcome = scores(problem.score(0.0))
    of_source = scores(problem.information * source)
    of_differences = scores(problem.information * centred)
    hypotheses = _hypotheses(precision, unit, total, spread, len(sizes))
    prior, units, mean, multiple_variance, level_variance, slope_variance, steady = hypotheses.T
    variances = np.column_stack([level_variance, np.outer(slope_variance, np.ones(len(sizes)))])
    widening = 1 + variances * information
    posterior = variances / widening

    # The line is integrated out. A step in the multiple scales only the differences between rows,
    # so that the level moves no further than its own prior allows.
    left = of_outcome - mean[:, None] * of_source
    evidence = ((posterior * left**2).sum(1) - np.log(widening).sum(1)) / 2
    evidence += mean * (problem.score(0.0) @ source)
    evidence -= mean**2 * (problem.information @ source**2) / 2
    curvature = (total * spread - posterior @ of_differences**2).clip(0)
    surprise = problem.score(0.0) @ centred - mean * total * spread
    surprise -= (posterior * left) @ of_differences
    step = multiple_variance / (1 + multiple_variance * curvature) * surprise
    evidence += (step * surprise - np.log1p(multiple_variance * curvature)) / 2
    probability = prior * np.exp(evidence - evidence.max())
    probability /= probability.sum()

    multiples = mean + step
    coefficients = probability @ (posterior * (left - step[:, None] * of_differences))
    slopes = axes @ coefficients[1:]
    known = precision.constant_variance
    return Update(
        multiple=float(probability @ multiples),
        line=Line(float(coefficients[0] - centre @ slopes - probability @ step * level), slopes),
        no_drift=float(probability @ steady),
        related=float(probability @ (mean > 0)),
        share=0.5 if np.isnan(known) else float(probability @ (1 / (1 + total * units**2 * known))),
        keeps_differences=bool(probability @ (multiples > units / 2) > 0.5),
        constant_variance=float(probability @ posterior[:, 0]),
    )


def _hypotheses(
    precision: Precision, unit: float, total: float, spread: float, columns: int
) -> np.ndarray:
    """A line for each: its prior, the unit, the multiple's mean, the prior variances of the
    multiple, the level and each slope, and whether nothing has drifted."""
    lines = []
    drifts = list(product(MULTIPLE_DRIFTS, LEVEL_DRIFTS, SLOPE_DRIFTS))[2:]
    for factor, odds in ((1.0, 1 - OTHER_UNIT), (unit, OTHER_UNIT)):
        known = np.nan_to_num(factor**2 * precision.constant_variance, nan=1 / total)
        each_slope = np.fmin(known, LINEAR_SHARE * factor**2 * precision.squared_error / columns)
        size = min(known / (spread + 1e-300), 0.1 * factor**2)
        lines.append((odds * NO_DRIFT, factor, factor, size, known, each_slope, 1))
        prior = odds * (1 - NO_DRIFT - UNRELATED) / len(drifts)
        for multiple, level, slope in drifts:
            moved = size + multiple * factor**2, known + level / total, each_slope + slope / total
            lines.append((prior, factor, factor, *moved, 0))
    prior = UNRELATED / len(SLOPE_DRIFTS)
    lines += [(prior, 1, 0, 0, LEVEL_DRIFTS[-1] / total, v / total, 0) for v in SLOPE_DRIFTS]
    return np.array(lines)
