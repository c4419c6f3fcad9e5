"""Average effects and held-out scores of a table, for `metrics.json` and the terminal."""

import math
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from ite_nets.config import Config
from ite_nets.data.encoding.schema import Schema
from ite_nets.errors import InputError
from ite_nets.estimators.decisions.findings import contrasts
from ite_nets.experiments import terminal
from ite_nets.experiments.comparison import summarize_scores
from ite_nets.experiments.models import describe_choice
from ite_nets.inference.effects import average_effect
from ite_nets.inference.evidence import Evidence
from ite_nets.metrics.held_out import factual_rmse, tau_risk
from ite_nets.report.findings import SIGNIFICANCE
from ite_nets.report.wording import p_value

NO_ESTIMATE = dict.fromkeys(("estimate", "se", "low", "high")) | {"population": "none"}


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
    first = next(iter(models.values()))
    if choice := first.get("adjustment"):
        terminal.say(choice["summary"], *(f"  {k}: {why}" for k, why in choice["reasons"].items()))
    if first.get("average_effect"):
        _show_averages(schema, models)
    terminal.say(*(describe_choice(k, m["grid"]) + "." for k, m in models.items() if "grid" in m))
    if all("out" in results for results in models.values()):
        names = ("factual_rmse", "tau_risk")
        rows = [
            [label, *(f"{m['out'][name]['mean'] or math.nan:.5g}" for name in names)]
            for label, m in models.items()
        ]
        terminal.say("Error on held-out rows (lower is better)")
        terminal.show_table(["model", "outcome RMSE", "tau-risk"], rows)
    for label, results in models.items():
        prefix = f"{label}: " if len(models) > 1 else ""
        if test := results.get("heterogeneity"):
            terminal.say(prefix + _heterogeneity(test))
        if policy := results.get("policy"):
            verdict, *rest = policy.get("summary") or [f"No policy is possible. {policy['note']}"]
            terminal.say(prefix + verdict, *rest)


def _show_averages(schema: Schema, models: Mapping[str, Config]) -> None:
    """Models that share their nuisances share their lines."""
    outcome, control = schema.outcome.name, schema.arms.labels[0]
    terminal.say("", f"Average effect on {outcome!r} against {control!r}, doubly robust")
    by_model = {label: results["average_effect"] for label, results in models.items()}
    first = next(iter(by_model.values()))
    alike = all(effects == first for effects in by_model.values())
    lines = [
        (name if alike else f"{name} ({label})", effect)
        for label, effects in ({"": first} if alike else by_model).items()
        for name, effect in effects.items()
    ]
    rows = [[name, effect["population"], *_interval(effect)] for name, effect in lines]
    terminal.show_table(["arm", "population", "estimate", "95% interval"], rows, labels=2)
    terminal.say(*(f"{name}: {effect['note']}" for name, effect in lines if effect["note"]))


def _heterogeneity(test: Config) -> str:
    if test["p_value"] is None:
        return f"Differences in the effect were not tested. {test['note']}"
    if test["p_value"] < SIGNIFICANCE:
        return f"The effect differs between rows ({p_value(test['p_value'])})."
    return f"No differences in the effect were found ({p_value(test['p_value'])}): do not target."


def _interval(effect: Config) -> list[str]:
    if effect["estimate"] is None:
        return ["-", "-"]
    places = max(0, 1 - math.floor(math.log10(effect["se"] or 1e-3)))
    estimate, low, high = (f"{effect[key]:,.{places}f}" for key in ("estimate", "low", "high"))
    return [estimate, f"{low} to {high}"]
