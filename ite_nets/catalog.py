"""The kinds of estimator that a model config or a saved model may name. Quick to import."""

import inspect
from collections.abc import Iterable
from typing import Any

from ite_nets.config import Config, is_file_name, read_config
from ite_nets.errors import unknown
from ite_nets.registry import Registry

_BASELINES = "ite_nets.models.baselines"

ESTIMATORS: Registry[Any] = Registry(
    "estimator",
    {
        "auto": "ite_nets.auto.estimator:AutoEstimator",
        "neural": "ite_nets.models.networks.estimator:NeuralEstimator",
        "ols1": f"{_BASELINES}.linear:OLS1",
        "ols2": f"{_BASELINES}.linear:OLS2",
        "knn": f"{_BASELINES}.matching:KNN",
        "psm": f"{_BASELINES}.matching:PSM",
        "hsic_nnm": f"{_BASELINES}.matching:HSICMatching",
        "s_learner": f"{_BASELINES}.outcome_learners:SLearner",
        "t_learner": f"{_BASELINES}.outcome_learners:TLearner",
        "x_learner": f"{_BASELINES}.outcome_learners:XLearner",
        "dr_learner": f"{_BASELINES}.pseudo_outcomes:DRLearner",
        "r_learner": f"{_BASELINES}.pseudo_outcomes:RLearner",
        "transformed_outcome": f"{_BASELINES}.pseudo_outcomes:TransformedOutcome",
        "causal_tree": f"{_BASELINES}.causal_trees:CausalTree",
        "causal_forest": f"{_BASELINES}.forests:CausalForest",
        "linear_dml": f"{_BASELINES}.linear:LinearDML",
        "interaction_tree": f"{_BASELINES}.causal_trees:InteractionTree",
        "ct_l": f"{_BASELINES}.causal_trees:CTL",
        "ct_hl": f"{_BASELINES}.causal_trees:CTHL",
        "ct_hv": f"{_BASELINES}.causal_trees:CTHV",
        "pto_forest": f"{_BASELINES}.forests:PTOForest",
        "xie_sm": f"{_BASELINES}.propensity_curves:XieSM",
        "xie_ms": f"{_BASELINES}.propensity_curves:XieMS",
        "xie_sd": f"{_BASELINES}.propensity_curves:XieSD",
        "blr": f"{_BASELINES}.balancing_regression:BLR",
        "cmgp": f"{_BASELINES}.gaussian_process:CMGP",
        "bart": f"{_BASELINES}.bayesian:BART",
        "bcf": f"{_BASELINES}.bayesian:BCF",
        "zero_effect": f"{_BASELINES}.trivial:ZeroEffect",
        "constant_effect": f"{_BASELINES}.trivial:ConstantEffect",
        "tuned": "ite_nets.models.tuned:Tuned",
        "adjusted": "ite_nets.models.adjusted:Adjusted",
        "finetuned": "ite_nets.auto.finetuned:FineTuned",
    },
    decorator="ite_nets.register_estimator",
)

EXPORTERS: Registry[Any] = Registry("exporter", {"onnx": "ite_nets.serving:export_onnx"})

_ARGUMENTS = {
    "auto": "budget method recipe head penalties settings device",
    "neural": "method recipe head penalties settings device",
    "knn": "neighbors",
    "psm": "neighbors",
    "hsic_nnm": "neighbors dimensions",
    "s_learner": "learner",
    "t_learner": "learner",
    "x_learner": "learner effect_learner",
    "dr_learner": "learner effect_learner",
    "r_learner": "learner effect_learner",
    "transformed_outcome": "effect_learner",
    "causal_tree": "honest min_samples_leaf max_depth",
    "causal_forest": "trees min_samples_leaf own_intervals",
    "interaction_tree": "split_cost min_samples_leaf max_depth",
    "ct_l": "validation_weight min_samples_leaf max_depth",
    "ct_hl": "validation_weight min_samples_leaf max_depth",
    "ct_hv": "validation_weight min_samples_leaf max_depth",
    "pto_forest": "trees smooth",
    "blr": "balance matching",
    "cmgp": "iterations own_intervals",
    "bart": "burn_in draws own_intervals",
    "bcf": "burn_in draws own_intervals",
    "tuned": "model grid options criterion",
    "adjusted": "model adjust options",
    "finetuned": "model",
}
"""Besides `seed`. The classes take seconds to import, and a typo should be refused at once."""


def look_up(name: str) -> tuple[str, Config]:
    """The kind of estimator behind a model's name or file, and the arguments that it fixes."""
    if ESTIMATORS.is_users(name):
        return name, {}
    config = read_config("model", name)
    kind = config.pop("estimator", "neural")
    return kind, {"method": config if is_file_name(name) else name} if kind == "neural" else config


def argument_names(kind: str) -> list[str]:
    if ESTIMATORS.is_users(kind) or kind not in ESTIMATORS:
        return list(inspect.signature(ESTIMATORS[kind]).parameters)
    return [*_ARGUMENTS.get(kind, "").split(), "seed"]


def option_names(name: str) -> list[str]:
    """A model's arguments and, for a network, its recipe's settings."""
    names = argument_names(look_up(name)[0])
    return [*names, *read_config("recipe", "default")] if "recipe" in names else names


def check_options(name: str, given: Iterable[str]) -> None:
    known = option_names(name)
    # Every model takes a device, so that one call fits all; the classical ones run on the CPU.
    for key in set(given) - {*known, "device"}:
        raise unknown(f"option of {name}", key, known)
