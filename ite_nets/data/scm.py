"""The random structural causal models of Tran et al.'s survey, section 5.2.1.

The true effect is each row's own: its outcome under both interventions, with the same noise.
Modifiers are never affected by the treatment, so this is also the effect's mean given the
unaffected variables.

Where the survey is silent: the treatment is 1 above its equation's median; a chain of m mediators
has m + 1 edges and other paths may run beside it, but with m = 0 none does; p_h counts the
modifiers of the whole chain, and the outcome must have that many unaffected parents; and a fifth of
the rows are for testing.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from ite_nets.config import read_config
from ite_nets.data.downloads import check_realizations
from ite_nets.data.encoding.frames import as_list
from ite_nets.data.study import Benchmark, Repeat, reveal
from ite_nets.errors import InputError, unknown

REALIZATIONS = 1_000_000
GRAPHS_FOR_A_SETTING = 100
SETTINGS_TRIED = 20
MAX_CELLS = 500_000_000


def _whole(low: int, high: int) -> tuple[str, Callable[[Any], bool]]:
    text = f"a whole number from {low:,} to {high:,}"
    return text, lambda value: isinstance(value, Integral) and low <= int(value) <= high


_POSITIVE = "a number above 0, up to 100", lambda v: isinstance(v, Real) and 0 < float(v) <= 100
_FLAG = "true or false", lambda v: isinstance(v, bool | np.bool_)
_RULES = {
    "rows": _whole(50, 10_000_000),
    "variables": _whole(3, 100),
    "edge_probability": ("above 0, up to 1", lambda v: isinstance(v, Real) and 0 < float(v) <= 1),
    "noise_variance": _POSITIVE,
    "noise_scale": _POSITIVE,
    "confounded": _FLAG,
    "mediators": _whole(0, 10),
    "modifiers": _whole(0, 10),
    "mediator_modifiers": _FLAG,
}


@dataclass(frozen=True)
class StructuralModel:
    """Variables are numbered in causal order."""

    coefficients: np.ndarray
    """(causes, effects)"""
    noise: np.ndarray
    """(variables,) standard deviations."""
    treatment: int
    outcome: int
    products: list[tuple[int, int, int]]
    """A node of the chain, the one before it, and a modifier that multiplies that one."""

    def simulate(self, noise: np.ndarray, arm: int | None = None) -> np.ndarray:
        """(rows, variables) from standard normal noise, as observed or with everyone in `arm`."""
        values = np.asfortranarray(noise * self.noise)
        for node in range(len(self.noise)):
            values[:, node] += values[:, :node] @ self.coefficients[:node, node]
            for target, previous, modifier in self.products:
                if target == node:
                    values[:, node] += values[:, previous] * values[:, modifier]
            if node == self.treatment:
                own = values[:, node]
                values[:, node] = own > np.median(own) if arm is None else arm
        return values


def load(
    root: str | None = None, realizations: Sequence[int] = (1,), seed: int = 0, **parameters: Any
) -> Benchmark:
    """`parameters` are those of configs/data/scm.yaml: each a value, or a list to draw from.

    Nothing is read, so `root` has no effect.
    """
    check_realizations(realizations, REALIZATIONS, "scm")
    choices = _checked(parameters)
    if len(realizations) * max(choices["rows"]) * max(choices["variables"]) > MAX_CELLS:
        raise InputError(
            f"These models would hold over {MAX_CELLS:,} numbers. Run fewer realizations at once."
        )
    repeats = [_repeat(number, choices, seed) for number in realizations]
    return Benchmark(f"Random structural causal models from seed {seed}, 80/20 splits", repeats)


def _checked(parameters: dict[str, Any]) -> dict[str, list[Any]]:
    for name in parameters.keys() - _RULES.keys():
        raise unknown("parameter of scm", name, _RULES)
    given = read_config("data", "scm") | parameters
    choices = {name: as_list(given[name]) for name in _RULES}
    for name, (expected, allows) in _RULES.items():
        if not choices[name] or not all(map(allows, choices[name])):
            raise InputError(f"data.{name} must be {expected}, or a list of such: {given[name]!r}.")
    return choices


def _repeat(number: int, choices: dict[str, list[Any]], seed: int) -> Repeat:
    rng = np.random.default_rng([seed, number])
    model, setting = _draw_model(choices, rng)
    rows, size = setting["rows"], setting["variables"]
    noise = rng.normal(size=(rows, size))
    observed = model.simulate(noise)
    outcomes = np.column_stack([model.simulate(noise, arm)[:, model.outcome] for arm in (0, 1)])

    # Shuffled, so that neither names nor positions give the causal order away.
    others = rng.permutation(np.setdiff1d(range(size), [model.treatment, model.outcome])).tolist()
    columns = {node: f"x{at}" for at, node in enumerate(others)}
    features = pd.DataFrame(observed[:, others], columns=list(columns.values()))
    names = columns | {model.treatment: "t", model.outcome: "y"}
    edges = [(names[cause], names[effect]) for cause, effect in np.argwhere(model.coefficients)]

    treatment = observed[:, model.treatment].astype(np.int64)
    effect, is_test = outcomes[:, 1] - outcomes[:, 0], np.arange(rows) >= rows - rows // 5
    repeat = reveal(number, features, treatment, outcomes, effect, is_test)
    return replace(repeat, graph=edges, setting=setting)


def _draw_model(
    choices: dict[str, list[Any]], rng: np.random.Generator
) -> tuple[StructuralModel, dict[str, Any]]:
    """As in the survey, a setting that a hundred graphs cannot meet gives way to another."""
    for _ in range(SETTINGS_TRIED):
        setting = {name: values[rng.integers(len(values))] for name, values in choices.items()}
        size = setting["variables"]
        for _ in range(GRAPHS_FOR_A_SETTING):
            edges = np.triu(rng.random((size, size)) < setting["edge_probability"], 1)
            if len(pairs := _suitable_pairs(edges, setting)):
                treatment, outcome = pairs[rng.integers(len(pairs))].tolist()
                return _model(edges, treatment, outcome, setting, rng), setting
    raise InputError(
        f"No random graph had a treatment and an outcome that suit {setting}. Ask for fewer "
        "mediators or modifiers, or change data.variables or data.edge_probability."
    )


def _reach(edges: np.ndarray) -> np.ndarray:
    """Whether a directed path, of any length from zero, runs from the row to the column."""
    reach = np.eye(len(edges), dtype=bool)
    for node in range(len(edges)):
        reach[:, node] |= reach[:, edges[:, node]].any(axis=1)
    return reach


def _suitable_pairs(edges: np.ndarray, setting: dict[str, Any]) -> np.ndarray:
    reach = _reach(edges)
    suits = np.linalg.matrix_power(edges, setting["mediators"] + 1).copy()
    if not setting["mediators"]:
        suits &= ~(edges @ edges @ reach)
    suits &= (~reach).astype(int) @ edges >= setting["modifiers"]
    for treatment in np.flatnonzero(suits.any(axis=1)):
        # A back-door path is open if a cause of the treatment reaches the outcome around it.
        around = reach[:, treatment].copy()
        around[treatment] = False
        for node in range(len(edges)):
            around[node] |= node != treatment and around[edges[:, node]].any()
        suits[treatment] &= around == setting["confounded"]
    return np.argwhere(suits)


def _model(
    edges: np.ndarray,
    treatment: int,
    outcome: int,
    setting: dict[str, Any],
    rng: np.random.Generator,
) -> StructuralModel:
    chain = [treatment]
    for steps_left in range(setting["mediators"], -1, -1):
        leads_on = np.linalg.matrix_power(edges, steps_left)[:, outcome].astype(bool)
        chain.append(int(rng.choice(np.flatnonzero(edges[chain[-1]] & leads_on))))
    products = _products(edges, chain, setting, rng)
    scale = np.where(edges.any(axis=0), setting["noise_scale"], 1)
    coefficients = edges * rng.uniform(-1, 1, edges.shape)
    return StructuralModel(
        coefficients, scale * setting["noise_variance"] ** 0.5, treatment, outcome, products
    )


def _products(
    edges: np.ndarray, chain: list[int], setting: dict[str, Any], rng: np.random.Generator
) -> list[tuple[int, int, int]]:
    unaffected = ~_reach(edges)[chain[0]]
    places = [
        (node, previous, int(parent))
        for previous, node in itertools.pairwise(chain)
        for parent in np.flatnonzero(edges[:, node] & unaffected)
        if node == chain[-1] or setting["mediator_modifiers"]
    ]
    places = [places[at] for at in rng.permutation(len(places))]
    # Where mediators may be modified, one is.
    first = [place for place in places if place[0] != chain[-1]][:1]
    return list(dict.fromkeys(first + places))[: setting["modifiers"]]
