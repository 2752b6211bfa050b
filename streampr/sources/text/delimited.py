"""Reading CSV, TSV and their kin: first the header, and then the rows block by block.

`sources/files.py` calls `read_delimited` for a whole file. `sources/small_files.py` uses a
`DelimitedReader` itself, so as to parse many small files in one call of Arrow.
"""

import re
from collections.abc import Iterator
from itertools import chain

from streampr import threads
from streampr.sources.raw_batches import RawBatch, ReadContext
from streampr.sources.text.block_parser import OPEN_QUOTE, QUOTING_REMEDY, Arrays, BlockParser
from streampr.sources.text.blocks import MAX_LINE, Block, first_lines, is_comment
from streampr.sources.text.layout import HEADER_LINES, find_layout, squeeze_spaces
from streampr.sources.text.quotes import Escapes

_TOTALS = re.compile(r'^[,;|\t "]*(grand )?totals?:?[ "]*[,;|\t]', re.IGNORECASE | re.MULTILINE)
"""Matches a line whose first filled cell is "Total", "Totals" or "Grand total"."""
_TRAILING_LINES = 20
"""How many lines at the end are searched for the last row. A few blanks or comments may follow."""


def read_delimited(blocks: Iterator[Block], context: ReadContext) -> Iterator[RawBatch]:
    """Yield the rows of each block of a delimited file, which must have at least one block."""
    reader = DelimitedReader(next(blocks), context)

    def parse_ahead(marked_block: tuple[Block, bool]) -> tuple[Block, Arrays | None, bool]:
        block, is_last = marked_block
        return block, reader.parser.tidy(block.text), is_last

    blocks_of_rows = chain([reader.first_rows], map(reader.normalise, blocks))
    # Other threads parse each block as if it began with a new record, which nearly all do.
    for block, columns, is_last in threads.ahead(parse_ahead, _mark_last(blocks_of_rows)):
        yield reader.raw_batch(block, columns, is_last)


class DelimitedReader:
    """Finds the header in a file's first block, and then turns each block into a `RawBatch`."""

    def __init__(self, first_block: Block, context: ReadContext) -> None:
        self.context = context
        self._escapes = Escapes(context.log)
        text = self._escapes.rewrite(first_block).text
        # The header may be on the last of the `HEADER_LINES`, and the rows below it are needed too.
        lines = first_lines(text, 2 * HEADER_LINES)
        self._layout = find_layout(lines, context)
        context.notation.commas_likely = self._layout.dialect.delimiter == ";"
        self.parser = BlockParser(self._layout, context)

        lines_above_rows = lines[: self._layout.first_row]
        start_of_rows = sum(map(len, lines_above_rows))
        rows = Block(line=len(lines_above_rows) + 1, text=text[start_of_rows:])
        self.first_rows = self._squeeze_if_aligned(rows)
        """What follows the header in the first block."""
        self._previous_text = ""
        """The text of the previous block, in case the last block has too little to judge by."""
        self._open_record = Block(0, "")
        """The end of the previous block, if a quote was still open there."""

    def normalise(self, block: Block) -> Block:
        """Return a later block with doubled quotes, and with one delimiter between values."""
        return self._squeeze_if_aligned(self._escapes.rewrite(block))

    def raw_batch(self, block: Block, columns: Arrays | None, is_last: bool) -> RawBatch:
        """Return the rows of the next block, given its `columns` if Arrow has parsed it already."""
        if is_last:
            previous_line = block.line - self._previous_text.count("\n")
            _refuse_totals(Block(previous_line, self._previous_text + block.text), self.context)
        self._previous_text = block.text

        if self._open_record.text:
            block = Block(self._open_record.line, self._open_record.text + block.text)
            columns = None  # Arrow took the middle of a quoted value for the start of a record.
        raw_batch, self._open_record = self.parser.parse(block, columns)
        if self._open_record.text and (is_last or len(self._open_record.text) > MAX_LINE):
            raise self.context.fault(self._open_record.line, OPEN_QUOTE, QUOTING_REMEDY)
        if "\\" in block.text:
            self._escapes.refuse_ambiguous_backslashes(raw_batch, self._layout.dialect.delimiter)
        return raw_batch

    def _squeeze_if_aligned(self, block: Block) -> Block:
        if not self._layout.is_aligned:
            return block
        return Block(block.line, squeeze_spaces(block.text))


def _mark_last(blocks: Iterator[Block]) -> Iterator[tuple[Block, bool]]:
    """Yield each block together with whether it is the last."""
    block = next(blocks)
    for following in blocks:
        yield block, False
        block = following
    yield block, True


def _refuse_totals(end_of_file: Block, context: ReadContext) -> None:
    """Refuse a last row that starts with "Total" when no other does. It could pass for data."""
    text = end_of_file.text
    last_row = _last_row(text)
    if not _TOTALS.match(last_row):
        return
    start = text.rindex(last_row)
    if _TOTALS.search(text, 0, start):
        return  # "Total" is an ordinary value in this log.
    if text.count('"', 0, start) % 2 == 1:
        return  # The line is part of a quoted value.
    line = end_of_file.line + text.count("\n", 0, start)
    raise context.fault(line, "this looks like a row of totals.", "Remove it.")


def _last_row(text: str) -> str:
    """Return the last line that has a value and is no comment, or "" if there is none."""
    for line in reversed(text.rsplit("\n", _TRAILING_LINES)):
        if line.strip(",;|\t ") and not is_comment(line):
            return line
    return ""
