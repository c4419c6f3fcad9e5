"""Bringing the state of an older model file up to today's format, one format at a time.

A step holds its own literal values, so that later changes to the code cannot alter an old model.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

State = dict[str, Any]


def migrate(state: State, version: int) -> State:
    for step in _STEPS[version - 1 :]:
        state = step(state)
    return state


def _from_format_1(state: State) -> State:
    """Format 2 added the interval model, and more records."""
    if records := state.get("records"):
        state["records"] = {"sketch": {}, "effects": None, "untouched": None} | records
    return {"reference": None} | state


def _from_format_2(state: State) -> State:
    """Format 3 split the records into parts that may be shared and parts that may not."""
    if "schema" not in state:  # A TriggerTree.
        return state
    state["has_all_labels"] = True
    state["schema"]["estimand"] = "arms"
    state["analysis"] = {"nonnegative": False}
    if reference := state.pop("reference"):
        state["interval_model"] = reference
    if old := state.pop("records"):
        cross_fit = old["cross_fit"]
        quotes_a_cell = re.compile(r"Column .*: read |Skipped the closing row")
        state["analysis"]["propensity_model"] = _part("propensity", cross_fit["propensity_model"])
        state["records"] = {
            "notes": old["notes"],
            "report_notes": [note for note in old["notes"] if not quotes_a_cell.match(note)],
            "index_hashes": old["row_labels"],
            "sketch": old["sketch"],
            "fingerprints": _part("fingerprints", old["seen"]),
            "nuisances": _part("nuisances", cross_fit["evidence"]),
        }
        if held_out := _held_out(old):
            state["records"]["held_out"] = _part("held out", held_out)
    return state


def _held_out(records: State) -> State | None:
    """Format 2 had three records of it, any of which could be absent."""
    both, effects, honest = records["held_out"], records["effects"], records["untouched"]
    if both is None and effects is None:
        return None
    outcomes = np.full_like(effects, np.nan) if both is None else both[0]
    return {
        "fold": honest["fold"] if honest else np.where(np.isnan(outcomes[:, 0, 0]), -1, 0),
        "outcomes": outcomes,
        "effects": both[1] if effects is None else effects,
        "honest_effects": honest["effects"] if honest else None,
    }


def _part(name: str, state: State) -> State:
    return {"part": name, "state": state}


_STEPS: list[Callable[[State], State]] = [_from_format_1, _from_format_2]
FORMAT_VERSION = len(_STEPS) + 1
