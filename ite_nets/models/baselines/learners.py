"""The regressions that meta-learners are built from."""

from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from ite_nets.data.indicators import OneHot
from ite_nets.data.study import Study
from ite_nets.errors import InputError, unknown
from ite_nets.models.baselines.random_forests import (
    coarsened,
    fit_keeping_filters,
    random_trees,
    tree_count,
)
from ite_nets.models.trees.forest import Forest
from ite_nets.nuisance.blend import Blend, fit_blend

Learner: TypeAlias = str | BaseEstimator
"""A name in `BLENDS`, "forest", or a scikit-learn estimator or its class's name."""

BLENDS = {
    "auto": ("linear", "additive", "trees", "corrected"),
    "linear": ("linear",),
    "lightgbm": ("trees",),
}
SUMMARISING_MODULES = (
    *("sklearn.linear_model", "sklearn.neural_network", "sklearn.dummy", "sklearn.pipeline"),
    *("sklearn.preprocessing._data", "sklearn.preprocessing._polynomial", "lightgbm", "xgboost"),
)


class Regression(Protocol):
    def predict(self, x: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Wrapped:
    """A fitted scikit-learn estimator. A classifier gives its probability, never its label."""

    spread: OneHot
    model: Any

    def predict(self, x: np.ndarray) -> np.ndarray:
        if is_classifier(self.model):
            return self.model.predict_proba(self.spread(x))[:, 1].astype(np.float64)
        return self.model.predict(self.spread(x)).ravel().astype(np.float64)


def check_learner(learner: Learner) -> None:
    if not (isinstance(learner, str) and learner in (*BLENDS, "forest")):
        _unfitted(learner)


def regressor(learner: Learner, options: dict[str, Any]) -> Learner:
    """A checked learner of quantities, with scikit-learn's `options` set."""
    if isinstance(learner, str) and learner in (*BLENDS, "forest") and not options:
        return learner
    model = _unfitted(learner).set_params(**options)
    if not is_regressor(model):
        raise InputError(f"{model} is not a scikit-learn regressor.")
    return model


def takes_weights(learner: Learner) -> bool:
    if isinstance(learner, Pipeline):
        return takes_weights(learner[-1])
    return isinstance(learner, str) or has_fit_parameter(learner, "sample_weight")


def keeps_rows(learner: Learner) -> bool:
    """Whether a fitted copy may hold training rows. One of an unknown kind is taken to."""
    if isinstance(learner, str) and learner in (*BLENDS, "forest"):
        return False
    model = _unfitted(learner)
    inner = [each for each in model.get_params().values() if isinstance(each, BaseEstimator)]
    return not all(map(_summarises, [model, *inner]))


def _summarises(model: BaseEstimator) -> bool:
    settings = model.get_params(deep=False)
    if "min_samples_leaf" in settings:  # A tree that grows freely has a leaf for each row.
        is_limited = settings.get("max_depth") or settings.get("max_leaf_nodes")
        return bool(is_limited) or settings["min_samples_leaf"] != 1
    return type(model).__module__.startswith(SUMMARISING_MODULES)


def fit_named_blend(name: str, study: Study, target: np.ndarray, **options: Any) -> Blend:
    return fit_blend(study, target, members=BLENDS[name], folds=5, **options)


def fit_learner(
    learner: Learner, study: Study, target: np.ndarray, *, binary: bool, seed: int
) -> Regression:
    """Regress `target` on the study's covariates, under its weights."""
    if np.ptp(target) == 0:
        learner = "linear"  # A classifier would refuse an arm without events.
    if isinstance(learner, str) and learner in BLENDS:
        return fit_named_blend(learner, study, target, binary=binary, seed=seed)
    spread = OneHot.of(study.x, study.levels)
    x, weights = spread(study.x), study.weights if np.ptp(study.weights) > 0 else None
    if learner == "forest":
        shape = {"min_samples_leaf": 5, "max_features": 0.5}
        trees = random_trees(coarsened(x), target, weights, tree_count(len(x)), seed, **shape)
        return Forest.of(spread, trees)
    model = _unfitted(learner)
    if is_classifier(model) and not binary:
        raise InputError(f"{model} is a classifier, but must predict a quantity. Use a regressor.")
    unseeded = [
        k for k, v in model.get_params().items() if k.endswith("random_state") and v is None
    ]
    model.set_params(**dict.fromkeys(unseeded, seed))
    options = {} if weights is None else {_weight_keyword(model): weights}
    try:
        fit_keeping_filters(model, x, target, **options)
    except ValueError as error:
        raise InputError(f"The learner {model} failed on {len(study)} rows: {error}") from error
    return Wrapped(spread, model)


def _unfitted(learner: Learner) -> Any:
    if isinstance(learner, BaseEstimator):
        model = clone(learner)
    else:
        from sklearn.utils import all_estimators

        try:
            model = dict(all_estimators(["regressor", "classifier"]))[learner]()
        except (KeyError, TypeError):
            choices = [*BLENDS, "forest", "or a scikit-learn class such as ExtraTreesRegressor"]
            raise unknown("learner", learner, choices) from None
    if not hasattr(model, "predict_proba" if is_classifier(model) else "predict"):
        raise InputError(f"The learner {model} predicts neither means nor probabilities.")
    return model


def _weight_keyword(model: Any) -> str:
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return f"{name}__{_weight_keyword(last)}"
    if not has_fit_parameter(model, "sample_weight"):
        raise InputError(f"The learner {model} cannot honour row weights. Use another.")
    return "sample_weight"
