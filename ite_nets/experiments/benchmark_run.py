"""Runs on a benchmark, and experiments: several such runs in one folder, with one table."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from ite_nets.config import Config
from ite_nets.data.encoding.schema import Sample, prepare
from ite_nets.data.study import Benchmark, Part, Repeat
from ite_nets.errors import InputError
from ite_nets.estimator import Estimator
from ite_nets.experiments import comparison, terminal
from ite_nets.experiments.folder import RunFolder, claim, read_json, write_json
from ite_nets.experiments.loop import build_models, for_each, load_model, run_models
from ite_nets.experiments.plans import PlannedRun
from ite_nets.experiments.scoring import score_part, score_without_truth
from ite_nets.experiments.settings import (
    SHARED_KEYS,
    CommandOptions,
    RunConfig,
    Words,
    parse_numbers,
)
from ite_nets.inference.nuisances import Nuisances
from ite_nets.nuisance.crossfit import held_out_nuisances
from ite_nets.report.figures import draw_experiment

LOADERS = {"acic2016": "acic"}
"""Modules in `ite_nets.data` that are not named as their config is."""


class BenchmarkDataset:
    """Holds the benchmark, and so the true effects, which no estimator is handed."""

    def __init__(self, config: RunConfig, numbers: list[int] | None = None) -> None:
        self.config = config
        self.name = config.data.name
        loader = import_module(f"ite_nets.data.{LOADERS.get(self.name, self.name)}")
        options = dict(config.data.options)
        options["realizations"] = numbers or parse_numbers(options["realizations"])
        benchmark: Benchmark = loader.load(seed=config.seed, **options)
        self.description = benchmark.description
        self.repeats = {repeat.number: repeat for repeat in benchmark.repeats}
        self.numbers = list(self.repeats)
        self.notes: Sequence[str] = [f"{self.description}; {len(self.numbers)} repeats."]
        self.checksum = _checksum(benchmark)
        self._pooled = cache(self._pool)

    def sample(self, number: int) -> Sample:
        return training_sample(self.repeats[number])

    def score(self, model: Estimator, number: int) -> Config:
        return self.errors(model, number) | {"selection": model.selection()}

    def errors(self, model: Estimator, number: int) -> Config:
        repeat = self.repeats[number]
        scores = {}
        for name, part in {"within": repeat.train, "out": repeat.test}.items():
            effect = _predict(model, part)
            scores[name] = score_part(effect, part)
            if self.config.trainer.all_metrics:
                sample, nuisances = self._pooled(number)
                is_training = np.arange(len(nuisances)) < len(repeat.train.outcome)
                rows = is_training if name == "within" else ~is_training
                study = sample.study.take(rows)
                scores[name] |= score_without_truth(effect, study, nuisances.take(rows))
        return scores

    def histograms(self, model: Estimator) -> dict[str, np.ndarray]:
        part = self.repeats[self.numbers[0]].train
        effects = {"predicted": _predict(model, part)}
        if (truth := part.truth.effect) is not None:
            effects |= {"true": truth, "error": effects["predicted"] - truth}
        return effects

    def summarize(self, scores: Sequence[Config]) -> Config:
        return {
            "within": comparison.summarize_scores([each["within"] for each in scores]),
            "out": comparison.summarize_scores([each["out"] for each in scores]),
            "seconds": sum(each["seconds"] for each in scores),
            "training": scores[0].get("training", {}),
            "selection": [each["selection"] for each in scores],
        }

    def metrics(self, models: dict[str, Config], failures: dict[str, str]) -> Config:
        """The contents of `metrics.json`."""
        data = {"description": self.description, "repeats": self.numbers}
        return {"data": data, "models": models, "failed": failures}

    def _pool(self, number: int) -> tuple[Sample, Nuisances]:
        """Test sets are too small for nuisances of their own, so those come from all rows."""
        parts = self.repeats[number].train, self.repeats[number].test
        sample = prepare(
            pd.concat([part.features for part in parts], ignore_index=True),
            treatment=np.concatenate([part.treatment for part in parts]),
            outcome=np.concatenate([part.outcome for part in parts]),
        )
        return sample, held_out_nuisances(sample.study, self.config.seed)


def _checksum(benchmark: Benchmark) -> str:
    digest = hashlib.sha256()
    for repeat in benchmark.repeats:
        for part in (repeat.train, repeat.test):
            # Single precision hides the last digit, in which platforms' exponentials differ.
            for values in (part.features.select_dtypes("number"), part.treatment, part.outcome):
                digest.update(np.asarray(values, dtype=np.float32).tobytes())
    return digest.hexdigest()


def _predict(model: Estimator, part: Part) -> np.ndarray:
    return model.expected_effects(model.schema_.columns.transform(part.features))[:, 1, 0]


def training_sample(repeat: Repeat) -> Sample:
    part = repeat.train
    return prepare(part.features, treatment=part.treatment, outcome=part.outcome)


def train(config: RunConfig, options: CommandOptions) -> tuple[RunFolder, Config]:
    """Returns the folder and the contents of `metrics.json`."""
    models = build_models(config, options.device)
    data = BenchmarkDataset(config)
    with run_models(config, data, models, options) as run:
        metrics = data.metrics(run.results, run.failures)
        write_json(run.folder.path / "metrics.json", metrics)
        lines = comparison.compare(run.results)
        header, rows = comparison.headline_table(run.results)
        comparison.write_tables(run.folder.path / "comparison", lines, header, rows)
        title = f"Results on {data.name}"
        _write_report(run.folder, title, {data.name: metrics}, options, data.checksum)
    for label, results in run.results.items():
        grids = [choice["grid"] for choice in results["selection"] if "grid" in choice]
        choices = Counter(comparison.describe_choice(label, grid) for grid in grids)
        for choice, count in choices.most_common(3):
            terminal.say(f"{choice} in {count} of {len(grids)} repeats.")
    comparison.show(run.results)
    return run.folder, metrics


def evaluate(folder: RunFolder, config: RunConfig, options: CommandOptions) -> Config:
    """The run's scores again, from its saved models."""
    data = BenchmarkDataset(config)
    if data.checksum != config.checksum:
        raise InputError("The data differs from what this run was trained on. Check data.root.")
    terminal.say(*data.notes)

    def rescore(label: str) -> Config:
        scores = []
        for number in data.numbers:
            model = load_model(folder.model(label, number), options)
            scores.append(read_json(folder.scores(label, number)) | data.errors(model, number))
        return data.summarize(scores)

    results, failures = for_each(config.models, rescore)
    comparison.show(results)
    return data.metrics(results, failures)


def run_experiment(runs: Sequence[PlannedRun], words: Words, options: CommandOptions) -> RunFolder:
    for run in runs:
        # A missing file or a wrong option should not surface after an hour's work.
        build_models(run.config, options.device)
        BenchmarkDataset(run.config)
    name = Path(words["experiment"]).stem
    identity = {key: text for key, text in words.items() if key not in (*SHARED_KEYS, "data.root")}
    with claim(options.out, identity, name) as folder:
        tables = []
        metrics = {}
        for run in runs:
            own_options = replace(options, out=str(folder.path / run.name))
            _, metrics[run.name] = train(run.config, own_options)
            models = metrics[run.name]["models"]
            table = comparison.compare(models).assign(
                run=run.name, data=run.config.data.name, setting=run.setting, level=run.level
            )
            tables.append(table[table.metric == comparison.headline(models)])
        _write_summary(folder.path, pd.concat(tables, ignore_index=True))
        _write_report(folder, f"Experiment {name}", metrics, options)
    return folder


def _write_report(
    folder: RunFolder,
    title: str,
    runs: dict[str, Config],
    options: CommandOptions,
    checksum: str | None = None,
) -> None:
    """`runs` holds each run's `metrics.json`."""
    with folder.writing_report() as path:
        sections = [comparison.report_section(name, metrics) for name, metrics in runs.items()]
        comparison.write_report(
            path,
            "benchmark.html",
            title=title,
            runs=sections,
            command=options.command,
            checksum=checksum,
        )


def _write_summary(folder: Path, results: pd.DataFrame) -> None:
    cells = results.assign(
        column=results.run + " " + results.part,
        text=list(map(comparison.with_error, results["mean"], results.se)),
    )
    wide = cells.pivot_table("text", "model", "column", aggfunc="first", sort=False)
    header = ["model", *wide.columns]
    rows = wide.fillna("failed").reset_index().to_numpy().tolist()
    comparison.write_tables(folder / "results", results, header, rows)
    draw_experiment(results, comparison.HEADLINES, folder / "figure.png")
    terminal.say("All runs: root PEHE, or policy risk where true effects are unknown")
    terminal.show_table(header, rows)
