"""A whole step as one CUDA graph. Launching its hundreds of small kernels one by one would leave
a GPU waiting on Python."""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import torch
from torch import nn

from ite_nets.nn.batch import Batch
from ite_nets.training.schedule import FusedAdam

EAGER_STEPS = 2
"""Before a capture, so that the optimiser's state and cuBLAS's workspaces exist. They are ordinary
steps of the fit, so nothing has to be undone."""
_VARYING = ("x", "y", "weights", "factual_weights", "balanced_propensity", "noise")
_KNOWN_LAYERS = ("ite_nets.", "torch.nn.")

Step = Callable[[Batch, int], None]
Work = Callable[[], None]


class Recorder(Protocol):
    def run(self, work: Work) -> None:
        """Do the work, as it will be recorded."""

    def record(self, work: Work) -> Work:
        """Do nothing, but return a function that repeats the work on the same tensors."""


class CudaRecorder:
    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        # Graphs run in turn and hand nothing on in their own memory, so they can share it.
        self.memory = torch.cuda.graph_pool_handle()

    def run(self, work: Work) -> None:
        with self._aside():
            work()

    def record(self, work: Work) -> Work:
        graph = torch.cuda.CUDAGraph()
        # In the default mode, the thread that pins the next block would spoil the capture.
        capture = torch.cuda.graph(
            graph, pool=self.memory, stream=self.stream, capture_error_mode="thread_local"
        )
        with _no_collection(), self._aside(), capture:
            work()
        return graph.replay

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """The default stream cannot be captured. This also returns to it after a failed capture."""
        main = torch.cuda.current_stream(self.stream.device)
        self.stream.wait_stream(main)
        with torch.cuda.stream(self.stream):
            yield
        main.wait_stream(self.stream)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing a graph that some cycle still holds, such as a traceback, would spoil a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def recorder_for(device: torch.device) -> Recorder | None:
    return CudaRecorder(device) if device.type == "cuda" else None


def can_capture(network: nn.Module, optimizer: torch.optim.Optimizer) -> bool:
    """A replay runs no Python, so a user's layer must say `capturable = True` to be replayed."""
    return isinstance(optimizer, FusedAdam) and all(
        getattr(part, "capturable", type(part).__module__.startswith(_KNOWN_LAYERS))
        for part in network.modules()
    )


class Replay:
    """Stands in for `step`, with one graph for each pair factor. All read one static batch."""

    def __init__(self, step: Step, recorder: Recorder) -> None:
        self.step, self.recorder = step, recorder
        self.static: Batch | None = None
        self.graphs: dict[int, Work] = {}
        self.eager_steps: Counter[int] = Counter()
        self.has_failed = False

    def __call__(self, batch: Batch, pair_factor: int) -> None:
        work = partial(self.step, self._load(batch), pair_factor)
        if self.eager_steps[pair_factor] < EAGER_STEPS:
            self.eager_steps[pair_factor] += 1
            self.recorder.run(work)
            return
        if pair_factor not in self.graphs:
            self.graphs[pair_factor] = self._record(work)
        self.graphs[pair_factor]()

    def _load(self, batch: Batch) -> Batch:
        values = {name: v for name in _VARYING if (v := getattr(batch, name)) is not None}
        if self.static is None:
            buffers: dict[str, Any] = {name: torch.empty_like(v) for name, v in values.items()}
            self.static = replace(batch, **buffers)
        for name, value in values.items():
            getattr(self.static, name).copy_(value)
        return self.static

    def _record(self, work: Work) -> Work:
        # A failed capture leaves the memory pool unfit for another.
        if not self.has_failed:
            try:
                return self.recorder.record(work)
            except RuntimeError as error:
                self.has_failed = True
                warnings.warn(f"Training without a CUDA graph is slower: {error}", stacklevel=2)
        return work
