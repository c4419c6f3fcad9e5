"""Scoring a file of new rows with a run's models, a chunk at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from ite_nets.analysis.effects import NewRows, with_arms
from ite_nets.analysis.policy import Policy
from ite_nets.config import Config
from ite_nets.data.encoding.columns import UnseenValues, describe_unseen
from ite_nets.data.tables.export import write_csv
from ite_nets.data.tables.loading import Chunk, TableSpec, stream_table
from ite_nets.estimator import Estimator
from ite_nets.experiments import terminal
from ite_nets.experiments.folder import RunFolder, claim, write_json
from ite_nets.experiments.models import for_each, load_model
from ite_nets.experiments.tables import decisions
from ite_nets.experiments.tables import results as table_results
from ite_nets.experiments.tables.evaluation import Evaluation
from ite_nets.experiments.tables.run import spec_of
from ite_nets.files import checksum


def score(
    run: RunFolder,
    config: Config,
    out: str | None,
    device: str,
    trust: bool,
    *,
    own_budget: bool = False,
) -> RunFolder:
    """`config` is the run's, with the new file's settings in `data`.

    A budget is the total for the new file if `own_budget`, and else scales with the rows.
    """
    models, failures = for_each(config["models"], lambda m: load_model(run.model(m), device, trust))
    scoring = _Scoring(models, name_models=len(config["models"]) > 1, seed=config["seed"])
    spec = spec_of(config["data"])
    chunks = scoring.chunks(spec)
    # Reading the first chunk finds most faults before a folder is made.
    first = next(chunks)
    decided = scoring.plan(config, spec, own_budget=own_budget)
    identity = {
        "scored_by": str(run.path.resolve()),
        "data": config["data"],
        "checksum": checksum(Path(config["data"]["path"])),
    }
    with claim(out, identity, "scored") as folder:
        terminal.say(*first.notes)
        write_csv(folder.path / "effects.csv", scoring.lines(chain([first], chunks)))
        terminal.say(f"Scored {scoring.rows:,} rows.", *describe_unseen(scoring.unseen))
        if scoring.outside:
            terminal.say(
                f"{scoring.outside:,} of them lie beyond the training range, or have a level or a "
                "missing value that training never saw. They are flagged in poor_overlap."
            )
        outcome = replace(scoring.schema.outcome, name=spec.outcome or scoring.schema.outcome.name)
        schema = replace(scoring.schema, outcome=outcome)
        evaluated = scoring.evaluation.results(models, schema)
        results = {label: evaluated[label] | decided.get(label, {}) for label in models}
        metrics = {
            "rows": {"scored": scoring.rows, "trained_on": scoring.trained_on},
            "surprises": describe_unseen(scoring.unseen),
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
        self.schema, self.analysis = first.schema_, first.analysis_
        self.rows = self.trained_on = self.outside = 0
        self.unseen: UnseenValues = Counter()
        self.evaluation = Evaluation(seed)
        self.policies: dict[str, Policy | None] = {}
        self.planned: dict[str, np.ndarray] = {}
        """Under a budget, the arms of the whole file."""

    def chunks(self, spec: TableSpec) -> Iterator[Chunk]:
        rows = table_results.rows_at_once(self.analysis, len(self.models))
        return stream_table(spec, self.schema, chunk_rows=rows)

    def plan(self, config: Config, spec: TableSpec, *, own_budget: bool) -> dict[str, Config]:
        """Settle each model's policy. Under a budget all rows compete, which takes a first pass."""
        if not config.get("policy"):
            return {}
        rows = trained = self.analysis.people
        effects: dict[str, list[np.ndarray]] = {label: [] for label in self.models}
        propensity = []
        if "budget" in config["policy"]:
            for chunk in self.chunks(spec):
                x = self.schema.columns.transform(chunk.features)
                propensity.append(self.analysis.propensity_model.predict(x))
                for label, model in self.models.items():
                    effects[label].append(model.expected_effects(x))
            rows = max(sum(map(len, propensity)), 1) if own_budget else trained
        terms = decisions.terms_of(config, self.schema, rows) or {}
        if propensity:
            terms["budget"] *= trained / rows
        results = {}
        for label, model in self.models.items():
            policy, decided = decisions.decide(model, terms)
            self.policies[label], results[label] = policy, {"policy": decided["policy"]}
            if policy and propensity:
                whole = np.concatenate(effects.pop(label)), np.concatenate(propensity)
                self.planned[label] = policy.choose(*whole)
        return results

    def _effects(self, label: str, rows: NewRows) -> pd.DataFrame:
        model = self.models[label]
        if label not in self.planned:
            return model.effects(rows, policy=self.policies.get(label))
        arms = self.planned[label][self.rows : self.rows + len(rows.x)]
        return with_arms(model.effects(rows), self.schema, arms)

    def lines(self, chunks: Iterator[Chunk]) -> Iterator[pd.DataFrame]:
        for chunk in chunks:
            self.evaluation.problem = self.evaluation.problem or chunk.problem
            if sample := chunk.sample:
                x, unseen, known = sample.study.x, sample.unseen, sample.study.propensity
                seen = self.analysis.fingerprints.contains(sample)
                self.trained_on += int(seen.sum())
                self.evaluation.add(sample, chunk.identifiers, seen, first_row=self.rows)
            else:
                (x, unseen), known = self.schema.columns.encode(chunk.features), None
            rows = NewRows(chunk.features, x, chunk.ids, known)
            lines = {label: self._effects(label, rows) for label in self.models}
            self.rows += len(x)
            self.unseen += unseen
            self.outside += int(self.analysis.outside_support(chunk.features).sum())
            yield table_results.side_by_side(
                lines, self.analysis, name_models=self.name_models, has_policy=bool(self.policies)
            )
