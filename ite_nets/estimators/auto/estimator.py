"""The default estimator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.config import read_config
from ite_nets.data.folds import assign_folds
from ite_nets.data.scratch import blocks
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.estimators.auto.doubt import half_width
from ite_nets.estimators.auto.heritage import Heritage
from ite_nets.estimators.auto.plan import NETWORKS, Plan, plan_of
from ite_nets.estimators.auto.reasons import describe_candidates
from ite_nets.estimators.auto.second_stage import SecondStage, fit_second_stage, untouched_effects
from ite_nets.estimators.base import Estimator
from ite_nets.estimators.crossfit import CrossFit, fit_propensity, gather_evidence
from ite_nets.estimators.networks.ensemble import member_outcomes
from ite_nets.estimators.networks.estimator import NeuralEstimator, keeps_best
from ite_nets.estimators.networks.finetune import Source
from ite_nets.estimators.networks.recipe import Recipe
from ite_nets.estimators.packing import pack, unpack
from ite_nets.estimators.regression.blend import THREAD_POOLS
from ite_nets.estimators.storage import State
from ite_nets.inference.untouched import Untouched
from ite_nets.training.devices import resolve_device

ROWS_AT_ONCE = 50_000
MOST_ROWS_FOR_UNTOUCHED = 100_000
FEWEST_JUDGES = 200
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
        plan, recipe, settings = plan_of(self.budget), self.recipe, self.settings or {}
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
        model.candidates_, model.held_out_ = network.candidates_, network.held_out_
        model.build_on_networks(study)
        return model

    def build_on_networks(
        self, study: Study, origin: tuple[NeuralEstimator, Source] | None = None
    ) -> None:
        plan, heritages = self._inherit(study, *origin) if origin else (plan_of(self.budget), {})
        self.second_stage_, self._learned_from = None, self._sample(len(study), plan.stage_rows)
        rows, self._out_of_fold = self._learned_from, None
        learned, own_fold = study.take(rows), self.held_out_.fold[rows]
        if (fold := self._judging_folds(learned, own_fold)) is None:
            return
        assigned = study.take(self._sample(len(study), plan.propensity_rows))
        assignment = fit_propensity(assigned, self.seed)
        networks, seen = super().out_of_fold(study)[0][rows], own_fold < 0
        networks[seen] = self._members(learned.x[seen]).mean(0)
        # The products are small, and idle BLAS threads would spin against the folds' own.
        with THREAD_POOLS.limit(limits=1, user_api="blas"):
            self.second_stage_, self._held_out = fit_second_stage(
                learned, networks, fold, assignment, plan, self.seed, heritages
            )

    def _inherit(
        self, study: Study, model: NeuralEstimator, source: Source
    ) -> tuple[Plan, dict[tuple[int, int], Heritage]]:
        """In fine-tuning: the source's terms, and a plan that favours what knows its rows."""
        plan, heritages = plan_of(self.budget), {}
        if isinstance(model, AutoEstimator) and (old := model.second_stage_):
            heritages = old.heritages(source.features(), source.arms(), SOURCE_PRIOR)
        if NETWORKS not in plan.effects:
            return plan, heritages
        fresh = self.resolved_recipe(len(study)).base["variants"]
        related = sum(c.weight for c in self.candidates_ if c.name not in fresh)
        # The more of the source's weight its terms had, the less its networks get.
        taken = max((heritage.prior for heritage in heritages.values()), default=0)
        prior = plan.effects[NETWORKS] + related * (SOURCE_PRIOR - 0.85 * taken)
        return replace(plan, effects=plan.effects | {NETWORKS: prior}), heritages

    def _judging_folds(self, study: Study, fold: np.ndarray) -> np.ndarray | None:
        """The networks' `fold`, which is -1 for rows that a source saw. None if too few judge."""
        folds, seen = self.candidates_[0].network.members, fold < 0
        if seen.any() and (
            (~seen).sum() < FEWEST_JUDGES < seen.sum() or not _can_judge(study, fold, folds)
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

    def reference(self, study: Study) -> Estimator | None:
        return None if self.second_stage_ else Estimator.reference(self, study)

    def out_of_fold(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        if self._out_of_fold is None:
            self._out_of_fold = self._held_out_values(study)
        return self._out_of_fold

    def _held_out_values(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        outcomes, effects = super().out_of_fold(study)
        if (stage := self.second_stage_) is None:
            return outcomes, effects
        learned, held = self._learned_from, self.held_out_.fold >= 0
        # Rows beyond the stage's sample are new to it, and need only their own fold's networks.
        rest = np.flatnonzero(~learned & held)
        for rows in (rest[block] for block in blocks(len(rest), ROWS_AT_ONCE) if len(rest)):
            found = stage.predict(study.x[rows], outcomes[None, rows], with_outcomes=True)
            outcomes[rows], effects[rows] = found
        both = learned & held
        outcomes[both], effects[both] = (values[held[learned]] for values in self._held_out)
        return outcomes, effects

    def untouched(self, study: Study) -> Untouched:
        scores = super().untouched(study)
        if (stage := self.second_stage_) is None or (scores.fold < 0).all():
            return scores
        sample = self._sample(len(study), MOST_ROWS_FOR_UNTOUCHED)
        train, train_fold = study.take(sample), scores.fold[sample]
        fitted, networks = self._members(train.x, equally=True), self.held_out_.outcomes.mean(0)
        for number, own in enumerate(fitted):
            others, rows = train_fold != number, np.flatnonzero(scores.fold == number)
            predict = untouched_effects(train.take(others), own[others], stage.propensity)
            for part in (rows[block] for block in blocks(len(rows), ROWS_AT_ONCE)):
                scores.effects[part] = predict(study.x[part], networks[part])
        return scores

    def nuisances(self, study: Study) -> CrossFit:
        if (stage := self.second_stage_) is None or (self.held_out_.fold < 0).any():
            return super().nuisances(study)
        outcomes, complete = np.empty((len(study), study.arms, study.outputs)), study.complete
        outcomes[complete] = self.out_of_fold(study.for_training())[0]
        outcomes[~complete] = self.expected_outcomes(study.x[~complete])
        is_same_study = complete.all() and study.balancing is None
        assignment = stage.propensity if is_same_study else fit_propensity(study, self.seed)
        return CrossFit(gather_evidence(study, outcomes, self.seed), assignment)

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
