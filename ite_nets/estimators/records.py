"""What a fitted model remembers of its training rows. Each part is worked out when first needed."""

import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from ite_nets.data import scratch
from ite_nets.data.encoding.cells import find_name
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.data.encoding.frames import sample_rows
from ite_nets.data.encoding.schema import Sample, Schema, SeenRows
from ite_nets.data.encoding.support import Support
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.estimators.crossfit import CrossFit
from ite_nets.estimators.decisions.described import Described
from ite_nets.estimators.decisions.summary import attempt, contrasts, leak_concerns, summarise
from ite_nets.estimators.probabilities import lifted_to_zero
from ite_nets.estimators.storage import State
from ite_nets.inference.heterogeneity import HeterogeneityTest, Interactions, contrast_tests
from ite_nets.inference.interactions import Interaction, clearest_interaction
from ite_nets.inference.untouched import Untouched
from ite_nets.report.concerns import find_concerns
from ite_nets.report.findings import Concern, Summary

MOST_GROUPS = 200
SKETCHED_ROWS = 2_000


class Model(Protocol):
    seed: int
    schema_: Schema

    def nuisances(self, study: Study) -> CrossFit: ...

    def untouched(self, study: Study) -> Untouched: ...

    def out_of_fold(self, study: Study) -> tuple[np.ndarray, np.ndarray]: ...

    def expected_effects(self, x: np.ndarray) -> np.ndarray: ...

    def holds_out_cheaply(self) -> bool: ...

    def reference(self, study: Study) -> Any: ...


@dataclass(frozen=True)
class Diagnostics:
    """The checks that need the training rows' features. They are saved, as the features are not."""

    concerns: list[Concern]
    interactions: Interactions

    def to_state(self) -> State:
        return {
            "concerns": [asdict(concern) for concern in self.concerns],
            "interactions": [[*key, asdict(found)] for key, found in self.interactions.items()],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            [Concern(**concern) for concern in state["concerns"]],
            {(arm, output): Interaction(**found) for arm, output, found in state["interactions"]},
        )


class Records:
    def __init__(self, sample: Sample | None, model: Model, seen_before: SeenRows | None = None):
        """`sample` is None for a loaded model, whose features were not saved."""
        self._sample, self._model, self._seen_before = sample, model, seen_before or SeenRows()
        self.notes: list[str] = sample.notes if sample else []
        self.held_out: np.ndarray | None = None
        """(2, rows, arms, outputs) outcomes and effects; NaN for rows that were never held out."""
        self.origin = sample.origin if sample else None
        """With counts: (rows,) the position in the input of the row that each one repeats."""
        self.nonnegative = sample is not None and _is_nonnegative(sample.study)
        """Whether the outcome is an amount that was never below zero."""
        self._tests: dict[tuple[tuple[int, int], ...], list[HeterogeneityTest]] = {}

    @property
    def is_loaded(self) -> bool:
        return self._sample is None

    @property
    def sample(self) -> Sample:
        if self._sample is None:
            raise InputError("This needs records of the training rows, which were not saved.")
        return self._sample

    @property
    def input_rows(self) -> np.ndarray | slice:
        """Picks one row for each of the input: with counts, its first repeat."""
        if self.origin is None:
            return slice(None)
        return np.flatnonzero(np.diff(self.origin, prepend=-1))

    @property
    def people(self) -> int:
        """How many the training rows stand for."""
        evidence = self.cross_fit.evidence
        return len(evidence) if evidence.counts is None else round(evidence.counts.sum())

    @cached_property
    def seen(self) -> SeenRows:
        return self._seen_before.union(self.sample.seen)

    @cached_property
    def cross_fit(self) -> CrossFit:
        return self._model.nuisances(self.sample.study)

    @cached_property
    def untouched(self) -> Untouched:
        if self._sample is None:
            raise InputError(
                "This needs held-out effects of the training rows, which were not saved. "
                "Train again; in Python, call heterogeneity_test() before save()."
            )
        study = self._sample.study
        return self._model.untouched(study.for_training()).among(study.complete)

    @cached_property
    def diagnostics(self) -> Diagnostics | None:
        """None for a model that an earlier release saved."""
        return self._diagnose(self.sample)

    def complete_diagnostics(self, sample: Sample) -> None:
        """Work out what an earlier release did not save, from the training `sample`."""
        if self.diagnostics is None:
            self.diagnostics = self._diagnose(replace(sample, schema=self._model.schema_))

    def _diagnose(self, sample: Sample) -> Diagnostics:
        if not sample.study.has_features:
            # Where a graph keeps no column, a blanked one stands in and must not be examined.
            encoder = replace(sample.schema.columns, columns=[])
            sample = replace(sample, schema=replace(sample.schema, columns=encoder))
        described = Described.of(sample.schema.columns, sample.frame, self._model.seed)
        sampled = self.cross_fit.evidence.take(described.rows)
        interactions = {}
        for contrast in contrasts(sample.schema).values():
            with attempt({}, "interaction"):  # The ranking is then tested alone.
                if found := clearest_interaction(described.columns, sampled, *contrast):
                    interactions[contrast] = found
        concerns = [*find_concerns(self.summarise(described)), *leak_concerns(sample)]
        return Diagnostics(concerns, interactions)

    def summarise(self, described: Described | None = None) -> Summary:
        """Without the `described` rows, it lacks the checks of their columns."""
        schema, evidence = self._model.schema_, self.cross_fit.evidence
        randomised = not self.cross_fit.propensity_model.models
        return summarise(schema, evidence, described, self.origin, randomised=randomised)

    @property
    def concerns(self) -> list[Concern]:
        if self.diagnostics:
            return list(self.diagnostics.concerns)
        return find_concerns(self.summarise())

    def heterogeneity(self, *contrasts: tuple[int, int]) -> list[HeterogeneityTest]:
        """Of (arm, output) contrasts. A run, its policy and its report ask for the same ones."""
        if contrasts not in self._tests:
            scores = self.untouched
            interactions = self.diagnostics.interactions if self.diagnostics else None
            evidence = self.cross_fit.evidence
            self._tests[contrasts] = contrast_tests(evidence, scores, contrasts, interactions)
        return self._tests[contrasts]

    @cached_property
    def support(self) -> Support | None:
        """None for a model that an earlier release saved."""
        sample = self.sample
        return Support.learn(sample.schema.columns, sample.frame, sample.study.complete)

    def outside_support(self, X: Any) -> np.ndarray:
        """(rows,) bool: the raw rows `X` that are unlike any training row in some column."""
        encoder = self._model.schema_.columns
        if self.support is None:
            return np.zeros(len(encoder.select(X)), dtype=bool)
        return self.support.excludes(encoder, X)

    def possible_outcomes(self, outcomes: np.ndarray) -> np.ndarray:
        """(rows, arms, outputs) expected outcomes as users get them."""
        return lifted_to_zero(outcomes) if self.nonnegative else outcomes

    def described(self, X: Any = None) -> Described | None:
        """None for a loaded model, unless `X` brings its training rows back."""
        encoder, seed = self._model.schema_.columns, self._model.seed
        if X is None and not encoder.columns:
            X = pd.DataFrame(index=range(len(self.cross_fit.evidence)))
        if X is None:
            return None if self.is_loaded else Described.of(encoder, self.sample.frame, seed)
        frame = encoder.select(X)
        if self.origin is not None and len(frame) == self.origin[-1] + 1:
            frame = sample_rows(frame, self.origin)
        if not self._has_features(frame, encoder):
            raise InputError("X= must hold the model's training rows, in their first order.")
        return Described.of(encoder, frame, seed)

    @cached_property
    def reference(self) -> Any:
        """The estimator that gives this one's row intervals, or None if it has its own."""
        study = self.sample.study
        return self._model.reference(study.for_training())

    def hold_out(self, out_of_fold: Callable[[Study], tuple[np.ndarray, np.ndarray]]) -> None:
        study = self.sample.study
        complete = study.complete
        found = out_of_fold(study.for_training())
        self.held_out = scratch.empty((2, len(study), study.arms, study.outputs))
        for whole, part in zip(self.held_out, found, strict=True):
            whole[complete], whole[~complete] = part, np.nan

    @cached_property
    def effects(self) -> np.ndarray:
        """(rows, arms, outputs) out of fold, or from the final model for rows never held out."""
        study = self.sample.study
        if self.held_out is None:
            self.hold_out(self._model.out_of_fold)
        assert self.held_out is not None
        effects = self.held_out[1]
        if (rest := np.isnan(effects[:, 0, 0])).any():
            effects = effects.copy()
            effects[rest] = self._model.expected_effects(scratch.take_rows(study.x, rest))
        return effects

    @cached_property
    def sketch(self) -> dict[str, float]:
        if self._sample is None:
            return {}
        return _sketch(self._sample.frame, self._sample.schema.columns)

    def _has_features(self, frame: pd.DataFrame, encoder: ColumnEncoder) -> bool:
        """Whether these look like the training rows, in their order."""
        if len(frame) != len(self.cross_fit.evidence):
            return False
        given = _sketch(frame, encoder)
        return all(abs(self.sketch.get(name, own) - own) < 1e-3 for name, own in given.items())

    def groups(self, by: Any) -> dict[Any, np.ndarray]:
        """A mask over the training rows for each label in `by`. Gaps form the group None."""
        if isinstance(by, str):
            if self._sample is None:
                raise InputError("A saved model holds no features. Pass by= the column's values.")
            frame = self._sample.frame
            by = frame[find_name(by, list(frame.columns), "by")].iloc[self.input_rows]
        elif isinstance(by, pd.Series) and self._reorders(by.index):
            raise InputError("by= is in another order than the training rows. Reindex it.")
        rows = len(self.cross_fit.evidence.arm[self.input_rows])
        if np.ndim(by) != 1 or len(by) != rows:
            raise InputError(f"by= needs one label for each of the {rows:,} training rows.")
        codes, labels = pd.factorize(pd.Series(by), sort=True)
        if self.origin is not None:
            codes = codes[self.origin]
        if len(labels) > MOST_GROUPS:
            raise InputError(f"by= has {len(labels):,} values. Bin it, for one with pandas.qcut.")
        groups = {label: codes == code for code, label in enumerate(labels.tolist())}
        return groups | {None: codes < 0} if (codes < 0).any() else groups

    @cached_property
    def row_labels(self) -> list[int]:
        return _index_hashes(self.sample.frame.index[self.input_rows])

    def _reorders(self, index: pd.Index) -> bool:
        (in_order, in_any_order), given = self.row_labels, _index_hashes(index)
        return given[0] != in_order and given[1] == in_any_order

    def to_state(self) -> State | None:
        if self._sample is None and "cross_fit" not in vars(self):
            return None
        has_scores = "untouched" in vars(self) or (self._sample and self._model.holds_out_cheaply())
        return {
            "notes": self.notes,
            "row_labels": self.row_labels,
            "seen": self.seen.to_state(),
            "cross_fit": self.cross_fit.to_state(),
            "held_out": self.held_out,
            "untouched": vars(self.untouched) if has_scores else None,
            "effects": self.effects
            if has_scores and (self._sample or "effects" in vars(self))
            else None,
            "sketch": self.sketch,
            "origin": self.origin,
            "diagnostics": self.diagnostics.to_state() if self.diagnostics else None,
            "support": asdict(self.support) if self.support else None,
        }

    @classmethod
    def from_state(cls, state: State | None, model: Model) -> Self:
        records = cls(None, model)
        records.seen = SeenRows.from_state(state["seen"]) if state else SeenRows()
        if state:
            records.notes, records.held_out = state["notes"], state["held_out"]
            records.row_labels = state["row_labels"]
            records.cross_fit = CrossFit.from_state(state["cross_fit"])
            records.sketch = state.get("sketch", {})
            records.origin = state.get("origin")
            diagnostics, support = state.get("diagnostics"), state.get("support")
            records.diagnostics = Diagnostics.from_state(diagnostics) if diagnostics else None
            records.support = Support(**support) if support else None
            if state.get("effects") is not None:
                records.effects = state["effects"]
            if state.get("untouched"):
                records.untouched = Untouched(**state["untouched"])
        return records


def _is_nonnegative(study: Study) -> bool:
    return not study.classes and not (study.y < 0).any()


def _sketch(frame: pd.DataFrame, encoder: ColumnEncoder) -> dict[str, float]:
    """One fixed mixture of each feature's values: it changes with their order, and shows none."""
    if not encoder.columns:
        return {}
    x = encoder.transform(frame.iloc[:: 1 + len(frame) // SKETCHED_ROWS])
    mixture = np.sin(np.arange(len(x)) ** 2 + 1.0) @ x / np.sqrt(len(x))
    return dict(zip(encoder.feature_names, mixture.tolist(), strict=True))


def _index_hashes(index: pd.Index) -> list[int]:
    """One that depends on the labels' order, and one that does not."""
    hashes = pd.util.hash_pandas_object(index).to_numpy()
    return [zlib.crc32(hashes.tobytes()), int(hashes.sum())]
