"""Fitted parts as JSON values and arrays. Only the kinds listed here can be rebuilt."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from ite_nets.errors import InputError
from ite_nets.registry import Registry

PARTS: Registry[Any] = Registry(
    "part",
    {
        "blend": "ite_nets.estimators.regression.blend:Blend",
        "curve": "ite_nets.estimators.baselines.propensity_curves:Curve",
        "donors": "ite_nets.inference.matching:Donors",
        "forest": "ite_nets.estimators.trees.forest:Forest",
        "linear": "ite_nets.estimators.baselines.linear:LinearFit",
        "pollinated": "ite_nets.estimators.baselines.pollinated:Pollinated",
        "posterior": "ite_nets.estimators.baselines.bayesian:Posterior",
        "propensity": "ite_nets.estimators.crossfit:PropensityModel",
        "scikit-learn": "ite_nets.estimators.baselines.learners:Wrapped",
        "splits": "ite_nets.estimators.trees.splits:Splits",
        "spread": "ite_nets.data.indicators:Spread",
        "tree": "ite_nets.estimators.trees.fitted:Tree",
    },
)


def pack(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: pack(item) for key, item in value.items()}
    if isinstance(value, list):
        return [pack(item) for item in value]
    if isinstance(value, np.ndarray | np.generic | str | int | float | None):
        return value
    if isinstance(value, BaseEstimator):
        import skops.io

        return {"skops": np.frombuffer(skops.io.dumps(value), np.uint8)}
    state = value.to_state() if hasattr(value, "to_state") else pack(vars(value))
    return {"part": PARTS.name_of(type(value)), "state": state}


def unpack(value: Any, *, trust: bool) -> Any:
    if isinstance(value, list):
        return [unpack(item, trust=trust) for item in value]
    if not isinstance(value, dict):
        return value
    if "skops" in value:
        return _load_learner(value["skops"].tobytes(), trust)
    if "part" not in value:
        return {key: unpack(item, trust=trust) for key, item in value.items()}
    kind = PARTS[value["part"]]
    if hasattr(kind, "from_state"):
        return kind.from_state(value["state"])
    return kind(**unpack(value["state"], trust=trust))


def _load_learner(data: bytes, trust: bool) -> BaseEstimator:
    import skops.io

    untrusted = skops.io.get_untrusted_types(data=data)
    if untrusted and not trust:
        raise InputError(
            f"This model's base learner holds {', '.join(untrusted)}, which loading could run as "
            "code. If you trust the file, load it with trust=True."
        )
    return skops.io.loads(data, trusted=untrusted)
