"""Writing CSV files that are safe to open in a spreadsheet."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ite_nets.data.encoding.cells import is_text
from ite_nets.files import replacing

_FORMULA = r"^([\t\r\n]|\s*[=+@\-\x{FF1D}\x{FF0B}\x{FF20}\x{FF0D}])"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def write_csv(path: Path, chunks: Iterable[pd.DataFrame]) -> None:
    """Write the chunks under the first one's header. The file appears only once it is whole."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        for number, chunk in enumerate(chunks):
            names = _defused(pa.array([str(name) for name in chunk.columns])).to_pylist()
            table = pa.table([_cells(column) for _, column in chunk.items()], names)
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not number))


def _cells(column: pd.Series) -> pa.Array:
    if is_text(column):
        return _defused(pa.array(column.astype("string[pyarrow]")).cast(pa.string()))
    return pa.array(column, from_pandas=True)


def _defused(text: pa.Array) -> pa.Array:
    """An apostrophe in front makes a spreadsheet show a formula as text."""
    formula = pc.match_substring_regex(text, _FORMULA)
    risky = pc.and_not(formula, pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)
