"""Where a run's fits are carried out: here, or as tasks on a Ray cluster."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from sklearn.base import clone

from ite_nets.config import Config
from ite_nets.data.encoding.schema import Sample
from ite_nets.estimator import Estimator
from ite_nets.training.cluster import Cluster
from ite_nets.training.session import Session

Scalar = tuple[str, str, float, int]
Fitted = tuple[list[Estimator], float]
"""A model for each sample, and the seconds that they took together."""


@dataclass
class Fitter:
    trainer: Config
    cluster: Cluster | None

    def __post_init__(self) -> None:
        self._tasks: dict[Path, Future] = {}

    def takes_tasks(self, model: Estimator) -> bool:
        """A grid stays here, and sends each of its points as a task instead."""
        return self.cluster is not None and not model.submits_own_tasks

    def start(self, name: Path, model: Estimator, samples: Sequence[Sample]) -> None:
        """Begin on the cluster what `fit` will ask for under the same name."""
        assert self.cluster is not None
        self._tasks[name] = self.cluster.submit(_task, model, samples)

    def fit(
        self,
        name: Path,
        model: Estimator,
        samples: Sequence[Sample],
        on_progress: Callable[[float], None],
        on_scalar: Callable[[str, str, float, int], None] | None,
    ) -> Fitted:
        """`name` is the folder for the checkpoints."""
        if name not in self._tasks:
            return _fit(model, samples, self.session(name, on_progress, on_scalar))
        fitted, scalars = self._tasks.pop(name).result()
        for scalar in scalars if on_scalar else ():
            on_scalar(*scalar)  # type: ignore[misc]
        return fitted

    def session(
        self,
        checkpoints: Path,
        on_progress: Callable[[float], None],
        on_scalar: Callable[[str, str, float, int], None] | None,
    ) -> Session:
        keys = "checkpoint_seconds", "cuda_graphs", "devices", "num_nodes"
        options = {key: self.trainer[key] for key in keys}
        return Session(
            checkpoints,
            on_progress=on_progress,
            on_scalar=on_scalar,
            cluster=self.cluster,
            **options,
        )


def _fit(model: Estimator, samples: Sequence[Sample], session: Session) -> Fitted:
    models = [clone(model) for _ in samples]
    model.fit_samples(models, samples, session)
    return models, session.seconds()


def _task(model: Estimator, samples: Sequence[Sample]) -> tuple[Fitted, list[Scalar]]:
    scalars: list[Scalar] = []
    return _fit(model, samples, Session(on_scalar=lambda *scalar: scalars.append(scalar))), scalars
