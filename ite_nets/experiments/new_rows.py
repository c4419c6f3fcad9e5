"""Scoring a file of new rows with a run's models, a chunk at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from ite_nets.config import Config
from ite_nets.data.columns import Surprises, describe_surprises
from ite_nets.data.export import write_csv
from ite_nets.data.table import Chunk, stream_table
from ite_nets.estimators.base import Estimator
from ite_nets.experiments import table_results, terminal
from ite_nets.experiments.effects_file import Scored, effect_lines
from ite_nets.experiments.evaluation import Evaluation
from ite_nets.experiments.folder import RunFolder, claim, write_json
from ite_nets.experiments.models import for_each, load_model
from ite_nets.experiments.table_run import spec_of


def score(run: RunFolder, config: Config, out: str | None, device: str, trust: bool) -> RunFolder:
    """`config` is the run's, with the new file's settings in `data`."""
    models, failures = for_each(config["models"], lambda m: load_model(run.model(m), device, trust))
    scoring = _Scoring(models, name_models=len(config["models"]) > 1, seed=config["seed"])
    spec = spec_of(config["data"])
    chunks = stream_table(spec, scoring.schema)
    # Reading the first chunk finds most faults before a folder is made.
    first = next(chunks)
    identity = {
        "scored_by": str(run.path.resolve()),
        "data": config["data"],
        "checksum": spec.open(scoring.schema.columns.required).checksum(),
    }
    with claim(out, identity, "scored") as folder:
        terminal.say(*first.notes)
        write_csv(folder.path / "effects.csv", scoring.lines(chain([first], chunks)))
        terminal.say(f"Scored {scoring.rows:,} rows.", *describe_surprises(scoring.surprises))
        outcome = replace(scoring.schema.outcome, name=spec.outcome or scoring.schema.outcome.name)
        schema = replace(scoring.schema, outcome=outcome)
        results = scoring.evaluation.results(models, schema)
        metrics = {
            "rows": {"scored": scoring.rows, "trained_on": scoring.trained_on},
            "surprises": describe_surprises(scoring.surprises),
            "models": results,
            "failed": failures,
        }
        write_json(folder.path / "metrics.json", metrics)
    table_results.show(schema, results)
    return folder


class _Scoring:
    def __init__(self, models: Mapping[str, Estimator], *, name_models: bool, seed: int) -> None:
        self.models, self.name_models = models, name_models
        first = next(iter(models.values()))
        self.schema, self.records = first.schema_, first.records_
        self.rows = self.trained_on = 0
        self.surprises: Surprises = Counter()
        self.evaluation = Evaluation(seed)

    def lines(self, chunks: Iterator[Chunk]) -> Iterator[pd.DataFrame]:
        assignment = self.records.cross_fit.propensity_model
        for chunk in chunks:
            x, surprises = self.schema.columns.encode(chunk.features)
            self.rows += len(x)
            self.surprises += surprises
            propensity = assignment.predict(x)
            self.evaluation.problem = self.evaluation.problem or chunk.problem
            if chunk.sample:
                study = chunk.sample.study
                seen = self.records.seen.contains(chunk.sample)
                self.trained_on += int(seen.sum())
                self.evaluation.add(study, seen)
                if study.propensity is not None:
                    propensity = np.where(np.isnan(study.propensity), propensity, study.propensity)
            scored = {
                label: Scored(*m.outcomes_and_effects(x), np.zeros(len(x), bool))
                for label, m in self.models.items()
            }
            yield effect_lines(
                chunk.ids,
                self.schema,
                scored,
                propensity,
                assignment.shares,
                name_models=self.name_models,
            )
