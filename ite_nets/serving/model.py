"""A whole estimator as an ONNX model, and the check that it gives the estimator's answers."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd

from ite_nets.auto.finetuned import SourceStage
from ite_nets.auto.second_stage import SecondStage
from ite_nets.data.encoding.column_kinds import Column
from ite_nets.data.encoding.parsing import SECONDS_A_DAY
from ite_nets.errors import InputError
from ite_nets.estimator import Estimator
from ite_nets.model import Model
from ite_nets.models.networks.ensemble import Ensemble
from ite_nets.serving.columns import encode
from ite_nets.serving.graph import INTERNAL, OnnxGraph, Value
from ite_nets.serving.networks import network_outcomes
from ite_nets.serving.parts import aligned_rows, lifted_to_zero, second_stage, source_stage

OUTPUTS = ("effects", "outcomes")
FORMS = {"number": "number", "flag": "flag", "date": "date", "category": "text", "codes": "text"}
ROWS = 300
TOLERANCE = 1e-4
"""As a share of the outcomes' range."""
ROUNDING = 1e-6
"""As a share of their size, for an outcome that barely varies."""
MAX_STRAYS = 2
"""Rounding in the networks can move a row across one of auto's thresholds."""


def build_model(model: Estimator) -> onnx.ModelProto:
    graph = OnnxGraph()
    schema = model.schema_
    if not schema.columns.columns:
        raise InputError("This model has no features, so there is nothing for a file to score.")
    names = _input_names(schema.columns.required)
    x, refused = encode(graph, schema.columns, names)
    outcomes, effects = _predict(model, x, len(schema.columns.numeric))
    if model.analysis_.nonnegative:
        outcomes = lifted_to_zero(outcomes)
    arms = len(schema.arms.labels)
    classes = schema.outcome.classes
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


def _predict(model: Model, x: Value, features: int) -> tuple[Value, Value]:
    """The (rows, arms, outputs) outcomes and effects."""
    if not model.narrow(np.ones((1, features))).any():
        x = x.zeros().astype(np.float32)
    outcomes = effects = x
    for part in model.fitted_parts():
        match part:
            case Ensemble(variants):
                outcomes = network_outcomes(variants, x, features)
                effects = outcomes - outcomes.take([0])
            case SecondStage():
                outcomes, effects = second_stage(part, x.astype(float), outcomes)
            case SourceStage(source):
                old = aligned_rows(source.alignment, x.astype(float)).astype(np.float32)
                kept = _predict(source.fit.model, old, len(source.alignment.features))[1]
                outcomes, effects = source_stage(part, x.astype(float), kept, outcomes, effects)
            case _:
                raise InputError(
                    f"Only networks and auto can be exported to ONNX, not {type(part).__name__}. "
                    "Fit one of those, or serve this model with save and ite_nets.load."
                )
    return outcomes, effects


def _input_names(columns: list[str]) -> list[str]:
    """The columns' own names, but for those that ONNX or the graph cannot spare."""
    names: list[str] = []
    for name in columns:
        if not name or name in OUTPUTS or name.startswith(INTERNAL):
            while name in columns or name in names:
                name = f"_{name}"
        names.append(name)
    return names


def check_agreement(model: Estimator, content: bytes) -> None:
    """A trace records one path through a head's code. Only running it shows if that was enough."""
    encoder = model.schema_.columns
    rng = np.random.default_rng(0)
    made_up = {column.name: _made_up(column, rng) for column in encoder.columns}
    x = encoder.transform(pd.DataFrame({name: cells for name, (cells, _) in made_up.items()}))
    outcomes, effects = model.outcomes_and_effects(x)
    outcomes = model.analysis_.possible_outcomes(outcomes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        pairs = zip(session.get_inputs(), made_up.values(), strict=True)
        found = session.run(None, {each.name: values for each, (_, values) in pairs})
    except Exception as error:  # onnxruntime's errors share no narrower class.
        raise InputError(f"onnxruntime cannot run this model's graph: {error}") from error
    allowed = TOLERANCE * np.ptp(outcomes) + ROUNDING * np.abs(outcomes).max()
    for served, expected in zip(found, (effects[:, 1:], outcomes), strict=True):
        agrees = np.zeros(ROWS, bool)
        if served.size == expected.size:
            agrees = (np.abs(served.reshape(expected.shape) - expected) <= allowed).all((1, 2))
        if (strays := np.count_nonzero(~agrees)) > MAX_STRAYS:
            raise InputError(
                f"The ONNX graph differs from the model in {strays} of {ROWS} trial rows, so it "
                "was not written. A head must not draw fresh noise, or turn a tensor's values or "
                "its number of rows into Python numbers."
            )


def _made_up(column: Column, rng: np.random.Generator) -> tuple[pd.Series, np.ndarray]:
    """Cells with some missing values, as `predict` takes them and as the graph does."""
    missing = rng.random(ROWS) < 0.05
    if not column.is_quantity:
        texts = np.where(missing, "", rng.choice([*column.keys, "an unseen level"], ROWS))
        return pd.Series(texts), texts.astype(object)
    if column.kind == "flag":
        flags = np.where(missing, np.nan, rng.integers(2, size=ROWS))
        return pd.Series(flags).astype("boolean"), flags
    values = np.where(missing, np.nan, rng.normal(column.center, column.scale, ROWS))
    if column.kind == "date":
        seconds = np.floor(values * SECONDS_A_DAY)
        return pd.Series(seconds.astype("datetime64[s]")), seconds
    return pd.Series(values), values
