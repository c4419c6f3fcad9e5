"""The causal questions. Whatever depends on which one is asked stands behind `Estimand`."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ite_nets.data.encoding.schema import Schema
from ite_nets.data.study import Study
from ite_nets.inference.described import Described
from ite_nets.inference.effects import AverageEffect
from ite_nets.inference.held_out import HonestEffects
from ite_nets.inference.heterogeneity import HeterogeneityTest, Interactions
from ite_nets.inference.nuisances import Nuisances
from ite_nets.inference.residual import ResidualProblem
from ite_nets.nuisance.crossfit import CrossFit
from ite_nets.registry import Registry
from ite_nets.report.findings import Concern, Summary

Contrast = tuple[int, int]
"""The position of an effect in a model's (arms, outputs) predictions."""


class Estimand(Protocol):
    def __init__(self, schema: Schema) -> None: ...

    @property
    def contrasts(self) -> dict[str, Contrast]:
        """By each one's name in results."""

    def cross_fit(self, study: Study, seed: int) -> CrossFit:
        """Nuisances that owe nothing to any model."""

    @staticmethod
    def residual_problem(
        study: Study, y: np.ndarray, outcomes: np.ndarray, probability: np.ndarray, arm: int
    ) -> ResidualProblem:
        """For one output's (rows, arms) `outcomes`. `probability` is against the control."""

    def average_effect(self, nuisances: Nuisances, **options: Any) -> AverageEffect:
        """The options are those of `Estimator.average_effect`, with labels as positions."""

    def usual_averages(self, nuisances: Nuisances) -> list[dict[str, Any]]:
        """The options of the average effects that a model file holds."""

    def interactions(self, nuisances: Nuisances, described: Described) -> Interactions:
        """For each contrast, the column along which its effect differs most clearly."""

    def heterogeneity_tests(
        self,
        nuisances: Nuisances,
        scores: HonestEffects,
        contrasts: Sequence[Contrast],
        interactions: Interactions | None,
    ) -> list[HeterogeneityTest]:
        """One for each of `contrasts`, corrected for their number."""

    def summarise(
        self,
        nuisances: Nuisances,
        described: Described | None,
        origin: np.ndarray | None,
        *,
        randomised: bool,
    ) -> Summary:
        """The average effects and their checks. `origin` is each row's position in the input."""

    def concerns(self, summary: Summary) -> list[Concern]:
        """The doubts that no analysis can repair."""


ESTIMANDS: Registry[Estimand] = Registry("estimand", {"arms": "ite_nets.estimands.arms:ArmEffects"})


def estimand_of(schema: Schema) -> Estimand:
    return ESTIMANDS[schema.estimand](schema)
