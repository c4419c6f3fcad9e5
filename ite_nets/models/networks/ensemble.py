"""Trained members, weighted by their error on rows that they did not train on."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from ite_nets.data import memmap
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.models.networks.members import seeded_network
from ite_nets.models.networks.recipe import Variant
from ite_nets.nn.blueprint import Backbone, Blueprint
from ite_nets.nn.layers import arrays_of, select, with_members
from ite_nets.nn.network import Network
from ite_nets.nuisance.stacking import screened_stacking
from ite_nets.storage.files import State
from ite_nets.training.devices import CPU
from ite_nets.training.member import Member, stack

ROWS_AT_ONCE = {"cpu": 2048, "cuda": 16384}
ROWS_WORTH_A_GPU = 4096
"""Fewer are predicted on the CPU in the time that it takes to copy a network to the device."""


@dataclass
class TrainedVariant:
    """One variant's members, one for each fold."""

    name: str
    blueprint: Blueprint
    network: Network
    weight: float
    held_out_error: float | None

    def to_state(self) -> State:
        encoded = {"blueprint": asdict(self.blueprint), "network": arrays_of(self.network)}
        return vars(self) | encoded

    @classmethod
    def from_state(cls, state: State) -> Self:
        saved = state["blueprint"]
        blueprint = Blueprint(**saved | {"backbone": Backbone(**saved["backbone"])})
        tensors = {name: torch.tensor(value) for name, value in state["network"].items()}
        network = with_members(seeded_network(blueprint), tensors).eval()
        return cls(state["name"], blueprint, network, state["weight"], state["held_out_error"])


@dataclass(frozen=True)
class Ensemble:
    variants: list[TrainedVariant]

    def outcomes(self, x: np.ndarray, device: torch.device) -> np.ndarray:
        """(rows, arms, outputs)"""
        chosen = [variant for variant in self.variants if variant.weight]
        return np.sum([v.weight * mean_outcomes(v.network, x, device) for v in chosen], axis=0)

    def by_fold(self, x: np.ndarray, device: torch.device) -> np.ndarray:
        """(folds, rows, arms, outputs)"""
        weighted = [
            v.weight * torch.cat([each.cpu() for each in _outcomes(v.network, x, device)], 1)
            for v in self.variants
            if v.weight
        ]
        return np.sum([each.numpy() for each in weighted], axis=0)

    def unweighted(self) -> "Ensemble":
        return Ensemble([replace(each, weight=1 / len(self.variants)) for each in self.variants])


@dataclass(frozen=True)
class FoldPredictions:
    fold: np.ndarray
    """(rows,) the member that did not train on the row, or -1."""
    outcomes: np.ndarray
    """(candidates, rows, arms, outputs) that member's predictions, NaN where there is none."""


def chunks(network: Network, x: np.ndarray, device: torch.device) -> Iterator[torch.Tensor]:
    """`x` in (members, rows, features) pieces on the device."""
    for rows in np.array_split(x, 1 + len(x) // ROWS_AT_ONCE[device.type]):
        yield torch.tensor(rows, device=device).expand(network.members, -1, -1)
        memmap.trim()


def mean_outcomes(network: Network, x: np.ndarray, device: torch.device) -> np.ndarray:
    """(rows, arms, outputs), averaged over the members."""
    return torch.cat([piece.mean(0).cpu() for piece in _outcomes(network, x, device)]).numpy()


@torch.no_grad()
def _outcomes(network: Network, x: np.ndarray, device: torch.device) -> Iterator[torch.Tensor]:
    network, device = _placed(network, len(x), device)
    for rows in chunks(network, x, device):
        yield network(rows)


def _placed(network: Network, rows: int, device: torch.device) -> tuple[Network, torch.device]:
    """The network itself, or a copy on the device, and where it is."""
    if device.type == "cpu" or rows < ROWS_WORTH_A_GPU:
        return network, CPU
    return select(network, slice(None)).to(device), device


@torch.no_grad()
def _predict_held_out(
    network: Network, members: Sequence[Member], device: torch.device, outcomes: np.ndarray
) -> None:
    """Fill in each member's held-out rows. `network` is the members' stack."""
    x = members[0].study.x
    most = max(len(member.held_out) for member in members)
    network, device = _placed(network, most, device)
    for block in memmap.blocks(most, ROWS_AT_ONCE[device.type]):
        parts = [member.held_out[block] for member in members]
        padded = pad_sequence([torch.tensor(x[rows]) for rows in parts], batch_first=True)
        for rows, found in zip(parts, network(padded.to(device)).cpu().numpy(), strict=True):
            outcomes[rows] = found[: len(rows)]


def weigh(
    variants: Sequence[Variant], members: Sequence[Member], study: Study, device: torch.device
) -> tuple[list[TrainedVariant], FoldPredictions]:
    """A variant is dropped if any of its members diverged."""
    candidates: list[TrainedVariant] = []
    fold = np.full(len(study), -1)
    predictions = memmap.empty((len(variants), len(study), study.arms, study.outputs))
    for number, member in enumerate(m for m in members if m.label == variants[0].name):
        fold[member.held_out] = number
    held = fold >= 0
    for variant in variants:
        own = [member for member in members if member.label == variant.name]
        outcomes = predictions[len(candidates)]
        outcomes[:] = np.nan
        network = stack(own)
        _predict_held_out(network, own, device, outcomes)
        healthy = all(np.isfinite(p.detach().numpy()).all() for p in network.parameters())
        if healthy and np.isfinite(outcomes)[held].all():
            candidates.append(TrainedVariant(variant.name, variant.blueprint, network, 0.0, None))
    if not candidates:
        raise InputError("Training diverged. Lower learning_rate, or use the default recipe.")
    weights = np.full(len(candidates), 1 / len(candidates))
    predictions = predictions[: len(candidates)]
    if held.any():
        misses = _scaled_misses(predictions, study, held)
        weights = screened_stacking(misses)
        for candidate, error in zip(candidates, (misses**2).sum(1), strict=True):
            candidate.held_out_error = float(error)
    for candidate, weight in zip(candidates, weights, strict=True):
        candidate.weight = float(weight)
    return candidates, FoldPredictions(fold, predictions)


def _scaled_misses(predictions: np.ndarray, study: Study, held: np.ndarray) -> np.ndarray:
    """(candidates, values) whose squares sum to the factual error, with arms counting equally."""
    study = replace(study, x=study.x[:, :0]).take(held)  # The features need no copy.
    arm_totals = np.bincount(study.arm, study.weights)
    weights = study.weights / arm_totals[study.arm] / np.count_nonzero(arm_totals)
    misses = predictions[:, np.flatnonzero(held), study.arm] - study.targets
    return (misses * np.sqrt(weights)[:, None]).reshape(len(predictions), -1)
