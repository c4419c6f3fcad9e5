"""Every neural method, as a head and penalties on the one stacked engine."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone

from ite_nets.config import is_file_name, read_config
from ite_nets.data.encoding.schema import Sample
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.estimators.base import Estimator, row_labels, warn
from ite_nets.estimators.networks.ensemble import Candidate, chunks, mean_outcomes, weigh
from ite_nets.estimators.networks.finetune import Source, plan_finetuning, release
from ite_nets.estimators.networks.members import build_members, split_rows
from ite_nets.estimators.networks.recipe import Recipe, Variant
from ite_nets.estimators.records import Records
from ite_nets.estimators.storage import State
from ite_nets.inference.untouched import Untouched
from ite_nets.nn.heads import DragonnetHead
from ite_nets.training.devices import resolve_device
from ite_nets.training.member import Member
from ite_nets.training.session import Session
from ite_nets.training.stacks import train

STUDIES_AT_ONCE = {"cpu": 20, "cuda": 250}


class NeuralEstimator(Estimator):
    """Trains a recipe's variants across folds, and weights them by held-out factual error.

    Each head's and penalty's docstring names its paper and says where it departs from it. Two
    departures are common to all: a batch holds a fixed count from each arm, and the default recipe
    replaces the published backbone and schedule, which `recipe="paper"` restores.

    Args:
        method: A network's name in `configs/model`, or a mapping like such a file.
        recipe: A name in `configs/recipe`, the path of a YAML file, or a mapping like one.
        head: A registered head, to replace the method's.
        penalties: Changes to the method's, as `{name: weight}` or `{name: {option: value}}`.
        settings: Changes to the recipe, such as `{"steps": 500}`.
        seed: Fixes folds, starting weights and batches.
        device: `auto`, `cpu` or `cuda`.
    """

    def __init__(
        self,
        method: str | Mapping[str, Any] = "tarnet",
        *,
        recipe: str | Mapping[str, Any] = "default",
        head: str | None = None,
        penalties: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.method = method
        self.recipe = recipe
        self.head = head
        self.penalties = penalties
        self.settings = settings
        self.seed = seed
        self.device = device

    def studies_at_once(self) -> int:
        return STUDIES_AT_ONCE[resolve_device(self.device).type]

    def resolved_recipe(self, rows: int = 0) -> Recipe:
        """For a study of that many rows."""
        return Recipe(self.method, self.recipe, self.head, self.penalties, self.settings)

    def set_params(self, **params: Any) -> Self:
        """Like `create`, this also takes a recipe's settings, such as `steps`."""
        keys = params.keys() & read_config("recipe", "default").keys()
        changes = {key: params.pop(key) for key in sorted(keys)}
        super().set_params(**params)
        if changes:
            self.settings = {**(self.settings or {}), **changes}
        return self

    def check_settings(self) -> None:
        self.resolved_recipe()
        resolve_device(self.device)

    def fit_study(self, study: Study) -> None:
        self.fit_studies([self], [study])

    @classmethod
    def fit_studies(
        cls, estimators: Sequence[Self], studies: Sequence[Study], session: Session | None = None
    ) -> None:
        device = resolve_device(estimators[0].device)
        plans = [model._plan(study) for model, study in zip(estimators, studies, strict=True)]
        train([member for _, members in plans for member in members], device, session)
        for model, study, (variants, members) in zip(estimators, studies, plans, strict=True):
            model.candidates_, model.held_out_ = weigh(variants, members, study, device)
            model.build_on_networks(study)

    def build_on_networks(
        self, study: Study, origin: "tuple[NeuralEstimator, Source] | None" = None
    ) -> None:
        """For a subclass that fits more on top of them. Only fine-tuning has an `origin`."""

    def _plan(self, study: Study) -> tuple[list[Variant], list[Member]]:
        recipe = self.resolved_recipe(len(study))
        variants = recipe.variants(study)
        fold = split_rows(study, recipe, self.seed)
        return variants, build_members(study, variants, fold, recipe.folds, self.seed)

    def finetune_sample(
        self, sample: Sample, *, freeze_encoder: bool, session: Session | None = None, **params: Any
    ) -> Self:
        """`params` are the new model's `seed`, `device` or `settings`, where they differ."""
        tuned = clone(self).set_params(**params)
        if tuned.resolved_recipe().folds == 1:
            # How far to move is decided across folds, which such a recipe lacks.
            tuned.set_params(recipe="default", settings=params.get("settings"))
        if tuned.resolved_recipe().folds == 1:
            raise InputError("Fine-tuning needs at least two folds.")
        device, study = resolve_device(tuned.device), sample.study.for_training()
        seen = self.records_.seen.contains(sample)[sample.study.complete]
        source = Source(self.candidates_, self.schema_, sample.schema, freeze_encoder)
        variants, members, notes = plan_finetuning(
            source, study, seen, tuned.resolved_recipe(len(study)), tuned.seed
        )
        if not self.records_.seen.batches:
            notes.append("The source has no records: leave out any rows that it was trained on.")
        warn(notes)
        train(members, device, session)
        for member in members:
            release(member)
        tuned.candidates_, tuned.held_out_ = weigh(variants, members, study, device)
        tuned.build_on_networks(study, (self, source))
        tuned.schema_ = sample.schema
        tuned.records_ = Records(sample, tuned, self.records_.seen)
        return tuned

    def expected_outcomes(self, x: np.ndarray) -> np.ndarray:
        device = resolve_device(self.device)
        chosen = [candidate for candidate in self.candidates_ if candidate.weight]
        return np.sum([c.weight * mean_outcomes(c.network, x, device) for c in chosen], axis=0)

    def outcomes_and_effects(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _with_effects(self.expected_outcomes(x))

    def out_of_fold(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        if self.resolved_recipe().folds == 1:
            return super().out_of_fold(study)
        weights = [candidate.weight for candidate in self.candidates_]
        return _with_effects(np.tensordot(weights, self.held_out_.outcomes, 1))

    def holds_out_cheaply(self) -> bool:
        return self._folds_are_untouched() or super().holds_out_cheaply()

    def untouched(self, study: Study) -> Untouched:
        """The variants' weights have seen every row, so here they count equally."""
        if not self._folds_are_untouched():
            return super().untouched(study)
        return Untouched(self.held_out_.fold, _with_effects(self.held_out_.outcomes.mean(0))[1])

    def _folds_are_untouched(self) -> bool:
        recipe = self.resolved_recipe()
        return recipe.folds > 1 and not keeps_best(recipe)

    def reference(self, study: Study) -> Estimator | None:
        from ite_nets.estimators.auto.estimator import AutoEstimator

        if (
            self._folds_are_untouched()
            and (model := AutoEstimator.on_top_of(self, study)).second_stage_
        ):
            return model
        return super().reference(study)

    def candidates(self) -> pd.DataFrame:
        """Each variant's weight, and its held-out squared error with the arms counting equally."""
        rows = {c.name: (c.weight, c.held_out_error) for c in self.candidates_}
        return pd.DataFrame(rows.values(), index=list(rows), columns=["weight", "held_out_error"])

    @torch.no_grad()
    def representation(self, x: np.ndarray) -> np.ndarray:
        """(rows, width) for encoded rows, from the first member of the heaviest variant."""
        network = max(self.candidates_, key=lambda candidate: candidate.weight).network
        pieces = chunks(network, x, torch.device("cpu"))
        return torch.cat([network.encoder(rows)[0] for rows in pieces]).numpy()

    @torch.no_grad()
    def head_propensity(self, X: Any) -> pd.DataFrame:
        """Each arm's probability according to Dragonnet's own head."""
        x, total = self.encode(X), torch.zeros(())
        for candidate in self.candidates_:
            network = candidate.network
            if not isinstance(network.head, DragonnetHead):
                raise InputError("Only the dragonnet head predicts a propensity.")
            pieces = [
                network.head.log_propensity(network.encoder(rows), network.shares).exp().mean(0)
                for rows in chunks(network, x, torch.device("cpu"))
            ]
            total = total + candidate.weight * torch.cat(pieces)
        return pd.DataFrame(total.numpy(), row_labels(X), self.schema_.arms.labels)

    def export_settings(self) -> State:
        # The machine that loads the model may lack the device that trained it, or its files.
        settings = super().export_settings() | {"device": "auto"}
        if isinstance(self.recipe, str) and is_file_name(self.recipe):
            settings["recipe"] = read_config("recipe", self.recipe)
        return settings

    def export_state(self) -> State:
        return {"candidates": [candidate.to_state() for candidate in self.candidates_]}

    def import_state(self, state: State, *, trust: bool) -> None:
        self.candidates_ = [Candidate.from_state(saved) for saved in state["candidates"]]


def keeps_best(recipe: Recipe) -> bool:
    """Whether held-out rows choose the step at which a member ends."""
    settings = (recipe.base, recipe.base["second_stage"], *recipe.base["variants"].values())
    return any(each.get("keep_best") for each in settings)


def _with_effects(outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return outcomes, outcomes - outcomes[:, :1]
