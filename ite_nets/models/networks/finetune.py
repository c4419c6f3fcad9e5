"""Fine-tuning: the source's weights become both the start and the centre of the prior.

Variants hold on to the source with different strengths, and train beside the recipe's own, which
start from nothing. Held-out error weights them all, so an unrelated source does no harm.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ite_nets.analysis.analysis import Analysis
from ite_nets.config import ROOT, read_yaml
from ite_nets.data.encoding.schema import Sample, Schema
from ite_nets.data.folds import assign_folds
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.models.networks.ensemble import TrainedVariant, mean_outcomes
from ite_nets.models.networks.members import SUMMARY_ROWS, build_members
from ite_nets.models.networks.recipe import Recipe, Variant
from ite_nets.nn.layers import Gate, Regularized, StackedLinear, select, take
from ite_nets.nn.likelihood import Gaussian
from ite_nets.nn.network import Network
from ite_nets.training.devices import CPU
from ite_nets.training.member import Member

MIN_NEW_ROWS = 20
NEW_WEIGHT_SCALE = 0.1
"""New inputs and arms start almost silent, so that the source's predictions are the start."""


@dataclass(frozen=True)
class Source:
    candidates: list[TrainedVariant]
    analysis: Analysis
    new_sample: Sample
    freeze_encoder: bool

    def features(self) -> list[int]:
        """Each new feature's number in the source, or -1."""
        old = {name: j for j, name in enumerate(self.analysis.schema.columns.feature_names)}
        return [old.get(name, -1) for name in self.new_sample.schema.columns.feature_names]

    def arms(self) -> list[int]:
        return arm_numbers(self.analysis.schema, self.new_sample.schema)


def arm_numbers(old: Schema, new: Schema) -> list[int]:
    """Each new arm's old number, or -1."""

    def number(label: object) -> int:
        try:
            return old.arms.index(label)
        except InputError:
            return -1

    return [number(label) for label in new.arms.labels]


def plan_finetuning(
    source: Source, study: Study, recipe: Recipe, seed: int
) -> tuple[list[Variant], list[Member], list[str]]:
    """Variants, members and notes. Rows that the source has seen are trained on, not held out."""
    config = read_yaml(ROOT / "finetune.yaml")
    notes = []
    fingerprints = source.analysis.fingerprints
    if not fingerprints.batches:
        notes.append("The source has no records: leave out any rows that it was trained on.")
    seen = fingerprints.contains(source.new_sample)[source.new_sample.study.complete]
    if study.clusters is not None:
        seen = np.isin(study.clusters, study.clusters[seen])
    fold = np.where(seen, -1, assign_folds(study, recipe.folds, seed))
    can_judge = (~seen).sum() >= MIN_NEW_ROWS or not seen.any()
    if not can_judge:
        fold[:] = -1
        notes.append(
            "Almost all of these rows trained the source, so none could be held out and the "
            "variants count equally. If they only look alike, pass ids= (data.id=) to both fits."
        )
    elif seen.any():
        notes.append(
            f"{seen.sum():,} rows, or their clusters, trained the source and are not held out."
        )
    features = source.features()
    arms = source.arms()
    factors = source.candidates[0].network.encoder.factors
    labels = source.analysis.schema.arms.labels
    same_arms = arms == list(range(len(labels)))
    if not same_arms and any(factor.arm is not None for factor in factors):
        raise InputError(
            "This network's encoder has a part for each arm, so fine-tuning needs the same arms "
            f"and control: {labels}. Fit a new model for other arms."
        )
    if source.freeze_encoder and -1 in features:
        notes.append("The encoder is frozen, so the added columns and levels are not used.")

    fresh = recipe.variants(study)
    template, schedule = fresh[-1].blueprint, fresh[-1].stages[0]
    schedule = replace(
        schedule,
        steps=max(round(schedule.steps * config["step_share"]), 1),
        learning_rate=schedule.learning_rate * config["rate_share"],
        prior_ramp=0.0,
    )
    heaviest = sorted((c for c in source.candidates if c.weight), key=lambda c: -c.weight)
    origins = {}
    variants = []
    for candidate in heaviest[: config["sources"] if can_judge else 1]:
        backbone = replace(
            candidate.blueprint.backbone,
            standardize=True,
            posterior=True,
            encoder_decay=template.backbone.encoder_decay,
            head_decay=template.backbone.head_decay,
        )
        blueprint = replace(
            template,
            backbone=backbone,
            penalties=recipe.penalties_at(backbone.penalty_scale),
            encoder_options=candidate.blueprint.encoder_options,
            head_options=candidate.blueprint.head_options,
        )
        for name, pull in config["pulls"].items():
            label = f"{name} to {candidate.name}"
            origins[label] = candidate.network, pull
            variants.append(Variant(label, blueprint, (schedule,)))
    if can_judge and not source.freeze_encoder:
        variants += fresh
    members = build_members(study, variants, fold, recipe.folds, seed)
    for index, member in enumerate(members):
        if member.label in origins:
            network, pull = origins[member.label]
            number = index % recipe.folds % network.members
            old = select(network, slice(number, number + 1))
            _transplant(member, old, features, arms, pull, source.freeze_encoder)
            _match_scale(member, old)
    return variants, members, notes


@torch.no_grad()
def _transplant(
    member: Member, old: Network, features: list[int], arms: list[int], pull: float, freeze: bool
) -> None:
    new = member.network
    parts = {
        "encoder": new.encoder.inherit(old.encoder, features),
        "head": new.head.inherit(old.head, arms),
    }
    inherited = {f"{part}.{k}": v for part, tensors in parts.items() for k, v in tensors.items()}
    if isinstance(old.likelihood, Gaussian) and old.likelihood.curvature is not None:
        inherited["likelihood.curvature"] = take(
            old.likelihood.curvature, [max(a, 0) for a in arms]
        )
    if features != list(range(len(old.encoder.columns.levels))):
        # A decoder's outputs are the source's columns, in the source's order.
        inherited = {k: v for k, v in inherited.items() if not k.startswith("head.decoder.")}
    own = new.state_dict()
    inherited = {
        name: value
        for name, value in inherited.items()
        if name in own and value.shape == own[name].shape and not name.endswith("strength")
    }
    for name, module in new.named_modules():
        if isinstance(module, Regularized) and f"{name}.weight" in inherited:
            weight = inherited[f"{name}.weight"]
            module.anchor = weight.nan_to_num()
            module.strength = module.strength.where(weight.isnan(), pull / len(member.train))
            if not isinstance(module, Gate):
                module.weight.mul_(0 if freeze and name.startswith("encoder") else NEW_WEIGHT_SCALE)
            # The last layer's bias stays free, so that each arm's level can follow the new rows.
            if isinstance(module, StackedLinear) and weight.shape[2] != member.study.outputs:
                module.bias_anchor = inherited[f"{name}.bias"]
    for name, value in inherited.items():
        own[name].copy_(own[name].where(value.isnan(), value))
    new.encoder.requires_grad_(not freeze)
    member.network = new
    member.structure += f" anchored {sorted(inherited)}"


def _match_scale(member: Member, old: Network) -> None:
    """Give the inherited predictions the mean and spread of the member's own training outcomes."""
    network, study = member.network, member.study
    likelihood = network.likelihood
    if not (isinstance(likelihood, Gaussian) and isinstance(old.likelihood, Gaussian)):
        return
    rows = member.train[:: 1 + len(member.train) // SUMMARY_ROWS]
    outcomes = mean_outcomes(network, study.x[rows], CPU)
    own = outcomes[np.arange(len(rows)), study.arm[rows], 0]
    scores = (own - likelihood.centre.item()) / likelihood.scale.item()
    # Only a posterior fit tracks its residual variance; without one, assume a loose fit.
    noise = old.likelihood.noise.item() if old.likelihood.posterior else scores.var() + 1e-6
    likelihood.scale /= np.sqrt(scores.var() + noise)
    likelihood.centre -= likelihood.scale * scores.mean()


def release(member: Member) -> None:
    """Drop what only fine-tuning needed, so that the network is like any other."""
    network = member.network.requires_grad_(True)
    for module in network.regularized():
        module.anchor, module.strength = None, module.strength.amin((1, 2), keepdim=True)
        if isinstance(module, StackedLinear):
            module.bias_anchor = None
    member.network = network
