"""Training or fine-tuning on the user's own table."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from ite_nets.analysis.policy import Policy
from ite_nets.config import Config
from ite_nets.data.encoding.cells import match_name
from ite_nets.data.memmap import blocks
from ite_nets.data.roles import INHERITED_SETTINGS
from ite_nets.data.tables.export import write_csv
from ite_nets.data.tables.loading import Table, TableSpec, load_table
from ite_nets.errors import InputError, unknown
from ite_nets.estimator import Estimator
from ite_nets.experiments import reports, terminal
from ite_nets.experiments.fitting import Fitter
from ite_nets.experiments.folder import RunFolder, claim, read_json, write_json
from ite_nets.experiments.models import build_models, for_each, load_model
from ite_nets.experiments.tables import decisions
from ite_nets.experiments.tables import results as table_results
from ite_nets.experiments.tensorboard import Board
from ite_nets.files import checksum
from ite_nets.training.cluster import connect
from ite_nets.training.session import Session


def spec_of(data: Config) -> TableSpec:
    return TableSpec(**{key: value for key, value in data.items() if key != "name"})


def train(
    config: Config, out: str | None, device: str, trust: bool, command: str | None = None
) -> RunFolder:
    source = None
    if config["init"]:
        config, source = _with_source(config, device, trust)
        models = dict.fromkeys(config["models"], source)
    else:
        models = build_models(config, device)
    table = load_table(spec_of(config["data"]), source.schema_ if source else None)
    if len(models) == 1:
        next(iter(models.values())).check_suits(table.sample.study)
    study = table.sample.study
    people = len(study) if study.counts is None else round(study.counts.sum())
    terms = decisions.terms_of(config, table.sample.schema, people)
    name = f"{'+'.join(models)}_{Path(config['data']['path']).name.partition('.')[0]}"
    with (
        connect(config["trainer"]["ray"], device) as cluster,
        claim(out, config | {"checksum": table.checksum}, name) as folder,
    ):
        terminal.say(*table.sample.notes)
        run = _TableRun(config, table, folder, Fitter(config["trainer"], cluster), device, trust)
        for label, model in models.items():
            if not source and run.fitter.takes_tasks(model) and not run.is_finished(label):
                run.fitter.start(folder.checkpoints(label), model, [table.sample])
        fitted, failures = for_each(models, lambda label: run.fit(label, models[label]))
        policies, results = {}, {}
        for label, model in fitted.items():
            policies[label], decided = decisions.decide(model, terms, table.sample.frame)
            results[label] = read_json(folder.scores(label)) | _conclusions(model) | decided
        first = next(iter(fitted))
        lines = _lines(fitted, policies if terms else None, name_models=len(models) > 1)
        write_csv(folder.path / "effects.csv", lines)
        metrics = {"models": results, "failed": failures}
        write_json(folder.path / "metrics.json", metrics)
        reports.table_report(
            folder.path, fitted[first], policies[first], table, config, metrics, command
        )
    table_results.show(table.sample.schema, results)
    return folder


def evaluate(run: RunFolder, config: Config, device: str, trust: bool) -> Config:
    """The run's scores again, from what its saved models record of the training rows."""
    models, failures = for_each(config["models"], lambda m: load_model(run.model(m), device, trust))
    first = next(iter(models.values()))
    terms = decisions.terms_of(config, first.schema_, first.analysis_.people)
    results = {
        label: _conclusions(model) | _results(model) | decisions.decide(model, terms)[1]
        for label, model in models.items()
    }
    if (path := run.path / "metrics.json").exists():
        for label, earlier in read_json(path)["models"].items():
            decisions.keep_rule(results.get(label, {}), earlier)
    table_results.show(first.schema_, results)
    return {"models": results, "failed": failures}


class _TableRun:
    def __init__(
        self,
        config: Config,
        table: Table,
        folder: RunFolder,
        fitter: Fitter,
        device: str,
        trust: bool,
    ):
        self.config, self.table, self.folder = config, table, folder
        self.fitter, self.device, self.trust = fitter, device, trust

    def is_finished(self, label: str) -> bool:
        return self.folder.scores(label).exists() and self.folder.model(label).exists()

    def fit(self, label: str, model: Estimator) -> Estimator:
        folder, trainer, sample = self.folder, self.config["trainer"], self.table.sample
        if self.is_finished(label):
            model = load_model(folder.model(label), self.device, self.trust)
            model.attach(model.analysis_.with_training(sample))
            return model
        with Board(folder.tensorboard, label) as board, terminal.progress(label) as advance:
            board.clear()
            name, follow = folder.checkpoints(label), (advance, board.add_scalar)
            if self.config["init"]:
                session = self.fitter.session(name, *follow)
                model, seconds = self._finetune(model, session), session.seconds()
            else:
                [model], seconds = self.fitter.fit(name, model, [sample], *follow)
            results: Config = _results(model) | {"seconds": seconds, "training": board.last}
            scores = {f"{name}_out": score["mean"] for name, score in results["out"].items()}
            board.add_results(model, self.config, scores | {"seconds": seconds})
            effects = model.analysis_.held_out.effects
            named = model.analysis_.estimand.contrasts.items()
            board.add_histograms({name: effects[:, a, o] for name, (a, o) in named})
            if trainer["log_rows"]:
                board.add_representation(model, model.analysis_.sample)
        try:
            model.save(folder.model(label))
        except InputError as error:
            terminal.say(f"{label} is scored but not saved. {error}")
        write_json(folder.scores(label), results)
        folder.drop_checkpoints(label)
        return model

    def _finetune(self, model: Estimator, session: Session) -> Estimator:
        config, sample = self.config, self.table.sample
        changes = {"seed": config["seed"], "device": self.device}
        if config["recipe_changes"]:
            changes["settings"] = config["recipe_changes"]
        freeze = config["trainer"]["freeze_encoder"]
        return model.finetune_sample(sample, freeze_encoder=freeze, session=session, **changes)


def _with_source(config: Config, device: str, trust: bool) -> tuple[Config, Estimator]:
    """`init` is a run, in which `model=` may pick one, or a saved model's file."""
    path, data = Path(config["init"]), config["data"]
    label = next(iter(config["models"]), None)
    if not path.is_file():
        run = RunFolder.existing(config["init"])
        earlier = run.config()
        labels = list(earlier.get("models", ()))
        if label is None and len(labels) != 1:
            raise InputError(f"Say which model of {path} to start from: model={'|'.join(labels)}.")
        if (label := label or labels[0]) not in labels:
            raise unknown(f"model of {path.name}", label, labels)
        saved = sorted(run.model(label).parent.glob("*.safetensors"), key=lambda p: int(p.stem))
        path = saved[0] if saved else run.model(label)
        data = _inherit_roles(data, earlier["data"])
    source = load_model(path, device, trust)
    source.check_finetunable()
    origin = {"source_checksum": checksum(path), "data": data}
    return config | origin | {"models": {label or "finetuned": {}}}, source


def _inherit_roles(data: Config, earlier: Config) -> Config:
    named = {
        role: earlier[role]
        for role in INHERITED_SETTINGS
        if earlier.get(role) and not data.get(role)
    }
    if not named:
        return data
    names = spec_of(data).open(list(named.values())).names
    return data | {role: name for role, name in named.items() if match_name(name, names)}


def _lines(
    models: Mapping[str, Estimator],
    policies: Mapping[str, Policy | None] | None,
    *,
    name_models: bool,
) -> Iterator[pd.DataFrame]:
    analysis = next(iter(models.values())).analysis_
    rows = len(analysis.row_bounds)
    for block in blocks(rows, table_results.rows_at_once(analysis, len(models))):
        lines = {
            label: model.effects(policy=policies[label] if policies else None, rows=block)
            for label, model in models.items()
        }
        yield table_results.side_by_side(
            lines, analysis, name_models=name_models, has_policy=policies is not None
        )


def _conclusions(model: Estimator) -> Config:
    return table_results.conclusions(model.analysis_.summarise(), model.concerns(warn=False))


def _results(model: Estimator) -> Config:
    analysis = model.analysis_
    held_out = analysis.held_out
    outcomes, effects = analysis.possible_outcomes(held_out.outcomes), held_out.effects
    if (in_sample := held_out.fold[:, None, None] < 0).any():
        outcomes, effects = (np.where(in_sample, np.nan, each) for each in (outcomes, effects))
    scores = table_results.held_out_scores(outcomes, effects, analysis.nuisances)
    return {"out": scores, **model.selection()}
