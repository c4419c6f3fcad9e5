"""A run's `policy.*` settings, and each model's test and policy as `metrics.json` holds them."""

from dataclasses import asdict
from typing import Any

from ite_nets.analysis.findings import contrast_tests
from ite_nets.analysis.policy import Policy, read_utility
from ite_nets.config import Config, parse_value
from ite_nets.data.encoding.schema import Schema
from ite_nets.data.tables.selection import split_list
from ite_nets.errors import InputError, attempt
from ite_nets.estimator import Estimator
from ite_nets.inference.heterogeneity import clearest
from ite_nets.report import wording
from ite_nets.report.findings import differs


def terms_of(config: Config, schema: Schema, rows: int) -> Config | None:
    """The keywords of `Estimator.policy`, checked against the arms and the outcome."""
    if not config.get("policy"):
        return None
    terms = {key: _parsed(key, text) for key, text in config["policy"].items()}
    read_utility(schema, rows, **terms)
    return terms


def decide(model: Estimator, terms: Config | None, X: Any = None) -> tuple[Policy | None, Config]:
    """The policy, if one is asked for and possible, and the entries for `metrics.json`."""
    notes: dict[str, str] = {}
    policy, results = None, dict[str, Any]()
    with attempt(notes, "heterogeneity"):
        tests = contrast_tests(model.analysis_)
        overall = clearest(list(tests.values()))
        summary = wording.heterogeneity_lines(overall, model.schema_.outcome.classes > 0)
        if len(tests) > 1 and differs(overall):
            summary.insert(
                1, f"That is clearest for {min(tests, key=lambda k: tests[k].p_value)!r}."
            )
        by_arm = {name: test.p_value for name, test in tests.items()}
        results["heterogeneity"] = asdict(overall) | {"by_arm": by_arm, "summary": summary}
    if terms:
        with attempt(notes, "policy"):
            policy = model.policy(**terms, X=X)
            results["policy"] = record(policy)
    for part, note in notes.items():
        results[part] = {"p_value" if part == "heterogeneity" else "targeting": None, "note": note}
    return policy, results


def record(policy: Policy) -> Config:
    summary = wording.decision_lines(policy.decision)
    if policy.targeting and policy.rule and len(policy.rule.lines) > 1:
        agreement = wording.percent(policy.rule.agreement)
        summary += [f"A short rule that agrees on {agreement} of the rows:"]
        summary += [f"  {line}" for line in str(policy.rule).splitlines()]
    return {"summary": summary, "value": asdict(policy.value), **asdict(policy.decision)}


def keep_rule(results: Config, earlier: Config) -> None:
    """A saved model cannot word its rule again, so an unchanged policy keeps the run's."""
    now, then = results.get("policy") or {}, earlier.get("policy") or {}
    terms = ("better", "unit_value", "cost", "budget", "targeting")
    if now.get("targeting") and all(now[key] == then.get(key) for key in terms):
        now |= {key: then[key] for key in ("rule", "summary")}


def _parsed(key: str, text: str) -> Any:
    """A number, or `[label:number,...]` with the labels as typed."""
    if key == "better":
        return text
    if ":" not in text:
        return parse_value(text)
    items = split_list(f"[{text[1:-1]}]" if text.startswith("{") else text)
    if not all(":" in item for item in items):
        raise InputError(f"policy.{key} must be a number or like [a:0.5,b:2], not {text!r}.")
    pairs = (item.rsplit(":", 1) for item in items)
    return {label.strip().strip("'\""): parse_value(amount) for label, amount in pairs}
