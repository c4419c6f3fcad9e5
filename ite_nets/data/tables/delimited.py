"""Delimited text, and finding the table in any grid of text: its header, and its rows of data."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ite_nets.data.encoding.cells import Note, name_key
from ite_nets.data.encoding.identifiers import names_rows
from ite_nets.errors import InputError

_BLOCK_BYTES = 1 << 22
_SEPARATORS = ",;\t|"
_PADDING = re.compile(r"^ |  |\t| \r?$")
HEADER_SEARCH_ROWS = 200
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe|gesamt", re.IGNORECASE)


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Unpack the one with the table.")
        return archive.open(names[0])


_ASCII_AND_SIGNS = bytes(range(128)) + "£€¥¢°µ±\N{NO-BREAK SPACE}\N{EN DASH}".encode("cp1252")
_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
    ".zst": lambda path: io.BufferedReader(pa.input_stream(path, compression="zstd")),
}


class DelimitedFile:
    """The separator is the one that reveals the columns which the user named."""

    def __init__(self, path: Path, named: Collection[str], encoding: str | None) -> None:
        self.path = path
        self.notes: dict[Note, None] = {}
        self.encoding = encoding or self._detect_encoding()
        with self._text() as text:
            lines = list(islice(text, HEADER_SEARCH_ROWS))
        heads = {mark: list(_numbered(lines, mark)) for mark in (*_SEPARATORS, " ")}
        found = {m: find_header([row for _, row in head], named) for m, head in heads.items()}
        self.separator = max(_SEPARATORS, key=lambda mark: found[mark][:2])
        # Names and cells hold spaces too, so spaces separate only where nothing else does.
        matches, filled, _ = found[self.separator]
        if found[" "][0] > matches or (filled == 1 and not matches):
            self.separator = " "
        _, filled, at = found[self.separator]
        if not filled:
            raise InputError(f"{path} is empty.")
        self.header_line, self.header = heads[self.separator][at]
        rows = [row for _, row in heads[self.separator][at + 1 :] if row]
        if len(lines) == HEADER_SEARCH_ROWS:
            rows = rows[:-1]  # It may be cut short.
        if self._has_row_names(rows, lines[self.header_line :]):
            self.header = ["", *self.header]
            self.notes[Note("The first cell of each row is its name, as R writes it.")] = None
        self._spaced_quotes = any(f'{self.separator} "' in line for line in lines)
        self._is_aligned = self.separator == " " and any(map(_PADDING.search, lines))

    def _has_row_names(self, rows: list[list[str]], lines: list[str]) -> bool:
        """Whether each row starts with a name that the header has no cell for."""
        if not rows or any(len(row) != len(self.header) + 1 for row in rows):
            return False
        names = [row[0] for row in rows]
        if len(set(names)) < len(names) or not any(row[-1].strip() for row in rows):
            return False
        # An unquoted decimal comma also adds a cell to each row. R quotes its names, or counts.
        if self.separator != ",":
            return True
        counted = names == [str(number) for number in range(1, len(names) + 1)]
        return lines[0].startswith('"') or (counted and not names_rows(self.header[0]))

    def _bytes(self) -> IO[bytes]:
        opener = _OPENERS.get(self.path.suffix.lower())
        return opener(self.path) if opener else self.path.open("rb")

    def _text(self) -> IO[str]:
        return io.TextIOWrapper(self._bytes(), encoding=self.encoding, newline="")

    def _detect_encoding(self) -> str:
        # Plain cells say nothing, and the first accent may come after millions of them.
        telling: list[bytes] = []
        with self._bytes() as file:
            while len(telling) < 5000 and (block := file.read(1 << 16) + file.readline()):
                if b"\0" in block:  # UTF-16, or not text at all.
                    telling = [block]
                    break
                if not block.isascii():
                    cells = re.split(rb"[,;\t\r\n]", block.translate(None, b"0123456789"))
                    telling += dict.fromkeys(cell for cell in cells if not cell.isascii())
        sample, era = b" ".join(dict.fromkeys(telling)), chardet.EncodingEra.MODERN_WEB
        # Signs such as a pound's are no language, and would be taken for another script's letters.
        likely = (
            ["cp1252"]
            if sample and not sample.translate(None, _ASCII_AND_SIGNS) and b"\0" not in sample
            else None
        )
        found = chardet.detect(
            sample, encoding_era=era, prefer_superset=True, include_encodings=likely
        )["encoding"]
        if found is None:
            raise InputError(
                f"{self.path} is not text. Use CSV, TSV, Parquet, Excel or Stata, with the usual "
                "file extension."
            )
        return found

    def blocks(self) -> Iterator[pa.Table]:
        """Arrow reads regular rows quickly; from the first irregular block, `csv` takes over."""
        done = 0
        if not (self._spaced_quotes or self._is_aligned):
            try:
                for block in self._regular_blocks():
                    yield block
                    done += len(block)
                return
            except pa.ArrowInvalid:
                pass
        rows = islice(self._irregular_rows(), done, None)
        while batch := list(islice(rows, 1 + 500_000 // len(self.header))):
            yield text_table(batch, column_names(self.header))

    def _regular_blocks(self) -> Iterator[pa.Table]:
        names = column_names(self.header)
        reading = pyarrow.csv.ReadOptions(
            column_names=names,
            skip_rows=self.header_line,
            encoding=self.encoding,
            block_size=_BLOCK_BYTES,
            use_threads=False,
        )
        parsing = pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True)
        types = dict.fromkeys(names, pa.string())
        as_text = pyarrow.csv.ConvertOptions(
            column_types=types, null_values=[""], strings_can_be_null=True
        )
        with self._bytes() as file, pyarrow.csv.open_csv(file, reading, parsing, as_text) as reader:
            for batch in reader:
                # An unclosed quote swallows the rows after it without an error.
                if any(b"\n" in column.buffers()[2].to_pybytes() for column in batch.columns):
                    raise pa.ArrowInvalid
                yield pa.Table.from_batches([batch])

    def _irregular_rows(self) -> Iterator[list[str]]:
        width = len(self.header)
        with self._text() as text:
            last, padded = 0, False
            for line, row in _numbered(text, self.separator):
                first, last = last + 1, line
                if line <= self.header_line or not row:
                    continue
                where = f"Line {first} of {self.path}"
                if line > first and any(self._holds_rows(cell) for cell in row):
                    raise InputError(f"{where} opens a quote and does not close it. Close it.")
                if any(cell.strip() for cell in row[width:]):
                    raise InputError(
                        f"{where} has {len(row)} cells, but the header has {width}. Put quotes "
                        f"around any value that contains {self.separator!r}."
                    )
                if 1 < len(row) < width and self.separator == " ":
                    raise InputError(
                        f"{where} has {len(row)} cells, but the header has {width}, and spaces do "
                        "not show which are empty. Write NA in each empty cell."
                    )
                if 1 < len(row) < width and not padded:
                    note = Note(f"{where} is the first with too few cells; the rest are gaps.")
                    self.notes[note] = None
                    padded = True
                yield row[:width] + [""] * (width - len(row))

    def _holds_rows(self, cell: str) -> bool:
        marks = [line.count(self.separator) for line in cell.splitlines()]
        whole = max(2, len(self.header) - 1)
        return sum(marks[1:]) >= whole and all(n >= whole for n in marks[1:-1] if n)


def _numbered(lines: Any, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, after the number of the line on which it ends."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader)


def find_header(rows: Sequence[Sequence[str]], named: Collection[str]) -> tuple[int, int, int]:
    """The row with most of the named columns, as (how many, its filled cells, its position)."""
    wanted = {name_key(name) for name in named}
    scores = [
        (len(wanted & {name_key(cell) for cell in row}), sum(bool(c.strip()) for c in row), -at)
        for at, row in enumerate(rows[:HEADER_SEARCH_ROWS])
    ]
    found, filled, at = max(scores, default=(0, 0, 0))
    return found, filled, -at


def column_names(header: Sequence[str]) -> list[str]:
    return [" ".join(cell.split()) or f"Unnamed: {j}" for j, cell in enumerate(header)]


def text_table(rows: Sequence[Sequence[str]], names: list[str]) -> pa.Table:
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    return pa.table([pa.array([c or None for c in cells], pa.string()) for cells in columns], names)


def data_rows(
    blocks: Iterable[pa.Table], header: Sequence[str], notes: dict[Note, None]
) -> Iterator[pa.Table]:
    """The blocks without empty rows, repeats of the header, and totals or remarks at the end."""
    held = None
    for block in blocks:
        block = _without_padding(block, header)
        block = block if held is None else pa.concat_tables([held, block])
        cut = max(0, len(block) - 20)
        held = block.slice(cut)
        yield block.slice(0, cut)
    if held is None:
        return
    while len(held) > 1 and (remark := _closing_remark(held)):
        note = Note(f"Skipped the closing row {remark!r}, which is not data.", quotes_cell=True)
        notes[note] = None
        held = held.slice(0, len(held) - 1)
    yield held


def _without_padding(block: pa.Table, header: Sequence[str]) -> pa.Table:
    drop = np.zeros(len(block), dtype=bool)
    # Rules such as ",-,-" or "-----" count as empty.
    for cells, padding in (([""] * len(header), " \t\xa0\x1a-=`"), (header, " \t\xa0\ufeff")):
        rows = np.arange(len(block))
        for column, cell in zip(block.columns, cells, strict=True):
            if len(rows):
                text = pc.utf8_trim(column.take(rows).fill_null(""), padding)
                rows = rows[pc.equal(text, cell.strip()).to_numpy()]
        drop[rows] = True
    return block.filter(~drop) if drop.any() else block


def _closing_remark(rows: pa.Table) -> str | None:
    """The text of the last row, if it is a total or a lone sentence."""
    columns = [[(cell or "").strip() for cell in column.to_pylist()] for column in rows.columns]
    filled = [cells for cells in columns if cells[-1]]
    *earlier, text = filled[0] if filled else [""]
    is_total = len(filled) < len(columns) and _TOTAL.fullmatch(text)
    is_sentence = len(columns) > 2 and len(filled) == 1 and columns[0][-1] and " " in text
    return text if (is_total or is_sentence) and text not in earlier else None
