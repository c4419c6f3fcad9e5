"""Individual treatment effects: `create` a model, `fit` it, and `predict` for each row."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ite_nets.catalog import ESTIMATORS
from ite_nets.errors import DataWarning, InputError
from ite_nets.version import __version__ as __version__

if TYPE_CHECKING:
    from ite_nets.auto.candidates import Candidate, Predictor, register_candidate
    from ite_nets.discovery import find_adjustment_set
    from ite_nets.estimator import Estimator, load
    from ite_nets.models.factory import create
    from ite_nets.models.networks.estimator import NeuralEstimator
    from ite_nets.models.triggers import TriggerTree
    from ite_nets.nn import register_head, register_penalty
    from ite_nets.storage.parts import register_part

__all__ = [
    "Candidate",
    "DataWarning",
    "Estimator",
    "InputError",
    "NeuralEstimator",
    "Predictor",
    "TriggerTree",
    "create",
    "find_adjustment_set",
    "load",
    "register_candidate",
    "register_estimator",
    "register_head",
    "register_part",
    "register_penalty",
]

register_estimator = ESTIMATORS.register

# Imported on first use: torch alone takes a second, which `--help` should not wait for.
_MODULES = {
    "Estimator": "ite_nets.estimator",
    "load": "ite_nets.estimator",
    "create": "ite_nets.models.factory",
    "find_adjustment_set": "ite_nets.discovery",
    "TriggerTree": "ite_nets.models.triggers",
    "register_head": "ite_nets.nn",
    "register_penalty": "ite_nets.nn",
    "register_part": "ite_nets.storage.parts",
    **dict.fromkeys(("Candidate", "Predictor", "register_candidate"), "ite_nets.auto.candidates"),
    **ESTIMATORS.modules_by_class(),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ite_nets' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})
