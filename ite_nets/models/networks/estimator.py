"""Every neural method, as a head and penalties on the one stacked engine."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone

from ite_nets.catalog import ESTIMATORS
from ite_nets.config import is_file_name, read_config
from ite_nets.data.encoding.frames import row_labels
from ite_nets.data.encoding.schema import Sample
from ite_nets.data.study import Study
from ite_nets.errors import InputError, warn
from ite_nets.estimator import Estimator
from ite_nets.inference.held_out import HeldOut
from ite_nets.model import Model
from ite_nets.models.networks.ensemble import Ensemble, TrainedVariant, chunks, weigh
from ite_nets.models.networks.finetune import Source, plan_finetuning, release
from ite_nets.models.networks.members import build_members, split_rows
from ite_nets.models.networks.recipe import Recipe, Variant
from ite_nets.nn.heads import DragonnetHead
from ite_nets.storage.files import State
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

    def resolved_recipe(self) -> Recipe:
        return Recipe(self.method, self.recipe, self.head, self.penalties, self.settings)

    def set_params(self, **params: Any) -> Self:
        """Like `create`, this also takes a recipe's settings, such as `steps`."""
        return super().set_params(**with_recipe_settings(params, self.settings))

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
            model.candidates_, model.fold_predictions_ = weigh(variants, members, study, device)

    def _plan(self, study: Study) -> tuple[list[Variant], list[Member]]:
        recipe = self.resolved_recipe()
        variants = recipe.variants(study)
        fold = split_rows(study, recipe, self.seed)
        return variants, build_members(study, variants, fold, recipe.folds, self.seed)

    def check_finetunable(self) -> None:
        pass

    def refit_sample(
        self, sample: Sample, *, freeze_encoder: bool, session: Session | None = None, **params: Any
    ) -> Self:
        """`params` are the new model's `seed`, `device` or `settings`, where they differ."""
        tuned = clone(self).set_params(**params)
        if tuned.resolved_recipe().folds == 1:
            # How far to move is decided across folds, which such a recipe lacks.
            tuned.set_params(recipe="default", settings=params.get("settings"))
        if tuned.resolved_recipe().folds == 1:
            raise InputError("Fine-tuning needs at least two folds.")
        source = Source(self.candidates_, self.analysis_, sample, freeze_encoder)
        tuned.fit_from(source, sample.study.for_training(), session)
        tuned.finish_fit(sample, self.analysis_)
        return tuned

    def fit_from(self, source: Source, study: Study, session: Session | None) -> None:
        device = resolve_device(self.device)
        variants, members, notes = plan_finetuning(source, study, self.resolved_recipe(), self.seed)
        warn(notes)
        train(members, device, session)
        for member in members:
            release(member)
        self.candidates_, self.fold_predictions_ = weigh(variants, members, study, device)

    @property
    def ensemble(self) -> Ensemble:
        return Ensemble(self.candidates_)

    def fitted_parts(self) -> list[Any]:
        return [self.ensemble]

    def expected_outcomes(self, x: np.ndarray) -> np.ndarray:
        return self.ensemble.outcomes(x, resolve_device(self.device))

    def outcomes_and_effects(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _with_effects(self.expected_outcomes(x))

    def held_out(self, study: Study) -> HeldOut:
        """The variants' weights have seen every row, so in the honest effects all count equally."""
        if not self.resolved_recipe().has_honest_folds:
            return super().held_out(study)
        outcomes, effects = _with_effects(self.out_of_fold_outcomes())
        honest = _with_effects(self.fold_predictions_.outcomes.mean(0))[1]
        return HeldOut(self.fold_predictions_.fold, outcomes, effects, honest)

    def out_of_fold_outcomes(self) -> np.ndarray:
        weights = [candidate.weight for candidate in self.candidates_]
        return np.tensordot(weights, self.fold_predictions_.outcomes, 1)

    def interval_model(self, study: Study) -> Model | None:
        if not self.resolved_recipe().has_honest_folds:
            return None
        model = ESTIMATORS["auto"].on_top_of(self, study)
        return model if model.second_stage_ else None

    def place_on(self, device: str) -> None:
        self.device = device

    def method_name(self) -> str:
        return self.method if isinstance(self.method, str) else super().method_name()

    def selection(self) -> dict[str, Any]:
        return {"candidates": self.candidates().to_dict("index")}

    def hyperparameters(self) -> dict[str, str]:
        recipe = self.resolved_recipe()
        penalties = [f"{name} {each['weight']:g}" for name, each in recipe.penalties.items()]
        return {
            "recipe": self.recipe if isinstance(self.recipe, str) else "custom",
            "head": recipe.head,
            "penalties": ", ".join(penalties) or "none",
            "steps": str(recipe.base["steps"]),
            "folds": str(recipe.folds),
        }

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

    embedding = representation

    @torch.no_grad()
    def head_propensity(self, X: Any) -> pd.DataFrame:
        """Each arm's probability according to Dragonnet's own head."""
        x = self.encode(X)
        total = torch.zeros(())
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
        return portable(super().export_settings())

    def export_state(self) -> State:
        return {"candidates": [candidate.to_state() for candidate in self.candidates_]}

    def import_state(self, state: State, *, trust: bool) -> None:
        self.candidates_ = [TrainedVariant.from_state(saved) for saved in state["candidates"]]


def with_recipe_settings(params: State, settings: Mapping[str, Any] | None) -> State:
    """`params`, with those that belong to a recipe moved into `settings`."""
    recipe = read_config("recipe", "default")
    own = {key: value for key, value in params.items() if key not in recipe}
    if changes := {key: value for key, value in params.items() if key in recipe}:
        own["settings"] = {**(own.get("settings", settings) or {}), **changes}
    return own


def portable(params: State) -> State:
    """For a machine that lacks the device that trained the model, or its recipe's file."""
    recipe = params["recipe"]
    if isinstance(recipe, str) and is_file_name(recipe):
        recipe = read_config("recipe", recipe)
    return params | {"recipe": recipe, "device": "auto"}


def _with_effects(outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return outcomes, outcomes - outcomes[:, :1]
