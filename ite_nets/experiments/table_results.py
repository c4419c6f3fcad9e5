"""Average effects and held-out scores of a table, for `metrics.json` and the terminal."""

import math
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from ite_nets.config import Config
from ite_nets.data.schema import Schema
from ite_nets.errors import InputError
from ite_nets.experiments import terminal
from ite_nets.experiments.comparison import summarize_scores
from ite_nets.experiments.models import describe_choice
from ite_nets.inference.effects import average_effect
from ite_nets.inference.evidence import Evidence
from ite_nets.metrics.held_out import factual_rmse, tau_risk

NO_ESTIMATE = dict.fromkeys(("estimate", "se", "low", "high")) | {"population": "none"}


def contrasts(schema: Schema) -> dict[str, tuple[int, int]]:
    """The arm and the output behind each effect, by its name in `metrics.json`."""
    classes = [f": {c}" for c in schema.outcome.labels] if schema.outcome.classes > 2 else [""]
    return {
        f"{label}{suffix}": (arm, output)
        for arm, label in enumerate(schema.arms.labels[1:], start=1)
        for output, suffix in enumerate(classes)
    }


def average_effects(schema: Schema, evidence: Evidence) -> Config:
    effects = {}
    for name, (arm, output) in contrasts(schema).items():
        try:
            effects[name] = asdict(average_effect(evidence, arm=arm, output=output))
        except InputError as error:
            effects[name] = NO_ESTIMATE | {"note": str(error)}
    return effects


def held_out_scores(outcomes: np.ndarray, effects: np.ndarray, evidence: Evidence) -> Config:
    scores = {
        "factual_rmse": factual_rmse(outcomes, evidence),
        "tau_risk": tau_risk(effects, evidence),
    }
    return summarize_scores([scores])


def show(schema: Schema, models: Mapping[str, Config]) -> None:
    effects = next(iter(models.values())).get("average_effect")
    if not effects:
        return
    outcome, control = schema.outcome.name, schema.arms.labels[0]
    terminal.say("", f"Average effect on {outcome!r} against {control!r}, doubly robust")
    rows = [[name, e["population"], *_interval(e)] for name, e in effects.items()]
    terminal.show_table(["arm", "population", "estimate", "95% interval"], rows, labels=2)
    terminal.say(*(f"{name}: {e['note']}" for name, e in effects.items() if e["note"]))
    terminal.say(*(describe_choice(k, m["grid"]) + "." for k, m in models.items() if "grid" in m))
    if not all("out" in results for results in models.values()):
        return
    names = ("factual_rmse", "tau_risk")
    rows = [
        [label, *(f"{m['out'][name]['mean'] or math.nan:.5g}" for name in names)]
        for label, m in models.items()
    ]
    terminal.say("Error on held-out rows (lower is better)")
    terminal.show_table(["model", "outcome RMSE", "tau-risk"], rows)


def _interval(effect: Config) -> list[str]:
    if effect["estimate"] is None:
        return ["-", "-"]
    places = max(0, 1 - math.floor(math.log10(effect["se"] or 1e-3)))
    estimate, low, high = (f"{effect[key]:,.{places}f}" for key in ("estimate", "low", "high"))
    return [estimate, f"{low} to {high}"]
