"""What the baselines share: checks, bounds on probabilities, and saving."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from joblib import Parallel, cpu_count, delayed
from scipy.special import ndtri

from ite_nets.data.memmap import by_blocks
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.estimator import Estimator
from ite_nets.models.baselines.learners import check_learner, keeps_rows
from ite_nets.nuisance.crossfit import sum_to_one
from ite_nets.nuisance.probabilities import outcomes_from, possible_effects
from ite_nets.storage.files import State
from ite_nets.storage.parts import pack, unpack
from ite_nets.training.session import Session

MIN_ROWS_FOR_PROCESSES = 5_000
"""Over all fits. With fewer, starting the workers takes longer than it saves."""


class Baseline(Estimator):
    """A subclass implements `learn` and `raw_outcomes`, and `raw_effects` if it models them."""

    max_rows: ClassVar[int | None] = None
    instead: ClassVar[str] = "auto"
    """The model to suggest for more rows than that."""
    is_its_rows: ClassVar[bool] = False
    """Whether it predicts from stored training rows."""
    is_quick: ClassVar[bool] = False
    """Whether a fit is too short to be worth sending to another process."""
    counts: ClassVar[dict[str, int]] = {}
    """The settings that are whole numbers, each with its least value."""
    numbers: ClassVar[dict[str, float]] = {}
    """The settings that are any number from zero, each with its greatest value."""

    def __init__(self, *, seed: int = 0) -> None:
        self.seed = seed

    def learn(self, study: Study) -> Any:
        """The fitted parts: lists and dicts of arrays and of the kinds in `packing.PARTS`."""
        raise NotImplementedError

    def raw_outcomes(self, x: np.ndarray) -> np.ndarray:
        """(rows, arms, outputs). With `raw_effects`, only the control's are needed."""
        raise NotImplementedError

    raw_effects: Callable[..., np.ndarray] | None = None
    """From x to (rows, arms - 1, outputs), in a model of the effect itself."""

    own_intervals: bool = False
    """Whether `raw_bounds` give its row intervals, in place of the shared interval model."""

    def raw_bounds(self, x: np.ndarray, level: float) -> np.ndarray:
        """(rows, 2, arms - 1, outputs) the lower and upper bounds of the effects."""
        raise NotImplementedError

    def check_settings(self) -> None:
        for name, default in type(self)().get_params(deep=False).items():
            value = getattr(self, name)
            if name.endswith("learner"):
                check_learner(value)
            elif value is not default and (wanted := self._unmet(name, value, default)):
                raise InputError(f"{name} must be {wanted}, not {value!r}.")

    def _unmet(self, name: str, value: Any, default: Any) -> str | None:
        """What a setting should be, unless it is that."""
        if isinstance(default, bool):
            is_met = isinstance(value, int | np.bool_) and value in (0, 1)
            return None if is_met else "true or false"
        if (most := self.numbers.get(name)) is not None:
            is_met = isinstance(value, Real) and math.isfinite(value) and 0 <= float(value) <= most
            end = "up" if math.isinf(most) else f"to {most:g}"
            return None if is_met else f"a number from 0 {end}"
        if (least := {"seed": 0, **self.counts}.get(name)) is not None:
            is_met = isinstance(value, Integral) and int(value) >= least
            return None if is_met else f"a whole number from {least} up"
        return None

    def check_suits(self, study: Study) -> None:
        super().check_suits(study)
        if self.max_rows is not None and (rows := study.complete.sum()) > self.max_rows:
            raise InputError(
                f"{type(self).__name__} takes up to {self.max_rows:,} rows, not {rows:,}. "
                f"Sample the rows, or use {self.instead}."
            )

    def fit_study(self, study: Study) -> None:
        self.check_settings()
        if not self.handles_weights:  # The user's are refused, so these balance groups.
            study = study.unweighted(self.seed)
        require_every_arm(study)
        self.parts_, self.classes_ = self.learn(study), study.classes

    def studies_at_once(self) -> int:
        return 1 if self.is_quick else max(2 * cpu_count(), 10)

    @classmethod
    def fit_studies(
        cls, estimators: Sequence[Self], studies: Sequence[Study], session: Session | None = None
    ) -> None:
        """Spread the fits over the cores. A lone fit uses its libraries' own threads instead."""
        workers = min(cpu_count(), len(studies))
        if cls.is_quick or workers < 2 or sum(map(len, studies)) < MIN_ROWS_FOR_PROCESSES:
            super().fit_studies(estimators, studies, session)
            return
        jobs = (delayed(_fitted_state)(*pair) for pair in zip(estimators, studies, strict=True))
        for estimator, state in zip(
            estimators, Parallel(workers, max_nbytes=None)(jobs), strict=True
        ):
            estimator.__dict__.update(state)

    def expected_outcomes(self, x: np.ndarray) -> np.ndarray:
        return self.outcomes_and_effects(x)[0]

    def expected_effects(self, x: np.ndarray) -> np.ndarray:
        if self.raw_effects is None:
            return self.outcomes_and_effects(x)[1]
        effects = np.pad(_in_blocks(self.raw_effects, x), [(0, 0), (1, 0), (0, 0)])
        return possible_effects(effects, self.classes_)

    def outcomes_and_effects(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outcomes = _in_blocks(self.raw_outcomes, x)
        if self.classes_:
            outcomes = outcomes.clip(0, 1) if self.classes_ == 2 else sum_to_one(outcomes)
        if self.raw_effects is None:
            return outcomes, outcomes - outcomes[:, :1]
        effects = self.expected_effects(x)
        return outcomes_from(outcomes[:, :1], effects, self.classes_), effects

    def interval_model(self, study: Study) -> Self | None:
        return self if self.own_intervals else None

    def effect_bounds(
        self, x: np.ndarray, effects: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self.own_intervals:
            return super().effect_bounds(x, effects, level)
        bounds = _in_blocks(partial(self.raw_bounds, level=level), x)
        if self.classes_:
            bounds = bounds.clip(-1, 1)
        bounds = np.pad(bounds, [(0, 0), (0, 0), (1, 0), (0, 0)])
        return np.minimum(bounds[:, 0], effects), np.maximum(bounds[:, 1], effects)

    def _learners(self) -> dict[str, Any]:
        settings = self.get_params(deep=False)
        return {name: value for name, value in settings.items() if name.endswith("learner")}

    def holds_rows(self) -> bool:
        return self.is_its_rows or any(map(keeps_rows, self._learners().values()))

    def export_settings(self) -> State:
        # A learner that is an object is only described here; the state holds the object.
        return self.get_params(deep=False) | {k: str(v) for k, v in self._learners().items()}

    def export_state(self) -> State:
        return pack({"parts_": self.parts_, "classes_": self.classes_, **self._learners()})

    def import_state(self, state: State, *, trust: bool) -> None:
        for name in ("parts_", "classes_", *self._learners()):
            setattr(self, name, unpack(state[name], trust=trust))


def _fitted_state(estimator: Baseline, study: Study) -> dict[str, Any]:
    estimator.fit_study(study)
    return {name: value for name, value in vars(estimator).items() if name.endswith("_")}


def require_every_arm(study: Study) -> None:
    if np.bincount(study.arm, minlength=study.arms).min() == 0:
        raise InputError(
            "An arm has too few rows or clusters to hold some out. Add more, or drop that arm."
        )


def grid(models: list[list[Any]], x: np.ndarray) -> np.ndarray:
    """(rows, arms, outputs) predictions of a model for each arm and output."""
    return np.array([[model.predict(x) for model in row] for row in models]).transpose(2, 0, 1)


def normal_bounds(effects: np.ndarray, variances: np.ndarray, level: float) -> np.ndarray:
    """As `raw_bounds` gives them."""
    margin = ndtri((1 + level) / 2) * np.sqrt(variances.clip(0))
    return np.stack([effects - margin, effects + margin], axis=1)


def _in_blocks(predict: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    if not len(x):  # The libraries refuse an empty table.
        return predict(np.zeros((1, x.shape[1]), x.dtype))[:0]
    return by_blocks(lambda rows: predict(x[rows]), len(x))
