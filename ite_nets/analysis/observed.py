"""New rows with outcomes, on which a model that never saw them can be judged."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.analysis.analysis import Analysis
from ite_nets.data.encoding.cells import Note
from ite_nets.data.encoding.dependence import join_repeated_ids
from ite_nets.data.encoding.frames import as_frame
from ite_nets.data.encoding.schema import Sample, with_design
from ite_nets.data.groups import renumber
from ite_nets.data.roles import KEYWORDS, READING_OPTIONS
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.inference.held_out import HonestEffects
from ite_nets.inference.nuisances import Nuisances
from ite_nets.inference.ranking import EvaluationSample
from ite_nets.nuisance.crossfit import held_out_nuisances

MIN_IN_AN_ARM = 20


@dataclass(frozen=True)
class ObservedRows:
    sample: Sample
    """Of the arms with enough outcomes, with the clusters and fixed effects that they call for."""
    positions: np.ndarray
    """(rows,) in the given rows, which counts repeat."""
    arms: np.ndarray
    """The model's number for each arm of the sample."""
    nuisances: Nuisances
    """Fitted to all of the rows, since they owe nothing to the model."""
    fresh: np.ndarray
    """(rows,) bool: those that did not train the model."""

    @classmethod
    def read(cls, analysis: Analysis, X: Any, **roles: Any) -> Self:
        """From the caller's columns, with the keywords of `fit` that describe a design."""
        if fixed := [name for name in roles if name in READING_OPTIONS]:
            raise InputError(f"{fixed[0]}= is fixed by the trained model. Drop it.")
        if roles.get("treatment") is None or roles.get("outcome") is None:
            raise InputError("New rows need treatment= and outcome= to judge a model.")
        encoder = analysis.schema.columns
        frame = as_frame(X, encoder.inputs, encoder.required)
        if roles.get("ids") is None and analysis.ids is not None and analysis.ids.name in frame:
            roles["ids"] = analysis.ids.name
        sample = analysis.schema.apply(X, **roles)
        trained_on = analysis.fingerprints.contains(sample)
        return cls.of(sample, frame, trained_on, analysis.model.seed)

    @classmethod
    def of(
        cls, sample: Sample, identifiers: pd.DataFrame, trained_on: np.ndarray, seed: int
    ) -> Self:
        """Rows that share an id, or a person named in `identifiers`, share a cluster."""
        study = sample.study
        is_counted = study.counts is not None
        notes: list[Note] = []
        if not is_counted:
            clusters = None if study.clusters is None else renumber(study.clusters)
            clusters, notes = join_repeated_ids(clusters, sample.ids, identifiers)
            study = replace(study, clusters=clusters)
        positions, study = study.expanded()
        arms = np.flatnonzero(_has_enough(study))
        if len(arms) < 2 or arms[0] != 0:
            raise InputError(f"It needs {MIN_IN_AN_ARM} outcomes in the control and in an arm.")
        positions = positions[np.isin(study.arm, arms)]
        labels = [sample.schema.arms.labels[arm] for arm in arms]
        schema = replace(sample.schema, arms=replace(sample.schema.arms, labels=labels))
        frame = sample.frame.iloc[positions]
        origin = positions if is_counted else None
        designed = with_design(Sample(schema, _only_arms(study, arms), frame, notes, origin=origin))
        nuisances = held_out_nuisances(designed.study, seed)
        return cls(designed, positions, arms, nuisances, ~trained_on[positions])

    @property
    def can_judge(self) -> bool:
        """Whether each arm has enough outcomes that did not train the model."""
        return bool(_has_enough(self.sample.study.take(self.fresh)).all())

    @property
    def trained_on(self) -> int:
        """How many people are left out for having trained the model."""
        return round(self.nuisances.people @ ~self.fresh)

    def honest_effects(self, analysis: Analysis) -> HonestEffects:
        """The model's effects. The fresh rows make one fold."""
        if not self.can_judge:
            raise InputError(
                f"An arm has fewer than {MIN_IN_AN_ARM} outcomes in rows that did not train the "
                f"model ({self.trained_on:,} rows did). If they only look alike, train with "
                "ids= (data.id=)."
            )
        effects = analysis.model.expected_effects(self.sample.study.x)[:, self.arms]
        return HonestEffects(np.where(self.fresh, 0, -1), effects)

    def evaluation(self, effects: HonestEffects, arms: list[int]) -> EvaluationSample:
        return EvaluationSample.of(self.nuisances, effects, arms, cross_fitted=False)


def split_roles(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keywords of `fit`, and the others."""
    roles = {name: value for name, value in keywords.items() if name in KEYWORDS}
    return roles, {name: value for name, value in keywords.items() if name not in KEYWORDS}


def _has_enough(study: Study) -> np.ndarray:
    return np.bincount(study.arm[study.complete], minlength=study.arms) >= MIN_IN_AN_ARM


def _only_arms(study: Study, arms: np.ndarray) -> Study:
    study = study.take(np.isin(study.arm, arms))
    known = None if study.propensity is None else study.propensity[:, arms]
    return replace(
        study,
        arm=np.searchsorted(arms, study.arm),
        arms=len(arms),
        weights=study.weights / study.weights.mean(),
        propensity=None if known is None else known / known.sum(1, keepdims=True).clip(1e-12),
    )
