"""A whole estimator as an ONNX model: its inputs, outputs and metadata."""

import json

import numpy as np
import onnx

from ite_nets.auto.estimator import AutoEstimator
from ite_nets.errors import InputError
from ite_nets.estimator import Estimator
from ite_nets.models.adjusted import Adjusted
from ite_nets.models.networks.estimator import NeuralEstimator
from ite_nets.models.tuned import Tuned
from ite_nets.serving.columns import encode
from ite_nets.serving.graph import INTERNAL, OnnxGraph, Value
from ite_nets.serving.networks import network_outcomes
from ite_nets.serving.probabilities import lifted_to_zero
from ite_nets.serving.second_stage import outcomes_and_effects

OUTPUTS = ("effects", "outcomes")
FORMS = {"number": "number", "flag": "flag", "date": "date", "category": "text", "codes": "text"}


def build_model(model: Estimator) -> onnx.ModelProto:
    graph, schema = OnnxGraph(), model.schema_
    if not schema.columns.columns:
        raise InputError("This model has no features, so there is nothing for a file to score.")
    names = _input_names(schema.columns.required)
    x, refused = encode(graph, schema.columns, names)
    outcomes, effects = _predict(model, x, len(schema.columns.numeric))
    if model.analysis_.nonnegative:
        outcomes = lifted_to_zero(outcomes)
    arms, classes = len(schema.arms.labels), schema.outcome.classes
    for name, value, first in zip(OUTPUTS, (effects, outcomes), (1, 0), strict=True):
        value = value.take(range(first, arms)).masked(refused.unsqueeze(2), np.nan)
        if classes > 2:
            graph.output(name, value, [arms - first, classes])
        else:
            graph.output(name, value.take(0, axis=2), [arms - first])
    columns = zip(names, schema.columns.columns, strict=True)
    metadata = {
        "inputs": {name: {"column": c.name, "form": FORMS[c.kind]} for name, c in columns},
        "arms": schema.arms.labels,
        "outcome": schema.outcome.name,
        "classes": schema.outcome.labels,
    }
    return graph.to_model({name: json.dumps(value) for name, value in metadata.items()})


def _predict(model: Estimator, x: Value, features: int) -> tuple[Value, Value]:
    """The (rows, arms, outputs) outcomes and effects."""
    if isinstance(model, Adjusted) and not model.adjustment_.columns:
        x = x.zeros().astype(np.float32)
    if isinstance(model, Tuned | Adjusted):
        return _predict(model.chosen_, x, features)
    if not isinstance(model, NeuralEstimator):
        raise InputError(
            f"Only networks and auto can be exported to ONNX, not {type(model).__name__}. "
            "Fit one of those, or serve this model with save and ite_nets.load."
        )
    networks = network_outcomes(model.candidates_, x, features)
    if isinstance(model, AutoEstimator) and model.second_stage_ is not None:
        return outcomes_and_effects(model.second_stage_, x.astype(float), networks)
    return networks, networks - networks.take([0])


def _input_names(columns: list[str]) -> list[str]:
    """The columns' own names, but for those that ONNX or the graph cannot spare."""
    names: list[str] = []
    for name in columns:
        if not name or name in OUTPUTS or name.startswith(INTERNAL):
            while name in columns or name in names:
                name = f"_{name}"
        names.append(name)
    return names
