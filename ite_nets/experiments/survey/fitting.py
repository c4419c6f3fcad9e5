"""The survey's protocol: which learners the models get, and what they share on one repeat."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from ite_nets.catalog import option_names
from ite_nets.config import Config
from ite_nets.data.encoding.schema import Sample
from ite_nets.estimator import Estimator
from ite_nets.experiments.models import build_models
from ite_nets.inference.nuisances import Nuisances
from ite_nets.models.adjusted import Adjusted
from ite_nets.models.baselines.causal_trees import SingleTree
from ite_nets.models.baselines.forests import CausalForest
from ite_nets.models.baselines.learners import BLENDS, Learner
from ite_nets.models.baselines.pseudo_outcomes import DRLearner, RLearner, TwoStage
from ite_nets.nuisance.crossfit import fit_propensity, gather_nuisances, held_out
from ite_nets.nuisance.probabilities import possible_effects


def protocol_models(config: Config, device: str) -> dict[str, Estimator]:
    """The run's models, with the protocol's options wherever the user has set none."""
    survey = config["survey"]
    given = {*config["model_options"], *config["recipe_changes"], *config["grid"]}
    usual = dict.fromkeys(("learner", "effect_learner"), survey["learner"]) | survey["options"]
    specs = {}
    for label, spec in config["models"].items():
        is_network = spec["definition"].get("estimator") == "neural"
        options = usual | (
            survey["network"] if is_network and config["recipe"] == "default" else {}
        )
        open_to_us = set(option_names(spec["name"])) - given
        options = {key: value for key, value in options.items() if key in open_to_us}
        specs[label] = spec | {"options": options | spec["options"]}
    return build_models(config | {"models": specs}, device)


class ColumnFits:
    """Training and test rows on one choice of columns. It holds no true effects."""

    def __init__(self, train: Sample, test_x: np.ndarray, learner: Learner, seed: int) -> None:
        self.train, self.test_x, self.learner, self.seed = train, test_x, learner, seed
        self._nuisances: dict[Learner, Nuisances] = {}
        self._effects: dict[Estimator, np.ndarray] = {}

    def chosen_by(self, adjust: Any, test_features: pd.DataFrame) -> tuple[Self, frozenset[str]]:
        """The columns that a search or a graph keeps, and their names."""
        chooser = Adjusted("zero_effect", adjust, seed=self.seed)
        chooser.fit_samples([chooser], [self.train])
        kept = chooser.adjustment_.columns
        # With nothing kept, a column of zeros stands in, as it does in the training rows.
        test_x = chooser.schema_.columns.transform(test_features) * bool(kept)
        return type(self)(chooser.analysis_.sample, test_x, self.learner, self.seed), frozenset(
            kept
        )

    def effects(self, model: Estimator) -> np.ndarray:
        """(test rows, arms, outputs) from a copy of `model` that is fitted to the training rows."""
        if model not in self._effects:
            effects = self._fit_and_predict(clone(model))
            if not np.isfinite(effects).all():
                raise ArithmeticError("Some effects are not finite.")
            self._effects[model] = effects
        return self._effects[model]

    def _fit_and_predict(self, model: Estimator) -> np.ndarray:
        if isinstance(model, TwoStage) and _takes_any_nuisances(model):
            return self._second_stage(model)
        model.fit_samples([model], [self.train])
        return model.expected_effects(self.test_x)

    def _second_stage(self, model: TwoStage) -> np.ndarray:
        """Alone, each would cross-fit boosted nuisances: not the protocol, and most of the time."""
        study, learner = self.train.study, getattr(model, "learner", self.learner)
        if learner not in self._nuisances:
            means = DRLearner(learner=learner, seed=self.seed).outcome_means(study)
            self._nuisances[learner] = gather_nuisances(study, means, self.seed, self._propensity)
        effects = np.zeros((len(self.test_x), study.arms, study.outputs))
        for arm in range(1, study.arms):
            for output in range(study.outputs):
                fitted = model.fit_effect(study, self._nuisances[learner], arm, output)
                effects[:, arm, output] = fitted.predict(self.test_x)
        return possible_effects(effects, study.classes)

    @cached_property
    def _propensity(self) -> np.ndarray:
        """(rows, arms) out of fold from a logistic regression, unless the user knows them."""
        study = self.train.study
        if study.propensity is not None:
            return study.propensity
        return held_out(
            study,
            study.complete,
            self.seed,
            lambda train, x: fit_propensity(train, self.seed, BLENDS["linear"]).predict(x),
        )


def _takes_any_nuisances(model: TwoStage) -> bool:
    """Exact types, since a subclass may build its own."""
    return isinstance(model, SingleTree) or type(model) in (DRLearner, RLearner, CausalForest)
