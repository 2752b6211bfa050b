"""Parsing a block of delimited text whose layout is known.

A tidy block, with one row on each line, is parsed by Arrow. Any other is parsed record by record,
which gives the same rows and knows their lines. Values stay text for `streampr.columns` to read.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from streampr.inputs.arrays import Indices
from streampr.inputs.errors import InputError
from streampr.inputs.roles import ColumnKind, Role, of_kind
from streampr.sources.raw_batches import RawBatch, ReadContext
from streampr.sources.text.blocks import Block, count_lines, is_comment, line_ends, lines_of
from streampr.sources.text.layout import Layout

Arrays = dict[Role, pa.Array]

QUOTING_REMEDY = (
    'If quotes are plain text here, give `quoting="none"`; '
    'if a backslash escapes them, `quoting="backslash"`.'
)
OPEN_QUOTE = "a quote opens here and swallows the lines after it, or the file is truncated."


class BlockParser:
    def __init__(self, layout: Layout, context: ReadContext) -> None:
        self._layout = layout
        self._context = context
        self._width: int | None = None
        """That of the first row. A separator at the end of lines may set it off the header's."""
        # Joined files repeat their header. Position numbers are no header, and could be data.
        self._header = {
            at: _bare(layout.names[at]) if context.has_header else ""
            for at in layout.positions.values()
        }

    def parse(self, block: Block, columns: Arrays | None) -> tuple[RawBatch, Block]:
        """Return a block's rows, and a last record whose quote is open, which may be empty."""
        self.measure_width(block)
        if not (columns := columns or self.tidy(block.text)):
            return self._careful(*block)
        numbers: range | Indices = range(block.line, block.line + count_lines(block.text))
        if len(numbers) > len(next(iter(columns.values()))):  # Arrow passed over empty lines.
            numbers = filled_lines(block)
        return self._context.raw_batch(columns, numbers), Block(0, "")

    def measure_width(self, block: Block) -> None:
        """Take the width of the rows from a block's first line, if no row has been seen yet."""
        if self._width is None:
            first_line = block.text[: block.text.find("\n") + 1]
            for _, end, fields in self._layout.dialect.records([first_line]):
                if end == 1:  # Otherwise a quote is still open.
                    self._is_row(fields, block.line)

    def parses_like(self, other: "BlockParser") -> bool:
        """Say whether the two would make the same columns of any tidy block."""
        return (
            self._layout == other._layout
            and self._width == other._width
            and self._header == other._header
            and self._context.notation.mark == other._context.notation.mark
        )

    def tidy(self, block: str) -> Arrays | None:
        """Return a block's columns if it is tidy. This changes nothing, so any thread may ask."""
        table = self._tidy(block.encode())
        if table is None:
            return None
        columns = {
            role: table[str(at)].combine_chunks() for role, at in self._layout.positions.items()
        }
        return self.with_plain_numbers(columns)

    def with_plain_numbers(self, columns: Arrays) -> Arrays:
        """Return the columns with scores and weights as floats, where no spelling is in doubt."""
        numbers = of_kind(columns, ColumnKind.SCORE, ColumnKind.WEIGHT)
        if_plain = self._context.notation.if_plain
        return columns | {role: if_plain(column) for role, column in numbers.items()}

    def _tidy(self, data: bytes) -> pa.Table | None:
        delimiter, quoted = self._layout.dialect
        quoted = quoted and b'"' in data
        if self._width is None:
            return None
        if quoted and not _quotes_enclose_values(data, delimiter):
            return None
        types = dict.fromkeys(map(str, self._header), pa.string())
        # Columns beyond the header's are read to see that they are empty.
        surplus = list(map(str, range(len(self._layout.names), self._width)))
        types |= dict.fromkeys(surplus, pa.null())
        try:
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(
                    column_names=list(map(str, range(self._width))),
                    block_size=len(data) + 1,
                    use_threads=False,
                ),
                csv.ParseOptions(
                    delimiter=delimiter, quote_char=quoted and '"', newlines_in_values=True
                ),
                csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=[""],
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        spans_lines = quoted and len(table) < data.count(b"\n")
        return None if spans_lines or self._may_have_filler(table) else table

    def _may_have_filler(self, table: pa.Table) -> bool:
        for at, name in self._header.items():
            cells = table[str(at)]
            filler = [cell for cell in pc.unique(cells).to_pylist() if _bare(cell) in ("", name)]
            if not filler:
                return False
            table = table.filter(pc.is_in(cells, pa.array(filler)))
        return len(table) > 0

    def _careful(self, line: int, block: str) -> tuple[RawBatch, Block]:
        lines, positions = lines_of(block), self._layout.positions
        rows, numbers, whole = [], [], len(lines)
        for start, end, fields in self._layout.dialect.records(lines):
            if end > len(lines):
                whole = start
            elif end > start + 1 and self._swallows_rows(lines[start:end]):
                raise self._context.fault(line + start, OPEN_QUOTE, QUOTING_REMEDY)
            elif self._is_row(fields, line + start):
                rows.append([fields[at] for at in positions.values()])
                numbers.append(line + start)
        columns = {
            role: pa.array([row[index] for row in rows], pa.string())
            for index, role in enumerate(positions)
        }
        return self._context.raw_batch(columns, numbers), Block(
            line + whole, "".join(lines[whole:])
        )

    def _swallows_rows(self, lines: list[str]) -> bool:
        """Say whether a record of several lines may be so many rows that hold stray quotes."""
        dialect, is_row = self._layout.dialect, self._layout.looks_like_a_row
        ends = (line.split(dialect.delimiter) for line in (lines[0], lines[-1]))
        return all(map(is_row, ends)) or not dialect.is_well_quoted(lines)

    def _is_row(self, fields: list[str], line: int) -> bool:
        names = self._layout.names
        if not any(map(str.strip, fields)):
            return False
        if self._repeats_header(fields):
            return False
        if len(fields) != self._width and is_comment(fields[0]) and len(fields) < len(names):
            return False
        width = len(fields) if self._width is None else self._width
        if len(fields) != width or any(map(str.strip, [*fields[len(names) :], *names[width:]])):
            raise self._ragged(fields, line)
        self._width = width
        return True

    def _repeats_header(self, fields: list[str]) -> bool:
        header = self._header.items()
        return bool(header) and all(
            at < len(fields) and _bare(fields[at]) == name != "" for at, name in header
        )

    def _ragged(self, fields: list[str], line: int) -> InputError:
        expected = (self._width != len(fields) and self._width) or len(self._layout.names)
        if any('"' in field for field in fields):
            remedy = QUOTING_REMEDY
        elif len(fields) < expected:
            remedy = "The file may be truncated, or the line may be no row."
        else:
            remedy = "A value that holds the delimiter needs quotes, and row names need a header."
        cause = f"expected {expected} fields and found {len(fields)}."
        return self._context.fault(line, cause, remedy)


def filled_lines(block: Block) -> Indices:
    """Return the numbers of the lines that are not empty, which are the rows of a tidy block."""
    ends = line_ends(block.text.encode())
    return block.line + np.flatnonzero(np.diff(ends, prepend=-1) > 1)


def _bare(cell: str) -> str:
    return cell.strip().lstrip("# ").lower()


def _quotes_enclose_values(data: bytes, delimiter: str) -> bool:
    raw = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(raw == ord('"'))
    edge = np.isin(np.arange(256), list(f'{delimiter}\n"'.encode()))
    # Before a quote at the very start comes, by wrapping round, the block's final newline.
    opened, closed = edge[raw[quotes[::2] - 1]], edge[raw[quotes[1::2] + 1]]
    return len(opened) == len(closed) and bool(opened.all() and closed.all())
