"""Setting up the members of one study: their rows, seeds, scales and starting weights."""

import warnings
import zlib
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from ite_nets.data.folds import assign_folds
from ite_nets.data.study import Study
from ite_nets.estimators.networks.column_roles import Roles, column_roles
from ite_nets.estimators.networks.recipe import Recipe, Variant
from ite_nets.nn.blueprint import Blueprint
from ite_nets.nn.factors import SplitMLP
from ite_nets.nn.network import Network
from ite_nets.training.member import Member, index_type

SUMMARY_ROWS = 20_000
"""Enough rows to place bin edges and to fit a linear propensity."""
VALIDATION_SLICES = 20
SCORED_AT_ONCE = 2**14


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

    def quantities(rows: np.ndarray | slice) -> np.ndarray:
        return np.where(study.levels > 0, 0, study.x[rows])

    rng = np.random.default_rng(0)
    by_arm = [np.flatnonzero(study.arm == arm) for arm in range(study.arms)]
    by_arm = [rng.permutation(rows)[: SUMMARY_ROWS // 2] for rows in by_arm]
    models = []
    for treated in by_arm[1:]:
        rows = np.concatenate([by_arm[0], treated])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = LogisticRegression(C=3, class_weight="balanced")
            models.append(model.fit(quantities(rows), study.arm[rows]))
    propensity = np.empty((len(study), len(models)), np.float32)
    for start in range(0, len(study), SCORED_AT_ONCE):
        part = slice(start, start + SCORED_AT_ONCE)
        x = quantities(part)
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
    def roles(number: int, significance: float) -> Roles:
        return column_roles(study, splits[number][0], significance)

    members = []
    for variant in variants:
        structure = variant.blueprint.structure()
        for number, (train, held_out) in enumerate(splits):
            key = zlib.crc32(f"{seed} {variant.name} {number}".encode())
            network = build_network(variant.blueprint, study, train, key)
            if isinstance(body := network.encoder.body, SplitMLP):
                features = network.encoder.input_features()
                body.route(
                    *(torch.from_numpy(r[features]) for r in roles(number, body.significance))
                )
            members.append(
                Member(
                    network, structure, variant.stages, study, propensity, train, held_out, key,
                    label=variant.name,
                )
            )  # fmt: skip
    return members


def seeded_network(blueprint: Blueprint, rows: float = 1.0, seed: int = 0) -> Network:
    """A new network. The caller's random state is left as it was."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return Network(blueprint, rows)


def build_network(blueprint: Blueprint, study: Study, train: np.ndarray, seed: int) -> Network:
    """Whatever is fitted here comes from the `train` rows alone."""
    weights = study.weights[train]
    network = seeded_network(blueprint, weights.sum() ** 2 / (weights @ weights), seed)
    shares = np.bincount(study.arm[train], weights, study.arms) / weights.sum()
    network.shares[0] = torch.from_numpy(shares.clip(1e-6))
    network.likelihood.calibrate(torch.from_numpy(study.targets[train]), torch.from_numpy(weights))
    if network.encoder.ramps.width:
        sample = study.x[train[:: 1 + len(train) // SUMMARY_ROWS]][:, study.numeric]
        levels = np.linspace(0, 1, blueprint.backbone.bins + 1)
        edges = np.quantile(sample, levels, axis=0, method="nearest")
        network.encoder.ramps.place(torch.from_numpy(edges.T))
    return network
