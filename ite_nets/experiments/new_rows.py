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
from ite_nets.data.study import Study
from ite_nets.data.table import Chunk, stream_table
from ite_nets.errors import InputError
from ite_nets.estimators.base import Estimator
from ite_nets.estimators.crossfit import cross_fit
from ite_nets.experiments import table_results, terminal
from ite_nets.experiments.comparison import summarize_scores
from ite_nets.experiments.effects_file import Scored, effect_lines
from ite_nets.experiments.folder import RunFolder, claim, write_json
from ite_nets.experiments.models import for_each, load_model
from ite_nets.experiments.scoring import score_without_truth
from ite_nets.experiments.table_run import spec_of

MOST_EVALUATED_ROWS = 200_000
FEWEST_EVALUATED_ROWS = 20


def score(run: RunFolder, config: Config, out: str | None, device: str, trust: bool) -> RunFolder:
    """`config` is the run's, with the new file's settings in `data`."""
    models, failures = for_each(config["models"], lambda m: load_model(run.model(m), device, trust))
    scoring = _Scoring(models, name_models=len(config["models"]) > 1, seed=config["seed"])
    spec = spec_of(config["data"])
    chunks = stream_table(spec, scoring.schema)
    # Reading the first chunk finds most faults before a folder is made.
    first = next(chunks, None)
    if first is None:
        raise InputError(f"{spec.path} has no rows.")
    identity = {
        "scored_by": str(run.path.resolve()),
        "data": config["data"],
        "checksum": spec.open(scoring.schema.columns.required).checksum(),
    }
    with claim(out, identity, "scored") as folder:
        terminal.say(*first.notes)
        write_csv(folder.path / "effects.csv", scoring.lines(chain([first], chunks)))
        terminal.say(f"Scored {scoring.rows:,} rows.", *describe_surprises(scoring.surprises))
        results = scoring.evaluate()
        metrics = {
            "rows": {"scored": scoring.rows, "trained_on": scoring.trained_on},
            "surprises": describe_surprises(scoring.surprises),
            "models": results,
            "failed": failures,
        }
        write_json(folder.path / "metrics.json", metrics)
    table_results.show(scoring.schema, results)
    return folder


class _Scoring:
    def __init__(self, models: Mapping[str, Estimator], *, name_models: bool, seed: int) -> None:
        self.models, self.name_models, self.seed = models, name_models, seed
        first = next(iter(models.values()))
        self.schema, self.records = first.schema_, first.records_
        self.rows = self.trained_on = self.eligible = 0
        self.surprises: Surprises = Counter()
        self.kept: Study | None = None
        """A uniform sample of the rows to evaluate on: those with the smallest `tickets`."""
        self.tickets, self.rng = np.empty(0), np.random.default_rng(seed)

    def lines(self, chunks: Iterator[Chunk]) -> Iterator[pd.DataFrame]:
        assignment = self.records.cross_fit.propensity_model
        for chunk in chunks:
            x, surprises = self.schema.columns.encode(chunk.features)
            self.rows += len(x)
            self.surprises += surprises
            propensity = assignment.predict(x)
            if chunk.sample:
                study = chunk.sample.study
                seen = self.records.seen.contains(chunk.sample)
                self.trained_on += int(seen.sum())
                self._keep(study.take(~seen & (study.arm >= 0)))
                if study.propensity is not None:
                    propensity = np.where(np.isnan(study.propensity), propensity, study.propensity)
            scored = {
                label: Scored(m.expected_outcomes(x), m.expected_effects(x), np.zeros(len(x), bool))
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

    def _keep(self, study: Study) -> None:
        self.eligible += len(study)
        tickets = np.concatenate([self.tickets, self.rng.random(len(study))])
        joined = study if self.kept is None else self.kept.followed_by(study)
        rows = np.sort(tickets.argsort()[:MOST_EVALUATED_ROWS])
        self.kept, self.tickets = joined.take(rows), tickets[rows]

    def evaluate(self) -> dict[str, Config]:
        """Only rows that no model trained on count, and their nuisances are fitted afresh."""
        study, nothing = self.kept, {label: dict[str, object]() for label in self.models}
        if study is None:
            return nothing
        if self.trained_on:
            terminal.say(f"Not evaluated on: {self.trained_on:,} rows that were used in training.")
        if (
            np.bincount(study.arm[study.complete], minlength=study.arms).min()
            < FEWEST_EVALUATED_ROWS
        ):
            terminal.say(
                f"No evaluation: it needs {FEWEST_EVALUATED_ROWS} new outcomes in each arm."
            )
            return nothing
        if self.eligible > len(study):
            terminal.say(f"Evaluated on a random {len(study):,} of {self.eligible:,} rows.")
        study = replace(study, weights=study.weights / study.weights.mean())
        try:
            evidence = cross_fit(study, self.seed).evidence
        except InputError as error:
            terminal.say(f"No evaluation. {error}")
            return nothing
        average, results = table_results.average_effects(self.schema, evidence), {}
        for label, model in self.models.items():
            effects = model.expected_effects(study.x)
            by_arm = {
                name: score_without_truth(effects[:, arm, output], study, evidence, arm, output)
                for name, (arm, output) in table_results.contrasts(self.schema).items()
            }
            out = table_results.held_out_scores(model.expected_outcomes(study.x), effects, evidence)
            if len(by_arm) == 1:
                out = summarize_scores(list(by_arm.values())) | out
            results[label] = {"average_effect": average, "out": out, "by_arm": by_arm}
        return results
