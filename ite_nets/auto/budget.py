"""What a budget buys. The values live in `configs/auto.yaml`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from ite_nets.config import ROOT, Config, read_yaml
from ite_nets.errors import InputError, unknown

NETWORKS = "networks"
SOURCE = "source"
RELATIVE = "relative "
"""A candidate with this prefix models the effect as a multiple of the outcome's scale."""


@dataclass(frozen=True)
class Budget:
    recipe: Config
    large_rows: int
    large_recipe: Config
    baselines: list[str]
    effects: dict[str, float]
    stage_rows: int
    propensity_rows: int


@cache
def _budgets() -> Config:
    return read_yaml(ROOT / "auto.yaml")


def budget_of(budget: str | Mapping[str, Any]) -> Budget:
    """`budget` is a name, or a mapping of changes to the default one."""
    budgets = _budgets()
    default = budgets["default"]
    if not isinstance(budget, Mapping) and budget not in list(budgets):
        raise unknown("budget", budget, budgets)
    changes = budget if isinstance(budget, Mapping) else budgets[budget]
    for key, value in changes.items():
        if key not in default:
            raise unknown("part of a budget", key, default)
        if not isinstance(value, type(default[key])) or not (value or "recipe" in key):
            raise InputError(f"A budget's {key} must be like {default[key]}, not {value!r}.")
    for key in ("baselines", "effects"):
        for name in changes.get(key, ()):
            if name not in default[key]:
                raise unknown(f"candidate in {key}", name, default[key])
    plan = Budget(**{**default, **changes})
    if not all(isinstance(prior, int | float) and prior > 0 for prior in plan.effects.values()):
        raise InputError("Each candidate in a budget's effects needs a prior weight above 0.")
    return plan
