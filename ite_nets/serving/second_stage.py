"""`auto`'s `SecondStage.predict` as a graph. A number for each row is a (rows, 1) value."""

import numpy as np

from ite_nets.auto.budget import NETWORKS, RELATIVE
from ite_nets.auto.effect import Effect
from ite_nets.auto.learners import Boosted, CrossFitted, Line
from ite_nets.auto.outcome_model import OutcomeModel
from ite_nets.auto.problem import FeatureMap
from ite_nets.auto.regression import Predictor
from ite_nets.auto.second_stage import SecondStage
from ite_nets.auto.sparse import Sparse
from ite_nets.errors import InputError
from ite_nets.serving.graph import Value, join, total
from ite_nets.serving.probabilities import outcomes_from, possible_effects
from ite_nets.serving.propensity import propensities
from ite_nets.serving.trees import raw_scores


def outcomes_and_effects(stage: SecondStage, x: Value, networks: Value) -> tuple[Value, Value]:
    """Both (rows, arms, outputs), like the `networks`' outcomes. `x` holds doubles."""
    levels, contrasts = [], []
    for number, output in enumerate(stage.outputs):
        view = _View(output.frame, x, networks.take(number, axis=2))
        by_arm = [view.effect(effect, arm) for arm, effect in enumerate(output.effects, start=1)]
        contrasts.append(join([view.zeros, *by_arm]).unsqueeze(2))
        levels.append(view.outcomes(output.baseline).unsqueeze(2))
    effects = possible_effects(join(contrasts, 2), stage.classes)
    probabilities = propensities(stage.propensity, x).unsqueeze(2)
    control = (probabilities * (join(levels, 2) - effects)).reduce("Sum", 1)
    return outcomes_from(control, effects, stage.classes), effects


class _View:
    """The rows as one output's models see them. `networks` is (rows, arms)."""

    def __init__(self, frame: FeatureMap, x: Value, networks: Value) -> None:
        self.frame, self.networks, self.control = frame, networks, networks.take([0])
        self.x = join([x, ((self.control - frame.centre) / frame.spread).rounded()])
        self.zeros = self.control.zeros()
        self._bins: dict[int, Value] = {}

    def effect(self, effect: Effect, arm: int) -> Value:
        parts = [(self.networks.take([arm]) - self.control) * effect.weights.get(NETWORKS, 0)]
        for name, model in effect.models.items():
            part = self._predict(model) * effect.weights[name]
            parts.append(part * self._scale() if name.startswith(RELATIVE) else part)
        return total(parts)

    def outcomes(self, baseline: OutcomeModel) -> Value:
        parts = [self.networks * baseline.weights.get(NETWORKS, 0)]
        if baseline.models:
            effects = join([self.zeros, *map(self._predict, baseline.pilots)])
            for name, model in baseline.models.items():
                parts.append((self._predict(model) + effects) * baseline.weights[name])
        return total(parts)

    def _predict(self, model: Predictor) -> Value:
        """A baseline's models were fitted without the last column, and never refer to it."""
        match model:
            case CrossFitted(by_fold, None):
                return total([self._predict(each) for each in by_fold]) / len(by_fold)
            case CrossFitted(_, whole) if whole:
                return self._predict(whole)
            case Boosted(centre, scale, booster):
                return raw_scores(booster, self.x) * scale + centre
            case Line(intercept, None):
                return self.zeros + intercept
            case Line(intercept, slopes) if slopes is not None:
                limit = self.frame.grid.linear_limits[: len(slopes)]
                quantities = self.x.take(range(len(slopes))).clip(-limit, limit)
                return quantities @ slopes[:, None] + intercept
            case Sparse(constant, blocks, tables):
                terms = [self.zeros + constant]
                for block, table in enumerate(tables):
                    term = self._look_up(table, blocks.column[block])
                    if (parent := blocks.parent[block]) >= 0:
                        term *= self._look_up(blocks.factor[block], parent)
                    terms.append(term)
                return total(terms)
        raise InputError(f"auto's {type(model).__name__} model cannot be exported to ONNX.")

    def _look_up(self, table: np.ndarray, column: int) -> Value:
        if column not in self._bins:
            edges = self.frame.grid.edges[column]
            above = self.x.take([column]).op("Greater", edges).astype(np.int32)
            self._bins[column] = above.reduce("Sum", 1)
        return self.x.graph.op("Gather", table, self._bins[column])

    def _scale(self) -> Value:
        """`Noise.scale`: interpolation, as a sum of ramps."""
        levels, scales = self.frame.noise.levels, self.frame.noise.scales
        ramps = (self.networks.reduce("Mean", 1) - levels[:-1]) / np.diff(levels).clip(1e-200)
        return ramps.clip(0, 1) @ np.diff(scales)[:, None] + scales[0]
