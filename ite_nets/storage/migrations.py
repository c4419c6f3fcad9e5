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
    """Format 3 split the records into parts that may be shared and parts that may not.

    It also holds the constants that predictions, intervals and overlap flags rest on.
    """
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
    _add_constants(state)
    return state


def _add_constants(value: Any) -> None:
    """In place. Parts are known by their fields, as some lie inside others without a name."""
    if isinstance(value, list):
        for item in value:
            _add_constants(item)
    if not isinstance(value, dict):
        return
    for item in value.values():
        _add_constants(item)
    for fields, constants in _CONSTANTS_OF_FORMAT_2.items():
        if value.keys() >= set(fields):
            value.update(constants)
    if value.get("part") == "output":
        _rename_second_stage(value["state"])


def _rename_second_stage(output: State) -> None:
    """Format 2 told the kind of a candidate by its name, and had no model for the networks."""
    output["feature_map"] = output.pop("frame")
    output["outcome_model"] = output.pop("baseline")
    for arm, part in enumerate(output["effects"], start=1):
        effect = part["state"]
        effect.update(intervals=effect.pop("doubt"), holds_rows=False, descriptions={})
        models = effect["models"]
        for name, weight in effect["weights"].items():
            relative = name.startswith("relative ")
            text = _DESCRIPTIONS_OF_FORMAT_2[name.removeprefix("relative ")]
            scaled = f"{text}, scaled by the outcome's size"
            effect["descriptions"][name] = scaled if relative else text
            if name in models:
                learned = {"model": models[name], "relative": relative}
                models[name] = _part("learned effect", learned)
            elif weight:
                models[name] = _part("network effect", {"arm": arm})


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


_CONSTANTS_OF_FORMAT_2: dict[tuple[str, ...], State] = {
    ("backbone", "head"): {"embedding_width": 4, "largest_input": 10.0},
    ("lines", "boosters"): {"bends": [1.0, 0.8]},
    ("shares", "models"): {"beyond_limit": 1e-3, "min_relative_probability": 0.05},
    ("edges", "values", "unordered"): {"linear_limit": 6.0},
    ("levels", "variances", "scales"): {"floor": 0.2},
    ("constant_variance", "whitening"): {
        "factors": {
            "jackknife": 1.0,
            "disagreement": 1.3,
            "constant": 2.0,
            "leverage": 1.0,
            "overlap": 0.5,
            "novelty": 0.25,
            "unknown_values": 2.0,
            "min_probability": 0.002,
            "level": 0.9,
            "folds": 5,
            "tail_freedom": 5,
        }
    },
}
_DESCRIPTIONS_OF_FORMAT_2 = {
    "networks": "Networks",
    "constant": "One effect for all rows",
    "linear": "A line in every column",
    "sparse": "A few curves, steps and products",
    "source": "The source model's terms, and any new ones",
    "trees": "Boosted trees",
}
_STEPS: list[Callable[[State], State]] = [_from_format_1, _from_format_2]
FORMAT_VERSION = len(_STEPS) + 1
