"""The default estimator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.auto.budget import NETWORKS, Budget, budget_of
from ite_nets.auto.intervals import half_width
from ite_nets.auto.second_stage import SecondStage, fit_second_stage, untouched_effects
from ite_nets.auto.summary import describe_candidates
from ite_nets.auto.warm_start import WarmStart
from ite_nets.config import read_config
from ite_nets.data.folds import assign_folds
from ite_nets.data.memmap import blocks
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.inference.held_out import HeldOut, HonestEffects
from ite_nets.model import Model
from ite_nets.models.networks.ensemble import member_outcomes
from ite_nets.models.networks.estimator import NeuralEstimator, keeps_best
from ite_nets.models.networks.finetune import Source
from ite_nets.models.networks.recipe import Recipe
from ite_nets.nuisance.blend import THREAD_POOLS
from ite_nets.nuisance.crossfit import CrossFit, fit_propensity, gather_nuisances
from ite_nets.storage.files import State
from ite_nets.storage.parts import pack, unpack
from ite_nets.training.devices import resolve_device

ROWS_AT_ONCE = 50_000
MAX_ROWS_FOR_UNTOUCHED = 100_000
MIN_JUDGES = 200
SOURCE_PRIOR = 20.0
"""In fine-tuning, candidates that know the source's rows start far ahead of the others."""


class AutoEstimator(NeuralEstimator):
    """Networks, then simple and flexible effect models on their out-of-fold residuals.

    Held-out R-loss weights them all, and the effect stays constant unless the rows show more.
    `candidates()` says which got weight and why; docs/auto.md has the method.

    Args:
        budget: `fast`, `default` or `best`, or a mapping like one in `configs/auto.yaml`.

    The other arguments are those of `NeuralEstimator`, and apply to the networks.
    """

    second_stage_: SecondStage | None
    """None where there are too few rows for its folds. The networks then stand alone."""
    _out_of_fold: tuple[np.ndarray, np.ndarray] | None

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
        super().__init__(
            method,
            recipe=recipe,
            head=head,
            penalties=penalties,
            settings=settings,
            seed=seed,
            device=device,
        )

    def resolved_recipe(self, rows: int = 0) -> Recipe:
        plan, recipe, settings = budget_of(self.budget), self.recipe, self.settings or {}
        if recipe == "default":
            recipe = read_config("recipe", "default") | plan.recipe
            settings = {**(plan.large_recipe if rows > plan.large_rows else {}), **settings}
        if self.penalties or self.method != "ace":
            # Budgets spare most variants the penalties, which would silence the user's own.
            settings = {"penalty_scale": 1.0, **settings}
        resolved = Recipe(self.method, recipe, self.head, self.penalties, settings)
        if resolved.folds == 1 or keeps_best(resolved):
            raise InputError(
                "auto needs a recipe with several folds and without keep_best. "
                "For this one, name a network, as in model=ace."
            )
        return resolved

    @classmethod
    def on_top_of(cls, network: NeuralEstimator, study: Study) -> Self:
        """The second stage for a cross-fitted network model, whose networks it shares."""
        model = cls(seed=network.seed, device=network.device)
        model.candidates_, model.fold_predictions_ = network.candidates_, network.fold_predictions_
        model.build_on_networks(study)
        return model

    def build_on_networks(
        self, study: Study, origin: tuple[NeuralEstimator, Source] | None = None
    ) -> None:
        plan, warm_starts = (
            self._inherit(study, *origin) if origin else (budget_of(self.budget), {})
        )
        self.second_stage_, self._learned_from = None, self._sample(len(study), plan.stage_rows)
        rows, self._out_of_fold = self._learned_from, None
        learned, own_fold = study.take(rows), self.fold_predictions_.fold[rows]
        if (fold := self._judging_folds(learned, own_fold)) is None:
            return
        assigned = study.take(self._sample(len(study), plan.propensity_rows))
        assignment = fit_propensity(assigned, self.seed)
        networks, seen = self._network_outcomes()[rows], own_fold < 0
        networks[seen] = self._members(learned.x[seen]).mean(0)
        # The products are small, and idle BLAS threads would spin against the folds' own.
        with THREAD_POOLS.limit(limits=1, user_api="blas"):
            self.second_stage_, self._held_out = fit_second_stage(
                learned, networks, fold, assignment, plan, self.seed, warm_starts
            )

    def _inherit(
        self, study: Study, model: NeuralEstimator, source: Source
    ) -> tuple[Budget, dict[tuple[int, int], WarmStart]]:
        """In fine-tuning: the source's terms, and a plan that favours what knows its rows."""
        plan, warm_starts = budget_of(self.budget), {}
        if isinstance(model, AutoEstimator) and (old := model.second_stage_):
            warm_starts = old.warm_starts(source.features(), source.arms(), SOURCE_PRIOR)
        if NETWORKS not in plan.effects:
            return plan, warm_starts
        fresh = self.resolved_recipe(len(study)).base["variants"]
        related = sum(c.weight for c in self.candidates_ if c.name not in fresh)
        # The more of the source's weight its terms had, the less its networks get.
        taken = max((warm_start.prior for warm_start in warm_starts.values()), default=0)
        prior = plan.effects[NETWORKS] + related * (SOURCE_PRIOR - 0.85 * taken)
        return replace(plan, effects=plan.effects | {NETWORKS: prior}), warm_starts

    def _judging_folds(self, study: Study, fold: np.ndarray) -> np.ndarray | None:
        """The networks' `fold`, which is -1 for rows that a source saw. None if too few judge."""
        folds, seen = self.candidates_[0].network.members, fold < 0
        if seen.any() and (
            (~seen).sum() < MIN_JUDGES < seen.sum() or not _can_judge(study, fold, folds)
        ):
            # Rows that trained the source flatter it, but that is better than judging on a handful.
            fold = assign_folds(study, folds, self.seed)
        return fold if _can_judge(study, fold, folds) else None

    def _sample(self, rows: int, most: int) -> np.ndarray:
        """(rows,) bool, with about `most` set."""
        if rows <= most:
            return np.ones(rows, bool)
        return np.random.default_rng(self.seed).random(rows, np.float32) < most / rows

    def _members(self, x: np.ndarray, *, equally: bool = False) -> np.ndarray:
        """(folds, rows, arms, outputs), blended over the variants."""
        device, count = resolve_device(self.device), len(self.candidates_)
        weighted = [(1 / count if equally else c.weight, c.network) for c in self.candidates_]
        return np.sum([w * member_outcomes(net, x, device) for w, net in weighted if w], axis=0)

    def _in_chunks(
        self, x: np.ndarray, predict: Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]
    ) -> list[np.ndarray]:
        parts = np.array_split(x, 1 + len(x) // ROWS_AT_ONCE)
        results = [predict(part, self._members(part)) for part in parts]
        return [np.concatenate(pieces) for pieces in zip(*results, strict=True)]

    def expected_effects(self, x: np.ndarray) -> np.ndarray:
        if self.second_stage_ is None:
            return super().expected_effects(x)
        return self._in_chunks(x, self.second_stage_.predict)[0]

    def expected_outcomes(self, x: np.ndarray) -> np.ndarray:
        if self.second_stage_ is None:
            return super().expected_outcomes(x)
        return self._in_chunks(x, partial(self.second_stage_.predict, with_outcomes=True))[0]

    def effect_bounds(
        self, x: np.ndarray, effects: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        if (stage := self.second_stage_) is None:
            return super().effect_bounds(x, effects, level)
        own, variances = self._in_chunks(x, stage.effects_and_variances)
        width, limit = half_width(variances, level), 1 if stage.classes else np.inf
        low, high = np.minimum(own - width, effects), np.maximum(own + width, effects)
        return low.clip(-limit), high.clip(None, limit)

    def interval_model(self, study: Study) -> Model | None:
        return self if self.second_stage_ else None

    def method_name(self) -> str:
        return type(self).__name__

    def _network_outcomes(self) -> np.ndarray:
        weights = [candidate.weight for candidate in self.candidates_]
        return np.tensordot(weights, self.fold_predictions_.outcomes, 1)

    def out_of_fold(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        if self._out_of_fold is None:
            self._out_of_fold = self._held_out_values(study)
        return self._out_of_fold

    def held_out(self, study: Study) -> HeldOut:
        honest = self._honest(study, super().held_out(study).honest)
        return HeldOut(honest.fold, *self.out_of_fold(study), honest.effects)

    def _held_out_values(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        outcomes = self._network_outcomes()
        effects = outcomes - outcomes[:, :1]
        if (stage := self.second_stage_) is None:
            return outcomes, effects
        learned, held = self._learned_from, self.fold_predictions_.fold >= 0
        # Rows beyond the stage's sample are new to it, and need only their own fold's networks.
        rest = np.flatnonzero(~learned & held)
        for rows in (rest[block] for block in blocks(len(rest), ROWS_AT_ONCE) if len(rest)):
            found = stage.predict(study.x[rows], outcomes[None, rows], with_outcomes=True)
            outcomes[rows], effects[rows] = found
        both = learned & held
        outcomes[both], effects[both] = (values[held[learned]] for values in self._held_out)
        return outcomes, effects

    def _honest(self, study: Study, scores: HonestEffects) -> HonestEffects:
        if (stage := self.second_stage_) is None or (scores.fold < 0).all():
            return scores
        sample = self._sample(len(study), MAX_ROWS_FOR_UNTOUCHED)
        train, train_fold = study.take(sample), scores.fold[sample]
        fitted, networks = (
            self._members(train.x, equally=True),
            self.fold_predictions_.outcomes.mean(0),
        )
        for number, own in enumerate(fitted):
            others, rows = train_fold != number, np.flatnonzero(scores.fold == number)
            predict = untouched_effects(train.take(others), own[others], stage.propensity)
            for part in (rows[block] for block in blocks(len(rows), ROWS_AT_ONCE)):
                scores.effects[part] = predict(study.x[part], networks[part])
        return scores

    def nuisances(self, study: Study) -> CrossFit | None:
        if (stage := self.second_stage_) is None or (self.fold_predictions_.fold < 0).any():
            return super().nuisances(study)
        outcomes, complete = np.empty((len(study), study.arms, study.outputs)), study.complete
        outcomes[complete] = self.out_of_fold(study.for_training())[0]
        outcomes[~complete] = self.expected_outcomes(study.x[~complete])
        is_same_study = complete.all() and study.balancing is None
        assignment = stage.propensity if is_same_study else fit_propensity(study, self.seed)
        return CrossFit(gather_nuisances(study, outcomes, self.seed), assignment)

    def candidates(self) -> pd.DataFrame:
        """Each effect model's weight and held-out R-loss, and why, averaged over arms."""
        variants = super().candidates()
        if (stage := self.second_stage_) is None:
            return variants.assign(why="There were too few rows for a second stage.")
        effects = [effect for output in stage.outputs for effect in output.effects]
        return describe_candidates(
            effects, variants.weight.to_dict(), self.schema_.columns.feature_names
        )

    def export_state(self) -> State:
        return super().export_state() | {"second_stage": pack(self.second_stage_)}

    def import_state(self, state: State, *, trust: bool) -> None:
        super().import_state(state, trust=trust)
        self.second_stage_ = unpack(state["second_stage"], trust=trust)


def _can_judge(study: Study, fold: np.ndarray, folds: int) -> bool:
    """Every fold has rows, and leaves some of every arm to learn from."""
    held = fold >= 0
    counts = np.bincount(fold[held] * study.arms + study.arm[held], minlength=folds * study.arms)
    counts = counts.reshape(folds, study.arms)
    return bool(counts.sum(1).all() and (counts.sum(0) > counts).all())
