"""A grid of settings for any model, decided on held-out rows and without true effects."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.config import Config, merged, nested
from ite_nets.data.encoding.schema import Sample
from ite_nets.data.study import Study
from ite_nets.errors import InputError, unknown
from ite_nets.estimators.base import Estimator, from_state
from ite_nets.estimators.crossfit import CrossFit, cross_fit
from ite_nets.estimators.factory import create
from ite_nets.estimators.storage import State
from ite_nets.estimators.wrapper import Wrapper
from ite_nets.inference.untouched import Untouched
from ite_nets.metrics.held_out import factual_rmse, tau_risk
from ite_nets.training.session import Session

CRITERIA = ("tau_risk", "factual_rmse")
MOST_POINTS = 500


class Tuned(Wrapper):
    """Fits every point of `grid`, and keeps the one whose out-of-fold `criterion` is lowest.

    Args:
        model: A name that `create` takes.
        grid: Values for each option. A dot reaches inside one: `penalties.mmd.weight`.
        options: Fixed options of the model.
        criterion: `tau_risk` (the R-loss, which judges effects) or `factual_rmse`.
    """

    def __init__(
        self,
        model: str,
        grid: Mapping[str, Sequence[Any]],
        *,
        options: Mapping[str, Any] | None = None,
        criterion: str = "tau_risk",
        seed: int = 0,
    ) -> None:
        self.model = model
        self.grid = grid
        self.options = options
        self.criterion = criterion
        self.seed = seed

    def studies_at_once(self) -> int:
        candidates = self._candidates()
        return max(candidates[0].studies_at_once() // len(candidates), 1)

    def _points(self) -> list[Config]:
        if not isinstance(self.grid, Mapping):
            raise InputError(f"A grid maps options to lists of values; {self.grid!r} does not.")
        for key, values in self.grid.items():
            if not isinstance(values, list | tuple) or not values:
                raise InputError(f"The grid needs a list of values for {key}, not {values!r}.")
        points = list(itertools.islice(itertools.product(*self.grid.values()), MOST_POINTS + 1))
        if len(points) > MOST_POINTS:
            raise InputError(f"The grid has more than {MOST_POINTS} points. Make it coarser.")
        return [dict(zip(self.grid, point, strict=True)) for point in points]

    def _candidates(self) -> list[Estimator]:
        fixed = {"seed": self.seed, **(self.options or {})}
        return [create(self.model, **merged(fixed, nested(point))) for point in self._points()]

    def check_settings(self) -> None:
        if self.criterion not in CRITERIA:
            raise unknown("criterion", self.criterion, CRITERIA)
        self._candidates()

    def check_suits(self, study: Study) -> None:
        self.check_settings()
        for candidate in self._candidates():
            candidate.check_suits(study)

    @classmethod
    def fit_studies(
        cls, estimators: Sequence[Self], studies: Sequence[Study], session: Session | None = None
    ) -> None:
        grids = [estimator._candidates() for estimator in estimators]
        if session and session.cluster:
            points = zip(*grids, strict=True)
            tasks = [session.cluster.submit(_fit_point, point, studies) for point in points]
            grids = list(map(list, zip(*(task.result() for task in tasks), strict=True)))
        else:
            repeated = [study for study, grid in zip(studies, grids, strict=True) for _ in grid]
            grids[0][0].fit_studies(list(itertools.chain(*grids)), repeated, session)
        for estimator, study, candidates in zip(estimators, studies, grids, strict=True):
            estimator._choose(candidates, study)

    def _choose(self, candidates: list[Estimator], study: Study) -> None:
        held_out = [candidate.out_of_fold(study) for candidate in candidates]
        self._nuisances = cross_fit(study, self.seed)
        evidence = self._nuisances.evidence
        if self.criterion == "tau_risk":
            scores = [tau_risk(effects, evidence) for _, effects in held_out]
        else:
            scores = [factual_rmse(outcomes, evidence) for outcomes, _ in held_out]
        best = int(np.nanargmin(scores))
        self.scores_, self.chosen_, self._held_out = scores, candidates[best], held_out[best]
        self._fitted = candidates

    def results(self) -> pd.DataFrame:
        """Each point of the grid with its criterion, the chosen one first."""
        table = pd.DataFrame(self._points()).assign(**{self.criterion: self.scores_})
        return table.sort_values(self.criterion, kind="stable")

    def out_of_fold(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        return self._held_out

    def untouched(self, study: Study) -> Untouched:
        """The choice of a point has seen every row, so here all points count equally."""
        scores = [candidate.untouched(study) for candidate in self._fitted]
        if any((other.fold != scores[0].fold).any() for other in scores):
            return super().untouched(study)
        return Untouched(scores[0].fold, np.mean([each.effects for each in scores], axis=0))

    def nuisances(self, study: Study) -> CrossFit:
        is_shared = type(self.chosen_).nuisances is Estimator.nuisances
        if is_shared and study.complete.all() and self.chosen_.seed == self.seed:
            return self._nuisances
        return self.chosen_.nuisances(study)

    def reference(self, study: Study) -> Estimator | None:
        return self.chosen_.reference(study) or self.chosen_

    def finetune_sample(self, sample: Sample, **arguments: Any) -> Estimator:
        return self.best_.finetune_sample(sample, **arguments)

    def export_state(self) -> State:
        return {"scores": self.scores_, "best": self.chosen_.to_state()}

    def import_state(self, state: State, *, trust: bool) -> None:
        self.scores_, self.chosen_ = state["scores"], from_state(state["best"], trust=trust)


def _fit_point(models: Sequence[Estimator], studies: Sequence[Study]) -> Sequence[Estimator]:
    """A task on a cluster. Models keep the refits that their out-of-fold values need."""
    models[0].fit_studies(models, studies)
    for model, study in zip(models, studies, strict=True):
        model.out_of_fold(study)
    return models
