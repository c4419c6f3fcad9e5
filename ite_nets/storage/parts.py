"""Fitted parts as JSON values and arrays. Only the kinds listed here can be rebuilt."""

import json
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from ite_nets.errors import InputError
from ite_nets.registry import Registry

PARTS: Registry[Any] = Registry(
    "part",
    {
        "average effect": "ite_nets.inference.effects:AverageEffect",
        "concern": "ite_nets.report.findings:Concern",
        "drift reference": "ite_nets.analysis.drift:DriftReference",
        "earlier evidence": "ite_nets.inference.heterogeneity:EarlierEvidence",
        "fingerprints": "ite_nets.data.encoding.fingerprints:Fingerprints",
        "held out": "ite_nets.inference.held_out:HeldOut",
        "histogram": "ite_nets.inference.drift:Histogram",
        "interaction": "ite_nets.inference.heterogeneity:Interaction",
        "nuisances": "ite_nets.inference.nuisances:Nuisances",
        "support": "ite_nets.data.encoding.support:Support",
        "blend": "ite_nets.nuisance.blend:Blend",
        "curve": "ite_nets.models.baselines.propensity_curves:Curve",
        "donors": "ite_nets.inference.matching:Donors",
        "forest": "ite_nets.models.trees.forest:Forest",
        "linear": "ite_nets.models.baselines.linear:LinearFit",
        "pollinated": "ite_nets.models.baselines.forests:Pollinated",
        "posterior": "ite_nets.models.baselines.bayesian:Posterior",
        "propensity": "ite_nets.nuisance.crossfit:PropensityModel",
        "scikit-learn": "ite_nets.models.baselines.learners:Wrapped",
        "splits": "ite_nets.models.trees.tree:Splits",
        "spread": "ite_nets.data.indicators:OneHot",
        "tree": "ite_nets.models.trees.tree:Tree",
    },
)
register_part = PARTS.register


def pack(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: pack(item) for key, item in value.items()}
    if isinstance(value, pd.Series):
        return {"series": value.name, "values": _series_values(value)}
    if isinstance(value, list | tuple):
        return [pack(item) for item in value]
    if isinstance(value, np.ndarray | np.generic | str | int | float | None):
        return value
    if isinstance(value, BaseEstimator):
        import skops.io

        return {"skops": np.frombuffer(skops.io.dumps(value), np.uint8)}
    state = value.to_state() if hasattr(value, "to_state") else pack(_fields(value))
    return {"part": PARTS.name_of(type(value)), "state": state}


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _series_values(series: pd.Series) -> np.ndarray:
    """Numbers, or else the bytes of a list of texts, which could overfill the file's header."""
    if (
        isinstance(series.dtype, np.dtype)
        and series.dtype.kind in "iuf"
        and series.dtype != np.uint8
    ):
        return series.to_numpy()
    texts = series.astype("string").to_numpy(object, na_value=None).tolist()
    return np.frombuffer(json.dumps(texts).encode(), np.uint8)


def unpack(value: Any, *, trust: bool) -> Any:
    if isinstance(value, list):
        return [unpack(item, trust=trust) for item in value]
    if not isinstance(value, dict):
        return value
    if "skops" in value:
        return _load_learner(value["skops"].tobytes(), trust)
    if value.keys() == {"series", "values"}:
        values = value["values"]
        if values.dtype == np.uint8:
            return pd.Series(json.loads(values.tobytes()), name=value["series"], dtype="string")
        return pd.Series(values, name=value["series"])
    if "part" not in value:
        return {key: unpack(item, trust=trust) for key, item in value.items()}
    kind = PARTS[value["part"]]
    if hasattr(kind, "restore"):  # It holds models, which may ask for trust.
        return kind.restore(value["state"], trust=trust)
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
