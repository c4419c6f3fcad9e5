"""Scoring a file of new rows with a run's models, a chunk at a time.

If the file has outcomes, the models are also evaluated, on a sample of it that fits in memory.
"""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from functools import reduce
from itertools import chain
from operator import add
from pathlib import Path

import numpy as np
import pandas as pd

from ite_nets.analysis.analysis import leak_concerns
from ite_nets.analysis.backtest import Forecast, backtest, calibrate
from ite_nets.analysis.comparison import ScoreComparison, Terms, compare_on_new_rows, read_scores
from ite_nets.analysis.drift import NO_REFERENCE
from ite_nets.analysis.effects import NewRows, with_arms
from ite_nets.analysis.observed import ObservedRows
from ite_nets.analysis.policy import Policy
from ite_nets.analysis.terms import PolicyTerms
from ite_nets.config import Config, parse_value
from ite_nets.data.encoding.columns import UnseenValues, describe_unseen
from ite_nets.data.encoding.schema import Sample, Schema
from ite_nets.data.study import Study
from ite_nets.data.tables.export import write_csv
from ite_nets.data.tables.loading import Chunk, TableSpec, stream_table
from ite_nets.errors import DataWarning, InputError, attempt
from ite_nets.estimands import Contrast, estimand_of
from ite_nets.estimator import Estimator
from ite_nets.experiments import table_results, terminal
from ite_nets.experiments.comparison import summarize_scores
from ite_nets.experiments.folder import RunFolder, claim, write_json
from ite_nets.experiments.loop import for_each, load_model
from ite_nets.experiments.scoring import score_without_truth
from ite_nets.experiments.settings import CommandOptions, PolicyConfig, RunConfig
from ite_nets.files import checksum
from ite_nets.inference.described import Described
from ite_nets.inference.policy import Payoffs
from ite_nets.report.concerns import concern_lines, verdict_of
from ite_nets.report.findings import Concern, Summary

MAX_EVALUATED_ROWS = 200_000
MAX_SHOWN_CALIBRATIONS = 6


def score(
    run: RunFolder, config: RunConfig, options: CommandOptions, *, own_budget: bool
) -> RunFolder:
    """`config` is the run's, with the new file's settings in `data`.

    A budget is the total for the new file if `own_budget`, and else scales with the rows.
    """
    models, failures = for_each(config.models, lambda m: load_model(run.model(m), options))
    scorer = _FileScorer(config, models)
    # The new file's own total says nothing about the training rows.
    terms = replace(config.policy, budget=run.run_config().policy.budget)
    scorer.find_policies(terms, config.policy.budget if own_budget else "")
    chunks = scorer.chunks()
    # Scoring the first chunk finds most faults before a folder is made.
    first = next(chunks)
    first_lines = scorer.lines(first)
    path = Path(config.data.options["path"])
    identity = {
        "scored_by": str(run.path.resolve()),
        "data": config.data.to_dict(),
        "checksum": checksum(path),
    }
    with claim(options.out, identity, "scored") as folder:
        terminal.say(*first.notes)
        write_csv(folder.path / "effects.csv", chain([first_lines], map(scorer.lines, chunks)))
        table_results.write_send_list(folder.path, scorer.send_list())
        terminal.say(f"Scored {scorer.rows:,} rows.", *describe_unseen(scorer.unseen))
        if scorer.outside:
            terminal.say(
                f"{scorer.outside:,} of them lie beyond the training range, or have a level or a "
                "missing value that training never saw. They are flagged in poor_overlap."
            )
        results = scorer.results()
        metrics = {
            "rows": {"scored": scorer.rows, "trained_on": scorer.trained_on},
            "surprises": describe_unseen(scorer.unseen),
            "models": results,
            "failed": failures,
        }
        write_json(folder.path / "metrics.json", metrics)
    terminal.say("", f"The figures below are about the rows of {path.name}.")
    _show_drift(results)
    table_results.show(scorer.schema, results)
    return folder


class _ModelScorer:
    """One model's lines of `effects.csv`, and its entry in `metrics.json`."""

    def __init__(self, model: Estimator) -> None:
        self.model = model
        self.analysis = model.analysis_
        self.monitor = self.analysis.drift_monitor() if self.analysis.drift_reference else None
        self.policy: Policy | None = None
        self.training_policy: Config = {}
        """What `metrics.json` says of the policy on the training rows, or why there is none."""
        self.planned: np.ndarray | None = None
        """Under a budget, the arms of the whole file."""
        self.forecasts: list[Forecast] = []
        self.listed: list[tuple[pd.Series, Payoffs]] = []
        """Each chunk's ids and payoffs, for the send list."""

    def payoffs(self, table: pd.DataFrame) -> Payoffs:
        assert self.policy is not None
        with warnings.catch_warnings():  # The file's surprises are told once, at its end.
            warnings.simplefilter("ignore", DataWarning)
            return self.policy.payoffs(table)

    def arms(self, payoffs: Payoffs, positions: np.ndarray) -> np.ndarray:
        """For the rows at these `positions` in the file."""
        assert self.policy is not None
        return self.policy.choose(payoffs) if self.planned is None else self.planned[positions]

    def lines(self, chunk: Chunk, rows: NewRows, first_row: int) -> pd.DataFrame:
        lines = self.model.effects(rows)
        if self.monitor:
            effects = lines.effect.to_numpy().reshape(-1, len(self.analysis.estimand.contrasts))
            self.monitor.add(chunk.features, effects, chunk.counts)
        if self.policy is None:
            return lines
        payoffs = self.payoffs(chunk.table)
        arms = self.arms(payoffs, first_row + np.arange(len(rows.x)))
        self.listed.append((chunk.ids, payoffs))
        self.forecasts.append(Forecast.of(payoffs, arms, chunk.counts))
        return with_arms(lines, self.analysis.schema, arms)

    def results(self, evaluation: "_Evaluation | None", scores: str | None) -> Config:
        """`scores` is the column of another model's."""
        drift = self.monitor.concerns() if self.monitor else []
        results: Config = {"drift": self.monitor.measures() if self.monitor else None}
        if self.training_policy:
            results["policy"] = self._policy_entry(evaluation)
        if evaluation is None:
            # Without outcomes, all that is known of these rows' effects rests on training.
            concerns = [*drift, *self._training_concerns()]
            verdict = verdict_of(concerns)
            return results | {"verdict": verdict, "concerns": list(map(asdict, concerns))}
        # The new rows are adjusted for the columns that the model chose, so its concerns hold too.
        concerns = [*evaluation.concerns, *self.model.fit_concerns(), *drift]
        results |= table_results.conclusions(evaluation.summary, concerns)
        if evaluation.observed.can_judge:
            results |= self._errors(evaluation.observed)
            results["calibration"] = self._calibration(evaluation.observed)
        if scores is not None and scores in evaluation.table:
            results["comparison"] = self._comparison(evaluation, scores)
        return results

    def _training_concerns(self) -> list[Concern]:
        if not (self.analysis.has("concerns") or self.analysis.has("nuisances")):
            return []
        concerns = [each for each in self.analysis.concerns if each.kind != "drift"]
        return [replace(each, message=f"In training: {each.message}") for each in concerns]

    def _errors(self, observed: ObservedRows) -> Config:
        study = observed.sample.study.take(observed.fresh)
        nuisances = observed.nuisances.take(observed.fresh)
        outcomes, effects = self.model.outcomes_and_effects(study.x)
        outcomes = self.analysis.possible_outcomes(outcomes)[:, observed.arms]
        effects = effects[:, observed.arms]
        by_arm = {
            name: score_without_truth(effects[:, arm, output], study, nuisances, arm, output)
            for name, (arm, output) in estimand_of(observed.sample.schema).contrasts.items()
        }
        out = table_results.held_out_scores(outcomes, effects, nuisances)
        if len(by_arm) == 1:
            out = summarize_scores(list(by_arm.values())) | out
        return {"out": out, "by_arm": by_arm}

    def _calibration(self, observed: ObservedRows) -> Config:
        notes: dict[str, str] = {}
        with attempt(notes, "note"):
            found = calibrate(observed, observed.honest_effects(self.analysis))
            summary = [each.sentence(name, self.analysis.schema) for name, each in found.items()]
            by_arm = {name: asdict(each) for name, each in found.items()}
            return {"summary": summary[:MAX_SHOWN_CALIBRATIONS], "by_arm": by_arm}
        return {"summary": [f"Calibration was not measured. {notes['note']}"], **notes}

    def _policy_entry(self, evaluation: "_Evaluation | None") -> Config:
        if self.policy is None:
            return self.training_policy
        schema = self.analysis.schema
        forecast = reduce(add, self.forecasts)
        entry = {
            "summary": forecast.lines(schema),
            "rows": forecast.rows,
            "recommended": dict(
                zip(map(str, schema.arms.labels), forecast.people.tolist(), strict=True)
            ),
            "total_cost": forecast.cost,
            "expected_gain": forecast.gain / max(forecast.rows, 1),
            "expected_total": forecast.gain,
            "backtest": None,
            # A saved model lacks the training rows' own costs and values.
            "training": None if self.policy.columns else self.training_policy,
        }
        if evaluation is None:
            return entry
        notes: dict[str, str] = {}
        with attempt(notes, "note"):
            table = evaluation.table
            payoffs = self.payoffs(table)
            arms = self.arms(payoffs, table.index.to_numpy())
            utility = self.policy.utility_for(table)
            tested = backtest(self.analysis, evaluation.observed, utility, payoffs, arms)
            # Once there are outcomes, they take the place of the forecast.
            summary = [forecast.lines(schema)[0], *tested.summary]
            return entry | {"summary": summary, "backtest": asdict(tested)}
        summary = [*forecast.lines(schema), f"There is no back-test. {notes['note']}"]
        return entry | {"summary": summary, **notes}

    def _comparison(self, evaluation: "_Evaluation", column: str) -> Config:
        table = evaluation.table
        terms = None
        if self.policy:
            arms = self.arms(self.payoffs(table), table.index.to_numpy())
            terms = Terms(self.policy.utility_for(table), arms, self.policy.decision.better)

        def compare(contrast: Contrast) -> ScoreComparison:
            scores = read_scores(table[column])
            return compare_on_new_rows(self.analysis, evaluation.observed, scores, contrast, terms)

        return table_results.comparisons(self.analysis, column, compare)


class _FileScorer:
    """Turns chunks into lines of `effects.csv`, and counts what it has seen."""

    def __init__(self, config: RunConfig, models: Mapping[str, Estimator]) -> None:
        self.scorers = {label: _ModelScorer(model) for label, model in models.items()}
        self.name_models = len(config.models) > 1
        self.has_policy = bool(config.policy.better)
        self.amounts = PolicyTerms(**table_results.policy_terms(config.policy)).columns
        self.budget: float | None = None
        self.spec = TableSpec(**config.data.options)
        self.analysis = next(iter(models.values())).analysis_
        schema = self.analysis.schema
        outcome = replace(schema.outcome, name=self.spec.outcome or schema.outcome.name)
        self.schema = replace(schema, outcome=outcome)
        self.rows = self.trained_on = self.outside = 0
        self.unseen: UnseenValues = Counter()
        self.reservoir = _Reservoir(config.seed)

    def chunks(self) -> Iterator[Chunk]:
        rows = table_results.rows_at_once(self.analysis, len(self.scorers))
        return stream_table(self.spec, self.analysis.schema, chunk_rows=rows, terms=self.amounts)

    def find_policies(self, config: PolicyConfig, budget: str) -> None:
        """`budget` is the file's own, if any. Under a budget all rows compete, in a first pass."""
        if not (terms := table_results.policy_terms(config)):
            return
        self.budget = parse_value(budget) if budget else None
        amounts = pd.DataFrame()
        if self.amounts:
            amounts = pd.concat([chunk.table[self.amounts] for chunk in self.chunks()])
        for scorer in self.scorers.values():
            scorer.policy, decided = table_results.decide_for(scorer.model, terms, amounts)
            scorer.training_policy = decided["policy"]
        if not (config.budget or budget):
            return
        for scorer in self.scorers.values():
            if scorer.policy:
                payoffs = [scorer.payoffs(chunk.table) for chunk in self.chunks()]
                scorer.planned = scorer.policy.choose(Payoffs.concatenate(payoffs), self.budget)

    def send_list(self) -> pd.DataFrame | None:
        """The first model's, once all lines are written."""
        scorer = next(iter(self.scorers.values()))
        if scorer.policy is None:
            return None
        ids, payoffs = zip(*scorer.listed, strict=True)
        return scorer.policy.list_for(Payoffs.concatenate(payoffs), pd.concat(ids), self.budget)

    def lines(self, chunk: Chunk) -> pd.DataFrame:
        self.reservoir.problem = self.reservoir.problem or chunk.problem
        if sample := chunk.sample:
            rows = NewRows(chunk.features, sample.study.x, chunk.ids, sample.study.propensity)
            unseen = sample.unseen
            trained_on = self.analysis.fingerprints.contains(sample)
            self.trained_on += int(trained_on.sum())
            self.reservoir.add(chunk, sample, trained_on, first_row=self.rows)
        else:
            x, unseen = self.schema.columns.encode(chunk.features)
            rows = NewRows(chunk.features, x, chunk.ids)
        lines = {label: each.lines(chunk, rows, self.rows) for label, each in self.scorers.items()}
        self.rows += len(rows.x)
        self.unseen += unseen
        self.outside += int(self.analysis.outside_support(chunk.features).sum())
        return table_results.side_by_side(
            lines, self.analysis, name_models=self.name_models, has_policy=self.has_policy
        )

    def results(self) -> dict[str, Config]:
        try:
            evaluation = self.reservoir.evaluation(self.schema)
        except InputError as error:
            terminal.say(f"The effects are written, but there is no evaluation. {error}")
            evaluation = None
        scores = self.spec.compare
        return {label: each.results(evaluation, scores) for label, each in self.scorers.items()}


class _Evaluation:
    """What the file's outcomes say, whatever the model."""

    def __init__(self, observed: ObservedRows, table: pd.DataFrame, seed: int) -> None:
        self.observed = observed
        self.table = table
        """The rows that `observed` was read from, indexed by their positions in the file."""
        sample = observed.sample
        known = sample.study.propensity
        randomised = known is not None and bool((known == known[0]).all())
        estimand = estimand_of(sample.schema)
        described = Described.of(sample.schema.columns, sample.frame, seed)
        # Concerns name rows by their positions in the file.
        origin = sample.frame.index.to_numpy()
        self.summary: Summary = estimand.summarise(
            observed.nuisances, described, origin, randomised=randomised
        )
        leaks = leak_concerns(replace(sample, origin=origin))
        self.concerns = [*estimand.concerns(self.summary), *leaks]


class _Reservoir:
    """A uniform sample of the rows with a treatment: those with the smallest random keys."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.rng = np.random.default_rng(seed)
        self.offered = 0
        self.problem = ""
        self.study: Study | None = None
        self.table = pd.DataFrame()
        """As `Chunk.table`, indexed by the rows' positions in the file."""
        self.identifiers = pd.DataFrame()
        self.id_name: str | None = None
        self.trained_on = np.empty(0, dtype=bool)
        self.keys = np.empty(0)

    def add(self, chunk: Chunk, sample: Sample, trained_on: np.ndarray, *, first_row: int) -> None:
        assigned = sample.study.arm >= 0
        study = sample.study.take(assigned)
        table = chunk.table.set_axis(range(first_row, first_row + len(assigned)))[assigned]
        self.offered += len(study)
        keys = np.concatenate([self.keys, self.rng.random(len(study))])
        kept = np.sort(keys.argsort()[:MAX_EVALUATED_ROWS])
        if self.study is not None:
            study = self.study.followed_by(study)
            table = pd.concat([self.table, table])
        self.study = study.take(kept)
        self.table = table.iloc[kept]
        self.identifiers = pd.concat([self.identifiers, chunk.identifiers[assigned]]).iloc[kept]
        self.id_name = None if sample.ids is None else str(sample.ids.name)
        self.trained_on = np.concatenate([self.trained_on, trained_on[assigned]])[kept]
        self.keys = keys[kept]

    def evaluation(self, schema: Schema) -> _Evaluation | None:
        """None for a file without outcomes. Raises `InputError` if its rows cannot serve."""
        if self.problem:
            raise InputError(self.problem)
        if self.study is None:
            return None
        if self.offered > len(self.study):
            terminal.say(f"Evaluated on a random {len(self.study):,} of {self.offered:,} rows.")
        features = self.table[schema.columns.required]
        sample = Sample(schema, self.study, features, [], self.identifiers.get(self.id_name))
        observed = ObservedRows.of(sample, self.identifiers, self.trained_on, self.seed)
        terminal.say(*observed.sample.notes)
        if observed.trained_on:
            terminal.say(
                f"{observed.trained_on:,} rows have the id or the values of a training row, and do "
                "not count toward the models' errors, calibration or back-test. If they only look "
                "alike, train with data.id."
            )
        return _Evaluation(observed, self.table, self.seed)


def _show_drift(models: Mapping[str, Config]) -> None:
    """With outcomes, the verdict lists the concerns. Without, they are listed here."""
    answers: dict[tuple[str, ...], list[str]] = {}
    for label, results in models.items():
        measures = results["drift"]
        if measures is None:
            answer = NO_REFERENCE
        elif drifted := sum(each["drifted"] for each in measures):
            answer = f"Yes, in {drifted} of {len(measures)} features and predicted effects."
        else:
            answer = "None was found, in the features or in the predicted effects."
        concerns = [] if "average_effect" in results else results["concerns"]
        lines = concern_lines([Concern(**each) for each in concerns])
        answers.setdefault((answer, *lines), []).append(label)
    for (answer, *lines), labels in answers.items():
        suffix = f" ({', '.join(labels)})" if len(answers) > 1 else ""
        terminal.say(f"Any drift from training?{suffix} {answer}", *(f"  {each}" for each in lines))
