"""The one loop over models and the repeats of a benchmark."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ite_nets.config import Config
from ite_nets.data.encoding.schema import Sample, prepare
from ite_nets.data.study import Benchmark, Part, Repeat
from ite_nets.errors import InputError
from ite_nets.estimator import Estimator
from ite_nets.experiments import comparison, reports, terminal
from ite_nets.experiments.fitting import Fitter
from ite_nets.experiments.folder import RunFolder, claim, read_json, write_json
from ite_nets.experiments.models import build_models, describe_choice, for_each, load_model
from ite_nets.experiments.scoring import score_part, score_without_truth
from ite_nets.experiments.settings import parse_numbers
from ite_nets.experiments.tensorboard import Board
from ite_nets.inference.nuisances import Nuisances
from ite_nets.nuisance.crossfit import held_out_nuisances
from ite_nets.training.cluster import connect

LOADERS = {"acic2016": "acic"}
"""Modules in `ite_nets.data` that are not named as their config is."""


class Scorer:
    """Holds the benchmark, and so the truth, which no estimator is handed."""

    def __init__(self, config: Config) -> None:
        data = dict(config["data"])
        name = data.pop("name")
        loader = import_module(f"ite_nets.data.{LOADERS.get(name, name)}")
        data["realizations"] = parse_numbers(data["realizations"])
        self.benchmark: Benchmark = loader.load(seed=config["seed"], **data)
        self.repeats = {repeat.number: repeat for repeat in self.benchmark.repeats}
        self.seed, self.all_metrics = config["seed"], config["trainer"]["all_metrics"]
        self._pooled = cache(self._pool)

    def checksum(self) -> str:
        digest = hashlib.sha256()
        for repeat in self.repeats.values():
            for part in (repeat.train, repeat.test):
                # Single precision hides the last digit, in which platforms' exponentials differ.
                for values in (part.features.select_dtypes("number"), part.treatment, part.outcome):
                    digest.update(np.asarray(values, dtype=np.float32).tobytes())
        return digest.hexdigest()

    def score(self, model: Estimator, number: int) -> dict[str, dict[str, float]]:
        repeat, scores = self.repeats[number], {}
        for name, part in zip(comparison.PARTS, (repeat.train, repeat.test), strict=True):
            effect = predict(model, part)
            scores[name] = score_part(effect, part)
            if self.all_metrics:
                sample, nuisances = self._pooled(number)
                rows = (np.arange(len(nuisances)) < len(repeat.train.outcome)) == (name == "within")
                study = sample.study.take(rows)
                scores[name] |= score_without_truth(effect, study, nuisances.take(rows))
        return scores

    def _pool(self, number: int) -> tuple[Sample, Nuisances]:
        """Test sets are too small for nuisances of their own, so those come from all rows."""
        parts = self.repeats[number].train, self.repeats[number].test
        sample = prepare(
            pd.concat([part.features for part in parts], ignore_index=True),
            treatment=np.concatenate([part.treatment for part in parts]),
            outcome=np.concatenate([part.outcome for part in parts]),
        )
        return sample, held_out_nuisances(sample.study, self.seed)

    def describe(self) -> str:
        return f"{self.benchmark.description}; {len(self.repeats)} repeats."


def predict(model: Estimator, part: Part) -> np.ndarray:
    return model.expected_effects(model.schema_.columns.transform(part.features))[:, 1, 0]


def training_sample(repeat: Repeat) -> Sample:
    part = repeat.train
    return prepare(part.features, treatment=part.treatment, outcome=part.outcome)


def train(
    config: Config, out: str | None, device: str, command: str | None = None
) -> tuple[RunFolder, Config]:
    """Fit what is not yet fitted, and return the folder and the contents of `metrics.json`."""
    models, scorer = build_models(config, device), Scorer(config)
    data, checksum = config["data"]["name"], scorer.checksum()
    with (
        connect(config["trainer"]["ray"], device) as cluster,
        claim(out, config | {"checksum": checksum}, f"{'+'.join(models)}_{data}") as folder,
    ):
        terminal.say(scorer.describe())
        fitter = Fitter(config["trainer"], cluster)
        runs = {k: _ModelRun(k, m, scorer, folder, fitter, config) for k, m in models.items()}

        def run(label: str) -> Config:
            with runs[label].board, terminal.progress(label) as advance:
                return runs[label].finish(advance)

        metrics = _collect(scorer, *for_each(models, run))
        write_results(folder, metrics)
        reports.benchmark_report(
            folder.path, f"Results on {data}", {data: metrics}, command, checksum
        )
    comparison.show(metrics["models"])
    return folder, metrics


def evaluate(run: RunFolder, config: Config, device: str, trust: bool) -> Config:
    """The run's scores again, from its saved models."""
    scorer = Scorer(config)
    if scorer.checksum() != config["checksum"]:
        raise InputError("The data differs from what this run was trained on. Check data.root.")
    terminal.say(scorer.describe())

    def rescore(label: str) -> Config:
        fits = []
        for number in scorer.repeats:
            model = load_model(run.model(label, number), device, trust)
            fits.append(read_json(run.scores(label, number)) | scorer.score(model, number))
        return _summary(fits)

    metrics = _collect(scorer, *for_each(config["models"], rescore))
    comparison.show(metrics["models"])
    return metrics


def write_results(folder: RunFolder, metrics: Config) -> None:
    write_json(folder.path / "metrics.json", metrics)
    comparison.write_tables(folder.path, metrics["models"])


class _ModelRun:
    """One model over all repeats. TensorBoard follows the first block of them."""

    def __init__(
        self,
        label: str,
        model: Estimator,
        scorer: Scorer,
        folder: RunFolder,
        fitter: Fitter,
        config: Config,
    ) -> None:
        self.label, self.model, self.scorer = label, model, scorer
        self.folder, self.fitter, self.config = folder, fitter, config
        self.board, self.can_save = Board(folder.tensorboard, label), True
        self.numbers, size = list(scorer.repeats), model.studies_at_once()
        if fitter.cluster and fitter.takes_tasks(model):
            size = min(size, math.ceil(len(self.numbers) / fitter.cluster.slots))
        blocks = (self.numbers[at : at + size] for at in range(0, len(self.numbers), size))
        self.blocks = [b for b in blocks if not all(folder.scores(label, n).exists() for n in b)]
        for block in self.blocks if fitter.takes_tasks(model) else ():
            fitter.start(self._name(block), model, self._samples(block))

    def _name(self, block: Sequence[int]) -> Path:
        return self.folder.checkpoints(self.label) / f"{block[0]}-{block[-1]}"

    def _samples(self, block: Sequence[int]) -> list[Sample]:
        return [training_sample(self.scorer.repeats[number]) for number in block]

    def finish(self, advance: Callable[[float], None]) -> Config:
        numbers = self.numbers
        for block in self.blocks:
            start = numbers.index(block[0])
            self._fit(block, lambda share: advance((start + share * len(block)) / len(numbers)))  # noqa: B023
            self.folder.drop_checkpoints(self.label)
            advance((start + len(block)) / len(numbers))
        summary = _summary([read_json(self.folder.scores(self.label, n)) for n in numbers])
        grids = [choice["grid"] for choice in summary["selection"] if "grid" in choice]
        for choice, count in Counter(describe_choice(self.label, g) for g in grids).most_common(3):
            terminal.say(f"{choice} in {count} of {len(grids)} repeats.")
        means = {f"{m}_{p}": s["mean"] for p in comparison.PARTS for m, s in summary[p].items()}
        self.board.add_results(self.model, self.config, means | {"seconds": summary["seconds"]})
        return summary

    def _fit(self, block: Sequence[int], advance: Callable[[float], None]) -> None:
        samples, on_scalar = self._samples(block), None
        if block[0] == self.numbers[0]:
            self.board.clear()
            on_scalar = self.board.add_scalar
        models, seconds = self.fitter.fit(
            self._name(block), self.model, samples, advance, on_scalar
        )
        extras: Config = {"seconds": seconds / len(block)}
        if on_scalar:
            self._draw(models[0], samples[0], self.scorer.repeats[block[0]].train)
            extras["training"] = self.board.last
        for number, model in zip(block, models, strict=True):
            scores = self.scorer.score(model, number) | {"selection": model.selection()}
            self._save(model, number)
            write_json(self.folder.scores(self.label, number), scores | extras)

    def _save(self, model: Estimator, number: int) -> None:
        try:
            model.save(self.folder.model(self.label, number), records=False)
        except InputError as error:
            if self.can_save:
                terminal.say(f"{self.label} is scored but not saved. {error}")
            self.can_save = False

    def _draw(self, model: Estimator, sample: Sample, part: Part) -> None:
        effects = {"predicted": predict(model, part)}
        if (truth := part.truth.effect) is not None:
            effects |= {"true": truth, "error": effects["predicted"] - truth}
        self.board.add_histograms(effects)
        self.board.add_representation(model, sample)


def _summary(fits: Sequence[dict[str, Any]]) -> Config:
    parts = {p: comparison.summarize_scores([fit[p] for fit in fits]) for p in comparison.PARTS}
    seconds = sum(fit["seconds"] for fit in fits)
    training, choices = fits[0].get("training", {}), [fit["selection"] for fit in fits]
    return {**parts, "seconds": seconds, "training": training, "selection": choices}


def _collect(scorer: Scorer, models: dict[str, Config], failures: dict[str, str]) -> Config:
    data = {"description": scorer.benchmark.description, "repeats": list(scorer.repeats)}
    return {"data": data, "models": models, "failed": failures}
