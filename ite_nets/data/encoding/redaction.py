"""An encoding without the labels that few rows have, which could name a person."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from ite_nets.data.encoding.cells import blank, distinct, label_key
from ite_nets.data.encoding.column_kinds import Column
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.data.encoding.labels import Outcome
from ite_nets.data.encoding.schema import Sample, Schema

MIN_ROWS_OF_A_LABEL = 10


def redacted_schema(
    schema: Schema, sample: Sample | None, rows: int, earlier: Schema | None
) -> Schema:
    """Labels that `earlier` shows stay. Without the `sample`, those of unknown frequency go."""
    frame = None if sample is None else sample.frame
    columns = redacted_columns(schema.columns, frame, rows, earlier.columns if earlier else None)
    outcomes = None if sample is None else sample.outcomes
    return replace(schema, columns=columns, outcome=_redacted_outcome(schema.outcome, outcomes))


def redacted_columns(
    encoder: ColumnEncoder,
    frame: pd.DataFrame | None,
    rows: int,
    earlier: ColumnEncoder | None = None,
) -> ColumnEncoder:
    shown_before = {column.name: column.keys for column in earlier.columns} if earlier else {}
    columns = []
    for column in encoder.columns:
        if column.keys:
            cells = None if frame is None else blank(frame[column.name], encoder.missing)
            shown = {*_common_levels(column, cells, rows), *shown_before.get(column.name, ())}
            column = _redacted_column(column, shown)
        columns.append(column)
    return replace(encoder, columns=columns)


def _common_levels(column: Column, cells: pd.Series | None, rows: int) -> list[str]:
    if cells is None:
        shares = dict(column.means)
        rest = 1 - sum(shares.values()) if len(column.keys) == len(shares) + 1 else 0
        counts = rows * np.array([shares.get(level, rest) for level in column.keys])
    else:
        codes = column.coded(column.read(cells)).values
        counts = np.bincount(codes, minlength=len(column.keys) + 1)[1:]
    return [column.keys[at] for at in np.flatnonzero(counts.round() >= MIN_ROWS_OF_A_LABEL)]


def _redacted_column(column: Column, shown: Collection[str]) -> Column:
    names = {key: key if key in shown else _withheld(at) for at, key in enumerate(column.keys)}
    means = [(names[level], mean) for level, mean in column.means]
    return replace(column, keys=list(names.values()), means=means)


def _redacted_outcome(outcome: Outcome, cells: pd.Series | None) -> Outcome:
    """The two values of an event are the question that was asked, and stay."""
    labels = [label for group in outcome.groups for label in group]
    if cells is None or len(labels) <= 2:
        return outcome
    codes, keys = distinct(cells)
    counts = dict(zip(keys, np.bincount(codes + 1)[1:], strict=True))
    names = {
        label: _withheld(at)
        for at, label in enumerate(labels)
        if isinstance(label, str) and counts.get(label_key(label), 0) < MIN_ROWS_OF_A_LABEL
    }
    groups = [[names.get(str(label), label) for label in group] for group in outcome.groups]
    return replace(outcome, groups=groups)


def _withheld(position: int) -> str:
    """Keys are in lower case, so no cell can match this."""
    return f"Withheld {position + 1}"
