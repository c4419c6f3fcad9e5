"""Measures of a representation, taken for every model whether or not it trains on them."""

import torch
from torch import Tensor

from ite_nets.nn.balance import from_control, wasserstein
from ite_nets.nn.penalty import Forward
from ite_nets.nn.similarity import similarity_kl

SHUFFLES = 3


def diagnose(forward: Forward) -> dict[str, Tensor]:
    """(members,) values by TensorBoard tag."""
    batch, representation = forward.batch, forward.representation
    balance = from_control(wasserstein, representation, batch)
    # Two samples of one distribution are far apart too. Shuffling the arms measures that floor.
    generator = torch.Generator().manual_seed(0)
    orders = [torch.randperm(sum(batch.counts), generator=generator) for _ in range(SHUFFLES)]
    shuffled = (
        sum(from_control(wasserstein, representation[:, o], batch) for o in orders) / SHUFFLES
    )
    centred = representation - representation.mean(1, keepdim=True)
    spread = centred.square().sum(2).mean(1).sqrt()
    return {
        "loss/balance": balance,
        "loss/similarity": similarity_kl(representation, batch.balanced_propensity),
        "balance/shuffled_arms": torch.as_tensor(shuffled),
        "balance/over_shuffled": balance / shuffled,
        "balance/over_spread": balance / spread,
    }
