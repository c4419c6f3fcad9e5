"""What the user says that outcomes are worth and arms cost, checked against the study."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from ite_nets.data.encoding.cells import label_key, label_position, listing
from ite_nets.data.encoding.schema import Schema
from ite_nets.errors import InputError
from ite_nets.inference.policy import Stakes

DIRECTIONS = {"higher": 1, "lower": -1}


def read_stakes(
    schema: Schema,
    rows: int,
    better: Any = None,
    cost: Any = None,
    value: Any = None,
    budget: Any = None,
) -> Stakes:
    """`budget` is the total for `rows` rows."""
    if not isinstance(better, str) or better not in DIRECTIONS:
        given = "" if better is None else f", not {better!r}"
        raise InputError(
            f"Say whether more of {schema.outcome.name!r} is good or bad: set {_setting('better')} "
            f"to higher or lower{given}."
        )
    costs = _costs(schema, cost)
    worth = DIRECTIONS[better] * _values(schema, value)
    if budget is None:
        return Stakes(worth, costs)
    budget = _amount(budget, "budget")
    if not costs.any():
        raise InputError(
            f"A budget needs {_setting('cost')}. To limit the rows treated, make it 1."
        )
    if budget < (least := rows * costs.min()):
        raise InputError(
            f"{_setting('budget')} is a total, and the cheapest arm for all {rows:,} rows already "
            f"costs {least:,.6g}."
        )
    return Stakes(worth, costs, budget / rows)


def _costs(schema: Schema, cost: Any) -> np.ndarray:
    labels = schema.arms.labels
    if not isinstance(cost, Mapping):
        return _amount(0 if cost is None else cost, "cost") * (np.arange(len(labels)) > 0)
    given = _by_position(cost, "cost", schema.arms.index)
    if absent := [labels[arm] for arm in range(1, len(labels)) if arm not in given]:
        raise InputError(f"{_setting('cost')} lacks {listing(absent)}. Give 0 for a free arm.")
    return np.array([given.get(arm, 0.0) for arm in range(len(labels))])


def _values(schema: Schema, value: Any) -> np.ndarray:
    labels = schema.outcome.labels
    keys = [label_key(label) for label in labels]

    def position(label: object) -> int:
        if (at := label_position(label, keys)) is None:
            raise InputError(f"There is no class {label!r}. The classes are {listing(labels, 20)}.")
        return at

    if len(labels) <= 2:
        values = np.array([_amount(1 if value is None else value, "value")])
    elif isinstance(value, Mapping):
        given = _by_position(value, "value", position)
        values = np.array([given.get(at, 0.0) for at in range(len(labels))])
    else:
        raise InputError(
            f"The outcome has the classes {listing(labels, 20)}, so {_setting('value')} must say "
            "what they count for: {class: value} in Python, [class:value] on the command line."
        )
    if not values.any():
        raise InputError(f"{_setting('value')} must be above 0, or no outcome is worth anything.")
    return values


def _by_position(given: Mapping, name: str, position: Callable[[object], int]) -> dict[int, float]:
    return {position(label): _amount(amount, name) for label, amount in given.items()}


def _amount(given: Any, name: str) -> float:
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 <= float(given) < math.inf:
        raise InputError(f"{_setting(name)} must be a number, zero or more, not {given!r}.")
    return float(given)


def _setting(name: str) -> str:
    return f"{name}= (policy.{name}=)"
