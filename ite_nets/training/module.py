"""The one LightningModule: it trains a stack of independent members in one batched pass."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import pytorch_lightning as pl
import torch
from torch import Tensor

from ite_nets.nn.balance import from_control, wasserstein
from ite_nets.nn.batch import Batch
from ite_nets.nn.layers import StackedLinear, per_member
from ite_nets.nn.network import Network
from ite_nets.nn.penalty import Forward
from ite_nets.nn.similarity import similarity_kl
from ite_nets.training.batches import Pool
from ite_nets.training.cuda_graphs import Replay, can_capture, recorder_for
from ite_nets.training.schedule import Schedule, set_rate

SHUFFLES = 3


class StackModule(pl.LightningModule):
    """An epoch is the `check_every` steps between two looks at the held-out rows, and
    Lightning's batch is a block of those steps: its hooks cost as much as a small stack's step.

    The members' losses are summed, and all that follows the backward pass works member by member,
    so one that diverges leaves the others untouched.
    """

    typical_norm: Tensor
    best_objective: Tensor
    stale_checks: Tensor

    def __init__(self, network: Network, schedule: Schedule, train: Pool, held_out: Pool) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.network, self.schedule = network, schedule
        self.train_pool, self.held_out_pool = train, held_out
        self.steps_done = 0
        self.replay: Replay | None = None
        self.trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.optimizer = schedule.build_optimizer(self.trained)
        self.priors = list(network.regularized())
        self.layers = [layer for layer in self.priors if isinstance(layer, StackedLinear)]
        for layer in self.layers:
            layer.tf32 = schedule.tf32 and not layer.weight.is_cpu
        self.has_pairs = any(penalty.pairwise for _, penalty, _ in network.weighted_penalties())
        self.prior_share = network.shares.new_ones(())
        self.best = [p.detach().clone() for p in self.trained] if schedule.keep_best else []
        zeros = network.shares.new_zeros(network.members)
        self.register_buffer("typical_norm", zeros + math.inf)
        self.register_buffer("best_objective", zeros + math.inf)
        self.register_buffer("stale_checks", zeros)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """Where possible, capture and replay the steps within. A graph holds the addresses of
        tensors, so it must not outlive a move between devices or the loading of a checkpoint."""
        recorder = recorder_for(self.prior_share.device)
        if recorder and can_capture(self.network, self.optimizer):
            self.replay = Replay(self.step, recorder)
        try:
            yield
        finally:
            self.replay = None

    def blocks(self) -> Iterator[range]:
        """The steps of the next epoch."""
        steps = self._block_from(self.steps_done)
        yield steps
        while steps.stop % self.schedule.check_every and (steps := self._block_from(steps.stop)):
            yield steps

    def _block_from(self, step: int) -> range:
        check = (step // self.schedule.check_every + 1) * self.schedule.check_every
        return range(step, min(step + self.train_pool.block_steps, check, self.schedule.steps))

    def transfer_batch_to_device(self, batch: range, *_: object) -> range:
        return batch

    def training_step(self, steps: range) -> None:
        schedule, take_step = self.schedule, self.replay or self.step
        batches = self.train_pool.draw(steps)
        self.train_pool.prefetch(self._block_from(steps.stop))
        for step, batch in zip(steps, batches, strict=True):
            set_rate(self.optimizer, schedule.rate(step))
            self.prior_share.fill_(schedule.prior_share(step))
            take_step(batch, schedule.pair_factor(step) if self.has_pairs else 0)
        self.steps_done = steps.stop

    def step(self, batch: Batch, pair_factor: int) -> None:
        """One update. Beside its arguments, all that changes between steps is held in tensors."""
        for parameter in self.trained:
            parameter.grad = None
        error, forward = self.network.factual(batch)
        self.objective(error, forward, pair_factor).sum().backward()
        with torch.no_grad():
            self.network.likelihood.observe(error)
            for module in self.priors:
                if (gradient := module.weight.grad) is not None:
                    module.add_prior_gradient(gradient, self.prior_share)
            if self.schedule.clip:
                self._clip_spikes()
        self.optimizer.step()

    def objective(self, error: Tensor, forward: Forward, pair_factor: int = 1) -> Tensor:
        """(members,) losses, without the priors."""
        loss = error * self.network.likelihood.precision()
        paired = forward.first_rows(self.train_pool.pair_counts) if pair_factor else forward
        for _, penalty, weight in self.network.weighted_penalties():
            if not penalty.pairwise:
                loss = loss.addcmul(weight, penalty(forward))
            elif pair_factor:
                loss = loss.addcmul(weight, penalty(paired), value=pair_factor)
        return loss

    def _clip_spikes(self) -> None:
        """Cap each member's gradient at a multiple of its own recent norm."""
        gradients = [p.grad for p in self.trained if p.grad is not None]
        joined = torch.cat([gradient.flatten(1) for gradient in gradients], dim=1)
        norm = torch.linalg.vector_norm(joined, dim=1) + 1e-12
        capped = norm.minimum(self.schedule.clip * self.typical_norm)
        factor = (capped / norm).view(-1, 1, 1)
        factors = [factor if g.dim() == 3 else per_member(factor, g) for g in gradients]
        torch._foreach_mul_(gradients, factors)
        recent = self.typical_norm.lerp(capped, 0.05)
        self.typical_norm.copy_(torch.where(self.typical_norm.isinf(), capped, recent))

    def on_train_epoch_end(self) -> None:
        if self.schedule.keep_best:
            self.network.eval()  # A user's layer must neither drop out nor learn from these rows.
            self._keep_best()
            self.network.train()

    @torch.no_grad()
    def _keep_best(self) -> None:
        objective = self.objective(*self.network.factual(self.held_out_pool.whole))
        patience = self.schedule.patience or math.inf
        better = (objective < self.best_objective) & (self.stale_checks < patience)
        self.best_objective.copy_(torch.where(better, objective, self.best_objective))
        self.stale_checks.add_(1).mul_(~better)
        for best, parameter in zip(self.best, self.trained, strict=True):
            torch.where(per_member(better, best), parameter, best, out=best)
        if self.schedule.patience and bool((self.stale_checks >= patience).all()):
            self.trainer.should_stop = True

    @torch.no_grad()
    def restore_best(self) -> None:
        for best, parameter in zip(self.best, self.trained, strict=False):
            parameter.copy_(best)

    @torch.no_grad()
    def measure(self) -> dict[str, Tensor]:
        """Each loss term and diagnostic, as (members,) values by TensorBoard tag."""
        network = self.network
        network.eval()
        error, forward = network.factual(self.train_pool.whole)
        paired = forward.first_rows(self.train_pool.pair_counts)
        # On one batch, sampling noise would swamp the distance between the arms.
        more = [3 * count for count in self.train_pool.pair_counts]
        values = {
            "loss/factual": error,
            "loss/prior": torch.stack([module.prior() for module in self.priors]).sum(0),
            **diagnose(forward.first_rows(tuple(map(min, forward.batch.counts, more)))),
        }
        if self.held_out_pool.largest.any():
            values["held_out/factual"] = network.factual(self.held_out_pool.whole)[0]
        for name, penalty, weight in network.weighted_penalties():
            values[f"weighted/{name}"] = weight * penalty(paired if penalty.pairwise else forward)
        network.train()
        return values

    def snapshot(self) -> dict[str, object]:
        """All that is needed to go on exactly as if never interrupted."""
        return {
            "module": self.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "best": self.best,
            "steps_done": self.steps_done,
        }

    def resume(self, snapshot: dict) -> None:
        self.load_state_dict(snapshot["module"])
        self.optimizer.load_state_dict(snapshot["optimizer"])
        self.best = [tensor.to(self.typical_norm.device) for tensor in snapshot["best"]]
        self.steps_done = snapshot["steps_done"]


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


@contextmanager
def quiet_lightning() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    loggers += [logging.getLogger(f"{logger.name}.utilities.rank_zero") for logger in loggers]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
