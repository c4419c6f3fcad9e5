"""The default estimator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from ite_nets.analysis.analysis import Analysis
from ite_nets.auto.budget import NETWORKS, Budget, budget_of
from ite_nets.auto.second_stage import Effect, SecondStage, StageFitter
from ite_nets.config import read_config
from ite_nets.data.encoding.schema import Sample
from ite_nets.data.folds import assign_folds
from ite_nets.data.memmap import blocks
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.estimator import Estimator
from ite_nets.inference.held_out import HeldOut
from ite_nets.model import Model
from ite_nets.models.networks.estimator import NeuralEstimator, portable, with_recipe_settings
from ite_nets.models.networks.finetune import Source
from ite_nets.models.networks.recipe import Recipe
from ite_nets.nuisance.blend import THREAD_POOLS
from ite_nets.nuisance.crossfit import CrossFit, fit_propensity, gather_nuisances
from ite_nets.storage.files import State
from ite_nets.storage.parts import pack, unpack
from ite_nets.training.devices import resolve_device
from ite_nets.training.session import Session

ROWS_AT_ONCE = 50_000
MAX_ROWS_FOR_HONEST = 100_000
MAX_TERMS_NAMED = 6
MIN_JUDGES = 200
SOURCE_PRIOR = 20.0
"""In fine-tuning, networks that know the source's rows start far ahead of the others."""


class AutoEstimator(Estimator):
    """Networks, then simple and flexible effect models on their out-of-fold residuals.

    Held-out R-loss weights them all, and the effect stays constant unless the rows show more.
    `candidates()` says which got weight and why; docs/auto.md has the method.

    Args:
        budget: `fast`, `default` or `best`, or a mapping like one in `configs/auto.yaml`, whose
            `base` names the budget to change and whose `candidates` join the standard ones.

    The other arguments are those of `NeuralEstimator`, and apply to the networks.
    """

    networks_: NeuralEstimator
    second_stage_: SecondStage | None
    """None where there are too few rows for its folds. The networks then stand alone."""
    fold_: np.ndarray
    """(rows,) the fold whose networks and candidates never saw the row, or -1."""

    def __init__(
        self,
        budget: str | Mapping[str, Any] = "default",
        *,
        method: str | Mapping[str, Any] = "ace",
        recipe: str | Mapping[str, Any] = "default",
        head: str | None = None,
        penalties: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        seed: int = 0,
        device: str = "auto",
    ) -> None:
        self.budget = budget
        self.method = method
        self.recipe = recipe
        self.head = head
        self.penalties = penalties
        self.settings = settings
        self.seed = seed
        self.device = device

    def set_params(self, **params: Any) -> Self:
        """Like `create`, this also takes a recipe's settings, such as `steps`."""
        return super().set_params(**with_recipe_settings(params, self.settings))

    def _networks(self, rows: int = 0) -> NeuralEstimator:
        """Unfitted, with the recipe that the budget gives a study of that many rows."""
        budget = budget_of(self.budget)
        params = self.get_params(deep=False)
        del params["budget"]
        settings = dict(self.settings or {})
        if self.recipe == "default":
            params["recipe"] = read_config("recipe", "default") | budget.recipe
            if rows > budget.large_rows:
                settings = budget.large_recipe | settings
        if self.penalties or self.method != "ace":
            # Budgets spare most variants the penalties, which would silence the user's own.
            settings = {"penalty_scale": 1.0} | settings
        networks = NeuralEstimator(**params | {"settings": settings})
        if not networks.resolved_recipe().has_honest_folds:
            raise InputError(
                "auto needs a recipe with several folds and without keep_best. "
                "For this one, name a network, as in model=ace."
            )
        return networks

    def resolved_recipe(self, rows: int = 0) -> Recipe:
        return self._networks(rows).resolved_recipe()

    def check_settings(self) -> None:
        self._networks()
        resolve_device(self.device)
        budget = budget_of(self.budget)
        budget.standard_candidates()
        budget.added_candidates()

    def studies_at_once(self) -> int:
        return NeuralEstimator(device=self.device).studies_at_once()

    def fit_study(self, study: Study) -> None:
        self.fit_studies([self], [study])

    @classmethod
    def fit_studies(
        cls, estimators: Sequence[Self], studies: Sequence[Study], session: Session | None = None
    ) -> None:
        pairs = list(zip(estimators, studies, strict=True))
        for model, study in pairs:
            model.networks_ = model._networks(len(study))
        NeuralEstimator.fit_studies([model.networks_ for model in estimators], studies, session)
        for model, study in pairs:
            model.fit_second_stage(study, budget_of(model.budget))

    @classmethod
    def on_top_of(cls, networks: NeuralEstimator, study: Study) -> Self:
        """The second stage for a cross-fitted network model, whose networks it shares."""
        model = cls(seed=networks.seed, device=networks.device)
        model.networks_ = networks
        model.fit_second_stage(study, budget_of(model.budget))
        return model

    def fit_second_stage(self, study: Study, budget: Budget) -> None:
        self.fold_ = self.networks_.fold_predictions_.fold
        self.second_stage_ = None
        self._out_of_fold: np.ndarray | None = None
        rows = self._stage_rows = self._sample(len(study), budget.stage_rows)
        learned = study.take(rows)
        if (fold := self._judging_folds(learned, self.fold_[rows])) is None:
            return
        assigned = study.take(self._sample(len(study), budget.propensity_rows))
        self._fitter = StageFitter(
            budget.baselines,
            budget.standard_candidates(),
            budget.added_candidates(),
            fit_propensity(assigned, self.seed),
            self.seed,
            self.device,
        )
        networks = self.networks_.out_of_fold_outcomes()[rows]
        seen = self.fold_[rows] < 0
        networks[seen] = self._members(learned.x[seen]).mean(0)
        # The products are small, and idle BLAS threads would spin against the folds' own.
        with THREAD_POOLS.limit(limits=1, user_api="blas"):
            self.second_stage_, self._stage_held_out = self._fitter.fit(learned, networks, fold)

    def check_finetunable(self) -> None:
        pass

    def refit_sample(
        self, sample: Sample, *, freeze_encoder: bool, session: Session | None = None, **params: Any
    ) -> Self:
        """The networks start from this model's, and the other candidates from nothing."""
        tuned = clone(self).set_params(**params)
        study = sample.study.for_training()
        source = Source(self.networks_.candidates_, self.analysis_, sample, freeze_encoder)
        tuned.networks_ = tuned._networks(len(study))
        tuned.networks_.fit_from(source, study, session)
        budget = budget_of(tuned.budget)
        if NETWORKS in budget.effects:
            fresh = tuned.networks_.resolved_recipe().base["variants"]
            related = sum(c.weight for c in tuned.networks_.candidates_ if c.name not in fresh)
            prior = budget.effects[NETWORKS] + related * SOURCE_PRIOR
            budget = replace(budget, effects=budget.effects | {NETWORKS: prior})
        tuned.fit_second_stage(study, budget)
        tuned.finish_fit(sample, self.analysis_)
        return tuned

    def _judging_folds(self, study: Study, fold: np.ndarray) -> np.ndarray | None:
        """The networks' `fold`, which is -1 for rows that a source saw. None if too few judge."""
        folds = self.networks_.candidates_[0].network.members
        seen = np.count_nonzero(fold < 0)
        if seen and (len(fold) - seen < MIN_JUDGES < seen or not _can_judge(study, fold, folds)):
            # Rows that trained the source flatter it, but that is better than judging on a handful.
            fold = assign_folds(study, folds, self.seed)
        return fold if _can_judge(study, fold, folds) else None

    def _sample(self, rows: int, most: int) -> np.ndarray:
        """(rows,) bool, with about `most` set."""
        if rows <= most:
            return np.ones(rows, bool)
        return np.random.default_rng(self.seed).random(rows, np.float32) < most / rows

    def _members(self, x: np.ndarray) -> np.ndarray:
        return self.networks_.ensemble.by_fold(x, resolve_device(self.device))

    def _in_chunks(self, x: np.ndarray, predict: Callable[..., np.ndarray]) -> np.ndarray:
        """Joins `predict(x, members)`, whose last axes are (rows, arms, outputs)."""
        parts = np.array_split(x, 1 + len(x) // ROWS_AT_ONCE)
        return np.concatenate([predict(part, self._members(part)) for part in parts], axis=-3)

    def expected_effects(self, x: np.ndarray) -> np.ndarray:
        if self.second_stage_ is None:
            return self.networks_.expected_effects(x)
        return self._in_chunks(x, self.second_stage_.expected_effects)

    def expected_outcomes(self, x: np.ndarray) -> np.ndarray:
        return self.outcomes_and_effects(x)[0]

    def outcomes_and_effects(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.second_stage_ is None:
            return self.networks_.outcomes_and_effects(x)
        outcomes, effects = self._in_chunks(x, self.second_stage_.outcomes_and_effects)
        return outcomes, effects

    def effect_bounds(
        self, x: np.ndarray, effects: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        if (stage := self.second_stage_) is None:
            return super().effect_bounds(x, effects, level)
        low, high = self._in_chunks(x, partial(stage.bounds, level=level))
        limit = 1 if stage.classes else np.inf
        return np.minimum(low, effects).clip(-limit), np.maximum(high, effects).clip(None, limit)

    def interval_model(self, study: Study) -> Model | None:
        return self if self.second_stage_ else None

    def out_of_fold(self, study: Study) -> np.ndarray:
        """(2, rows, arms, outputs) outcomes and effects, given a second stage."""
        if self._out_of_fold is None:
            assert self.second_stage_
            networks = self.networks_.out_of_fold_outcomes()
            found = np.array([networks, networks - networks[:, :1]])
            held = self.fold_ >= 0
            # Rows beyond the stage's sample are new to it, and need only their own fold's networks.
            for rows in _in_blocks(held & ~self._stage_rows):
                members = networks[None, rows]
                found[:, rows] = self.second_stage_.outcomes_and_effects(study.x[rows], members)
            found[:, held & self._stage_rows] = self._stage_held_out[:, held[self._stage_rows]]
            self._out_of_fold = found
        return self._out_of_fold

    def held_out(self, study: Study) -> HeldOut:
        if (stage := self.second_stage_) is None:
            return self.networks_.held_out(study)
        outcomes, effects = self.out_of_fold(study)
        honest = np.full_like(effects, np.nan)
        sample = self._sample(len(study), MAX_ROWS_FOR_HONEST)
        train = study.take(sample)
        # The variants' weights have seen every row, so here all count equally.
        fitted = self.networks_.ensemble.unweighted().by_fold(train.x, resolve_device(self.device))
        networks = self.networks_.fold_predictions_.outcomes.mean(0)
        for number in range(self.fold_.max() + 1):
            others = self.fold_[sample] != number
            predict = self._fitter.fit_honest(stage, train.take(others), fitted[number, others])
            for rows in _in_blocks(self.fold_ == number):
                honest[rows] = predict(study.x[rows], networks[rows])
        return HeldOut(self.fold_, outcomes, effects, honest)

    def nuisances(self, study: Study) -> CrossFit | None:
        if (stage := self.second_stage_) is None or (self.fold_ < 0).any():
            return None
        complete = study.complete
        outcomes = np.empty((len(study), study.arms, study.outputs))
        outcomes[complete] = self.out_of_fold(study.for_training())[0]
        outcomes[~complete] = self.expected_outcomes(study.x[~complete])
        is_same_study = complete.all() and study.balancing is None
        assignment = stage.propensity if is_same_study else fit_propensity(study, self.seed)
        return CrossFit(gather_nuisances(study, outcomes, self.seed), assignment)

    @property
    def _effects(self) -> list[Effect]:
        return self.second_stage_.effects if self.second_stage_ else []

    def candidates(self) -> pd.DataFrame:
        """Each effect model's weight and held-out R-loss, and why, averaged over arms."""
        variants = self.networks_.candidates()
        if not (effects := self._effects):
            return variants.assign(why="There were too few rows for a second stage.")
        priors = pd.DataFrame([effect.priors for effect in effects]).fillna(0).mean()
        gaps = pd.DataFrame([effect.gaps for effect in effects]).mean()
        table = {
            "weight": pd.DataFrame([effect.weights for effect in effects]).fillna(0).mean(),
            "held_out_error": pd.DataFrame([effect.errors for effect in effects]).mean(),
            "why": {
                name: f"{self._describe(name)}. It started with {prior:.0%} "
                f"and {_verdict(gaps[name])}."
                for name, prior in priors.items()
            },
        }
        return pd.DataFrame(table).sort_values("weight", ascending=False, kind="stable")

    def _describe(self, name: str) -> str:
        text = next(each.descriptions[name] for each in self._effects if name in each.weights)
        if name == NETWORKS:
            shares = [f"{c.name} {c.weight:.0%}" for c in self.networks_.candidates_ if c.weight]
            return f"{text}: {', '.join(shares)}"
        columns = [*self.schema_.columns.feature_names, "the expected outcome"]
        models = [effect.models[name] for effect in self._effects if name in effect.models]
        found = [each.terms(columns) for model in models for each in model.predictors[:1]]
        if not found or found[0] is None:
            return text
        terms = list(dict.fromkeys(term for each in found for term in each or ()))
        text += f": {', '.join(terms[:MAX_TERMS_NAMED]) or 'none is clear'}"
        more = len(terms) - MAX_TERMS_NAMED
        return f"{text} and {more} more" if more > 0 else text

    def attach(self, analysis: Analysis) -> None:
        super().attach(analysis)
        self.networks_.attach(analysis)

    def place_on(self, device: str) -> None:
        self.device = device
        self.networks_.place_on(device)
        for model in (model for effect in self._effects for model in effect.models.values()):
            for predictor in model.predictors:
                predictor.place_on(device)

    def selection(self) -> dict[str, Any]:
        return {"candidates": self.candidates().to_dict("index")}

    def hyperparameters(self) -> dict[str, str]:
        recipe = self.recipe if isinstance(self.recipe, str) else "custom"
        return self._networks().hyperparameters() | {"recipe": recipe}

    def representation(self, x: np.ndarray) -> np.ndarray:
        return self.networks_.representation(x)

    embedding = representation

    def head_propensity(self, X: Any) -> pd.DataFrame:
        return self.networks_.head_propensity(X)

    def fitted_parts(self) -> list[Any]:
        parts = self.networks_.fitted_parts()
        return [*parts, self.second_stage_] if self.second_stage_ else parts

    def holds_rows(self) -> bool:
        return any(effect.holds_rows for effect in self._effects)

    def export_settings(self) -> State:
        # Cloning forgets whatever a regressor in the budget was once fitted to.
        budget = pack(clone(self.budget, safe=False))
        return portable(super().export_settings()) | {"budget": budget}

    def export_state(self) -> State:
        return self.networks_.export_state() | {"second_stage": pack(self.second_stage_)}

    def import_state(self, state: State, *, trust: bool) -> None:
        self.budget = unpack(self.budget, trust=trust)
        self.networks_ = NeuralEstimator(seed=self.seed, device=self.device)
        self.networks_.import_state(state, trust=trust)
        self.second_stage_ = unpack(state["second_stage"], trust=trust)


def _in_blocks(mask: np.ndarray) -> list[np.ndarray]:
    rows = np.flatnonzero(mask)
    return [rows[block] for block in blocks(len(rows), ROWS_AT_ONCE) if len(rows)]


def _can_judge(study: Study, fold: np.ndarray, folds: int) -> bool:
    """Every fold has rows, and leaves some of every arm to learn from."""
    held = fold >= 0
    counts = np.bincount(fold[held] * study.arms + study.arm[held], minlength=folds * study.arms)
    counts = counts.reshape(folds, study.arms)
    return bool(counts.sum(1).all() and (counts.sum(0) > counts).all())


def _verdict(gap: float) -> str:
    if gap < 0.05:
        return "did best on held-out rows"
    kind = "too little to rule it out" if round(gap, 1) < 2 else "a clear gap"
    return f"trailed the best by {gap:.1f} standard errors, {kind}"
