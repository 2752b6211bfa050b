"""Reading CSV, TSV and their kin.

A tidy block is parsed by Arrow. Any other (ragged or filler rows, stray quotes) is parsed record by
record, which gives the same rows and knows their lines. Values stay text for `values` to read.
"""

import logging
import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from streampr.inputs.errors import shown
from streampr.logs.layout import HEADER_LINES, Layout, find_layout
from streampr.logs.pieces import Piece, Request
from streampr.logs.records import is_well_quoted, records
from streampr.logs.text import MAX_LINE, is_comment, lines_of

_TOTALS = re.compile(
    r'^[,;|\t "]*(grand )?(totals?|sum):?[ "]*[,;|\t]', re.IGNORECASE | re.MULTILINE
)
_notes = logging.getLogger("streampr")
_OPEN_QUOTE = (
    "a quote opens here and is not closed where a value ends, so rows would be lost inside it.",
    "If the file is not truncated, close the quote or remove it.",
)


def read_delimited(blocks: Iterator[tuple[int, str]], request: Request) -> Iterator[Piece]:
    _, head = next(blocks)
    lines = head.split("\n", 2 * HEADER_LINES)[:-1]
    layout = find_layout([line + "\n" for line in lines], request)
    request.notation.commas_likely = layout.delimiter == ";"
    body = head[sum(len(line) + 1 for line in lines[: layout.first_row]) :]

    table, open_line, open_record = _Table(layout, request), 0, ""
    for line, block in chain([(layout.first_row + 1, body)], blocks):
        if open_record:
            line, block = open_line, open_record + block
        piece, open_line, open_record = table.parse(line, _without_totals(block, request))
        yield piece
        if len(open_record) > MAX_LINE:
            break
    if open_record:
        raise request.fault(open_line, *_OPEN_QUOTE)


def _without_totals(block: str, request: Request) -> str:
    """Return a block without a last row that starts with "Total", if no other row does."""
    start = block.rstrip(",;|\t \n").rfind("\n") + 1
    if not _TOTALS.match(block, start) or _TOTALS.search(block, 0, start):
        return block
    if block.count('"', 0, start) % 2:  # The line lies inside a quoted value.
        return block
    _notes.info(
        "Not counted in %s: the totals row %s.", request.source, shown(block[start:].strip())
    )
    return block[:start]


class _Table:
    def __init__(self, layout: Layout, request: Request) -> None:
        self._request = request
        self._delimiter = layout.delimiter
        self._width = len(layout.names)
        # Rows may lack the unnamed columns that a separator at the end of the header adds.
        self._named = max(
            (at + 1 for at, name in enumerate(layout.names) if name.strip()), default=0
        )
        self._positions = {role: column.position for role, column in layout.columns.items()}
        # Joined files repeat their header. Position numbers are no header, and could be data.
        used = sorted(set(self._positions.values()))
        self._header = {at: layout.names[at].strip() if request.log.header else "" for at in used}

    def parse(self, line: int, block: str) -> tuple[Piece, int, str]:
        """Return a block's rows, and the line and text of a last record whose quote is open."""
        table = self._tidy(block.encode())
        if table is None:
            return self._careful(line, block)
        columns = {role: table[str(at)].combine_chunks() for role, at in self._positions.items()}

        def place(row: int) -> str:
            return self._careful(line, block)[0].place(row)

        return self._request.piece(columns, len(table), place), 0, ""

    def _tidy(self, data: bytes) -> pa.Table | None:
        if not self._quotes_enclose_values(data):
            return None
        types = dict.fromkeys(map(str, self._header), pa.string())
        try:
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(
                    column_names=list(map(str, range(self._width))),
                    block_size=len(data) + 1,
                    use_threads=False,
                ),
                csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=True),
                csv.ConvertOptions(
                    column_types=types, include_columns=list(types), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        return None if self._may_have_filler(table) else table

    def _quotes_enclose_values(self, data: bytes) -> bool:
        if b'"' not in data:
            return True
        raw = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(raw == ord('"'))
        edge = np.isin(np.arange(256), list(f'{self._delimiter}\n"'.encode()))
        # Before a quote at the very start comes, by wrapping round, the block's final newline.
        opened, closed = edge[raw[quotes[::2] - 1]], edge[raw[quotes[1::2] + 1]]
        return len(opened) == len(closed) and bool(opened.all() and closed.all())

    def _may_have_filler(self, table: pa.Table) -> bool:
        for at in dict.fromkeys(self._positions.values()):
            cells = pc.utf8_trim_whitespace(table[str(at)])
            table = table.filter(pc.is_in(cells, pa.array(["", self._header[at]])))
        return len(table) > 0

    def _careful(self, line: int, block: str) -> tuple[Piece, int, str]:
        lines = lines_of(block)
        rows, numbers, whole = [], [], len(lines)
        for start, end, fields in records(lines, self._delimiter):
            if end > len(lines):
                whole = start
            elif end > start + 1 and not is_well_quoted(lines[start:end], self._delimiter):
                raise self._request.fault(line + start, *_OPEN_QUOTE)
            elif self._is_row(fields, line + start):
                rows.append([fields[at] for at in self._positions.values()])
                numbers.append(line + start)
        columns = {
            role: pa.array([row[index] for row in rows], pa.string())
            for index, role in enumerate(self._positions)
        }
        piece = self._request.piece(columns, len(rows), lambda row: f"line {numbers[row]}")
        return piece, line + whole, "".join(lines[whole:])

    def _is_row(self, fields: list[str], line: int) -> bool:
        if not any(map(str.strip, fields)):
            return False
        if len(fields) >= self._named and not any(map(str.strip, fields[self._width :])):
            header = self._header.items()
            return not header or any(not name or fields[at].strip() != name for at, name in header)
        if is_comment(fields[0]) and len(fields) < self._named:
            return False
        cause = f"expected {self._named} fields and found {len(fields)}."
        if len(fields) < self._named:
            raise self._request.fault(line, cause, "The file may be truncated, or the line no row.")
        raise self._request.fault(line, cause, "A value that holds the delimiter needs quotes.")
