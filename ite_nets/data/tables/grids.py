"""Finding the table in a grid of text: its header, and which rows are data."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ite_nets.data.encoding.cells import Note, name_key

HEADER_SEARCH_ROWS = 200
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe|gesamt", re.IGNORECASE)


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
