"""The kinds of estimator that a model config or a saved model may name."""

from typing import TYPE_CHECKING

from ite_nets.registry import Registry

if TYPE_CHECKING:
    from ite_nets.estimators.base import Estimator

_BASELINES = "ite_nets.estimators.baselines"

ESTIMATORS: "Registry[Estimator]" = Registry(
    "estimator",
    {
        "auto": "ite_nets.estimators.auto.estimator:AutoEstimator",
        "neural": "ite_nets.estimators.networks.estimator:NeuralEstimator",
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
        "causal_forest": f"{_BASELINES}.causal_trees:CausalForest",
        "linear_dml": f"{_BASELINES}.linear:LinearDML",
        "interaction_tree": f"{_BASELINES}.causal_trees:InteractionTree",
        "ct_l": f"{_BASELINES}.causal_trees:CTL",
        "ct_hl": f"{_BASELINES}.causal_trees:CTHL",
        "ct_hv": f"{_BASELINES}.causal_trees:CTHV",
        "pto_forest": f"{_BASELINES}.pollinated:PTOForest",
        "xie_sm": f"{_BASELINES}.propensity_curves:XieSM",
        "xie_ms": f"{_BASELINES}.propensity_curves:XieMS",
        "xie_sd": f"{_BASELINES}.propensity_curves:XieSD",
        "blr": f"{_BASELINES}.balancing_regression:BLR",
        "cmgp": f"{_BASELINES}.gaussian_process:CMGP",
        "bart": f"{_BASELINES}.bayesian:BART",
        "bcf": f"{_BASELINES}.bayesian:BCF",
        "zero_effect": f"{_BASELINES}.trivial:ZeroEffect",
        "constant_effect": f"{_BASELINES}.trivial:ConstantEffect",
        "tuned": "ite_nets.estimators.tuned:Tuned",
        "adjusted": "ite_nets.estimators.adjusted:Adjusted",
    },
)
