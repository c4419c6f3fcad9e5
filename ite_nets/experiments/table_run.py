"""Training or fine-tuning on the user's own table, and the scores of such a run again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ite_nets.analysis.comparison import compare_on_training, read_scores
from ite_nets.analysis.findings import gather_findings
from ite_nets.analysis.policy import Policy
from ite_nets.analysis.terms import PolicyTerms
from ite_nets.config import Config
from ite_nets.data.encoding.cells import match_name
from ite_nets.data.encoding.schema import Sample, Schema
from ite_nets.data.memmap import blocks
from ite_nets.data.roles import INHERITED_SETTINGS
from ite_nets.data.tables.export import write_csv
from ite_nets.data.tables.loading import TableSpec, load_table
from ite_nets.errors import InputError, unknown
from ite_nets.estimator import Estimator
from ite_nets.experiments import table_results
from ite_nets.experiments.folder import RunFolder, read_json, write_json
from ite_nets.experiments.loop import build_models, for_each, load_model, run_models
from ite_nets.experiments.settings import CommandOptions, DataConfig, ModelConfig, RunConfig
from ite_nets.files import checksum
from ite_nets.report.page import write_report


class TableDataset:
    """A single repeat of all rows, which is scored out of fold."""

    def __init__(
        self, data: DataConfig, source: Schema | None = None, amounts: Sequence[str] = ()
    ) -> None:
        table = load_table(TableSpec(**data.options), source, amounts)
        self.rows = table.sample
        self.frame = table.with_amounts
        self.name = Path(data.options["path"]).name.partition(".")[0]
        self.checksum = table.checksum
        self.other_scores = None if table.scores is None else read_scores(table.scores)
        self.notes: Sequence[str] = table.sample.notes
        self.numbers = [1]

    def sample(self, number: int) -> Sample:
        return self.rows

    def score(self, model: Estimator, number: int) -> Config:
        return _held_out_results(model)

    def histograms(self, model: Estimator) -> dict[str, np.ndarray]:
        effects = model.analysis_.held_out.effects
        contrasts = model.analysis_.estimand.contrasts
        return {name: effects[:, arm, output] for name, (arm, output) in contrasts.items()}

    def summarize(self, scores: Sequence[Config]) -> Config:
        return scores[0]


def train(config: RunConfig, options: CommandOptions) -> RunFolder:
    terms = table_results.policy_terms(config.policy)
    amounts = PolicyTerms(**terms).columns
    if config.init:
        config, source = _with_source(config, config.init, options)
        models = dict.fromkeys(config.models, source)
        data = TableDataset(config.data, source.schema_, amounts)
    else:
        models = build_models(config, options.device)
        data = TableDataset(config.data, amounts=amounts)
    study = data.rows.study
    if len(models) == 1:
        next(iter(models.values())).check_suits(study)
    people = len(study) if study.counts is None else round(study.counts.sum())
    if terms:  # Bad ones stop the run before it trains.
        PolicyTerms(**terms).utility(data.rows.schema, data.frame, people)
    with run_models(config, data, models, options) as run:
        policies = {}
        for label, model in run.fitted.items():
            policies[label], decided = table_results.decide(model, terms, data.frame)
            run.results[label] |= _conclusions(model) | decided
            if data.other_scores is not None:
                analysis = model.analysis_
                compare = partial(compare_on_training, analysis, data.other_scores, policies[label])
                column = config.data.options["compare"]
                run.results[label]["comparison"] = table_results.comparisons(
                    analysis, column, compare
                )
        lines = _lines(run.fitted, policies if terms else {}, name_models=len(models) > 1)
        write_csv(run.folder.path / "effects.csv", lines)
        metrics = {"models": run.results, "failed": run.failures}
        write_json(run.folder.path / "metrics.json", metrics)
        first = next(iter(run.fitted))
        policy = policies[first]
        table_results.write_send_list(run.folder.path, policy.send_list() if policy else None)
        with run.folder.writing_report() as path:
            findings = gather_findings(
                run.fitted[first].analysis_, policies[first], data.rows.frame
            )
            if terms and policies[first] is None:
                findings.omitted["policy"] = run.results[first]["policy"]["note"]
            origin: Config = {"model": first, "command": options.command, "source": config.init}
            findings.provenance = replace(findings.provenance, checksum=data.checksum, **origin)
            write_report(path, findings, metrics)
    table_results.show(data.rows.schema, run.results)
    return run.folder


def evaluate(folder: RunFolder, config: RunConfig, options: CommandOptions) -> Config:
    """The run's scores again, from what its saved models record of the training rows."""
    models, failures = for_each(config.models, lambda m: load_model(folder.model(m), options))
    first = next(iter(models.values()))
    terms = table_results.policy_terms(config.policy)
    table = _training_table(config, PolicyTerms(**terms).columns)
    if terms:
        rows = pd.DataFrame() if table is None else table
        PolicyTerms(**terms).utility(first.schema_, rows, first.analysis_.people)
    results = {}
    for label, model in models.items():
        _, decided = table_results.decide(model, terms, table)
        results[label] = _conclusions(model) | _held_out_results(model) | decided
    if (path := folder.path / "metrics.json").exists():
        for label, earlier in read_json(path)["models"].items():
            _keep_rule(results.get(label, {}), earlier)
    table_results.show(first.schema_, results)
    return {"models": results, "failed": failures}


def _training_table(config: RunConfig, amounts: Sequence[str]) -> pd.DataFrame | None:
    """A saved model holds no columns, so costs and values by row are read from the file again."""
    return TableDataset(config.data, amounts=amounts).frame if amounts else None


def _keep_rule(results: Config, earlier: Config) -> None:
    """A saved model cannot word its rule again, so an unchanged policy keeps the run's."""
    now, then = results.get("policy") or {}, earlier.get("policy") or {}
    terms = ("better", "unit_value", "cost", "outcome_cost", "budget", "require_proof")
    if now.get("targeting") and not now["rule"] and all(now[key] == then.get(key) for key in terms):
        now |= {key: then[key] for key in ("rule", "summary")}


def _with_source(
    config: RunConfig, init: str, options: CommandOptions
) -> tuple[RunConfig, Estimator]:
    """`init` is a run, in which `model=` may pick one, or a saved model's file."""
    path = Path(init)
    label = next(iter(config.models), None)
    if not path.is_file():
        folder = RunFolder.existing(init)
        earlier = folder.run_config()
        labels = list(earlier.models)
        if label is None and len(labels) != 1:
            raise InputError(f"Say which model of {path} to start from: model={'|'.join(labels)}.")
        if (label := label or labels[0]) not in labels:
            raise unknown(f"model of {path.name}", label, labels)
        saved = sorted(folder.model(label).parent.glob("*.safetensors"), key=lambda p: int(p.stem))
        path = saved[0] if saved else folder.model(label)
        config = replace(config, data=_inherit_roles(config.data, earlier.data.options))
    source = load_model(path, options)
    source.check_finetunable()
    models = {label or "finetuned": ModelConfig()}
    return replace(config, models=models, source_checksum=checksum(path)), source


def _inherit_roles(data: DataConfig, earlier: Config) -> DataConfig:
    named = {
        role: earlier[role]
        for role in INHERITED_SETTINGS
        if earlier.get(role) and not data.options[role]
    }
    if not named:
        return data
    names = TableSpec(**data.options).open(list(named.values())).names
    present = {role: name for role, name in named.items() if match_name(name, names)}
    return replace(data, options=data.options | present)


def _lines(
    models: Mapping[str, Estimator], policies: Mapping[str, Policy | None], *, name_models: bool
) -> Iterator[pd.DataFrame]:
    """The blocks of `effects.csv`."""
    analysis = next(iter(models.values())).analysis_
    for block in blocks(
        len(analysis.row_bounds), table_results.rows_at_once(analysis, len(models))
    ):
        lines = {
            label: model.effects(policy=policies.get(label), rows=block)
            for label, model in models.items()
        }
        yield table_results.side_by_side(
            lines, analysis, name_models=name_models, has_policy=bool(policies)
        )


def _conclusions(model: Estimator) -> Config:
    return table_results.conclusions(model.analysis_.summarise(), model.concerns(warn=False))


def _held_out_results(model: Estimator) -> Config:
    analysis = model.analysis_
    held_out = analysis.held_out
    outcomes = analysis.possible_outcomes(held_out.outcomes)
    effects = held_out.effects
    if (in_sample := held_out.fold[:, None, None] < 0).any():
        outcomes, effects = (np.where(in_sample, np.nan, each) for each in (outcomes, effects))
    scores = table_results.held_out_scores(outcomes, effects, analysis.nuisances)
    return {"out": scores, **model.selection()}
