"""Judging models on a file of new rows, from a sample that fits in memory."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ite_nets.analysis.analysis import leak_concerns
from ite_nets.config import Config
from ite_nets.data.encoding.dependence import join_repeated_ids
from ite_nets.data.encoding.schema import Sample, Schema, with_design
from ite_nets.data.groups import renumber
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.estimands import estimand_of
from ite_nets.estimator import Estimator
from ite_nets.experiments import terminal
from ite_nets.experiments.comparison import summarize_scores
from ite_nets.experiments.scoring import score_without_truth
from ite_nets.experiments.tables import results as table_results
from ite_nets.inference.described import Described
from ite_nets.inference.nuisances import Nuisances
from ite_nets.nuisance.crossfit import held_out_nuisances

MAX_ROWS = 200_000
MIN_IN_AN_ARM = 20


class Evaluation:
    """Keeps a uniform sample of the rows with a treatment: those with the smallest tickets."""

    def __init__(self, seed: int) -> None:
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.study: Study | None = None
        self.frame = pd.DataFrame()
        """The features before encoding, indexed by the rows' positions in the file."""
        self.identifiers = pd.DataFrame()
        self.id_name: str | None = None
        self.seen, self.tickets = np.empty(0, dtype=bool), np.empty(0)
        self.rows, self.problem = 0, ""

    def add(
        self, sample: Sample, identifiers: pd.DataFrame, seen: np.ndarray, *, first_row: int
    ) -> None:
        self.id_name = None if sample.ids is None else str(sample.ids.name)
        assigned = sample.study.arm >= 0
        study = sample.study.take(assigned)
        frame = sample.frame.set_axis(range(first_row, first_row + len(assigned)))[assigned]
        identifiers = identifiers[assigned]
        self.rows += len(study)
        tickets = np.concatenate([self.tickets, self.rng.random(len(study))])
        kept = np.sort(tickets.argsort()[:MAX_ROWS])
        if self.study is not None:
            study = self.study.followed_by(study)
            frame = pd.concat([self.frame, frame])
            identifiers = pd.concat([self.identifiers, identifiers])
        self.study = study.take(kept)
        self.frame = frame.iloc[kept]
        self.identifiers = identifiers.iloc[kept]
        self.seen = np.concatenate([self.seen, seen[assigned]])[kept]
        self.tickets = tickets[kept]

    def results(self, models: Mapping[str, Estimator], schema: Schema) -> dict[str, Config]:
        """Empty for each model if the rows cannot serve; the terminal is told why."""
        try:
            if self.problem:
                raise InputError(self.problem)
            if self.study is not None:
                return self._results(self.study, models, schema)
        except InputError as error:
            terminal.say(f"The effects are written, but there is no evaluation. {error}")
        return {label: {} for label in models}

    def _results(
        self, study: Study, models: Mapping[str, Estimator], schema: Schema
    ) -> dict[str, Config]:
        if self.rows > len(study):
            terminal.say(f"Evaluated on a random {len(study):,} of {self.rows:,} rows.")
        is_counted = study.counts is not None
        rows, study = self._with_repeated_ids(study).expanded()
        arms = np.flatnonzero(_has_enough(study))
        if len(arms) < 2 or arms[0] != 0:
            raise InputError(f"It needs {MIN_IN_AN_ARM} outcomes in the control and in an arm.")
        rows = rows[np.isin(study.arm, arms)]
        study = _only_arms(study, arms)
        labels = [schema.arms.labels[arm] for arm in arms]
        schema = replace(schema, arms=replace(schema.arms, labels=labels))
        frame = self.frame.iloc[rows]
        sample = with_design(Sample(schema, study, frame, [], origin=rows if is_counted else None))
        terminal.say(*sample.notes)
        # Concerns name rows by their positions in the file.
        sample = replace(sample, origin=frame.index.to_numpy())
        study = sample.study
        # The nuisances owe nothing to the models, so the average effect can use every row.
        nuisances = held_out_nuisances(study, self.seed)
        average = self._conclusions(sample, nuisances, next(iter(models.values())))
        fresh = ~self.seen[rows]
        if not fresh.all():
            terminal.say(
                f"{(~fresh).sum():,} rows have the id or the values of a training row, and do not "
                "count toward the models' errors. If they only look alike, train with data.id."
            )
        study, nuisances = study.take(fresh), nuisances.take(fresh)
        if not _has_enough(study).all():
            return dict.fromkeys(models, average)
        results = {}
        for label, model in models.items():
            outcomes, effects = model.outcomes_and_effects(study.x)
            outcomes = model.analysis_.possible_outcomes(outcomes)[:, arms]
            effects = effects[:, arms]
            by_arm = {
                name: score_without_truth(effects[:, arm, output], study, nuisances, arm, output)
                for name, (arm, output) in estimand_of(schema).contrasts.items()
            }
            out = table_results.held_out_scores(outcomes, effects, nuisances)
            if len(by_arm) == 1:
                out = summarize_scores(list(by_arm.values())) | out
            results[label] = average | {"out": out, "by_arm": by_arm}
        return results

    def _with_repeated_ids(self, study: Study) -> Study:
        clusters = None if study.clusters is None else renumber(study.clusters)
        ids = self.identifiers.get(self.id_name)
        clusters, notes = join_repeated_ids(clusters, ids, self.identifiers)
        terminal.say(*notes)
        return replace(study, clusters=clusters) if notes else study

    def _conclusions(self, sample: Sample, nuisances: Nuisances, model: Estimator) -> Config:
        schema, known = sample.schema, sample.study.propensity
        randomised = known is not None and bool((known == known[0]).all())
        estimand = estimand_of(schema)
        described = Described.of(schema.columns, sample.frame, self.seed)
        summary = estimand.summarise(nuisances, described, sample.origin, randomised=randomised)
        # The new rows are adjusted for the columns that the model chose.
        inherited = model.fit_concerns()
        concerns = [*estimand.concerns(summary), *leak_concerns(sample), *inherited]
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
