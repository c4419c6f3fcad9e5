"""The costs, values and budget of a decision, as users give them."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import label_key, label_position, listing, match_name
from ite_nets.data.encoding.frames import Inputs
from ite_nets.data.encoding.schema import Schema
from ite_nets.errors import InputError
from ite_nets.inference.policy import Utility

DIRECTIONS = {"higher": 1, "lower": -1}
AMOUNTS = ("cost", "value", "outcome_cost")


@dataclass(frozen=True, eq=False)
class PolicyTerms:
    """An amount is a number, a column's name or values by row, or a mapping of labels to those."""

    better: Any = None
    cost: Any = None
    value: Any = None
    outcome_cost: Any = None
    budget: Any = None
    require_proof: Any = False

    @property
    def columns(self) -> list[str]:
        amounts = (each for name in AMOUNTS for each in _parts(getattr(self, name)))
        return list(dict.fromkeys(each for each in amounts if isinstance(each, str)))

    @property
    def given_as_values(self) -> list[str]:
        """The terms that hold for the training rows only."""
        return [name for name in AMOUNTS if any(map(np.ndim, _parts(getattr(self, name))))]

    def utility(self, schema: Schema, table: Any, people: float) -> Utility:
        """For the rows of `table`. The budget is the total for `people`."""
        if not isinstance(self.better, str) or self.better not in DIRECTIONS:
            given = "" if self.better is None else f", not {self.better!r}"
            raise InputError(
                f"Say whether more of {schema.outcome.name!r} is good or bad: set "
                f"{_setting('better')} to higher or lower{given}."
            )
        if not isinstance(self.require_proof, bool | np.bool_):
            raise InputError(f"{_setting('require_proof')} must be true or false.")
        reader = _Reader(schema, Inputs(table, lasting=False))
        cost = reader.costs(self.cost, "cost")
        outcome_cost = reader.costs(self.outcome_cost, "outcome_cost")
        if outcome_cost.any() and len(schema.outcome.labels) > 2:
            raise InputError(f"{_setting('outcome_cost')} needs an event or an amount as outcome.")
        worth = DIRECTIONS[self.better] * reader.values(self.value)
        if self.budget is None:
            return Utility(worth, cost, None, outcome_cost)
        least = people * cost.min(axis=-1).mean()
        budget = check_budget(self.budget, least, has_cost=cost.any() or outcome_cost.any())
        return Utility(worth, cost, budget / people, outcome_cost)


def check_budget(given: Any, least: float, *, has_cost: bool | np.bool_) -> float:
    budget = _number(given, "budget")
    if not has_cost:
        raise InputError(
            f"A budget needs {_setting('cost')}. To limit the rows treated, make it 1."
        )
    if budget < least * (1 - 1e-12):
        raise InputError(
            f"{_setting('budget')} is a total, and the cheapest arm for all rows already "
            f"costs {least:,.6g}."
        )
    return budget


@dataclass(frozen=True)
class _Reader:
    schema: Schema
    inputs: Inputs

    def costs(self, given: Any, name: str) -> np.ndarray:
        """(arms,) or (rows, arms). The control is free unless it is named."""
        labels = self.schema.arms.labels
        if not isinstance(given, Mapping):
            amount = self._amount(0 if given is None else given, name)
            return amount[..., None] * (np.arange(len(labels)) > 0)
        found = self._by_position(given, name, self.schema.arms.index)
        if absent := [labels[arm] for arm in range(1, len(labels)) if arm not in found]:
            raise InputError(f"{_setting(name)} lacks {listing(absent)}. Give 0 for a free arm.")
        return _stacked(found, len(labels))

    def values(self, given: Any) -> np.ndarray:
        """What broadcasts to (rows, arms, outputs)."""
        classes, arms = self.schema.outcome.labels, self.schema.arms.labels
        if len(classes) > 2:
            values = self._by_class(given)
            values = values[:, None] if values.ndim > 1 else values
        elif isinstance(given, Mapping):
            found = self._by_position(given, "value", self.schema.arms.index)
            if absent := [label for arm, label in enumerate(arms) if arm not in found]:
                raise InputError(f"{_setting('value')} by arm lacks {listing(absent)}.")
            values = _stacked(found, len(arms))[..., None]
        else:
            amount = self._amount(1 if given is None else given, "value")
            values = amount[:, None, None] if amount.ndim else amount[None]
        if values.ndim < 3 and not values.any():
            raise InputError(
                f"{_setting('value')} must be above 0, or no outcome is worth anything."
            )
        return values

    def _by_class(self, given: Any) -> np.ndarray:
        labels = self.schema.outcome.labels
        keys = [label_key(label) for label in labels]

        def position(label: object) -> int:
            if (at := label_position(label, keys)) is None:
                raise InputError(
                    f"There is no class {label!r}. The classes are {listing(labels, 20)}."
                )
            return at

        if not isinstance(given, Mapping):
            raise InputError(
                f"The outcome has the classes {listing(labels, 20)}, so {_setting('value')} must "
                "say what they count for: {class: value} in Python, [class:value] on the command "
                "line."
            )
        return _stacked(self._by_position(given, "value", position), len(labels))

    def _by_position(
        self, given: Mapping, name: str, position: Callable[[object], int]
    ) -> dict[int, np.ndarray]:
        return {position(label): self._amount(amount, name) for label, amount in given.items()}

    def _amount(self, given: Any, name: str) -> np.ndarray:
        """A number, or (rows,)."""
        if isinstance(given, str):
            if match_name(given, list(self.inputs.frame.columns)) is None:
                raise InputError(
                    f"{_setting(name)} must be a number or a column, and these rows have no column "
                    f"{given!r}. In Python, pass a table that has it as X."
                )
        elif not np.ndim(given):
            return np.array(_number(given, name))
        cells = self.inputs.column(given, name)
        amounts = pd.to_numeric(cells.astype(object), errors="coerce").to_numpy(float)
        if (bad := ~(np.isfinite(amounts) & (amounts >= 0))).any():
            raise InputError(
                f"{_setting(name)} must be a number, zero or more, in every row, but "
                f"{cells.name!r} has {bad.sum():,} others, such as {cells[bad].tolist()[0]!r}."
            )
        return amounts


def _parts(given: Any) -> Iterator[Any]:
    yield from given.values() if isinstance(given, Mapping) else [given]


def _stacked(amounts: Mapping[int, np.ndarray], count: int) -> np.ndarray:
    """Along a last axis, with zero at the other positions."""
    return np.stack(np.broadcast_arrays(*(amounts.get(at, 0.0) for at in range(count))), axis=-1)


def _number(given: Any, name: str) -> float:
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 <= float(given) < math.inf:
        raise InputError(f"{_setting(name)} must be a number, zero or more, not {given!r}.")
    return float(given)


def _setting(name: str) -> str:
    return f"{name}= (policy.{name}=)"
