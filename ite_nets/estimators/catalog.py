"""The kinds of estimator that a model config or a saved model may name."""

from typing import TYPE_CHECKING

from ite_nets.registry import Registry

if TYPE_CHECKING:
    from ite_nets.estimators.base import Estimator

ESTIMATORS: "Registry[Estimator]" = Registry(
    "estimator",
    {
        "neural": "ite_nets.estimators.neural:NeuralEstimator",
    },
)
