"""ACE as it is usually written: one network, a DataLoader, geomloss and Lightning's defaults.

It trains the network of a `Variant` for the variant's steps, with the same losses on the same
steps. Logging, validation and checkpoints are off, which flatters it.
"""

from itertools import pairwise

import pytorch_lightning as pl
import torch
from geomloss import SamplesLoss
from lightning_fabric.plugins.environments import LightningEnvironment
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from ite_nets.training.module import quiet_lightning


def mlp(widths):
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ELU()]
    return nn.Sequential(*layers)


class PlainACE(pl.LightningModule):
    def __init__(self, variant, network, inputs, rows):
        super().__init__()
        self.backbone = backbone = variant.blueprint.backbone
        self.schedule = variant.stages[0]
        self.weights = {
            name: weight.item() * self.schedule.pair_interval
            for name, _, weight in network.weighted_penalties()
        }
        self.per_row = 1 / rows if backbone.posterior else 1
        self.gate = nn.Parameter(torch.ones(inputs)) if backbone.gate else None
        self.encoder = mlp([inputs, *backbone.encoder_widths])
        widths = [backbone.encoder_widths[-1], *backbone.head_widths, 1]
        self.heads = nn.ModuleList(mlp(widths)[:-1] for _ in range(2))
        self.curvature = nn.Parameter(torch.full((2,), 0.01)) if backbone.link else None
        self.register_buffer("noise", torch.ones(()))
        self.sinkhorn = SamplesLoss("sinkhorn", p=1, blur=0.1, debias=False, backend="tensorized")

    def training_step(self, batch):
        x, treated, y, propensity, weight = batch
        r = self.encoder(x if self.gate is None else x * self.gate)
        if self.backbone.normalize:
            r = nn.functional.normalize(r, dim=1)
        control, other = (head(r).squeeze(1) for head in self.heads)
        predicted = torch.where(
            treated, other + control if self.backbone.offset_decay else other, control
        )
        if self.curvature is not None:
            k = self.curvature[treated.long()]
            predicted = (k * predicted).expm1() / k
        error = (weight * (predicted - y).square()).mean()
        loss = error / self.noise
        if self.backbone.posterior:
            self.noise = self.noise.lerp(error.detach(), 0.02)
        if self.gate is not None:
            loss = loss + self.backbone.gate * self.per_row**0.6 * self.gate.abs().sum()
        if self.global_step % self.schedule.pair_interval == 0 and treated.any():
            loss = loss + self.weights["wasserstein"] * self.sinkhorn(r[~treated], r[treated])
            loss = loss + self.weights["similarity_kl"] * similarity_kl(r, propensity)
        return loss

    def configure_optimizers(self):
        groups = [
            {"params": part.parameters(), "weight_decay": 2 * decay * self.per_row}
            for part, decay in (
                (self.encoder, self.backbone.encoder_decay),
                (self.heads, self.backbone.head_decay),
            )
        ]
        groups.append({"params": self.parameters(recurse=False)})
        optimizer = torch.optim.Adam(groups, self.schedule.learning_rate)
        curve = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: self.schedule.rate(step) / self.schedule.learning_rate
        )
        return [optimizer], [{"scheduler": curve, "interval": "step"}]


def similarity_kl(r, e):
    a, b = e[:, None], e[None]
    similarity = 0.75 * ((a + b) / 2 - 0.5).abs() - 0.5 * (a - b).abs() + 0.5
    same = torch.eye(len(r), dtype=torch.bool, device=r.device)
    log_p = similarity.masked_fill(same, -1e4).flatten().log_softmax(0)
    log_q = (-torch.cdist(r, r).square()).masked_fill(same, -1e4).flatten().log_softmax(0)
    return (log_p.exp() * (log_p - log_q)).sum()


@quiet_lightning()
def train_plainly(variant, member, device):
    """Train one network on the member's rows. Its ramps are expanded once, beforehand."""
    study, network, rows = member.study, member.network, member.train
    x = torch.tensor(study.x[rows])
    x = torch.cat([x, network.encoder.ramps(x[None])[0]], dim=1)
    arm = torch.tensor(study.arm[rows])
    y = network.likelihood.to_training_scale(torch.tensor(study.y[rows])).flatten()
    propensity = torch.tensor(member.balanced_propensity[rows, 0])
    data = TensorDataset(x, arm == 1, y, propensity, network.arm_weights()[0, arm])
    schedule = variant.stages[0]
    trainer = pl.Trainer(
        accelerator=device.type,
        devices=1,
        max_steps=schedule.steps,
        gradient_clip_val=10 if schedule.clip else None,
        plugins=[LightningEnvironment()],
        barebones=True,
    )
    loader = DataLoader(data, schedule.batch_size, shuffle=True, drop_last=True)
    trainer.fit(PlainACE(variant, network, x.shape[1], len(rows)), loader)
