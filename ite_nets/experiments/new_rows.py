"""Scoring a file of new rows with a run's models, a chunk at a time.

If the file has outcomes, the models are also evaluated, on a sample of it that fits in memory.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from ite_nets.analysis.analysis import leak_concerns
from ite_nets.analysis.effects import NewRows, with_arms
from ite_nets.analysis.policy import Policy
from ite_nets.config import Config
from ite_nets.data.encoding.columns import UnseenValues, describe_unseen
from ite_nets.data.encoding.dependence import join_repeated_ids
from ite_nets.data.encoding.schema import Sample, Schema, with_design
from ite_nets.data.groups import renumber
from ite_nets.data.study import Study
from ite_nets.data.tables.export import write_csv
from ite_nets.data.tables.loading import Chunk, TableSpec, stream_table
from ite_nets.errors import InputError
from ite_nets.estimands import estimand_of
from ite_nets.estimator import Estimator
from ite_nets.experiments import table_results, terminal
from ite_nets.experiments.comparison import summarize_scores
from ite_nets.experiments.folder import RunFolder, claim, write_json
from ite_nets.experiments.loop import for_each, load_model
from ite_nets.experiments.scoring import score_without_truth
from ite_nets.experiments.settings import CommandOptions, PolicyConfig, RunConfig
from ite_nets.files import checksum
from ite_nets.inference.described import Described
from ite_nets.inference.nuisances import Nuisances
from ite_nets.nuisance.crossfit import held_out_nuisances

MAX_EVALUATED_ROWS = 200_000
MIN_IN_AN_ARM = 20


def score(
    run: RunFolder, config: RunConfig, options: CommandOptions, *, own_budget: bool
) -> RunFolder:
    """`config` is the run's, with the new file's settings in `data`.

    A budget is the total for the new file if `own_budget`, and else scales with the rows.
    """
    models, failures = for_each(config.models, lambda m: load_model(run.model(m), options))
    scorer = _FileScorer(config, models)
    chunks = scorer.chunks()
    # Reading the first chunk finds most faults before a folder is made.
    first = next(chunks)
    decided = scorer.find_policies(config.policy, own_budget=own_budget)
    identity = {
        "scored_by": str(run.path.resolve()),
        "data": config.data.to_dict(),
        "checksum": checksum(Path(config.data.options["path"])),
    }
    with claim(options.out, identity, "scored") as folder:
        terminal.say(*first.notes)
        write_csv(folder.path / "effects.csv", map(scorer.lines, chain([first], chunks)))
        terminal.say(f"Scored {scorer.rows:,} rows.", *describe_unseen(scorer.unseen))
        if scorer.outside:
            terminal.say(
                f"{scorer.outside:,} of them lie beyond the training range, or have a level or a "
                "missing value that training never saw. They are flagged in poor_overlap."
            )
        outcome = scorer.schema.outcome
        outcome = replace(outcome, name=scorer.spec.outcome or outcome.name)
        schema = replace(scorer.schema, outcome=outcome)
        try:
            evaluated = scorer.evaluation.results(models, schema)
        except InputError as error:
            terminal.say(f"The effects are written, but there is no evaluation. {error}")
            evaluated = {}
        results = {label: evaluated.get(label, {}) | decided.get(label, {}) for label in models}
        metrics = {
            "rows": {"scored": scorer.rows, "trained_on": scorer.trained_on},
            "surprises": describe_unseen(scorer.unseen),
            "models": results,
            "failed": failures,
        }
        write_json(folder.path / "metrics.json", metrics)
    table_results.show(schema, results)
    return folder


class _FileScorer:
    """Turns chunks into lines of `effects.csv`, and counts what it has seen."""

    def __init__(self, config: RunConfig, models: Mapping[str, Estimator]) -> None:
        self.models = models
        self.name_models = len(config.models) > 1
        self.spec = TableSpec(**config.data.options)
        self.analysis = next(iter(models.values())).analysis_
        self.schema = self.analysis.schema
        self.rows = self.trained_on = self.outside = 0
        self.unseen: UnseenValues = Counter()
        self.evaluation = _EvaluationSample(config.seed)
        self.policies: dict[str, Policy | None] = {}
        self.planned: dict[str, np.ndarray] = {}
        """Under a budget, the arms of the whole file."""

    def chunks(self) -> Iterator[Chunk]:
        rows = table_results.rows_at_once(self.analysis, len(self.models))
        return stream_table(self.spec, self.schema, chunk_rows=rows)

    def find_policies(self, config: PolicyConfig, *, own_budget: bool) -> dict[str, Config]:
        """Their entries in `metrics.json`. Under a budget all rows compete, in a first pass."""
        if not config.better:
            return {}
        rows = trained = self.analysis.people
        effects: dict[str, list[np.ndarray]] = {label: [] for label in self.models}
        propensity = []
        if config.budget:
            for chunk in self.chunks():
                x = self.schema.columns.transform(chunk.features)
                propensity.append(self.analysis.propensity_model.predict(x))
                for label, model in self.models.items():
                    effects[label].append(model.expected_effects(x))
            rows = max(sum(map(len, propensity)), 1) if own_budget else trained
        terms = table_results.policy_terms(config, self.schema, rows)
        if config.budget:
            terms["budget"] *= trained / rows
        results = {}
        for label, model in self.models.items():
            policy, decided = table_results.decide(model, terms)
            self.policies[label] = policy
            results[label] = {"policy": decided["policy"]}
            if policy and config.budget:
                all_effects = np.concatenate(effects.pop(label))
                payoffs = policy._payoffs(all_effects, np.concatenate(propensity))
                self.planned[label] = policy.choose(payoffs)
        return results

    def lines(self, chunk: Chunk) -> pd.DataFrame:
        self.evaluation.problem = self.evaluation.problem or chunk.problem
        if sample := chunk.sample:
            rows = NewRows(chunk.features, sample.study.x, chunk.ids, sample.study.propensity)
            unseen = sample.unseen
            trained_on = self.analysis.fingerprints.contains(sample)
            self.trained_on += int(trained_on.sum())
            self.evaluation.add(sample, chunk.identifiers, trained_on, first_row=self.rows)
        else:
            x, unseen = self.schema.columns.encode(chunk.features)
            rows = NewRows(chunk.features, x, chunk.ids)
        lines = {label: self._effects(label, rows) for label in self.models}
        self.rows += len(rows.x)
        self.unseen += unseen
        self.outside += int(self.analysis.outside_support(chunk.features).sum())
        return table_results.side_by_side(
            lines, self.analysis, name_models=self.name_models, has_policy=bool(self.policies)
        )

    def _effects(self, label: str, rows: NewRows) -> pd.DataFrame:
        model = self.models[label]
        if label not in self.planned:
            return model.effects(rows, policy=self.policies.get(label))
        arms = self.planned[label][self.rows : self.rows + len(rows.x)]
        return with_arms(model.effects(rows), self.schema, arms)


class _EvaluationSample:
    """A uniform sample of the rows with a treatment: those with the smallest random keys."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.rng = np.random.default_rng(seed)
        self.offered = 0
        self.problem = ""
        self.study: Study | None = None
        self.frame = pd.DataFrame()
        """The features before encoding, indexed by the rows' positions in the file."""
        self.identifiers = pd.DataFrame()
        self.id_name: str | None = None
        self.trained_on = np.empty(0, dtype=bool)
        self.keys = np.empty(0)

    def add(
        self, sample: Sample, identifiers: pd.DataFrame, trained_on: np.ndarray, *, first_row: int
    ) -> None:
        assigned = sample.study.arm >= 0
        study = sample.study.take(assigned)
        frame = sample.frame.set_axis(range(first_row, first_row + len(assigned)))[assigned]
        self.offered += len(study)
        keys = np.concatenate([self.keys, self.rng.random(len(study))])
        kept = np.sort(keys.argsort()[:MAX_EVALUATED_ROWS])
        if self.study is not None:
            study = self.study.followed_by(study)
            frame = pd.concat([self.frame, frame])
        self.study = study.take(kept)
        self.frame = frame.iloc[kept]
        self.identifiers = pd.concat([self.identifiers, identifiers[assigned]]).iloc[kept]
        self.id_name = None if sample.ids is None else str(sample.ids.name)
        self.trained_on = np.concatenate([self.trained_on, trained_on[assigned]])[kept]
        self.keys = keys[kept]

    def results(self, models: Mapping[str, Estimator], schema: Schema) -> dict[str, Config]:
        """Each model's entry in `metrics.json`. Raises `InputError` if the rows cannot serve."""
        if self.problem:
            raise InputError(self.problem)
        if self.study is None:
            return {}
        if self.offered > len(self.study):
            terminal.say(f"Evaluated on a random {len(self.study):,} of {self.offered:,} rows.")
        rows, arms, sample = self._designed(self.study, schema)
        # The nuisances owe nothing to the models, so the average effect can use every row.
        nuisances = held_out_nuisances(sample.study, self.seed)
        average = self._conclusions(sample, nuisances, next(iter(models.values())))
        fresh = ~self.trained_on[rows]
        if not fresh.all():
            terminal.say(
                f"{(~fresh).sum():,} rows have the id or the values of a training row, and do not "
                "count toward the models' errors. If they only look alike, train with data.id."
            )
        study = sample.study.take(fresh)
        nuisances = nuisances.take(fresh)
        if not _has_enough(study).all():
            return dict.fromkeys(models, average)
        results = {}
        for label, model in models.items():
            outcomes, effects = model.outcomes_and_effects(study.x)
            outcomes = model.analysis_.possible_outcomes(outcomes)[:, arms]
            effects = effects[:, arms]
            by_arm = {
                name: score_without_truth(effects[:, arm, output], study, nuisances, arm, output)
                for name, (arm, output) in estimand_of(sample.schema).contrasts.items()
            }
            out = table_results.held_out_scores(outcomes, effects, nuisances)
            if len(by_arm) == 1:
                out = summarize_scores(list(by_arm.values())) | out
            results[label] = average | {"out": out, "by_arm": by_arm}
        return results

    def _designed(self, study: Study, schema: Schema) -> tuple[np.ndarray, np.ndarray, Sample]:
        """The rows and arms that can serve, and their sample with clusters and fixed effects."""
        is_counted = study.counts is not None
        clusters = None if study.clusters is None else renumber(study.clusters)
        ids = self.identifiers.get(self.id_name)
        clusters, notes = join_repeated_ids(clusters, ids, self.identifiers)
        if notes:
            study = replace(study, clusters=clusters)
        rows, study = study.expanded()
        arms = np.flatnonzero(_has_enough(study))
        if len(arms) < 2 or arms[0] != 0:
            raise InputError(f"It needs {MIN_IN_AN_ARM} outcomes in the control and in an arm.")
        rows = rows[np.isin(study.arm, arms)]
        labels = [schema.arms.labels[arm] for arm in arms]
        schema = replace(schema, arms=replace(schema.arms, labels=labels))
        frame = self.frame.iloc[rows]
        origin = rows if is_counted else None
        sample = with_design(Sample(schema, _only_arms(study, arms), frame, notes, origin=origin))
        terminal.say(*sample.notes)
        # Concerns name rows by their positions in the file.
        return rows, arms, replace(sample, origin=frame.index.to_numpy())

    def _conclusions(self, sample: Sample, nuisances: Nuisances, model: Estimator) -> Config:
        known = sample.study.propensity
        randomised = known is not None and bool((known == known[0]).all())
        estimand = estimand_of(sample.schema)
        described = Described.of(sample.schema.columns, sample.frame, self.seed)
        summary = estimand.summarise(nuisances, described, sample.origin, randomised=randomised)
        # The new rows are adjusted for the columns that the model chose, so its concerns hold too.
        concerns = [*estimand.concerns(summary), *leak_concerns(sample), *model.fit_concerns()]
        return table_results.conclusions(summary, concerns)


def _has_enough(study: Study) -> np.ndarray:
    return np.bincount(study.arm[study.complete], minlength=study.arms) >= MIN_IN_AN_ARM


def _only_arms(study: Study, arms: np.ndarray) -> Study:
    study = study.take(np.isin(study.arm, arms))
    known = None if study.propensity is None else study.propensity[:, arms]
    return replace(
        study,
        arm=np.searchsorted(arms, study.arm),
        arms=len(arms),
        weights=study.weights / study.weights.mean(),
        propensity=None if known is None else known / known.sum(1, keepdims=True).clip(1e-12),
    )
