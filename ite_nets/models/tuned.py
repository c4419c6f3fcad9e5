"""A grid of settings for any model, decided on held-out rows and without true effects."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.config import Config, merged, nested
from ite_nets.data.encoding.schema import Sample
from ite_nets.data.study import Study
from ite_nets.errors import InputError, unknown
from ite_nets.estimator import Estimator
from ite_nets.inference.held_out import HeldOut
from ite_nets.metrics.surrogates import factual_rmse, tau_risk
from ite_nets.model import from_state, to_state
from ite_nets.models.factory import create
from ite_nets.models.wrapper import Wrapper
from ite_nets.nuisance.crossfit import CrossFit, cross_fit
from ite_nets.storage.files import State
from ite_nets.training.session import Session

CRITERIA = ("tau_risk", "factual_rmse")
MAX_POINTS = 500


class Tuned(Wrapper):
    """Fits every point of `grid`, and keeps the one whose out-of-fold `criterion` is lowest.

    Args:
        model: A name that `create` takes.
        grid: Values for each option. A dot reaches inside one: `penalties.mmd.weight`.
        options: Fixed options of the model.
        criterion: `tau_risk` (the R-loss, which judges effects) or `factual_rmse`.
    """

    submits_own_tasks = True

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
        points = list(itertools.islice(itertools.product(*self.grid.values()), MAX_POINTS + 1))
        if len(points) > MAX_POINTS:
            raise InputError(f"The grid has more than {MAX_POINTS} points. Make it coarser.")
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
            tasks = [session.cluster.submit(_fit_points, point, studies) for point in points]
            fits = list(zip(*(task.result() for task in tasks), strict=True))
        else:
            repeated = [study for study, grid in zip(studies, grids, strict=True) for _ in grid]
            flat = iter(_fit_points(list(itertools.chain(*grids)), repeated, session))
            fits = [tuple(itertools.islice(flat, len(grid))) for grid in grids]
        for estimator, study, candidates in zip(estimators, studies, fits, strict=True):
            estimator._choose(candidates, study)

    def _choose(self, candidates: Sequence[tuple[Estimator, HeldOut]], study: Study) -> None:
        models, held_out = zip(*candidates, strict=True)
        self._cross_fit = cross_fit(study, self.seed)
        nuisances = self._cross_fit.nuisances
        if self.criterion == "tau_risk":
            self.scores_ = [tau_risk(each.effects, nuisances) for each in held_out]
        else:
            self.scores_ = [factual_rmse(each.outcomes, nuisances) for each in held_out]
        best = int(np.nanargmin(self.scores_))
        self.chosen_ = models[best]
        # The choice of a point has seen every row, so in the honest effects all count equally.
        self._held_out: HeldOut | None = None
        if all(np.array_equal(each.fold, held_out[0].fold) for each in held_out):
            honest = np.mean([each.honest.effects for each in held_out], axis=0)
            self._held_out = replace(held_out[best], honest_effects=honest)

    def results(self) -> pd.DataFrame:
        """Each point of the grid with its criterion, the chosen one first."""
        table = pd.DataFrame(self._points()).assign(**{self.criterion: self.scores_})
        return table.sort_values(self.criterion, kind="stable")

    def held_out(self, study: Study) -> HeldOut:
        return self._held_out or super().held_out(study)

    def nuisances(self, study: Study) -> CrossFit | None:
        has_same_rows = study.complete.all() and study.fixed_effects is None
        return self.chosen_.nuisances(study) or (self._cross_fit if has_same_rows else None)

    def selection(self) -> dict[str, Any]:
        return {"grid": self.results().to_dict("records")} | self.chosen_.selection()

    def finetune_sample(self, sample: Sample, **arguments: Any) -> Estimator:
        return self.best_.finetune_sample(sample, **arguments)

    def export_state(self) -> State:
        return {"scores": self.scores_, "best": to_state(self.chosen_)}

    def import_state(self, state: State, *, trust: bool) -> None:
        self.scores_, self.chosen_ = state["scores"], from_state(state["best"], trust=trust)


def _fit_points(
    models: Sequence[Estimator], studies: Sequence[Study], session: Session | None = None
) -> list[tuple[Estimator, HeldOut]]:
    models[0].fit_studies(models, studies, session)
    return [(model, model.held_out(study)) for model, study in zip(models, studies, strict=True)]
