"""Between epochs: progress, curves and checkpoints."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch

from ite_nets.files import replacing
from ite_nets.training.member import Member
from ite_nets.training.module import StackModule
from ite_nets.training.session import Session

STEPS_BETWEEN_POINTS = 100


class Tally:
    """Sums up the stacks of one fit, so that a label gets one curve however it was split."""

    def __init__(self, members: Sequence[Member], session: Session) -> None:
        self.session = session
        self.total_steps = sum(stage.steps for member in members for stage in member.stages)
        self.finished_steps = 0
        self.waiting = Counter(member.label for member in members)
        self.values: dict[tuple[str, str, int], list[float]] = defaultdict(list)

    def report_progress(self, current_steps: int) -> None:
        if self.session.on_progress:
            self.session.on_progress((self.finished_steps + current_steps) / self.total_steps)

    def add_point(self, labels: Sequence[str], step: int, point: dict[str, list[float]]) -> None:
        """A label's curve is drawn while the last stack that holds it trains."""
        for tag, values in point.items():
            for label, value in zip(labels, values, strict=True):
                self.values[label, tag, step].append(value)
            for label in dict.fromkeys(labels):
                finite = [v for v in self.values[label, tag, step] if np.isfinite(v)]
                if self.session.on_scalar and finite and not self.waiting[label]:
                    self.session.on_scalar(label, tag, float(np.mean(finite)), step)


class Monitor(pl.Callback):
    """Follows one stage of one stack."""

    def __init__(
        self, module: StackModule, labels: Sequence[str], tally: Tally, first_step: int, name: str
    ) -> None:
        self.module, self.labels, self.tally, self.first_step = module, labels, tally, first_step
        folder = tally.session.checkpoints
        self.path: Path | None = folder / f"{name}.pt" if folder else None
        self.points: dict[int, dict[str, list[float]]] = {}
        self.saved_at = time.monotonic()

    def resume(self) -> bool:
        """Take up the checkpoint if there is one, and say whether the stage was finished."""
        if self.path is None or not self.path.exists():
            self._measure()
            return False
        saved = torch.load(self.path, self.module.typical_norm.device, weights_only=True)
        self.module.resume(saved)
        self.points = saved["points"]
        for step, point in self.points.items():
            self.tally.add_point(self.labels, step, point)
        return saved["finished"]

    def on_train_epoch_start(self, *_: object) -> None:
        # Here rather than at the epoch's end, where callbacks run before the module's own check.
        if time.monotonic() - self.saved_at >= self.tally.session.checkpoint_seconds:
            self.save(finished=False)

    def on_train_epoch_end(self, *_: object) -> None:
        done, schedule = self.module.steps_done, self.module.schedule
        self.tally.report_progress(done * len(self.labels))
        if done % STEPS_BETWEEN_POINTS < schedule.check_every or done == schedule.steps:
            self._measure()

    def save(self, *, finished: bool) -> None:
        if self.path:
            saved = {**self.module.snapshot(), "points": self.points, "finished": finished}
            with replacing(self.path) as scratch:
                torch.save(saved, scratch)
        self.saved_at = time.monotonic()

    def _measure(self) -> None:
        if self.tally.session.on_scalar:
            step = self.first_step + self.module.steps_done
            self.points[step] = {tag: v.tolist() for tag, v in self.module.measure().items()}
            self.tally.add_point(self.labels, step, self.points[step])
