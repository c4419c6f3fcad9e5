"""New rows from a file, a chunk at a time, for a model that is already trained."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import MISSING_WORDS, blank, distinct, listing, match_name
from ite_nets.data.encoding.design import ClusterCodes, read_counts, read_weights
from ite_nets.data.encoding.identifiers import names_a_person
from ite_nets.data.encoding.schema import Sample, Schema
from ite_nets.data.tables.reading import BLOCK_ROWS
from ite_nets.data.tables.selection import split_list
from ite_nets.data.tables.spec import RoleColumns, TableSpec
from ite_nets.errors import InputError


@dataclass(frozen=True)
class Chunk:
    ids: pd.Series
    features: pd.DataFrame
    """The model's columns, under their training names."""
    table: pd.DataFrame
    """Those, with the columns of a policy's terms and of another model's scores."""
    counts: np.ndarray | None
    """(rows,) the people behind each, if the file says."""
    sample: Sample | None
    """If the file has the treatment and the outcome. Weights are unscaled, so that chunks agree."""
    identifiers: pd.DataFrame
    """Hashes of the id column and of the columns named for a person."""
    notes: list[str]
    """How the file was read; only the first chunk has any."""
    problem: str = ""
    """Why there is no sample, though the file has those columns. Effects need only the features."""


def stream_table(
    spec: TableSpec, schema: Schema, chunk_rows: int = BLOCK_ROWS, terms: Sequence[str] = ()
) -> Iterator[Chunk]:
    """The spec may be the training run's with another path: columns it lacks are done without.

    Only the features are needed, and the columns of costs and values that `terms` names.
    """
    treatment = spec.treatment or schema.arms.name
    outcome = spec.outcome or schema.outcome.name
    spec = replace(spec, treatment=treatment, outcome=outcome)
    schema = replace(schema, outcome=schema.outcome.recoded(split_list(spec.recode)))
    file = spec.open(schema.columns.required)
    features = schema.columns.locate(file.names)
    roles, notes = _available(spec, file.names)
    identifiers = _identifiers(spec, file.names, features, roles)
    amounts = _locate_terms(terms, file.names)
    if spec.compare is not None:
        scores = match_name(spec.compare, file.names)
        if scores is None or "outcome" not in roles.named:
            notes.append(
                f"There is no comparison: it needs outcomes, and a column {spec.compare!r}."
            )
        else:
            amounts[spec.compare] = scores
    amounts = {name: own for name, own in amounts.items() if name not in schema.columns.required}
    columns = list(dict.fromkeys([*features, *roles.columns, *identifiers, *amounts.values()]))

    known = dict(zip(features, schema.columns.columns, strict=True))
    kinds = {name: column.kind for name, column in known.items()}
    kinds |= dict.fromkeys(roles.amounts, "number")
    kinds = dict.fromkeys(amounts.values(), "number") | kinds
    if "outcome" in roles.named and not schema.outcome.classes:
        kinds[roles.named["outcome"]] = "number"
    # A pass of its own, so that no result depends on where a chunk ends.
    frames = file.frames(columns, BLOCK_ROWS)
    dialect = spec.dialect(file, frames, kinds, known, roles.named.get("outcome"))
    notes = [*file.notes, *dialect.notes, *notes]

    codes = {"clusters": ClusterCodes(), "strata": ClusterCodes()}
    for frame in file.frames(columns, chunk_rows):
        typed = dialect.typed(frame)
        for name in {*features, *map(roles.named.get, ("treatment", "outcome"))} - {None}:
            typed[name] = blank(typed[name], split_list(spec.missing))
        selected = typed[features].set_axis(schema.columns.required, axis=1)
        table = pd.concat([selected, *(typed[own].rename(n) for n, own in amounts.items())], axis=1)
        counts = sample = None
        problem = ""
        try:
            if "counts" in roles.named:
                counts = read_counts(typed[roles.named["counts"]])
            if "outcome" in roles.named:
                sample = _sample(schema, selected, typed, roles, codes)
        except InputError as error:
            problem = str(error)
        hashes = pd.DataFrame({name: _hashed(frame[name]) for name in identifiers}, frame.index)
        yield Chunk(roles.ids(frame), selected, table, counts, sample, hashes, notes, problem)
        notes = []


def _locate_terms(terms: Sequence[str], names: list[str]) -> dict[str, str]:
    """What the file calls each of a policy's columns."""
    found = {name: own for name in terms if (own := match_name(name, names)) is not None}
    if absent := [name for name in terms if name not in found]:
        raise InputError(
            f"The policy needs columns that are missing here: {listing(absent)}. Add them, or give "
            "policy.cost and policy.value as numbers."
        )
    return found


def _identifiers(
    spec: TableSpec, names: list[str], features: list[str], roles: RoleColumns
) -> list[str]:
    """The columns whose repeated values make clusters, as in training."""
    if "outcome" not in roles.named or "counts" in roles.named:
        return []
    reserved = [*roles.columns, *split_list(spec.exclude)]
    spare = [name for name in names if match_name(name, reserved) is None]
    people = filter(names_a_person, features if "clusters" in roles.named else features + spare)
    ids = [roles.named["id"]] if "id" in roles.named else []
    return list(dict.fromkeys([*ids, *people]))


def _hashed(column: pd.Series) -> np.ndarray:
    """(rows,) 48-bit hashes that are the same in every chunk, and NaN for a missing value."""
    rows, found = distinct(column)
    keys = pd.Series(list(found), dtype=object)
    hashes = np.where(keys.isin(MISSING_WORDS), np.nan, pd.util.hash_array(keys.to_numpy()) >> 16)
    return np.append(hashes, np.nan)[rows]


def _sample(
    schema: Schema,
    features: pd.DataFrame,
    typed: pd.DataFrame,
    roles: RoleColumns,
    codes: dict[str, ClusterCodes],
) -> Sample:
    sample = schema.apply(features, **roles.arguments(typed))
    study = sample.study
    if weights := roles.named.get("weights"):
        study = replace(study, weights=read_weights(typed[weights], False))
    if clusters := roles.named.get("clusters"):
        study = replace(study, clusters=codes["clusters"](typed[clusters]))
    if strata := roles.named.get("strata"):
        study = replace(study, strata=codes["strata"](typed[strata]))
    return replace(sample, study=study)


def _available(spec: TableSpec, names: list[str]) -> tuple[RoleColumns, list[str]]:
    absent = {role: name for role, name in spec.named.items() if match_name(name, names) is None}
    if unobserved := [name for role, name in absent.items() if role in ("treatment", "outcome")]:
        spec = TableSpec(id=spec.id, counts=None if "counts" in absent else spec.counts)
    notes = [
        f"The file has no column {name!r} for data.{role}, so it was done without."
        for role, name in absent.items()
        if getattr(spec, role) is not None
    ]
    if unobserved:
        notes.append(f"The rows are scored but not evaluated: there is no {listing(unobserved)}.")
    spec = replace(spec, **dict.fromkeys(absent))
    try:
        return RoleColumns.find(spec, names), notes
    except InputError as error:
        roles = RoleColumns.find(replace(spec, propensity=None), names)  # type: ignore[call-arg]
        return roles, [*notes, f"No known propensities were used. {error}"]
