"""The check that an exported graph gives its model's answers.

A trace records one path through a head's code, so only running it shows whether that was enough.
"""

import numpy as np
import onnxruntime
import pandas as pd

from ite_nets.data.encoding.column_kinds import Column
from ite_nets.data.encoding.parsing import SECONDS_A_DAY
from ite_nets.errors import InputError
from ite_nets.estimator import Estimator

ROWS = 300
TOLERANCE = 1e-4
"""As a share of the outcomes' range."""
ROUNDING = 1e-6
"""As a share of their size, for an outcome that barely varies."""
MAX_STRAYS = 2
"""Rounding in the networks can move a row across one of auto's thresholds."""


def check_agreement(model: Estimator, content: bytes) -> None:
    encoder, rng = model.schema_.columns, np.random.default_rng(0)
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
    """Cells with some gaps, as `predict` takes them and as the graph does."""
    gaps = rng.random(ROWS) < 0.05
    if not column.is_quantity:
        texts = np.where(gaps, "", rng.choice([*column.keys, "an unseen level"], ROWS))
        return pd.Series(texts), texts.astype(object)
    if column.kind == "flag":
        flags = np.where(gaps, np.nan, rng.integers(2, size=ROWS))
        return pd.Series(flags).astype("boolean"), flags
    values = np.where(gaps, np.nan, rng.normal(column.center, column.scale, ROWS))
    if column.kind == "date":
        seconds = np.floor(values * SECONDS_A_DAY)
        return pd.Series(seconds.astype("datetime64[s]")), seconds
    return pd.Series(values), values
