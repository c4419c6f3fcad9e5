"""Training and test rows, made one repeat at a time so that memory does not grow with the scale."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ite_nets.config import Config
from ite_nets.data.encoding.schema import Sample
from ite_nets.data.folds import assign_folds
from ite_nets.data.study import Repeat, Study
from ite_nets.data.tables.loading import load_table
from ite_nets.experiments.benchmark_run import Scorer, training_sample
from ite_nets.experiments.survey.plan import Series
from ite_nets.experiments.tables.run import spec_of

FOLDS = 5


@dataclass(frozen=True)
class Split:
    train: Sample
    test: Study
    test_features: pd.DataFrame
    repeat: Repeat | None = None
    """A benchmark's truth, graph and setting."""


class BenchmarkSplits:
    def __init__(self, series: Series) -> None:
        self.config = series.config
        # The two ends show a wrong range or an impossible setting before any fit.
        ends = self._scorer(min(series.numbers), max(series.numbers))
        self.checksum, self.notes = ends.checksum(), [f"{ends.benchmark.description}."]

    def _scorer(self, *numbers: int) -> Scorer:
        data = self.config["data"] | {"realizations": ",".join(map(str, numbers))}
        return Scorer(self.config | {"data": data})

    def split(self, number: int) -> Split:
        repeat = self._scorer(number).repeats[number]
        train, part = training_sample(repeat), repeat.test
        test = train.schema.apply(part.features, treatment=part.treatment, outcome=part.outcome)
        return Split(train, test.study, part.features, repeat)


class TableSplits:
    """Repeats 1 to 5 test on the folds of one shuffle, 6 to 10 on those of another, and so on."""

    def __init__(self, config: Config) -> None:
        table = load_table(spec_of(config["data"]))
        self.sample = _rows(table.sample, table.sample.study.complete)
        self.seed, self.checksum = config["seed"], table.checksum
        self.notes = [
            *(note.replace("Scored but not trained on", "Left out") for note in table.sample.notes),
            f"The {len(self.sample.study):,} complete rows are split into {FOLDS} folds, and each "
            "repeat tests on one. Repeats share rows, so their standard errors are too small.",
        ]

    def split(self, number: int) -> Split:
        shuffle, fold = divmod(number - 1, FOLDS)
        seed = int(np.random.default_rng([self.seed, shuffle]).integers(2**31))
        held_out = assign_folds(self.sample.study, FOLDS, seed) == fold
        test = _rows(self.sample, held_out)
        return Split(_rows(self.sample, ~held_out), test.study, test.frame)


Splits = BenchmarkSplits | TableSplits


def splits_of(series: Series) -> Splits:
    return TableSplits(series.config) if series.name == "table" else BenchmarkSplits(series)


def _rows(sample: Sample, rows: np.ndarray) -> Sample:
    return replace(sample, study=sample.study.take(rows), frame=sample.frame[rows], ids=None)
