"""`auto`'s second stage and its parts as graphs, each after its namesake in NumPy.

A number for each row is a (rows, 1) value.
"""

from typing import Any

import numpy as np
from onnx import numpy_helper

from ite_nets.auto.budget import NETWORKS
from ite_nets.auto.candidates import LearnedEffect, NetworkEffect
from ite_nets.auto.features import FeatureMap
from ite_nets.auto.finetuned import SourceStage
from ite_nets.auto.learners import Boosted, CrossFitted, Line
from ite_nets.auto.second_stage import Effect, OutcomeModel, SecondStage
from ite_nets.auto.source import Alignment
from ite_nets.auto.sparse import Sparse
from ite_nets.errors import InputError
from ite_nets.nuisance.blend import Blend
from ite_nets.nuisance.crossfit import PropensityModel
from ite_nets.serving.graph import Value, join, total

_FIELDS = ("treeids", "nodeids", "modes", "featureids", "truenodeids", "falsenodeids")


def second_stage(stage: SecondStage, x: Value, networks: Value) -> tuple[Value, Value]:
    """Both (rows, arms, outputs), like the `networks`' outcomes. `x` holds doubles."""
    levels = []
    contrasts = []
    for number, output in enumerate(stage.outputs):
        features = _Features(output.feature_map, x, networks.take(number, axis=2))
        contrasts.append(join([features.zeros, *map(features.effect, output.effects)]).unsqueeze(2))
        levels.append(features.outcomes(output.outcome_model).unsqueeze(2))
    effects = possible_effects(join(contrasts, 2), stage.classes)
    probabilities = propensities(stage.propensity, x).unsqueeze(2)
    control = (probabilities * (join(levels, 2) - effects)).reduce("Sum", 1)
    return outcomes_from(control, effects, stage.classes), effects


def aligned_rows(alignment: Alignment, x: Value) -> Value:
    taken = x.take(alignment.features.clip(0)) * (alignment.features >= 0).astype(float)
    return taken.masked(taken.op("Greater", alignment.limits), 0.0)


def source_stage(
    stage: SourceStage, x: Value, source: Value, outcomes: Value, refit: Value
) -> tuple[Value, Value]:
    """From the kept `source`'s effects, and the refit's `outcomes` and effects."""
    arms = stage.source.alignment.arms
    source = (source.take(arms.clip(0)) - source.take(arms[:1])) * (arms >= 0)[:, None]
    features = _Features(stage.feature_map, x, outcomes.take(0, axis=2))
    shape = len(arms), 1 + max(each.output for each in stage.effects)
    effects = refit
    for each in stage.effects:
        place = np.zeros(shape)
        place[each.arm, each.output] = 1
        terms = [features.predict(term, "source") * factor for factor, term in each.terms]
        change = source * each.multiple + refit * (each.refit_weight - 1)
        effects += (change + total([features.zeros, *terms]).unsqueeze(2)) * place
    effects = possible_effects(effects, stage.classes)
    probabilities = propensities(stage.propensity, x).unsqueeze(2)
    control = (probabilities * (outcomes - effects)).reduce("Sum", 1)
    return outcomes_from(control, effects, stage.classes), effects


class _Features:
    """The rows as one output's models see them. `networks` is (rows, arms)."""

    def __init__(self, feature_map: FeatureMap, x: Value, networks: Value) -> None:
        self.feature_map = feature_map
        self.networks = networks
        self.control = networks.take([0])
        self.x = join([x, ((self.control - feature_map.centre) / feature_map.spread).rounded()])
        self.zeros = self.control.zeros()
        self._bins: dict[int, Value] = {}

    def effect(self, effect: Effect) -> Value:
        models = effect.models.items()
        return total([self.predict(model, name) * effect.weights[name] for name, model in models])

    def outcomes(self, outcome_model: OutcomeModel) -> Value:
        weights = outcome_model.weights
        parts = [self.networks * weights.get(NETWORKS, 0)]
        if outcome_model.models:
            pilots = [self.predict(pilot, "sparse") for pilot in outcome_model.pilots]
            effects = join([self.zeros, *pilots])
            for name, model in outcome_model.models.items():
                parts.append((self.predict(model, name) + effects) * weights[name])
        return total(parts)

    def predict(self, part: object, name: str) -> Value:
        """An outcome model's parts were fitted without the last column, and never refer to it."""
        match part:
            case NetworkEffect(arm):
                return self.networks.take([arm]) - self.control
            case LearnedEffect(model, relative):
                values = self.predict(model, name)
                return values * self._scale() if relative else values
            case CrossFitted(by_fold, None):
                return total([self.predict(each, name) for each in by_fold]) / len(by_fold)
            case CrossFitted(_, whole):
                return self.predict(whole, name)
            case Boosted(centre, scale, booster):
                return raw_scores(booster, self.x) * scale + centre
            case Line(intercept, None):
                return self.zeros + intercept
            case Line(intercept, slopes) if slopes is not None:
                limit = self.feature_map.grid.linear_limits[: len(slopes)]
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
        raise InputError(
            f"auto's candidate {name} cannot be exported to ONNX. Fit without it, or serve this "
            "model with save and ite_nets.load."
        )

    def _look_up(self, table: np.ndarray, column: int) -> Value:
        if column not in self._bins:
            edges = self.feature_map.grid.edges[column]
            above = self.x.take([column]).op("Greater", edges).astype(np.int32)
            self._bins[column] = above.reduce("Sum", 1)
        return self.x.graph.op("Gather", table, self._bins[column])

    def _scale(self) -> Value:
        """`VarianceFunction.scale`: interpolation, as a sum of ramps."""
        levels, scales = self.feature_map.noise.levels, self.feature_map.noise.scales
        ramps = (self.networks.reduce("Mean", 1) - levels[:-1]) / np.diff(levels).clip(1e-200)
        return ramps.clip(0, 1) @ np.diff(scales)[:, None] + scales[0]


def propensities(model: PropensityModel, x: Value) -> Value:
    """(rows, arms)"""
    if not model.models:
        return x.take([0]).zeros() + model.shares
    found = join([_probability(blend, x) for blend in model.models])
    found = join([1 - found, found]) if len(model.models) == 1 else sum_to_one(found, axis=1)
    for arm, column, sign, bound in model.limits:
        beyond = (x.take([int(column)]) * sign).op("Greater", bound).astype(float)
        removed = np.eye(len(model.shares))[int(arm)] * (1 - model.beyond_limit)
        found *= 1 - beyond * removed
    return sum_to_one(found, axis=1) if len(model.limits) else found


def _probability(blend: Blend, x: Value) -> Value:
    """(rows, 1), for a binary blend that ignores the treatment."""
    zeros = x.take([0]).zeros()
    scores = [zeros + blend.intercepts]
    scores += [_ridge(x, blend, *line) for line in blend.lines]
    scores += [raw_scores(trees, join([x, zeros + 1])) * weight for weight, trees in blend.boosters]
    return (total(scores) * blend.scale + blend.centre).op("Sigmoid")


def _ridge(x: Value, blend: Blend, bent: np.ndarray, coefficients: np.ndarray) -> Value:
    """As `ridge.Design` lays the coefficients out: an intercept, slopes, then category levels."""
    levels = blend.levels
    counts = levels[levels > 0]
    knot, centre = blend.bends
    z = x.take(bent)
    bends = [z.op("Abs") - centre, (z - knot).clip(0), (-knot - z).clip(0)]
    quantities = join([x.take([0]).zeros() + 1, x.take(np.flatnonzero(levels == 0)), *bends])
    slopes, by_level = np.split(coefficients, [len(coefficients) - counts.sum()])
    score = quantities @ slopes[:, None]
    if not len(counts):
        return score
    places = (x.take(np.flatnonzero(levels)) + (counts.cumsum() - counts)).astype(np.int64)
    return score + x.graph.op("Gather", by_level, places).reduce("Sum", 1)


def raw_scores(booster: Any, x: Value) -> Value:
    """(rows, 1) from a LightGBM booster, for (rows, features) doubles that are all known."""
    nodes: list[tuple[Any, ...]] = []
    leaves: list[tuple[int, int, float]] = []

    def add(tree: int, node: dict[str, Any], at: int) -> int:
        """Number the subtree's nodes from `at`, and return the next free number."""
        if "leaf_value" in node:
            nodes.append((tree, at, "LEAF", 0, 0, 0, 0.0))
            leaves.append((tree, at, float(node["leaf_value"])))
            return at + 1
        # A split on a set of levels becomes a chain of tests that share their left child.
        mode = "BRANCH_EQ" if node["decision_type"] == "==" else "BRANCH_LEQ"
        values = [float(value) for value in str(node["threshold"]).split("||")]
        right = at + len(values)
        left = add(tree, node["right_child"], right)
        for test, value in enumerate(values, at):
            nodes.append((tree, test, mode, node["split_feature"], left, test + 1, value))
        return add(tree, node["left_child"], left)

    for number, tree in enumerate(booster.dump_model()["tree_info"]):
        add(number, tree["tree_structure"], 0)
    *fields, thresholds = zip(*sorted(nodes), strict=True)
    trees, places, weights = zip(*leaves, strict=True)
    return x.op(
        "TreeEnsembleRegressor",
        domain="ai.onnx.ml",
        n_targets=1,
        **{f"nodes_{name}": values for name, values in zip(_FIELDS, fields, strict=True)},
        nodes_values_as_tensor=numpy_helper.from_array(np.array(thresholds)),
        target_treeids=trees,
        target_nodeids=places,
        target_ids=[0] * len(leaves),
        target_weights_as_tensor=numpy_helper.from_array(np.array(weights)),
    ).astype(float)


def sum_to_one(probabilities: Value, axis: int = 2) -> Value:
    probabilities = probabilities.clip(1e-12)
    return probabilities / probabilities.reduce("Sum", axis)


def possible_effects(effects: Value, classes: int) -> Value:
    if classes > 2:
        effects = effects - effects.reduce("Mean", 2)
    if not classes:
        return effects
    return effects / _probability_moved(effects, classes).reduce("Sum", 2).clip(1)


def outcomes_from(control: Value, effects: Value, classes: int) -> Value:
    """`control` has one arm, and need not be a probability yet."""
    if not classes:
        return control + effects
    if classes == 2:
        control = control.clip(0, 1)
    control = join([control, 1 - control], 2) if classes == 2 else sum_to_one(control)
    least = _probability_moved(effects, classes)
    control = least + (1 - least.reduce("Sum", 2)) * sum_to_one(control - least)
    return ((control.take([0], 2) if classes == 2 else control) + effects).clip(0, 1)


def lifted_to_zero(outcomes: Value) -> Value:
    return outcomes - outcomes.reduce("Min", 1).op("Min", 0)


def _probability_moved(effects: Value, classes: int) -> Value:
    return 0 - (join([effects, 0 - effects], 2) if classes == 2 else effects).reduce("Min", 1)
