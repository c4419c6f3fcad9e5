"""TensorBoard: a run for each model, and under it a run of curves for each variant."""

import shutil
from pathlib import Path
from typing import Self

import numpy as np
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from ite_nets.config import Config
from ite_nets.estimator import Estimator
from ite_nets.experiments.settings import RunConfig
from ite_nets.models.networks.members import balanced_propensity

MAX_PROJECTED_ROWS = 2000
HYPERPARAMETERS = ("recipe", "head", "penalties", "steps", "folds")
NOT_APPLICABLE = "-"


class Board:
    def __init__(self, folder: Path, label: str) -> None:
        self.folder = folder / label
        self.label = label
        self.writers: dict[str, SummaryWriter] = {}
        self.last: dict[str, dict[str, float]] = {}
        """The latest value of each curve, by variant and tag."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for writer in self.writers.values():
            writer.close()

    def clear(self) -> None:
        """A resumed fit replays its curves from the start."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def add_scalar(self, variant: str, tag: str, value: float, step: int) -> None:
        self._writer(variant).add_scalar(tag, value, step)
        self.last.setdefault(variant, {})[tag] = value

    def add_histograms(self, values: dict[str, np.ndarray]) -> None:
        for tag, array in values.items():
            if len(finite := array[np.isfinite(array)]):
                self._writer().add_histogram(f"effects/{tag}", finite, 0, bins="sturges")

    def add_representation(self, model: Estimator) -> None:
        """Rows in the projector, to be coloured by arm or by propensity."""
        sample = model.analysis_.sample
        complete = np.flatnonzero(sample.study.complete)
        study = sample.study.take(complete)
        rows = np.random.default_rng(0).permutation(len(study))[:MAX_PROJECTED_ROWS]
        embedding = model.embedding(
            model.schema_.columns.transform(sample.frame.iloc[complete[rows]])
        )
        if embedding is None:
            return
        balanced = balanced_propensity(study)[rows]
        counts = np.bincount(study.arm)
        odds = balanced / (1 - balanced).clip(1e-6) * counts[1:] / counts[0]
        propensity = odds.sum(1) / (1 + odds.sum(1))
        # The projector's file is tab-separated and knows no escapes.
        labels = [" ".join(str(label).split()) for label in model.schema_.arms.labels]
        metadata = [
            (f"arm {labels[arm]}", f"{probability:.3f}")
            for arm, probability in zip(study.arm[rows], propensity, strict=True)
        ]
        self._writer().add_embedding(
            embedding,
            metadata,
            metadata_header=["arm", "propensity"],
            tag=self.label,
        )

    def add_results(self, model: Estimator, config: RunConfig, summary: Config) -> None:
        """HParams takes its columns from any one run, so every model writes the same keys."""
        names = {"model": self.label, "data": config.data.name, "seed": config.seed}
        settings = dict.fromkeys(HYPERPARAMETERS, NOT_APPLICABLE) | model.hyperparameters()
        metrics = {
            f"result/{name}_{part}": np.nan if score["mean"] is None else score["mean"]
            for part in ("within", "out")
            for name, score in summary.get(part, {}).items()
        }
        metrics["result/seconds"] = summary["seconds"]
        writer = self._writer()
        # `add_hparams` would put them in a run of their own.
        for event in hparams(names | settings, metrics):
            writer._get_file_writer().add_summary(event)
        for tag, value in metrics.items():
            writer.add_scalar(tag, value, 0)

    def _writer(self, variant: str = "") -> SummaryWriter:
        if variant not in self.writers:
            self.writers[variant] = SummaryWriter(str(self.folder / variant), flush_secs=5)
        return self.writers[variant]
