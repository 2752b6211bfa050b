"""Reading CSV, TSV and their kin: the header, and then the rows block by block."""

import re
from collections.abc import Iterator
from itertools import chain

from streampr import threads
from streampr.sources.raw_batches import RawBatch, ReadContext
from streampr.sources.text.block_parser import OPEN_QUOTE, QUOTING_REMEDY, Arrays, BlockParser
from streampr.sources.text.blocks import MAX_LINE, Block, first_lines, is_comment
from streampr.sources.text.layout import HEADER_LINES, find_layout, squeezed
from streampr.sources.text.quotes import Escapes

_TOTALS = re.compile(r'^[,;|\t "]*(grand )?totals?:?[ "]*[,;|\t]', re.IGNORECASE | re.MULTILINE)


def read_delimited(blocks: Iterator[Block], context: ReadContext) -> Iterator[RawBatch]:
    reader = DelimitedReader(next(blocks), context)

    def parsed(marked: tuple[Block, bool]) -> tuple[Block, Arrays | None, bool]:
        block, is_last = marked
        return block, reader.parser.tidy(block.text), is_last

    # Blocks are parsed ahead as if each began with a record, which nearly all do.
    rows = chain([reader.first_rows], map(reader.normalised, blocks))
    for block, columns, is_last in threads.ahead(parsed, _marking_the_last(rows)):
        yield reader.raw_batch(block, columns, is_last)


class DelimitedReader:
    """Finds the header in a file's first block, and then makes a piece of each block in turn."""

    def __init__(self, first_block: Block, context: ReadContext) -> None:
        self.context = context
        self._escapes = Escapes(context.log)
        head = self._escapes.rewritten(first_block).text
        lines = first_lines(head, 2 * HEADER_LINES)
        self._layout = find_layout(lines, context)
        context.notation.commas_likely = self._layout.dialect.delimiter == ";"
        self.parser = BlockParser(self._layout, context)
        above_rows = lines[: self._layout.first_row]
        rows = Block(len(above_rows) + 1, head[sum(map(len, above_rows)) :])
        self.first_rows = self._squeezed(rows)
        """What follows the header in the first block."""
        self._previous_text = ""
        self._open_record = Block(0, "")
        """The end of the previous block, if a quote was still open there."""

    def normalised(self, block: Block) -> Block:
        """Return a later block with the usual quotes, and with one delimiter between values."""
        return self._squeezed(self._escapes.rewritten(block))

    def raw_batch(self, block: Block, columns: Arrays | None, is_last: bool) -> RawBatch:
        """Return the rows of the next block, given its columns if Arrow has parsed them."""
        if is_last:
            previous_line = block.line - self._previous_text.count("\n")
            _refuse_totals(previous_line, self._previous_text + block.text, self.context)
        self._previous_text = block.text
        if self._open_record.text:
            block = Block(self._open_record.line, self._open_record.text + block.text)
            columns = None
        raw_batch, self._open_record = self.parser.parse(block, columns)
        if self._open_record.text and (is_last or len(self._open_record.text) > MAX_LINE):
            raise self.context.fault(self._open_record.line, OPEN_QUOTE, QUOTING_REMEDY)
        if "\\" in block.text:
            self._escapes.refuse_doubt(raw_batch, self._layout.dialect.delimiter)
        return raw_batch

    def _squeezed(self, block: Block) -> Block:
        return Block(block.line, squeezed(block.text)) if self._layout.is_aligned else block


def _marking_the_last(blocks: Iterator[Block]) -> Iterator[tuple[Block, bool]]:
    block = next(blocks)
    for following in blocks:
        yield block, False
        block = following
    yield block, True


def _refuse_totals(line: int, block: str, context: ReadContext) -> None:
    """Refuse a last row that starts with "Total" when no other does. It could pass for data."""
    last_lines = reversed(block.rsplit("\n", 20))
    rows = (text for text in last_lines if text.strip(",;|\t ") and not is_comment(text))
    last_row = next(rows, "")
    if _TOTALS.match(last_row):
        start = block.rindex(last_row)
        if not _TOTALS.search(block, 0, start) and block.count('"', 0, start) % 2 == 0:
            line += block.count("\n", 0, start)
            raise context.fault(line, "this looks like a row of totals.", "Remove it.")
