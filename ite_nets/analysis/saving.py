"""Which parts of a fitted model go into the file that may be shared, and which stay private."""

from pathlib import Path
from typing import Any

from ite_nets.analysis.analysis import Analysis
from ite_nets.data.encoding.schema import Schema
from ite_nets.errors import InputError
from ite_nets.model import from_state, to_state
from ite_nets.storage.files import State, private_path, read_model, write_model
from ite_nets.storage.parts import pack, unpack

SHARED_PARTS = (
    "propensity_model",
    "support",
    "drift_reference",
    "concerns",
    "averages",
    "evidence",
)
PRIVATE_PARTS = (
    *("notes", "nuisances", "held_out", "row_bounds", "unsupported_rows", "ids", "origin"),
    *("fingerprints", "interactions", "sketch", "index_hashes", "report_notes"),
)


def save(analysis: Analysis, path: Path, *, records: bool) -> None:
    model = analysis.model
    public = to_state(model)
    public["schema"] = analysis.public_schema.to_state()
    public["analysis"] = {"nonnegative": analysis.nonnegative}
    private: State = {}
    if model.holds_rows():
        private["learned"] = public.pop("learned")
    if analysis.public_schema != analysis.schema:
        private["full_schema"] = analysis.schema.to_state()
    if records:
        public["analysis"] |= _packed(analysis, SHARED_PARTS)
        if analysis.interval_model is not analysis.model:
            place = private if analysis.interval_model.holds_rows() else public
            place["interval_model"] = to_state(analysis.interval_model)
        if analysis.has("nuisances"):
            private["records"] = _packed(analysis, PRIVATE_PARTS)
    write_model(path, public, private)


def _packed(analysis: Analysis, names: tuple[str, ...]) -> State:
    """A part that cannot be had, from these rows or from an older file, is left out."""
    parts = {}
    for name in names:
        try:
            value = getattr(analysis, name)
        except InputError:
            continue
        parts[name] = pack(value)
    return parts


def load(path: Path, *, trust: bool) -> tuple[Any, Analysis]:
    state = read_model(path)
    if "schema" not in state:
        raise InputError(f"{path} holds a TriggerTree. Open it with ite_nets.TriggerTree.load.")
    if "learned" not in state:
        raise InputError(
            f"This {state['estimator']} model predicts from its training rows, so it needs both "
            f"files: put {private_path(path).name} beside {path}, where you can read it."
        )
    model = from_state(state, trust=trust)
    saved = unpack(state["analysis"] | state.get("records", {}), trust=trust)
    other = state.get("interval_model")
    saved["interval_model"] = from_state(other, trust=trust) if other else model
    if not state.get("has_all_labels"):
        saved["public_schema"] = Schema.from_state(state["schema"])
    schema = Schema.from_state(state.get("full_schema") or state["schema"])
    return model, Analysis(model, schema, saved=saved)
