"""A table's average effects, held-out scores, test and policy, for files and the terminal."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ite_nets.analysis.analysis import Analysis
from ite_nets.analysis.comparison import ScoreComparison
from ite_nets.analysis.findings import contrast_tests
from ite_nets.analysis.policy import Policy
from ite_nets.analysis.terms import AMOUNTS, PolicyTerms
from ite_nets.config import Config, parse_value
from ite_nets.data.encoding.schema import Schema
from ite_nets.data.memmap import BLOCK_ROWS, blocks
from ite_nets.data.tables.export import write_csv
from ite_nets.data.tables.selection import split_list
from ite_nets.errors import InputError, attempt
from ite_nets.estimands import Contrast
from ite_nets.estimator import Estimator
from ite_nets.experiments import terminal
from ite_nets.experiments.comparison import describe_choice, summarize_scores
from ite_nets.experiments.settings import PolicyConfig
from ite_nets.inference.heterogeneity import clearest
from ite_nets.inference.nuisances import Nuisances
from ite_nets.metrics.surrogates import factual_rmse, tau_risk
from ite_nets.report import concerns as verdicts
from ite_nets.report import wording
from ite_nets.report.findings import Concern, Summary, differs
from ite_nets.report.headline import effect_claim

MAX_LINES_AT_ONCE = 500_000
NO_ESTIMATE = dict.fromkeys(("estimate", "se", "low", "high")) | {"population": "none"}


def conclusions(summary: Summary, concerns: Sequence[Concern]) -> Config:
    """The average effects and the verdict, as `metrics.json` holds them."""
    averages = {}
    for each in summary.contrasts:
        effect = asdict(each.average) if each.average else NO_ESTIMATE
        note = {} if each.average else {"note": each.omitted["average"]}
        averages[each.name] = effect | note | {"clear": each.clear}
    treated = verdicts.effects_on_the_treated(summary)
    return {
        "average_effect": averages,
        "effect_on_treated": {c.name: asdict(c.among_treated) for c in treated if c.among_treated},
        "claim": effect_claim(summary, concerns),
        "randomised": summary.randomised,
        "verdict": verdicts.verdict_of(concerns),
        "concerns": [asdict(concern) for concern in concerns],
    }


def policy_terms(policy: PolicyConfig) -> Config:
    """The keywords of `Estimator.policy`, or none."""
    return {key: _parsed(key, text) for key, text in policy.to_dict().items()}


def _parsed(key: str, text: str) -> Any:
    """A number, or `[label:number,...]` with the labels as typed."""
    if ":" not in text:
        return parse_value(text)
    items = split_list(f"[{text[1:-1]}]" if text.startswith("{") else text)
    if not all(":" in item for item in items):
        raise InputError(f"policy.{key} must be a number or like [a:0.5,b:2], not {text!r}.")
    pairs = (item.rsplit(":", 1) for item in items)
    return {label.strip().strip("'\""): parse_value(amount) for label, amount in pairs}


def decide(model: Estimator, terms: Config, X: Any = None) -> tuple[Policy | None, Config]:
    """The policy, if one is asked for and possible, and the entries for `metrics.json`."""
    notes: dict[str, str] = {}
    results = {}
    policy = None
    with attempt(notes, "heterogeneity"):
        results["heterogeneity"] = _heterogeneity_entry(model)
    if terms:
        with attempt(notes, "policy"):
            policy = model.policy(**terms, X=X)
            results["policy"] = _policy_entry(policy)
    for part, note in notes.items():
        results[part] = {"p_value" if part == "heterogeneity" else "targeting": None, "note": note}
    return policy, results


def decide_for(
    model: Estimator, terms: Config, amounts: pd.DataFrame
) -> tuple[Policy | None, Config]:
    """`decide` for a saved model. It holds no columns, so the new rows' mean `amounts` stand in."""
    given = PolicyTerms(**terms)
    given.utility(model.schema_, amounts, model.analysis_.people)

    def mean(amount: Any) -> Any:
        if isinstance(amount, Mapping):
            return {label: mean(each) for label, each in amount.items()}
        return float(amounts[amount].astype(float).mean()) if isinstance(amount, str) else amount

    policy, results = decide(model, terms | {k: mean(terms[k]) for k in AMOUNTS if k in terms})
    return policy and replace(policy, terms=given), results


def write_send_list(folder: Path, lines: pd.DataFrame | None) -> None:
    """Without `lines`, an earlier command's list is removed, so that nobody sends by it."""
    path = folder / "send_list.csv"
    if lines is None:
        path.unlink(missing_ok=True)
    else:
        write_csv(path, (lines.iloc[block] for block in blocks(len(lines))))


def _heterogeneity_entry(model: Estimator) -> Config:
    tests = contrast_tests(model.analysis_)
    overall = clearest(list(tests.values()))
    by_arm = {name: test.p_value for name, test in tests.items()}
    summary = wording.heterogeneity_lines(overall, model.schema_.outcome.classes > 0)
    if len(tests) > 1 and differs(overall):
        summary.insert(1, f"That is clearest for {min(by_arm, key=lambda name: by_arm[name])!r}.")
    return asdict(overall) | {"by_arm": by_arm, "summary": summary}


def _policy_entry(policy: Policy) -> Config:
    summary = wording.decision_lines(policy.decision)
    if policy.targeting and policy.rule and len(policy.rule.lines) > 1:
        agreement = wording.percent(policy.rule.agreement)
        summary += [f"A short rule that agrees on {agreement} of the rows:"]
        summary += [f"  {line}" for line in str(policy.rule).splitlines()]
    return {"summary": summary, "value": asdict(policy.value), **asdict(policy.decision)}


def comparisons(
    analysis: Analysis, column: str, compare: Callable[[Contrast], ScoreComparison]
) -> Config:
    """Another model's scores in `column` against each contrast, as `metrics.json` holds them."""
    by_arm = {}
    notes: dict[str, str] = {}
    for name, contrast in analysis.estimand.contrasts.items():
        with attempt(notes, name):
            by_arm[name] = asdict(compare(contrast))
    summary = [line for each in by_arm.values() for line in each.pop("summary")]
    summary += [f"{column!r} was not compared. {note}" for note in dict.fromkeys(notes.values())]
    return {"column": column, "summary": summary, "by_arm": by_arm}


def rows_at_once(analysis: Analysis, models: int) -> int:
    """With many arms, each row has many lines in `effects.csv`."""
    lines = models * len(analysis.estimand.contrasts)
    return int(np.clip(MAX_LINES_AT_ONCE // lines, 1, BLOCK_ROWS))


def side_by_side(
    lines: Mapping[str, pd.DataFrame], analysis: Analysis, *, name_models: bool, has_policy: bool
) -> pd.DataFrame:
    """Several models' `effects`, with each row's lines together."""
    joined = pd.concat(lines.values(), ignore_index=True)
    if has_policy:  # A model for which none was possible recommends nothing.
        joined["recommended_arm"] = joined.get("recommended_arm", "")
    if not name_models:
        return joined
    joined.insert(1, "model", pd.Index(list(lines)).repeat(len(joined) // len(lines)))
    order = np.arange(len(joined)).reshape(len(lines), -1, len(analysis.estimand.contrasts))
    return joined.take(order.swapaxes(0, 1).ravel())


def held_out_scores(outcomes: np.ndarray, effects: np.ndarray, nuisances: Nuisances) -> Config:
    scores = {
        "factual_rmse": factual_rmse(outcomes, nuisances),
        "tau_risk": tau_risk(effects, nuisances),
    }
    return summarize_scores([scores])


def show(schema: Schema, models: Mapping[str, Config]) -> None:
    first = next(iter(models.values()))
    if choice := first.get("adjustment"):
        terminal.say(choice["summary"], *(f"  {k}: {why}" for k, why in choice["reasons"].items()))
    if first.get("average_effect"):
        _show_averages(schema, models)
        _show_verdicts(models)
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
        terminal.say(*_source_lines(results.get("source_comparison", {})))
        if test := results.get("heterogeneity"):
            untested = f"Differences in the effect were not tested. {test.get('note')}"
            result, *rest = test.get("summary") or [untested]
            terminal.say(prefix + result, *rest)
        if calibration := results.get("calibration"):
            terminal.say(*(prefix + line for line in calibration["summary"]))
        if policy := results.get("policy"):
            verdict, *rest = policy.get("summary") or [f"No policy is possible. {policy['note']}"]
            terminal.say(prefix + verdict, *rest)
        if comparison := results.get("comparison"):
            result, *rest = comparison["summary"]
            terminal.say(prefix + result, *rest)


def _source_lines(comparisons: Mapping[str, Config]) -> list[str]:
    lines = []
    for name, each in comparisons.items():
        verdict = "neither is clearly better"
        if abs(each["change"]) > 2 * each["se"]:
            verdict = f"the {'result' if each['change'] < 0 else 'source'} is better"
        lines.append(
            f"For {name!r} on {each['rows']:,} held-out rows, the R-loss is {each['source']:.5g} "
            f"for the source and {each['finetuned']:.5g} after fine-tuning (a change of "
            f"{each['change']:+.2g}, standard error {each['se']:.2g}): {verdict}. The source has "
            f"{each['source_weight']:.0%} of the weight."
        )
    return lines


def _show_averages(schema: Schema, models: Mapping[str, Config]) -> None:
    """Models that share their nuisances share their lines."""
    control = schema.arms.labels[0]
    terminal.say(
        "", f"Average effect on {schema.outcome.name!r} against {control!r}, doubly robust"
    )
    rows = []
    for suffix, results in _distinct(models, "average_effect", "effect_on_treated").items():
        for name, effect in results["average_effect"].items():
            rows.append([name + suffix, effect["population"], *_interval(effect)])
            if treated := results["effect_on_treated"].get(name):
                rows.append([name + suffix, treated["population"], *_interval(treated)])
    terminal.show_table(["arm", "population", "estimate", "95% interval"], rows, labels=2)


def _show_verdicts(models: Mapping[str, Config]) -> None:
    for suffix, results in _distinct(models, "claim", "concerns").items():
        if (count := len(results["average_effect"])) > 1:
            terminal.say(f"Allowing for the {count} comparisons{suffix}: {results['claim']}")
        if results["effect_on_treated"]:
            terminal.say("Overlap holds better for the treated, so their effect is given too.")
        verdict = verdicts.verdict_sentence(results["verdict"], randomised=results["randomised"])
        lines = verdicts.concern_lines([Concern(**each) for each in results["concerns"]])
        terminal.say(f"{verdicts.QUESTION}{suffix} {verdict}", *(f"  {line}" for line in lines))
    terminal.say("")


def _distinct(models: Mapping[str, Config], *keys: str) -> dict[str, Config]:
    """Each model's results under a suffix that names it, or one for all if they agree in `keys`."""
    first = next(iter(models.values()))
    if all(results[key] == first[key] for results in models.values() for key in keys):
        return {"": first}
    return {f" ({label})": results for label, results in models.items()}


def _interval(effect: Config) -> list[str]:
    if effect["estimate"] is None:
        return ["-", "-"]
    places = max(0, 1 - math.floor(math.log10(effect["se"] or 1e-3)))
    estimate, low, high = (f"{effect[key]:,.{places}f}" for key in ("estimate", "low", "high"))
    return [estimate, f"{low} to {high}"]
