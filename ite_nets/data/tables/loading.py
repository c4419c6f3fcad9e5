"""Training rows from a file. Only the user knows which columns predate the treatment."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import (
    MISSING_WORDS,
    Note,
    distinct,
    find_name,
    key,
    listing,
    match_name,
)
from ite_nets.data.encoding.dependence import check_assignment, repeating_people
from ite_nets.data.encoding.identifiers import names_a_person
from ite_nets.data.encoding.leakage import find_leaks, leak_warnings
from ite_nets.data.encoding.parsing import kind_of
from ite_nets.data.encoding.schema import MIN_IN_AN_ARM, Sample, Schema, prepare
from ite_nets.data.groups import renumber
from ite_nets.data.roles import REQUIRED
from ite_nets.data.study import Study
from ite_nets.data.tables.reading import BLOCK_ROWS, TableFile
from ite_nets.data.tables.selection import paste_list, select_columns, split_list
from ite_nets.data.tables.spec import RoleColumns, TableSpec
from ite_nets.data.tables.streaming import Chunk, stream_table
from ite_nets.data.threads import map_threads
from ite_nets.errors import InputError
from ite_nets.files import checksum

__all__ = ["Chunk", "Table", "TableSpec", "load_table", "stream_table"]

MAX_SPARE_COLUMNS = 200


@dataclass(frozen=True)
class Table:
    sample: Sample
    ids: pd.Series
    """The id column as written, or `row`, which numbers the data rows from 0."""
    checksum: str
    with_amounts: pd.DataFrame
    """The sample's frame, and those of the further columns of numbers that the file has."""
    scores: pd.Series | None = None
    """Another model's, as written."""


def load_table(spec: TableSpec, source: Schema | None = None, amounts: Sequence[str] = ()) -> Table:
    """With a `source`, its treatment, outcome and columns are the defaults."""
    if source is not None:
        treatment, outcome = spec.treatment or source.arms.name, spec.outcome or source.outcome.name
        spec = replace(spec, treatment=treatment, outcome=outcome)
    file = spec.open(source.columns.required if source else [])
    for role in REQUIRED:
        if getattr(spec, role) is None:
            raise InputError(f"Set data.{role} to one of the columns: {listing(file.names, 40)}.")
    roles = RoleColumns.find(spec, file.names)
    features = _features(spec, file.names, roles, source)
    compared = [find_name(spec.compare, file.names, "compare")] if spec.compare else []
    used = list(dict.fromkeys([*features, *roles.columns, *compared]))
    excluded = select_columns(spec.exclude, file.names, "exclude")
    unused = [name for name in file.names if name not in used]
    # Columns that are no features can still show that the rows are not independent.
    spare = [] if {"clusters", "counts"} & roles.named.keys() else unused
    spare = [name for name in spare if name not in excluded]
    people = list(filter(names_a_person, spare))
    with ThreadPoolExecutor(1) as spare_core:
        digest = spare_core.submit(checksum, file.path)
        frame = file.whole([*used, *people])
    if spec.features is None and source is None and features:
        raise _ask_for_features(spec, file, frame, roles, features)

    notes = [Note(f"Read {len(frame):,} rows from {file.path.name}.")]
    if (person := next(repeating_people(frame[people]), None)) is not None:
        roles = replace(roles, named=roles.named | {"clusters": str(person.name)})
        notes.append(Note(f"{person.name!r} repeats, so its rows are clusters."))
    sample = _prepare(spec, file, frame, roles, features, source)
    _check_spare_columns(file, spare, sample.study)
    if _means_all(spec.features) and (leaks := find_leaks(sample)):
        suspects = [name for leak in leaks for name in leak.columns]
        lines = [
            "data.features=all says that every column predates the treatment, but these look "
            "as if they do not:",
            *(f"  {leak}" for leak in leaks),
            "Exclude those that were recorded after it (an identity may also hold an honest "
            "column), or list the features by name to keep them:",
            f"  {paste_list('exclude', list(dict.fromkeys([*excluded, *suspects])))}",
        ]
        raise InputError("\n".join(lines))
    notes += [*file.notes, *sample.notes]
    if unused:
        notes.append(Note(f"Left out as not among the features: {listing(unused)}."))
    if not _means_all(spec.features):
        notes += map(Note, leak_warnings(sample))
    scores = frame[compared[0]] if compared else None
    with_amounts = _with_amounts(spec, file, sample, amounts)
    return Table(
        replace(sample, notes=notes), roles.ids(frame), digest.result(), with_amounts, scores
    )


def _with_amounts(
    spec: TableSpec, file: TableFile, sample: Sample, amounts: Sequence[str]
) -> pd.DataFrame:
    if not (names := list(filter(None, (match_name(name, file.names) for name in amounts)))):
        return sample.frame
    frame = file.whole(names)
    typed = spec.dialect(file, [frame], dict.fromkeys(names, "number"), {}, None).typed(frame)
    rows = slice(None) if sample.origin is None else sample.origin
    further = [name for name in names if name not in sample.frame]
    return sample.frame.assign(**{name: typed[name].array[rows] for name in further})


def _check_spare_columns(file: TableFile, spare: list[str], study: Study) -> None:
    """Ask if one of them names groups that each got a single arm. The first rows are enough."""
    if not spare:
        return
    head = next(file.frames(spare[:MAX_SPARE_COLUMNS], BLOCK_ROWS))
    for _, cells in head.items():
        if not (cells.dtype.kind in "iuf" or isinstance(cells.dtype, pd.StringDtype)):
            continue
        groups = distinct(cells)[0]
        rows = np.flatnonzero(study.complete[: len(head)] & (groups >= 0))
        if len(rows) < len(head) / 2:
            continue
        check_assignment(
            cells.iloc[rows],
            renumber(groups[rows]),
            study.arm[rows],
            None if study.clusters is None else study.clusters[rows],
            ordered=False,
            otherwise="list it in data.exclude",
            min_groups=MIN_IN_AN_ARM,
        )


def _means_all(features: str | None) -> bool:
    return key(features) == "all"


def _features(
    spec: TableSpec, names: list[str], roles: RoleColumns, source: Schema | None
) -> list[str]:
    chosen = dict.fromkeys(names, False)
    if key(spec.features or "") == "none" and match_name("none", names) is None:
        return []
    if spec.features is not None and not _means_all(spec.features):
        chosen = select_columns(spec.features, names, "features")
    elif spec.features is None and source is not None:
        found = (match_name(name, names) for name in source.columns.required)
        chosen = {name: name not in roles.named.values() for name in found if name is not None}
    for role in REQUIRED:
        if chosen.get(name := roles.named[role]):
            raise InputError(f"The {role} {name!r} cannot be a feature. Take it off data.features.")
    excluded = {*select_columns(spec.exclude, names, "exclude"), roles.named.get("id")}
    if spec.compare is not None:
        scores = find_name(spec.compare, names, "compare")
        if chosen.get(scores):
            raise InputError(f"The scores {scores!r} cannot be a feature and be compared with too.")
        excluded.add(scores)
    reserved = set(roles.columns)
    # A column of weights, clusters or propensities is a feature too only if spelled out.
    return [
        n for n, spelled in chosen.items() if n not in excluded and (spelled or n not in reserved)
    ]


def _prepare(
    spec: TableSpec,
    file: TableFile,
    frame: pd.DataFrame,
    roles: RoleColumns,
    features: list[str],
    source: Schema | None,
) -> Sample:
    outcome = roles.named["outcome"]
    declared = select_columns(spec.categorical, file.names, "categorical")
    open_columns = [frame[name] for name in [*features, outcome] if name not in declared]
    kinds = dict(map_threads(lambda c: (c.name, kind_of(c)), open_columns, len(frame)))
    known = {}
    for column in source.columns.columns if source else []:
        if (name := match_name(column.name, features)) is not None:
            kinds[name] = column.kind
            known[name] = column
    kinds |= dict.fromkeys(roles.amounts, "number")
    dialect = spec.dialect(file, [frame], kinds, known, outcome)
    typed = dialect.typed(frame)
    event = split_list(spec.event)
    if len(event) > 1 and key(spec.event) in distinct(typed[outcome])[1]:
        event = [str(spec.event)]
    labelled = (*features, outcome, roles.named["treatment"])
    sample = prepare(
        typed[features],
        **roles.arguments(typed),
        control=spec.control,
        event=event,
        categorical=[name for name in declared if name in labelled],
        missing=split_list(spec.missing),
        recode=split_list(spec.recode),
        source=source,
        named=() if spec.features is None or _means_all(spec.features) else features,
    )
    schema = replace(sample.schema, columns=dialect.remembered_by(sample.schema.columns))
    return replace(sample, schema=schema, notes=dialect.notes + sample.notes)


def _ask_for_features(
    spec: TableSpec, file: TableFile, frame: pd.DataFrame, roles: RoleColumns, features: list[str]
) -> InputError:
    # Any arm will do as the control when looking for suspects.
    arms = (
        name for name in distinct(frame[roles.named["treatment"]])[1] if name not in MISSING_WORDS
    )
    control = spec.control or next(arms, None)
    with_control = replace(spec, control=control)  # type: ignore[call-arg]
    try:
        sample = _prepare(with_control, file, frame, roles, features, None)
    except InputError as error:
        remarks = [f"Suspects could not be looked for. {error}"]
    else:
        leaks = find_leaks(sample)
        suspects = {name for leak in leaks for name in leak.columns}
        features = [name for name in sample.schema.columns.required if name not in suspects]
        remarks = [f"  suspect {leak}" for leak in leaks]
        if leaks:
            remarks.insert(0, "Left off that list; add back any that predate the treatment:")
    lines = [
        "Set data.features to the columns that were recorded before the treatment.",
        "A later column biases every effect, and only you can tell which those are.",
        "Edit this list and add it to the command:",
        f"  {paste_list('features', features)}",
        "For a trial that needs none, set data.features=none.",
    ]
    return InputError("\n".join(lines + remarks))
