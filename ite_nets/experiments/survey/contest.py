"""Every method on one repeat: the unit of work that is shared among the cores and resumed."""

import math
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ite_nets.config import Config
from ite_nets.errors import DataWarning, attempt
from ite_nets.estimator import Estimator
from ite_nets.experiments.scoring import score_part
from ite_nets.experiments.survey.fitting import ColumnFits
from ite_nets.experiments.survey.judges import JUDGES, Judge
from ite_nets.experiments.survey.methods import KNOWN, LEARNED, methods_of
from ite_nets.experiments.survey.splits import Split, Splits

AGAINST_TRUTH = ("sqrt_pehe", "decision_accuracy")


@dataclass(frozen=True)
class Contest:
    kind: str
    config: Config
    models: dict[str, Estimator]
    splits: Splits

    def check_search(self, number: int) -> None:
        """Where repeats share their columns, a search that refuses one would refuse them all."""
        survey = self.config["survey"]
        if survey["learned"] and self.config["data"]["name"] != "scm":
            split = self.splits.split(number)
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                self._all_columns(split).chosen_by(survey["search"], split.test_features)

    def play(self, number: int) -> Config:
        """The repeat's record. What fails is listed in it, and the rest goes on."""
        name = self.config["data"]["name"]
        record: Config = {"data": name, "repeat": number, "setting": {}, "scores": {}, "failed": {}}
        # One repeat's doubts about its columns are no use among thousands.
        quiet = warnings.catch_warnings(action="ignore", category=DataWarning)
        with quiet, attempt(record["failed"], "data"):
            split = self.splits.split(number)
            record["setting"] = dict((split.repeat and split.repeat.setting) or {})
            record["scores"] = self._score(split, record["failed"])
        return record

    def _all_columns(self, split: Split) -> ColumnFits:
        learner = self.config["model_options"].get("learner", self.config["survey"]["learner"])
        return ColumnFits(split.train, split.test.x, learner, self.config["seed"])

    def _score(self, split: Split, failed: dict[str, str]) -> Config:
        judges, scores = [], {}
        for fit_judge in JUDGES[self.kind]:
            with attempt(failed, fit_judge.__name__):
                judges.append(fit_judge(split.train.study, split.test, self.config))
        everything = self._all_columns(split)
        # Choices that agree share their fits.
        by_names = {frozenset(split.train.schema.columns.required): everything}
        adjustments = {LEARNED: self.config["survey"]["search"]}
        adjustments[KNOWN] = split.repeat and split.repeat.graph

        @cache
        def columns(choice: str | None) -> ColumnFits | Exception:
            """A failure is returned, so that a search that gives up is not tried for each model."""
            if choice is None:
                return everything
            try:
                chosen, names = everything.chosen_by(adjustments[choice], split.test_features)
            except Exception as error:
                return error
            return by_names.setdefault(names, chosen)

        for method in methods_of(self.config):
            with attempt(failed, method.name):
                if isinstance(own := columns(method.columns), Exception):
                    raise own
                scores[method.name] = _errors(own.effects(self.models[method.model]), split, judges)
        return scores


def _errors(effects: np.ndarray, split: Split, judges: list[Judge]) -> dict[str, float]:
    scores: dict[str, Any] = {}
    if split.repeat:
        true = score_part(effects[:, 1, 0], split.repeat.test)
        scores = {name: true[name] for name in AGAINST_TRUTH if name in true}
    for judge in judges:
        scores |= judge(effects)
    return {name: value for name, value in scores.items() if math.isfinite(value)}
