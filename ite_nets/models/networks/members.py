"""Setting up the members of one study: their rows, seeds, scales and starting weights."""

import warnings
import zlib
from collections.abc import Sequence
from functools import cache
from weakref import WeakValueDictionary

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from ite_nets.data.folds import assign_folds
from ite_nets.data.memmap import blocks, take_rows
from ite_nets.data.study import Study
from ite_nets.models.networks.column_roles import ColumnRoles, column_roles
from ite_nets.models.networks.recipe import Recipe, Variant
from ite_nets.nn.blueprint import Blueprint
from ite_nets.nn.encoder import Ramps
from ite_nets.nn.factors import SplitMLP
from ite_nets.nn.layers import arrays_of
from ite_nets.nn.network import Network
from ite_nets.registry import Registry
from ite_nets.training.devices import seeded
from ite_nets.training.member import Member, index_type

SUMMARY_ROWS = 20_000
"""Enough rows to place bin edges and to fit a linear propensity."""
VALIDATION_SLICES = 20
SCORED_AT_ONCE = 2**14

_TEMPLATES: WeakValueDictionary[tuple, Network] = WeakValueDictionary()
"""Those that members hold. A benchmark's repeats all start from the same few networks."""


def split_rows(study: Study, recipe: Recipe, seed: int) -> np.ndarray:
    """(rows,) the fold that holds each row out, or -1 if every member trains on it."""
    if recipe.folds > 1:
        return assign_folds(study, recipe.folds, seed)
    slices = assign_folds(study, VALIDATION_SLICES, seed)
    # Slices are dealt in turn within each arm, so evenly spaced ones take evenly from small arms.
    held = np.diff(np.floor(np.arange(VALIDATION_SLICES + 1) * recipe.validation + 1e-9)) > 0
    return np.where(held[slices], 0, -1)


def balanced_propensity(study: Study) -> np.ndarray:
    """(rows, arms - 1) from SITE's class-balanced logistic model. It sees no outcome."""

    def quantities(x: np.ndarray) -> np.ndarray:
        return np.where(study.levels > 0, 0, x)

    rng = np.random.default_rng(0)
    by_arm = [np.flatnonzero(study.arm == arm) for arm in range(study.arms)]
    by_arm = [rng.permutation(rows)[: SUMMARY_ROWS // 2] for rows in by_arm]
    models = []
    for treated in by_arm[1:]:
        rows = np.concatenate([by_arm[0], treated])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = LogisticRegression(C=3, class_weight="balanced")
            models.append(model.fit(quantities(take_rows(study.x, rows)), study.arm[rows]))
    propensity = np.empty((len(study), len(models)), np.float32)
    for part in blocks(len(study), SCORED_AT_ONCE):
        x = quantities(study.x[part])
        propensity[part] = np.column_stack([model.predict_proba(x)[:, 1] for model in models])
    return propensity


def build_members(
    study: Study, variants: Sequence[Variant], fold: np.ndarray, folds: int, seed: int
) -> list[Member]:
    """One for each variant and fold, in that order."""
    propensity = balanced_propensity(study)
    rows: np.ndarray = np.arange(len(study), dtype=index_type(len(study)))
    splits = [(rows[fold != k], rows[fold == k]) for k in range(folds)]

    @cache
    def roles(number: int, significance: float) -> ColumnRoles:
        return column_roles(study, splits[number][0], significance)

    members = []
    for variant in variants:
        structure = variant.blueprint.structure()
        for number, (train, held_out) in enumerate(splits):
            key = zlib.crc32(f"{seed} {variant.name} {number}".encode())
            template = _template(variant.blueprint, study.weights[train], key)
            state = _starting_state(template, study, train)
            member = Member(
                template, state, structure, variant.stages, study, propensity, train, held_out, key,
                label=variant.name,
            )  # fmt: skip
            if isinstance(body := template.encoder.body, SplitMLP):
                _route(member, roles(number, body.significance))
            members.append(member)
    return members


def seeded_network(blueprint: Blueprint, rows: float = 1.0, seed: int = 0) -> Network:
    with seeded(seed):
        return Network(blueprint, rows)


def _template(blueprint: Blueprint, weights: np.ndarray, seed: int) -> Network:
    rows = weights.sum() ** 2 / (weights @ weights)
    # A name in the blueprint may since have been registered again.
    classes = [cls for entries in Registry.added().values() for cls in entries.values()]
    key = repr(blueprint), rows, seed, *classes
    if (template := _TEMPLATES.get(key)) is None:
        template = _TEMPLATES[key] = seeded_network(blueprint, rows, seed)
    return template


def _starting_state(template: Network, study: Study, train: np.ndarray) -> dict[str, np.ndarray]:
    """Whatever is fitted here comes from the `train` rows alone."""
    state = {name: values.copy() for name, values in arrays_of(template).items()}
    y, weights = study.targets[train], study.weights[train]
    shares = np.bincount(study.arm[train], weights, study.arms) / weights.sum()
    state["shares"][:] = shares.clip(1e-6)
    calibration = template.likelihood.calibration(torch.from_numpy(y), torch.from_numpy(weights))
    for name, value in calibration.items():
        state[f"likelihood.{name}"][:] = value.numpy()
    if (ramps := template.encoder.ramps).width:
        sample = study.x[train[:: 1 + len(train) // SUMMARY_ROWS]][:, study.numeric]
        edges = np.quantile(sample, np.linspace(0, 1, ramps.bins + 1), axis=0, method="nearest")
        for name, value in Ramps.between(torch.from_numpy(edges.T)).items():
            state[f"encoder.ramps.{name}"][:] = value.numpy()
    return state


def _route(member: Member, roles: ColumnRoles) -> None:
    encoder = member.network.encoder
    assert isinstance(encoder.body, SplitMLP)
    encoder.body.route(*(torch.from_numpy(role[encoder.input_features()]) for role in roles))
