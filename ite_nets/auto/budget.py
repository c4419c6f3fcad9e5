"""What a budget buys. The values live in `configs/auto.yaml`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from ite_nets.auto.candidates import Candidate, candidate_of
from ite_nets.config import ROOT, Config, merged, read_yaml
from ite_nets.errors import InputError, unknown

NETWORKS = "networks"
STANDARD: dict[str, Config] = {
    **{name: {} for name in (NETWORKS, "constant", "linear", "sparse", "trees")},
    **{
        f"relative {name}": {"use": name, "relative": True}
        for name in ("constant", "linear", "sparse")
    },
}
"""The candidates that a budget's `effects` may name."""


@dataclass(frozen=True)
class Budget:
    recipe: Config
    large_rows: int
    large_recipe: Config
    baselines: list[str]
    effects: dict[str, float]
    candidates: Config
    stage_rows: int
    propensity_rows: int

    def standard_candidates(self) -> list[Candidate]:
        priors = self.effects.items()
        return [candidate_of(name, STANDARD[name] | {"prior": prior}) for name, prior in priors]

    def added_candidates(self) -> list[Candidate]:
        return [candidate_of(name, line) for name, line in self.candidates.items()]


@cache
def _budgets() -> Config:
    return read_yaml(ROOT / "auto.yaml")


def budget_of(budget: str | Mapping[str, Any]) -> Budget:
    """`budget` is a name, or a mapping of changes to the one that its `base` names."""
    budgets = _budgets()
    default = budgets["default"] | {"candidates": budgets["default"]["candidates"] or {}}
    changes: Config = dict(budget) if isinstance(budget, Mapping) else {"base": budget}
    if (base := changes.pop("base", "default")) not in list(budgets):
        raise unknown("budget", base, budgets)
    for key, value in changes.items():
        if key not in default:
            raise unknown("part of a budget", key, ["base", *default])
        may_be_empty = key in ("recipe", "large_recipe", "candidates")
        if not isinstance(value, type(default[key])) or not (value or may_be_empty):
            raise InputError(f"A budget's {key} must be like {default[key]}, not {value!r}.")
    values = default | budgets[base] | changes
    for key, known in {"baselines": default["baselines"], "effects": STANDARD}.items():
        for name in set(values[key]) - set(known):
            raise InputError(f"{unknown(f'name in {key}', name, known)} Add others to candidates.")
    added = merged(*(each.get("candidates") or {} for each in (default, budgets[base], changes)))
    for name in added.keys() & STANDARD.keys():
        raise InputError(
            f"The candidate {name} is built in. Rename yours, or set its prior in effects."
        )
    return Budget(**values | {"candidates": added})
