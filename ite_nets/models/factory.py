"""Estimators from the names in `configs/model`."""

from numbers import Integral
from typing import Any

from ite_nets.catalog import ESTIMATORS, argument_names, check_options, look_up
from ite_nets.config import merged
from ite_nets.errors import InputError
from ite_nets.estimator import Estimator


def create(name: str, **options: Any) -> Estimator:
    """A new estimator: a name in `configs/model`, a registered one, or the path of such a file.

    `options` are its class's arguments, such as `seed`. Networks also take a recipe's settings,
    such as `steps`. With `grid={option: values}`, held-out error chooses among the values.
    With `adjust=`, the model sees only the columns that a given or learned causal graph calls for.
    """
    if not isinstance(seed := options.get("seed", 0), Integral) or int(seed) < 0:
        raise InputError(f"seed must be a whole number of at least 0, not {seed!r}.")
    if (adjust := options.pop("adjust", None)) is not None and adjust is not False:
        adjusted = ESTIMATORS["adjusted"](
            name, adjust, seed=options.pop("seed", 0), options=options
        )
        adjusted.check_settings()
        return adjusted
    if grid := options.pop("grid", None):
        fixed = {key: options.pop(key) for key in ("criterion", "seed") if key in options}
        tuned = ESTIMATORS["tuned"](name, grid, options=options, **fixed)
        tuned.check_settings()
        return tuned
    check_options(name, options)
    kind, arguments = look_up(name)
    own = argument_names(kind)
    arguments = merged(arguments, {k: v for k, v in options.items() if k in own})
    if settings := {k: v for k, v in options.items() if k not in (*own, "device")}:
        arguments["settings"] = {**(arguments.get("settings") or {}), **settings}
    estimator = ESTIMATORS[kind](**arguments)
    estimator.check_settings()
    return estimator
