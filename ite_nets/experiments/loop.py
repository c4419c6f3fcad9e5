"""The run loop: every model on every repeat of a data set, in a folder that can be resumed.

A table is a data set with one repeat, and fine-tuning is one way to fit.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
from sklearn.base import clone

from ite_nets.config import Config
from ite_nets.data.encoding.schema import Sample
from ite_nets.errors import InputError
from ite_nets.estimator import Estimator, load
from ite_nets.experiments import terminal
from ite_nets.experiments.folder import RunFolder, claim, read_json, write_json
from ite_nets.experiments.settings import CommandOptions, RunConfig, options_by_model
from ite_nets.experiments.tensorboard import Board
from ite_nets.models.factory import create
from ite_nets.training.cluster import Cluster, connect
from ite_nets.training.session import Session

Result = TypeVar("Result")
Block = Sequence[int]
"""The numbers of the repeats that are fitted together."""
Fitted = tuple[list[Estimator], float]
"""A model for each repeat of a block, and the seconds that they took together."""


class Dataset(Protocol):
    """What the loop needs of a benchmark or a table."""

    name: str
    checksum: str
    notes: Sequence[str]
    numbers: list[int]
    """Of its repeats."""

    def sample(self, number: int) -> Sample:
        """The training rows of a repeat."""

    def score(self, model: Estimator, number: int) -> Config:
        """The JSON that is saved beside the model."""

    def histograms(self, model: Estimator) -> dict[str, np.ndarray]:
        """Effects for TensorBoard, by the model of the first repeat."""

    def summarize(self, scores: Sequence[Config]) -> Config:
        """A model's entry in `metrics.json`, from the scores of all repeats."""


@contextmanager
def run_models(
    config: RunConfig, data: Dataset, models: Mapping[str, Estimator], options: CommandOptions
) -> Iterator["Run"]:
    """Fit what is not yet fitted, and hold the folder while the caller writes its results."""
    identity = replace(config, checksum=data.checksum).to_dict()
    with (
        connect(config.trainer.ray, options.device) as cluster,
        claim(options.out, identity, f"{'+'.join(models)}_{data.name}") as folder,
    ):
        terminal.say(*data.notes)
        run = Run(config, data, options, folder, cluster)
        waiting = {label: run.submit(label, model) for label, model in models.items()}
        run.results, run.failures = for_each(
            models, lambda label: run.finish(label, models[label], waiting[label])
        )
        yield run


@dataclass
class Run:
    """The state of the loop and, once it has ended, each model's result or failure."""

    config: RunConfig
    data: Dataset
    options: CommandOptions
    folder: RunFolder
    cluster: Cluster | None
    results: dict[str, Config] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    fitted: dict[str, Estimator] = field(default_factory=dict)
    """The models of a table, with their training rows. A benchmark's are not kept."""
    _tasks: dict[Path | None, Future] = field(default_factory=dict)
    """By the folder of their block's checkpoints."""
    _unsaved: set[str] = field(default_factory=set)

    def submit(self, label: str, model: Estimator) -> list[Block]:
        """The blocks that are still to be fitted. If there is a cluster, they start on it now."""
        # A grid stays here, and sends each of its points as a task instead.
        cluster = None if model.submits_own_tasks or self.config.init else self.cluster
        numbers = self.data.numbers
        size = model.studies_at_once()
        if cluster:
            size = min(size, math.ceil(len(numbers) / cluster.slots))
        waiting: list[Block] = []
        for start in range(0, len(numbers), size):
            block = numbers[start : start + size]
            if all(self._is_finished(label, number) for number in block):
                continue
            waiting.append(block)
            if cluster:
                samples = [self.data.sample(number) for number in block]
                self._tasks[self._checkpoints(label, block)] = cluster.submit(_task, model, samples)
        return waiting

    def finish(self, label: str, model: Estimator, waiting: Sequence[Block]) -> Config:
        """Fit, score and save the `waiting` blocks. Returns the summary of all repeats."""
        with Board(self.folder.tensorboard, label) as board, terminal.progress(label) as advance:
            fitted = None
            for block in waiting:
                fitted = self._finish_block(label, model, block, board, advance)
            scores = [read_json(self.folder.scores(label, n)) for n in self.data.numbers]
            summary = self.data.summarize(scores)
            if fitted:
                board.add_results(fitted, self.config, summary)
        if self.config.data.is_table:
            if not fitted:
                fitted = load_model(self.folder.model(label), self.options)
                fitted.attach(fitted.analysis_.with_training(self.data.sample(1)))
            self.fitted[label] = fitted
        return summary

    def _is_finished(self, label: str, number: int) -> bool:
        """A table's effects are written from its models, so one that was not saved is refitted."""
        is_lost = self.config.data.is_table and not self.folder.model(label, number).exists()
        return self.folder.scores(label, number).exists() and not is_lost

    def _checkpoints(self, label: str, block: Block) -> Path:
        folder = self.folder.checkpoints(label)
        return folder if self.config.data.is_table else folder / f"{block[0]}-{block[-1]}"

    def _finish_block(
        self,
        label: str,
        model: Estimator,
        block: Block,
        board: Board,
        advance: Callable[[float], None],
    ) -> Estimator:
        """Returns the block's first model. TensorBoard follows the first block only."""
        trainer = self.config.trainer
        done = self.data.numbers.index(block[0])
        total = len(self.data.numbers)
        is_followed = done == 0
        if is_followed:
            board.clear()
        # Before the session starts its clock.
        is_remote = self._checkpoints(label, block) in self._tasks
        samples = [] if is_remote else [self.data.sample(number) for number in block]
        session = Session(
            self._checkpoints(label, block),
            trainer.checkpoint_seconds,
            on_progress=lambda share: advance((done + share * len(block)) / total),
            on_scalar=board.add_scalar if is_followed else None,
            cuda_graphs=trainer.cuda_graphs,
            devices=trainer.devices,
            num_nodes=trainer.num_nodes,
            cluster=self.cluster,
        )
        models, seconds = self._fit(model, samples, session)
        extras: Config = {"seconds": seconds / len(block)}
        if is_followed:
            extras["training"] = board.last
            board.add_histograms(self.data.histograms(models[0]))
            if trainer.log_rows or not self.config.data.is_table:
                board.add_representation(models[0])
        for number, fitted in zip(block, models, strict=True):
            scores = self.data.score(fitted, number)
            self._save(label, fitted, number)
            write_json(self.folder.scores(label, number), scores | extras)
        self.folder.drop_checkpoints(label)
        advance((done + len(block)) / total)
        return models[0]

    def _fit(self, model: Estimator, samples: Sequence[Sample], session: Session) -> Fitted:
        if task := self._tasks.pop(session.checkpoints, None):
            fitted, scalars = task.result()
            if session.on_scalar:
                for scalar in scalars:
                    session.on_scalar(*scalar)
            return fitted
        if not self.config.init:
            return _fit_copies(model, samples, session)
        changes: Config = {"seed": self.config.seed, "device": self.options.device}
        if self.config.recipe_changes:
            changes["settings"] = self.config.recipe_changes
        freeze = self.config.trainer.freeze_encoder
        tuned = model.finetune_sample(samples[0], freeze_encoder=freeze, session=session, **changes)
        return [tuned], session.seconds()

    def _save(self, label: str, model: Estimator, number: int) -> None:
        try:
            model.save(self.folder.model(label, number), records=self.config.data.is_table)
        except InputError as error:
            if label not in self._unsaved:
                terminal.say(f"{label} is scored but not saved. {error}")
            self._unsaved.add(label)


def _fit_copies(model: Estimator, samples: Sequence[Sample], session: Session) -> Fitted:
    models = [clone(model) for _ in samples]
    model.fit_samples(models, samples, session)
    return models, session.seconds()


def _task(model: Estimator, samples: Sequence[Sample]) -> tuple[Fitted, list[tuple]]:
    """Runs on the cluster, and brings back the points of the training curves."""
    scalars: list[tuple] = []
    session = Session(on_scalar=lambda *scalar: scalars.append(scalar))
    return _fit_copies(model, samples, session), scalars


def build_models(config: RunConfig, device: str) -> dict[str, Estimator]:
    """Unfitted and checked."""
    options = options_by_model(config, device)
    return {label: create(model.name, **options[label]) for label, model in config.models.items()}


def load_model(path: Path, options: CommandOptions) -> Estimator:
    model = load(path, trust=options.trust)
    model.place_on(options.device)
    return model


def for_each(
    labels: Collection[str], work: Callable[[str], Result]
) -> tuple[dict[str, Result], dict[str, str]]:
    """The results and the failures, by label. Raises only if no model succeeds."""
    results = {}
    failures: dict[str, str] = {}
    for label in labels:
        try:
            results[label] = work(label)
        except Exception as error:
            if len(failures) == len(labels) - 1:
                raise
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            failures[label] = f"{kind}{error}"
            terminal.say(f"{label} failed, and is left out. {failures[label]}")
    return results, failures
