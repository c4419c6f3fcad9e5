"""`estimators.crossfit.PropensityModel.predict` as a graph."""

import numpy as np

from ite_nets.nuisance.blend import Blend
from ite_nets.nuisance.crossfit import PropensityModel
from ite_nets.nuisance.positivity import LEFT_OVER
from ite_nets.serving.graph import Value, join, total
from ite_nets.serving.probabilities import sum_to_one
from ite_nets.serving.trees import raw_scores


def propensities(model: PropensityModel, x: Value) -> Value:
    """(rows, arms)"""
    if not model.models:
        return x.take([0]).zeros() + model.shares
    probabilities = join([_chance(blend, x) for blend in model.models])
    probabilities = (
        join([1 - probabilities, probabilities])
        if len(model.models) == 1
        else sum_to_one(probabilities, axis=1)
    )
    for arm, column, sign, bound in model.limits:
        beyond = (x.take([int(column)]) * sign).op("Greater", bound).astype(float)
        probabilities = probabilities * (
            1 - beyond * (np.eye(len(model.shares))[int(arm)] * (1 - LEFT_OVER))
        )
    return sum_to_one(probabilities, axis=1) if len(model.limits) else probabilities


def _chance(blend: Blend, x: Value) -> Value:
    """(rows, 1), for a binary blend that ignores the treatment."""
    zeros = x.take([0]).zeros()
    scores = [zeros + blend.intercepts]
    scores += [_ridge(x, blend.levels, *line) for line in blend.lines]
    scores += [raw_scores(trees, join([x, zeros + 1])) * weight for weight, trees in blend.boosters]
    return (total(scores) * blend.scale + blend.centre).op("Sigmoid")


def _ridge(x: Value, levels: np.ndarray, bent: np.ndarray, coefficients: np.ndarray) -> Value:
    """As `ridge.Design` lays the coefficients out: an intercept, slopes, then category levels."""
    z, counts = x.take(bent), levels[levels > 0]
    bends = [z.op("Abs") - 0.8, (z - 1).clip(0), (-1 - z).clip(0)]
    quantities = join([x.take([0]).zeros() + 1, x.take(np.flatnonzero(levels == 0)), *bends])
    slopes, by_level = np.split(coefficients, [len(coefficients) - counts.sum()])
    score = quantities @ slopes[:, None]
    if not len(counts):
        return score
    places = (x.take(np.flatnonzero(levels)) + (counts.cumsum() - counts)).astype(np.int64)
    return score + x.graph.op("Gather", by_level, places).reduce("Sum", 1)
