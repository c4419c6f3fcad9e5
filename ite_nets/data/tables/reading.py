"""A table file of any supported format, as its column names and frames of its rows."""

import csv
import lzma
import struct
import warnings
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError

from ite_nets.data import memmap
from ite_nets.data.encoding.cells import Note, listing, match_name
from ite_nets.data.encoding.frames import keep_columns, refuse_duplicates
from ite_nets.data.tables.delimited import (
    DelimitedFile,
    column_names,
    data_rows,
    find_header,
    text_table,
)
from ite_nets.errors import InputError, unknown

BLOCK_ROWS = 65_536
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_DAMAGE = (
    *(OSError, EOFError, ValueError, LookupError, struct.error, csv.Error),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, pa.ArrowException, CalamineError),
)
_PANDAS_TYPES = {
    pa.string(): pd.StringDtype("pyarrow"),
    pa.large_string(): pd.StringDtype("pyarrow"),
    pa.int64(): pd.Int64Dtype(),  # Else a missing value would round long ids to floats.
    pa.uint64(): pd.UInt64Dtype(),
}


class TableFile:
    """Text formats give text, exactly as written; typed formats give their own types."""

    def __init__(
        self, path: Path, named: Collection[str], sheet: str | None, encoding: str | None
    ) -> None:
        if not path.is_file():
            raise InputError(f"There is no file at {path}. Check data.path.")
        self.path = path
        self.names: list[str] = []
        self.notes: dict[Note, None] = {}
        """An ordered set, since the file may be read more than once."""
        self.separator: str | None = None
        self._blocks: Callable[[list[str]], Iterable[pa.Table]]
        with self._reporting_damage():
            if path.suffix.lower() in (".parquet", ".pq", ".parq"):
                names = pq.read_schema(path).names
                self.names = [name for name in names if not name.startswith("__index_level_")]
                self._blocks = self._parquet_blocks
            elif path.suffix.lower() == ".dta":
                with pd.read_stata(path, iterator=True) as reader:
                    self.names = list(reader.variable_labels())
                self._blocks = self._stata_blocks
            elif path.suffix.lower() in _WORKBOOKS:
                self._open_workbook(named, sheet)
            else:
                self._open_text(named, encoding)
        refuse_duplicates(self.names)

    def frames(self, columns: list[str], rows: int) -> Iterator[pd.DataFrame]:
        """Frames of `rows` rows, indexed by data row from 0."""
        start = 0
        with self._reporting_damage():
            for table in _regrouped(self._blocks(columns), rows):
                yield _to_pandas(table).set_axis(pd.RangeIndex(start, start + len(table)))
                start += len(table)
        self._require_rows(start)

    def whole(self, columns: list[str]) -> pd.DataFrame:
        """All rows. A large file passes through memory a block, then a column, at a time."""
        with self._reporting_damage():
            blocks = memmap.keep(self._blocks(columns), lambda block: block.nbytes)
            self._require_rows(sum(map(len, blocks)))
            table = _joined(blocks)
            kept = keep_columns(_to_pandas(table.select([name]))[name] for name in columns)
        return pd.DataFrame(kept, copy=False)

    def _require_rows(self, rows: int) -> None:
        if not rows:
            raise InputError(f"{self.path} has a header but no rows.")

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except UnicodeError as error:
            raise InputError(
                f"{self.path} cannot be decoded ({error}). Save it as UTF-8, or set data.encoding."
            ) from error
        except _DAMAGE as error:
            raise InputError(
                f"{self.path} cannot be read: {' '.join(str(error).split())[:300]}. Check that it "
                "is complete and has the right extension, or export it again."
            ) from error

    def _parquet_blocks(self, columns: list[str]) -> Iterator[pa.Table]:
        with pq.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False) as file:
            for batch in file.iter_batches(BLOCK_ROWS, columns=columns):
                yield pa.Table.from_batches([batch]).select(columns)

    def _stata_blocks(self, columns: list[str]) -> Iterator[pa.Table]:
        with pd.read_stata(self.path, columns=columns, chunksize=BLOCK_ROWS) as reader:
            while True:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", pd.errors.CategoricalConversionWarning)
                    frame = next(reader, None)
                if frame is None:
                    return
                # Value labels may cover only some codes, as in 99 = "refused".
                labelled = dict.fromkeys(frame.select_dtypes("category"), "string")
                yield pa.Table.from_pandas(frame.astype(labelled), preserve_index=False)

    def _open_text(self, named: Collection[str], encoding: str | None) -> None:
        file = DelimitedFile(self.path, named, encoding)
        self.separator, self.notes = file.separator, file.notes
        if not file.encoding.lower().startswith("utf"):
            self.notes[Note(f"Decoded as {file.encoding}; data.encoding overrides that.")] = None
        self._open_grid(file.header, file.header_line, file.blocks)

    def _open_workbook(self, named: Collection[str], sheet: str | None) -> None:
        with pd.ExcelFile(self.path, engine="calamine") as book:
            titles = list(book.sheet_names)
            if sheet is not None:
                if (title := match_name(sheet, titles)) is None:
                    raise unknown("sheet", sheet, titles)
                titles = [title]
            sheets = pd.read_excel(book, titles, header=None, dtype=object, na_filter=False)
        grids = {t: cells.fillna("").astype(str).to_numpy().tolist() for t, cells in sheets.items()}
        found = {title: find_header(grid, named) for title, grid in grids.items()}
        best = max(found, key=lambda title: found[title][:2])
        matches, filled, at = found[best]
        if not filled:
            raise InputError(f"Sheet {best!r} of {self.path} is empty.")
        if matches and len(rivals := [t for t in titles if found[t][0] == matches]) > 1:
            raise InputError(f"Sheets {listing(rivals)} all fit. Set data.sheet to one of them.")
        self.notes[Note(f"Read sheet {best!r}.")] = None
        header, *rows = grids[best][at:]
        table = text_table(rows, column_names(header))
        self._open_grid(header, at + 1, lambda: [table])

    def _open_grid(
        self, header: list[str], line: int, blocks: Callable[[], Iterable[pa.Table]]
    ) -> None:
        self.names = column_names(header)
        if line > 1:
            self.notes[Note(f"The header is on line {line}; what is above it was skipped.")] = None
        self._blocks = lambda columns: (
            block.select(columns) for block in data_rows(blocks(), header, self.notes)
        )


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(
        types_mapper=_PANDAS_TYPES.get, date_as_object=False, ignore_metadata=True
    )


def _joined(blocks: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(blocks, promote_options="permissive")


def _regrouped(blocks: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    held = None
    for block in blocks:
        held = block if held is None else _joined([held, block])
        while len(held) >= rows:
            yield held.slice(0, rows)
            held = held.slice(rows)
    if held is not None and len(held):
        yield held
