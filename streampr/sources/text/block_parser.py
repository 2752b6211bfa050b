"""Parsing one block of delimited text whose layout is known, for `delimited.py`.

A block is *tidy* if each line is empty or holds one row of the expected width. Arrow parses such a
block. Python parses any other block record by record, which is slower, but can pass over comments
and repeated headers, and can name the line of a fault. Both ways give the same rows.

Values stay text for `streampr.columns` to read, except scores and weights that are plain numbers.
"""

from typing import NamedTuple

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
"""The wanted columns of some rows."""

QUOTING_REMEDY = (
    'If quotes are plain text here, give `quoting="none"`; '
    'if a backslash escapes them, `quoting="backslash"`.'
)
OPEN_QUOTE = "a quote opens here and swallows the lines after it, or the file is truncated."


class ParsedBlock(NamedTuple):
    """The rows of a block, and what is left over for the next block."""

    raw_batch: RawBatch
    open_record: Block
    """The lines of a last record whose quote is still open. Its text is empty if there is none."""


class BlockParser:
    """Parses the blocks of one delimited file."""

    def __init__(self, layout: Layout, context: ReadContext) -> None:
        self._layout = layout
        self._context = context
        self._width: int | None = None
        """The number of fields in the first row, which all rows must have. None until it is seen.

        It differs from the header's if only the rows, or only the header, end in a delimiter.
        """
        self._wanted_names = {
            position: _normalise_name(layout.names[position]) if context.has_header else ""
            for position in layout.positions.values()
        }
        """The name of each wanted column by its position, to recognise a repeated header by.

        Files that were concatenated repeat their header. Without a header the names are "", since
        the numbers that stand for them could be data.
        """

    def parse(self, block: Block, columns: Arrays | None) -> ParsedBlock:
        """Return a block's rows. `columns` is what `tidy` returned, if it was called ahead."""
        self.measure_width(block)
        if not columns:
            columns = self.tidy(block.text)
        if not columns:
            return self._parse_by_record(block)
        line_numbers: range | Indices = range(block.line, block.line + count_lines(block.text))
        any_column = next(iter(columns.values()))
        if len(line_numbers) > len(any_column):  # Arrow passed over empty lines.
            line_numbers = filled_lines(block)
        raw_batch = self._context.raw_batch(columns, line_numbers)
        return ParsedBlock(raw_batch, open_record=Block(0, ""))

    def measure_width(self, block: Block) -> None:
        """Take the width of the rows from a block's first line, if no row has been seen yet."""
        if self._width is not None:
            return
        first_line = block.text[: block.text.find("\n") + 1]
        for record in self._layout.dialect.records([first_line]):
            is_closed = record.end == 1
            if is_closed and self._is_data(record.fields):
                self._check_width(record.fields, block.line)

    def parses_like(self, other: "BlockParser") -> bool:
        """Say whether both parsers would make the same columns of any tidy block."""
        return (
            self._layout == other._layout
            and self._width == other._width
            and self._wanted_names == other._wanted_names
            and self._context.notation.mark == other._context.notation.mark
        )

    def tidy(self, text: str) -> Arrays | None:
        """Return the wanted columns of a tidy block as Arrow parses them, or None for any other.

        This does not change the parser, so any thread may call it.
        """
        table = self._parse_with_arrow(text.encode())
        if table is None:
            return None
        columns = {
            role: table[str(position)].combine_chunks()
            for role, position in self._layout.positions.items()
        }
        return self.with_plain_numbers(columns)

    def with_plain_numbers(self, columns: Arrays) -> Arrays:
        """Return the columns with scores and weights as floats, where no spelling is in doubt."""
        notation = self._context.notation
        numeric = of_kind(columns, ColumnKind.SCORE, ColumnKind.WEIGHT)
        return columns | {role: notation.cast_if_plain(text) for role, text in numeric.items()}

    def _parse_with_arrow(self, data: bytes) -> pa.Table | None:
        """Return a table whose columns are named by position, or None if the block is not tidy."""
        if self._width is None:
            return None
        delimiter = self._layout.dialect.delimiter
        has_quotes = self._layout.dialect.quoted and b'"' in data
        if has_quotes and not _quotes_enclose_values(data, delimiter):
            return None

        types = {str(position): pa.string() for position in self._wanted_names}
        # Columns beyond the header's must be empty. Reading them as nulls fails if they are not.
        for position in range(len(self._layout.names), self._width):
            types[str(position)] = pa.null()
        read_options = csv.ReadOptions(
            column_names=[str(position) for position in range(self._width)],
            block_size=len(data) + 1,
            use_threads=False,
        )
        parse_options = csv.ParseOptions(
            delimiter=delimiter, quote_char='"' if has_quotes else False, newlines_in_values=True
        )
        convert_options = csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=[""], check_utf8=False
        )
        try:
            table = csv.read_csv(
                pa.BufferReader(data), read_options, parse_options, convert_options
            )
        except pa.ArrowInvalid:
            return None

        may_span_lines = has_quotes and len(table) < data.count(b"\n")
        if may_span_lines or self._may_have_blank_or_header(table):
            return None
        return table

    def _may_have_blank_or_header(self, table: pa.Table) -> bool:
        """Say whether in some row every wanted cell is blank or holds the name of its column."""
        suspect_rows = table
        for position, name in self._wanted_names.items():
            cells = suspect_rows[str(position)]
            distinct_cells = pc.unique(cells).to_pylist()
            suspect_cells = [cell for cell in distinct_cells if _normalise_name(cell) in ("", name)]
            if not suspect_cells:
                return False
            suspect_rows = suspect_rows.filter(pc.is_in(cells, pa.array(suspect_cells)))
        return len(suspect_rows) > 0

    def _parse_by_record(self, block: Block) -> ParsedBlock:
        """Parse a block that is not tidy, and raise at the first record that is malformed."""
        lines = lines_of(block.text)
        positions = self._layout.positions
        rows = []
        line_numbers = []
        open_record_start = len(lines)
        for start, end, fields in self._layout.dialect.records(lines):
            line = block.line + start
            if end > len(lines):
                open_record_start = start
            elif end > start + 1 and self._may_be_several_rows(lines[start:end]):
                raise self._context.fault(line, OPEN_QUOTE, QUOTING_REMEDY)
            elif self._is_data(fields):
                self._check_width(fields, line)
                rows.append([fields[position] for position in positions.values()])
                line_numbers.append(line)

        columns = {
            role: pa.array([row[index] for row in rows], pa.string())
            for index, role in enumerate(positions)
        }
        open_record = Block(block.line + open_record_start, "".join(lines[open_record_start:]))
        return ParsedBlock(self._context.raw_batch(columns, line_numbers), open_record)

    def _may_be_several_rows(self, lines: list[str]) -> bool:
        """Say whether the lines of one record may really be separate rows with stray quotes."""
        layout = self._layout
        first_fields = lines[0].split(layout.dialect.delimiter)
        last_fields = lines[-1].split(layout.dialect.delimiter)
        if layout.looks_like_a_row(first_fields) and layout.looks_like_a_row(last_fields):
            return True
        return not layout.dialect.is_well_quoted(lines)

    def _is_data(self, fields: list[str]) -> bool:
        """Say whether a record is a row, and not a blank line, a repeated header or a comment."""
        is_blank = not any(map(str.strip, fields))
        if is_blank or self._repeats_header(fields):
            return False
        # A record that is wide enough is a row, even if its first value starts with "#".
        is_short = len(fields) != self._width and len(fields) < len(self._layout.names)
        return not (is_short and is_comment(fields[0]))

    def _check_width(self, fields: list[str], line: int) -> None:
        """Raise if a row has the wrong number of fields. The first row sets that number."""
        names = self._layout.names
        width = len(fields) if self._width is None else self._width
        # The rows and the header may differ in width only by blanks at the end.
        unmatched = [*fields[len(names) :], *names[width:]]
        if len(fields) != width or any(map(str.strip, unmatched)):
            raise self._width_error(fields, line)
        self._width = width

    def _repeats_header(self, fields: list[str]) -> bool:
        """Say whether each wanted cell of a record holds the name of its column."""
        if not self._wanted_names:
            return False
        for position, name in self._wanted_names.items():
            if not name or position >= len(fields) or _normalise_name(fields[position]) != name:
                return False
        return True

    def _width_error(self, fields: list[str], line: int) -> InputError:
        """Return the error for a row with too few or too many fields, with the likely remedy."""
        if self._width and self._width != len(fields):
            expected = self._width
        else:
            expected = len(self._layout.names)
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
    lengths_with_newline = np.diff(ends, prepend=-1)
    return block.line + np.flatnonzero(lengths_with_newline > 1)


def _normalise_name(cell: str) -> str:
    """Return a cell in lower case, and without the "#" of a header that is written as a comment."""
    return cell.strip().lstrip("# ").lower()


def _quotes_enclose_values(data: bytes, delimiter: str) -> bool:
    """Say whether the quotes come in pairs that start and end where values do.

    A quote may also stand beside another quote, since that is how one is written inside a value.
    """
    characters = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(characters == ord('"'))
    opening_quotes = quotes[::2]
    closing_quotes = quotes[1::2]
    if len(opening_quotes) != len(closing_quotes):
        return False
    boundary_bytes = list(f'{delimiter}\n"'.encode())
    is_boundary = np.isin(np.arange(256), boundary_bytes)  # A table with an entry for each byte.
    # Before a quote at the very start comes, at index -1, the block's final newline.
    bytes_before = characters[opening_quotes - 1]
    bytes_after = characters[closing_quotes + 1]
    return bool(is_boundary[bytes_before].all() and is_boundary[bytes_after].all())
