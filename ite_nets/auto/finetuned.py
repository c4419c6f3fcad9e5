"""A fine-tuned model: the whole source, updated by the new rows, competes with a refit to them.

docs/auto.md has the method. It serves `auto` and plain networks alike.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from ite_nets.analysis.analysis import Analysis
from ite_nets.auto.binning import BinnedRows
from ite_nets.auto.estimator import AutoEstimator
from ite_nets.auto.features import FeatureMap, Regressions
from ite_nets.auto.learners import Folds, Predictor, cross, fit_linear
from ite_nets.auto.second_stage import reconciled
from ite_nets.auto.source import Alignment, Fit, KeptSource, binned, rows_like, summarise
from ite_nets.auto.sparse import fit_sparse
from ite_nets.auto.update import Precision, Update, fit_update
from ite_nets.data.encoding.schema import Sample, Schema
from ite_nets.data.study import Study
from ite_nets.errors import InputError, warn
from ite_nets.estimator import Estimator
from ite_nets.inference.held_out import HeldOut
from ite_nets.inference.heterogeneity import EarlierEvidence
from ite_nets.inference.residual import ResidualProblem, design_effects
from ite_nets.model import Model
from ite_nets.models.networks.finetune import MIN_NEW_ROWS, arm_numbers
from ite_nets.models.wrapper import Wrapper
from ite_nets.nuisance.crossfit import CrossFit, PropensityModel, fit_propensity
from ite_nets.nuisance.probabilities import possible_effects
from ite_nets.nuisance.stacking import q_aggregation
from ite_nets.storage.files import State
from ite_nets.storage.parts import PARTS, pack, unpack
from ite_nets.training.session import Session

CANDIDATES = {
    "source": "The whole source model, with a linear update from the new rows",
    "source with new terms": "A multiple of the source model, and a few new curves and steps",
    "refit": "A fit to the new rows, whose networks start from the source's",
}
MAX_SHARE = 0.95
"""However large the source, the other candidates keep a prior."""
MAX_ROWS = 200_000
"""The update learns from an even sample of at most this many rows."""


@PARTS.register("source effect")
@dataclass(frozen=True)
class SourceEffect:
    """One arm's effect on one output: multiple * the kept source + terms + weight * the refit."""

    arm: int
    output: int
    multiple: float
    terms: list[tuple[float, Predictor]]
    """Each with its factor."""
    weights: list[float]
    priors: list[float]
    errors: list[float]
    """These three are for each of `CANDIDATES`."""
    no_drift: float
    widths: list[float]
    """The factors of the kept source's half-widths and of the refit's."""
    constant_variance: float
    evidence: EarlierEvidence | None
    comparison: dict[str, float]

    @property
    def refit_weight(self) -> float:
        return self.weights[-1]


@PARTS.register("source stage")
@dataclass(frozen=True)
class SourceStage:
    source: KeptSource
    feature_map: FeatureMap
    effects: list[SourceEffect]
    propensity: PropensityModel
    classes: int

    def expected_effects(self, x: np.ndarray, refit: np.ndarray) -> np.ndarray:
        """Contrasts that the source lacks keep the `refit`'s effects."""
        source = self.source.effects(x)
        rows = binned(x, self.feature_map.grid)
        effects = refit.astype(float)
        for each in self.effects:
            at = np.s_[:, each.arm, each.output]
            effects[at] = each.refit_weight * refit[at] + each.multiple * source[at]
            effects[at] += sum(factor * term.predict(rows) for factor, term in each.terms)
        return possible_effects(effects, self.classes)

    def half_widths(self, x: np.ndarray, refit: np.ndarray, level: float) -> np.ndarray:
        source = self.source.half_widths(x, level)
        source = np.where(np.isnan(source), refit, source)
        found = refit.astype(float)
        for each in self.effects:
            at = np.s_[:, each.arm, each.output]
            found[at] = np.hypot(each.widths[0] * source[at], each.widths[1] * refit[at])
        return found


class FineTuned(Wrapper):
    """What `finetune` returns. `best_` is the refit alone, and `fit` starts afresh with `model`."""

    refit_: Fit
    stage_: SourceStage | None

    def __init__(self, model: Any = None, *, seed: int = 0) -> None:
        self.model = model
        self.seed = seed

    def set_params(self, **params: Any) -> Self:
        """This also takes the settings of the model inside, such as `device` or `steps`."""
        own = {key: params.pop(key) for key in list(params) if key.startswith("model")}
        if params:
            self.model.set_params(**params)
            self.seed = params.get("seed", self.seed)
        if params and "chosen_" in vars(self):
            self.chosen_ = copy.copy(self.chosen_).set_params(**params)
            if "device" in params:
                self.place_on(params["device"])
        return super().set_params(**own)

    @classmethod
    def of(cls, source: Estimator, refit: Estimator, sample: Sample) -> Estimator:
        """The `refit` itself, where the source has no effect in common with it."""
        alignment = _align(source.schema_, sample.schema)
        if alignment is None:
            warn(
                [
                    "The source's outcome has other classes, or it lacks the control or every "
                    "other arm, so it only gives the networks their start."
                ]
            )
            return refit
        tuned = cls(clone(refit), seed=refit.seed)
        tuned.chosen_ = refit
        tuned.refit_ = _with_intervals(refit)
        fitter = _StageFitter(source, alignment, tuned.refit_, refit.analysis_)
        tuned.stage_, tuned._held_out = fitter.fit()
        tuned.finish_fit(sample, source.analysis_)
        return tuned

    @classmethod
    def fit_studies(
        cls, estimators: Sequence[Self], studies: Sequence[Study], session: Session | None = None
    ) -> None:
        for each, study in zip(estimators, studies, strict=True):
            each.chosen_ = clone(each.model).set_params(seed=each.seed)
            each.chosen_.fit_studies([each.chosen_], [study], session)
            each.refit_ = Fit(each.chosen_, each.chosen_.interval_model(study) or each.chosen_)
            each.stage_ = None

    def refit_sample(self, sample: Sample, **arguments: Any) -> Estimator:
        return self.chosen_.refit_sample(sample, **arguments)

    def expected_effects(self, x: np.ndarray) -> np.ndarray:
        effects = self.chosen_.expected_effects(x)
        return self.stage_.expected_effects(x, effects) if self.stage_ else effects

    def expected_outcomes(self, x: np.ndarray) -> np.ndarray:
        return self.outcomes_and_effects(x)[0]

    def outcomes_and_effects(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outcomes, effects = self.chosen_.outcomes_and_effects(x)
        if stage := self.stage_:
            effects = stage.expected_effects(x, effects)
            outcomes = reconciled(outcomes, effects, stage.propensity.predict(x), stage.classes)[0]
        return outcomes, effects

    def interval_model(self, study: Study) -> Model:
        return self

    def effect_bounds(
        self, x: np.ndarray, effects: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        if (stage := self.stage_) is None:
            return self.refit_.intervals.effect_bounds(x, effects, level)
        own = self.expected_effects(x)
        half = stage.half_widths(x, self.refit_.half_widths(x, level), level)
        limit = 1 if stage.classes else np.inf
        low = np.minimum(own - half, effects).clip(-limit)
        return low, np.maximum(own + half, effects).clip(None, limit)

    def held_out(self, study: Study) -> HeldOut:
        return self._held_out if self.stage_ else self.chosen_.held_out(study)

    def nuisances(self, study: Study) -> CrossFit | None:
        return self.chosen_.nuisances(study)

    def earlier_evidence(self) -> dict[tuple[int, int], EarlierEvidence]:
        return {(each.arm, each.output): each.evidence for each in self._effects if each.evidence}

    @property
    def _effects(self) -> list[SourceEffect]:
        return self.stage_.effects if self.stage_ else []

    def candidates(self) -> pd.DataFrame:
        """The weights of the source and the refit. `best_.candidates()` looks into the refit."""
        if not (effects := self._effects):
            return super().candidates()
        priors = np.mean([each.priors for each in effects], axis=0)
        table = {
            "weight": np.mean([each.weights for each in effects], axis=0),
            "held_out_error": np.mean([each.errors for each in effects], axis=0),
            "why": [
                f"{text}. It started with {prior:.0%}."
                for text, prior in zip(CANDIDATES.values(), priors, strict=True)
            ],
        }
        frame = pd.DataFrame(table, list(CANDIDATES))
        return frame.sort_values("weight", ascending=False, kind="stable")

    def source_comparison(self) -> pd.DataFrame:
        """The R-loss of the unchanged source and of this model on held-out new rows.

        There is a line for each effect that both have. A `change` below zero favours this model.
        """
        names = {contrast: name for name, contrast in self.analysis_.estimand.contrasts.items()}
        lines = {names[e.arm, e.output]: e.comparison for e in self._effects if e.comparison}
        return pd.DataFrame.from_dict(lines, orient="index")

    def selection(self) -> dict[str, Any]:
        return {
            "refit_candidates": self.chosen_.candidates().to_dict("index"),
            "candidates": self.candidates().to_dict("index"),
            "source_comparison": self.source_comparison().to_dict("index"),
        }

    def representation(self, x: np.ndarray) -> np.ndarray | None:
        return self.embedding(x)

    def head_propensity(self, X: Any) -> pd.DataFrame:
        return self.chosen_.head_propensity(X)

    @property
    def _models(self) -> list[Model]:
        fits = [self.refit_, self.stage_.source.fit] if self.stage_ else [self.refit_]
        return [model for fit in fits for model in (fit.model, fit.intervals)]

    def place_on(self, device: str) -> None:
        for model in self._models:
            model.place_on(device)

    def holds_rows(self) -> bool:
        return any(model.holds_rows() for model in self._models)

    def fitted_parts(self) -> list[Any]:
        parts = super().fitted_parts()
        return [*parts, self.stage_] if self.stage_ else parts

    def export_settings(self) -> State:
        return {"seed": self.seed}

    def export_state(self) -> State:
        return pack({"refit": self.refit_, "stage": self.stage_})

    def import_state(self, state: State, *, trust: bool) -> None:
        self.refit_ = unpack(state["refit"], trust=trust)
        self.stage_ = unpack(state["stage"], trust=trust)
        assert isinstance(self.refit_.model, Estimator)
        self.chosen_ = self.refit_.model
        self.model = clone(self.chosen_)


def _align(old: Schema, new: Schema) -> Alignment | None:
    arms = np.array(arm_numbers(old, new))
    classes = old.outcome.classes
    same_classes = classes == new.outcome.classes
    if classes > 2:
        same_classes = old.outcome.groups == new.outcome.groups
    if not same_classes or arms[0] < 0 or (arms[1:] < 0).all():
        return None
    places = {name: at for at, name in enumerate(new.columns.feature_names)}
    features = np.array([places.get(name, -1) for name in old.columns.feature_names])
    levels = old.columns.levels
    return Alignment(features, np.where(levels > 0, levels - 1.0, np.inf), arms)


def _with_intervals(model: Estimator) -> Fit:
    """A grid or a choice of columns around the model lends it its own analysis."""
    intervals = model.analysis_.interval_model
    return Fit(model, model if isinstance(intervals, Wrapper) else intervals)


def _constant_variances(fit: Fit, shape: tuple[int, ...]) -> np.ndarray:
    """(arms, outputs) of the model's estimates of constant effects; NaN where none was saved."""
    found = np.full(shape, np.nan)
    found[0] = 0
    if isinstance(fit.model, FineTuned):
        found = _constant_variances(fit.model.refit_, shape)
        for each in fit.model._effects:
            found[each.arm, each.output] = each.constant_variance
    elif isinstance(fit.intervals, AutoEstimator) and (stage := fit.intervals.second_stage_):
        for number, output in enumerate(stage.outputs):
            found[1:, number] = [each.intervals.constant_variance for each in output.effects]
    return found


class _StageFitter:
    """`analysis` is the refit's."""

    def __init__(
        self, source: Estimator, alignment: Alignment, refit: Fit, analysis: Analysis
    ) -> None:
        self.source = source
        self.whole = KeptSource(_with_intervals(source).detached(), alignment)
        self.sample = analysis.sample
        self.seed = refit.model.seed
        self.study = study = self.sample.study.for_training()
        complete = self.sample.study.complete
        held_out = analysis.held_out
        self.fold = held_out.fold[complete]
        self.outcomes = held_out.outcomes[complete]
        self.refit = held_out.effects[complete]
        self.honest = held_out.honest.effects[complete]
        stage = getattr(refit.intervals, "second_stage_", None)
        self.assignment = stage.propensity if stage else fit_propensity(study, self.seed)
        self.propensity = self.assignment.predict(study.x)
        if (known := study.propensity) is not None:
            self.propensity = np.where(np.isnan(known), self.propensity, known)
        self.source_effects = self.whole.effects(study.x)
        self.source_outcomes = self.whole.outcomes(study.x)
        shape = len(source.schema_.arms.labels), study.outputs
        variances = _constant_variances(self.whole.fit, shape)
        self.variances = variances[alignment.arms] + variances[alignment.arms[0]]
        self.some_rows = study.x[:: 1 + len(study) // 1000]
        self.squared_errors = self.whole.squared_errors(self.some_rows)
        # Rows that trained the source are in its evidence already, and count only if few are new.
        self.can_judge = np.count_nonzero(self.fold >= 0) >= MIN_NEW_ROWS
        self.counted = (self.fold >= 0) | (not self.can_judge)
        self.counted &= np.arange(len(study)) % (1 + len(study) // MAX_ROWS) == 0

    def fit(self) -> tuple[SourceStage, HeldOut]:
        study = self.study
        regressions = [
            Regressions(study, output, self.outcomes[..., output], self.propensity)
            for output in range(study.outputs)
        ]
        feature_map = regressions[0].feature_map
        self.rows = regressions[0].features.rows.without_last_column()
        shared = np.flatnonzero(self.whole.alignment.arms >= 0)[1:].tolist()
        held_out = self.refit.copy()
        honest = self.honest.copy()
        effects = []
        for arm, output in product(shared, range(study.outputs)):
            effect, held_out[:, arm, output] = self._fit_effect(regressions[output], arm, output)
            honest[:, arm, output] = self._honest_effects(regressions[output], arm, output)
            effects.append(effect)
        stage = SourceStage(self.whole, feature_map, effects, self.assignment, study.classes)
        both = reconciled(self.outcomes, held_out, self.propensity, study.classes)
        return self._flattened(stage), HeldOut(self.fold, both[0], both[1], honest)

    def _update(self, problem: ResidualProblem, rows: np.ndarray, arm: int, output: int) -> Update:
        """From the `rows` of a mask."""
        study = self.study
        expected = self.source_outcomes[rows, study.arm[rows], output]
        expected = expected - expected.mean()
        unit = study.targets[rows, output] @ expected / (expected @ expected + 1e-300)
        precision = Precision(self.variances[arm, output], self.squared_errors[arm, output])
        source = self.source_effects[rows, arm, output]
        taken = self.rows.take(np.flatnonzero(rows))
        return fit_update(taken, problem.take(rows), source, precision, unit if unit > 0 else 1.0)

    def _fit_effect(
        self, regressions: Regressions, arm: int, output: int
    ) -> tuple[SourceEffect, np.ndarray]:
        """The effect, and its out-of-fold values."""
        plain = regressions.of_effect(self.outcomes[..., output], arm)
        plain = replace(plain, weights=plain.weights * self.counted)
        problem = replace(plain, weights=plain.weights / regressions.features.variance**0.5)
        source = self.source_effects[:, arm, output]
        update = self._update(problem, self.counted, arm, output)
        values = np.array([update.predict(self.rows, source), source, self.refit[:, arm, output]])
        multiples = np.full(len(source), update.multiple)
        folds = Folds(self.rows, self.fold if self.can_judge else np.full(len(source), -1), 0)
        for number in range(folds.count):
            own = self.fold == number
            without = self._update(problem, self.counted & ~own, arm, output)
            values[0, own] = without.predict(self.rows, source)[own]
            multiples[own] = without.multiple
        rest = replace(problem, response=problem.errors(update.multiple * source))
        terms = cross(fit_sparse, folds, rest)
        values[1] = multiples * source + folds.held_out(terms)

        priors = _priors(update)
        weights, errors, _ = q_aggregation(problem, values, priors.tolist())
        if not self.can_judge:
            weights = priors
        blended = weights @ values
        on_source = float(1 - weights[-1])
        pairs = zip(weights[:2].tolist(), (update.line, terms.whole or terms), strict=True)
        new_variance = 1 / (problem.calibrated(blended).information.sum() + 1e-300)
        comparison = {}
        if self.can_judge:
            comparison = _compare(plain, source, blended, self.study.clusters)
            comparison |= {"source_weight": on_source, "no_drift": update.no_drift}
        effect = SourceEffect(
            arm=arm,
            output=output,
            multiple=on_source * update.multiple,
            terms=[(weight, term) for weight, term in pairs if weight],
            weights=weights.tolist(),
            priors=priors.tolist(),
            errors=errors.tolist(),
            no_drift=update.no_drift,
            widths=[on_source * abs(update.multiple), 1 - on_source * update.no_drift],
            constant_variance=float(
                1 / (on_source / (update.constant_variance + 1e-300) + weights[-1] / new_variance)
            ),
            evidence=self._evidence(update, arm, output),
            comparison=comparison,
        )
        return effect, blended

    def _honest_effects(self, regressions: Regressions, arm: int, output: int) -> np.ndarray:
        """The refit's outcomes and weights have seen every fold, so neither is used here."""
        honest = self.honest[:, arm, output].copy()
        if not self.can_judge:
            return honest
        source = self.source_effects[:, arm, output]
        level = (self.source_outcomes[..., output] * self.propensity).sum(1)
        y = self.study.targets[:, output]
        for number in range(self.fold.max() + 1):
            own = self.fold == number
            others = self.counted & ~own
            outcomes = _recalibrated(self.rows, level, y, self.study.weights * others)
            problem = regressions.of_effect(np.tile(outcomes[:, None], self.study.arms), arm)
            problem = replace(problem, inflation=np.ones(1))
            update = self._update(problem, others, arm, output)
            on_refit = _priors(update)[-1]
            updated = update.predict(self.rows, source)[own]
            honest[own] = on_refit * honest[own] + (1 - on_refit) * updated
        return honest

    def _evidence(self, update: Update, arm: int, output: int) -> EarlierEvidence | None:
        """The source's test may rest on a column that is gone, and then says nothing here."""
        alignment = self.whole.alignment
        if not update.keeps_differences or alignment.arms[0] or (alignment.features < 0).any():
            return None
        analysis = self.source.analysis_
        contrasts = list(analysis.estimand.contrasts.values())
        try:
            found = analysis.evidence[contrasts.index((alignment.arms[arm], output))]
        except InputError:
            return None
        return replace(found, share=min(update.share, MAX_SHARE))

    def _flattened(self, stage: SourceStage) -> SourceStage:
        """Of a source that was itself fine-tuned, keep the heavier fit, and summarise the rest.

        So a model holds two fits, however many refreshes lie behind it.
        """
        source = self.source
        if not isinstance(source, FineTuned):
            return stage
        alignment = self.whole.alignment
        kept = KeptSource(source.refit_.detached(), alignment)
        factors = np.ones((len(source.schema_.arms.labels), self.study.outputs))
        for each in source._effects:
            factors[each.arm, each.output] = each.refit_weight
        if source.stage_ and np.mean([each.refit_weight for each in source._effects]) < 0.5:
            earlier = source.stage_.source
            composed = earlier.alignment.then(alignment)
            if composed.arms[0] >= 0:
                kept = KeptSource(earlier.fit, composed)
                for each in source._effects:
                    factors[each.arm, each.output] = each.multiple
        factors = factors[alignment.arms]
        x = rows_like(self.sample, self.seed)
        rows = binned(x, stage.feature_map.grid)
        rest = self.whole.effects(x) - factors * kept.effects(x)
        widening = np.sqrt(self.squared_errors / (kept.squared_errors(self.some_rows) + 1e-300))
        effects = []
        for each in stage.effects:
            at = each.arm, each.output
            summary = [(each.multiple, term) for term in summarise(rows, rest[:, *at])]
            width = each.widths[0] * float(np.nan_to_num(widening[at], nan=1.0))
            flat = replace(
                each,
                multiple=each.multiple * float(factors[at]),
                terms=each.terms + summary,
                widths=[width, each.widths[1]],
            )
            effects.append(flat)
        return replace(stage, source=kept, effects=effects)


def _priors(update: Update) -> np.ndarray:
    """For `CANDIDATES`. Without drift, the source starts with its share of the evidence."""
    share = np.clip(update.share, 1 - MAX_SHARE, MAX_SHARE)
    steady = np.array([share, (1 - share) / 2, (1 - share) / 2])
    drifted = np.array([share / 4, share / 4, 1 - share / 2])
    unrelated = np.array([0.02, 0.02, 0.96])
    related = max(update.related - update.no_drift, 0)
    return update.no_drift * steady + related * drifted + (1 - update.related) * unrelated


def _recalibrated(
    rows: BinnedRows, level: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The source's expected outcomes, rescaled and shifted along the columns to fit `y`."""
    centred = level - np.average(level, weights=weights)
    scaled = centred * (weights * centred @ y) / (weights @ centred**2 + 1e-300)
    counted = np.flatnonzero(weights)
    problem = ResidualProblem(np.ones(len(y)), y - scaled, weights, np.ones(1))
    line = fit_linear(rows.take(counted), problem.take(counted))
    return scaled + line.predict(rows)


def _compare(
    problem: ResidualProblem, source: np.ndarray, result: np.ndarray, clusters: np.ndarray | None
) -> dict[str, float]:
    """Two sets of effects by their R-loss, paired by row."""
    share = problem.weights / problem.weights.sum()
    before = problem.errors(source) ** 2
    after = problem.errors(result) ** 2
    change = float(share @ (after - before))
    terms = share * (after - before - change)
    return {
        "rows": int(np.count_nonzero(share)),
        "source": float(share @ before),
        "finetuned": float(share @ after),
        "change": change,
        "se": float(np.sqrt(terms @ terms * design_effects(terms[:, None], clusters)[0])),
    }
