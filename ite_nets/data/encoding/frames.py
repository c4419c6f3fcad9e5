"""Frames, arrays and sequences from the caller, as pandas objects that line up."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from ite_nets.data import memmap
from ite_nets.data.encoding.cells import find_name, listing
from ite_nets.data.roles import REQUIRED, ROLES
from ite_nets.data.threads import map_threads
from ite_nets.errors import InputError


def has_names(X: Any) -> bool:
    return hasattr(X, "columns")


def row_labels(X: Any) -> pd.Index | None:
    return X.index if isinstance(X, pd.DataFrame) else None


def as_frame(X: Any, *namings: Sequence[str], lasting: bool = False) -> pd.DataFrame:
    """A frame with unique text names. An array takes the first of `namings` that fits its width.

    Only a `lasting` frame is safe from what the caller later does to an array.
    """
    if has_names(X):
        frame = X if isinstance(X, pd.DataFrame) else X.to_pandas()
        names = [str(name) for name in frame.columns]
        refuse_duplicates(names)
        return frame if names == list(frame.columns) else frame.set_axis(names, axis=1)
    if hasattr(X, "toarray"):
        X = X.toarray()
    array = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asarray(X)
    if array.ndim != 2:
        raise InputError(
            f"X must be a frame, or an array of rows of equal length, but its shape is "
            f"{array.shape}. For a single feature, pass X.reshape(-1, 1)."
        )
    fitting = (list(names) for names in namings if len(names) == array.shape[1])
    names = next(fitting, numbered(array.shape[1]))
    if array.dtype.kind not in "biuf":
        return pd.DataFrame(array, columns=names).infer_objects()
    return pd.DataFrame(_copy_by_column(array) if lasting else array, columns=names, copy=False)


def _copy_by_column(array: np.ndarray) -> np.ndarray:
    copy = memmap.empty(array.shape[::-1], array.dtype).T
    for block in memmap.blocks(len(array), 4096):  # Strips that fit the cache.
        copy[block] = array[block]
    return copy


def keep_columns(columns: Iterable[pd.Series]) -> dict[str, pd.Series]:
    """By name, and on disk if they are large together."""
    return {column.name: column for column in memmap.keep(columns, lambda each: each.nbytes)}


def at_most(rows: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """All of these ascending positions, or a random `count` of them."""
    if len(rows) <= count:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, count, replace=False))


def sample_rows(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """`frame.iloc[rows]`, without ever bringing all of a frame on disk into memory."""
    if len(frame) <= memmap.BLOCK_ROWS or not frame.shape[1]:
        return frame.iloc[rows]
    columns = [column for _, column in frame.items()]
    return pd.concat(map_threads(lambda column: column.iloc[rows], columns, len(frame)), axis=1)


def numbered(width: int) -> list[str]:
    return [f"x{j}" for j in range(width)]


def refuse_duplicates(names: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Several columns are called {listing(repeated)}. Rename or remove one.")


class Inputs:
    """X, and the columns that go with it. Those taken from X by name stop being features."""

    def __init__(self, X: Any, *namings: Sequence[str], lasting: bool = True) -> None:
        self.frame = as_frame(X, *namings, lasting=lasting)
        self._index = X.index if isinstance(X, pd.DataFrame) else None
        self._roles: dict[str, str] = {}
        self.origin: np.ndarray | None = None
        """Once it is set, the columns and the features hold these rows."""

    @classmethod
    def for_training(cls, X: Any, treatment: Any, *namings: Sequence[str]) -> Self:
        """Without X, the treatment says how many rows there are."""
        if X is not None:
            inputs = cls(X, *namings)
        elif isinstance(treatment, str):
            raise InputError("Without X, pass the treatment's values and not a column's name.")
        else:
            inputs = cls(pd.DataFrame(index=as_series(treatment, "treatment").index))
            inputs._index = None
        if not len(inputs.frame):
            raise InputError("The data has no rows.")
        return inputs

    def column(self, values: Any, role: str) -> pd.Series:
        column = self._column(values, role)
        return column if self.origin is None else column.iloc[self.origin]

    def _column(self, values: Any, role: str) -> pd.Series:
        if isinstance(values, str):
            name = find_name(values, list(self.frame.columns), role)
            other = self._roles.setdefault(name, role)
            if other != role and (other in REQUIRED or role in REQUIRED):
                raise InputError(f"Column {name!r} cannot be both the {other} and the {role}.")
            return self.frame[name]
        column = as_series(values, role)
        if len(column) != len(self.frame):
            raise InputError(
                f"X has {len(self.frame):,} rows but {role} has {len(column):,}. "
                "Pass one value for each row."
            )
        if isinstance(values, pd.Series | pd.DataFrame):
            self._index = values.index if self._index is None else self._index
            if not values.index.equals(self._index):
                raise InputError(
                    f"The index of {role} does not line up with that of the other inputs. Reorder "
                    "it with .loc[X.index], or pass .to_numpy() if the rows are already in order."
                )
        column = column.set_axis(self.frame.index)
        # As in fit(frame, treatment=frame.t, outcome=frame.y).
        may_be_feature = role in ROLES and ROLES[role].may_be_feature
        if not may_be_feature and column.equals(self.frame.get(column.name)):
            self._roles.setdefault(column.name, role)
        return column

    def optional(self, values: Any, role: str) -> pd.Series | None:
        return None if values is None else self.column(values, role)

    @property
    def index(self) -> pd.Index:
        return self.frame.index if self.origin is None else self.frame.index[self.origin]

    @property
    def features(self) -> pd.DataFrame:
        frame = self.frame.drop(columns=list(self._roles)) if self._roles else self.frame
        return frame if self.origin is None else frame.iloc[self.origin]


def as_series(values: Any, role: str) -> pd.Series:
    if hasattr(values, "to_pandas"):
        values = values.to_pandas()
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, pd.Series):
        return values if isinstance(values.name, str) and values.name else values.rename(role)
    array = np.array(values, dtype=object) if isinstance(values, list) else np.asarray(values)
    if array.ndim == 0 or array.size != len(array):
        raise InputError(f"{role} must hold one value for each row, but has shape {array.shape}.")
    return pd.Series(array.reshape(-1), name=role).infer_objects()


def as_list(values: Any) -> list[Any]:
    """A setting that may be absent, one value or several."""
    if values is None:
        return []
    return list(values) if pd.api.types.is_list_like(values) else [values]
