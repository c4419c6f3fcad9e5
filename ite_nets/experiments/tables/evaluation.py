"""Judging models on a file of new rows, from a sample that fits in memory."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ite_nets.config import Config
from ite_nets.data.encoding.schema import Schema
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.estimators.base import Estimator
from ite_nets.estimators.crossfit import held_out_evidence
from ite_nets.estimators.decisions.findings import contrasts
from ite_nets.experiments import terminal
from ite_nets.experiments.comparison import summarize_scores
from ite_nets.experiments.scoring import score_without_truth
from ite_nets.experiments.tables import results as table_results

MOST_ROWS = 200_000
FEWEST_IN_AN_ARM = 20


class Evaluation:
    """Keeps a uniform sample of the rows with a treatment: those with the smallest tickets."""

    def __init__(self, seed: int) -> None:
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.study: Study | None = None
        self.seen, self.tickets = np.empty(0, dtype=bool), np.empty(0)
        self.rows, self.problem = 0, ""

    def add(self, study: Study, seen: np.ndarray) -> None:
        study, seen = study.take(study.arm >= 0), seen[study.arm >= 0]
        self.rows += len(study)
        tickets = np.concatenate([self.tickets, self.rng.random(len(study))])
        kept = np.sort(tickets.argsort()[:MOST_ROWS])
        self.study = (study if self.study is None else self.study.followed_by(study)).take(kept)
        self.seen, self.tickets = np.concatenate([self.seen, seen])[kept], tickets[kept]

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
        arms = np.flatnonzero(_has_enough(study))
        if len(arms) < 2 or arms[0] != 0:
            raise InputError(f"It needs {FEWEST_IN_AN_ARM} outcomes in the control and in an arm.")
        if self.rows > len(study):
            terminal.say(f"Evaluated on a random {len(study):,} of {self.rows:,} rows.")
        fresh, study = ~self.seen[np.isin(study.arm, arms)], _only_arms(study, arms)
        labels = [schema.arms.labels[arm] for arm in arms]
        schema = replace(schema, arms=replace(schema.arms, labels=labels))
        # The nuisances owe nothing to the models, so the average effect can use every row.
        evidence = held_out_evidence(study, self.seed)
        average = {"average_effect": table_results.average_effects(schema, evidence)}
        if not fresh.all():
            terminal.say(
                f"{(~fresh).sum():,} rows have the id or the values of a training row, and do not "
                "count toward the models' errors. If they only look alike, train with data.id."
            )
        study, evidence = study.take(fresh), evidence.take(fresh)
        if not _has_enough(study).all():
            return dict.fromkeys(models, average)
        results = {}
        for label, model in models.items():
            outcomes, effects = (values[:, arms] for values in model.outcomes_and_effects(study.x))
            by_arm = {
                name: score_without_truth(effects[:, arm, output], study, evidence, arm, output)
                for name, (arm, output) in contrasts(schema).items()
            }
            out = table_results.held_out_scores(outcomes, effects, evidence)
            if len(by_arm) == 1:
                out = summarize_scores(list(by_arm.values())) | out
            results[label] = average | {"out": out, "by_arm": by_arm}
        return results


def _has_enough(study: Study) -> np.ndarray:
    return np.bincount(study.arm[study.complete], minlength=study.arms) >= FEWEST_IN_AN_ARM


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
