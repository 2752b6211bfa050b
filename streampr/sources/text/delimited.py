"""Reading CSV, TSV and their kin: the header, and then the rows block by block."""

import re
from collections.abc import Iterator
from itertools import chain

from streampr import threads
from streampr.sources.pieces import Cursor, Piece
from streampr.sources.text.block_parser import OPEN_QUOTE, QUOTING_REMEDY, Arrays, BlockParser
from streampr.sources.text.blocks import MAX_LINE, is_comment
from streampr.sources.text.layout import HEADER_LINES, find_layout, squeezed
from streampr.sources.text.quotes import Escapes

_TOTALS = re.compile(r'^[,;|\t "]*(grand )?totals?:?[ "]*[,;|\t]', re.IGNORECASE | re.MULTILINE)


def read_delimited(blocks: Iterator[tuple[int, str]], cursor: Cursor) -> Iterator[Piece]:
    escapes = Escapes(cursor.log)
    blocks = map(escapes.rewritten, blocks)
    _, head = next(blocks)
    lines = [line + "\n" for line in head.split("\n", 2 * HEADER_LINES)[:-1]]
    layout = find_layout(lines, cursor)
    cursor.notation.commas_likely = layout.dialect.delimiter == ";"
    body = layout.first_row + 1, head[sum(map(len, lines[: layout.first_row])) :]

    parser, open_line, open_record = BlockParser(layout, cursor), 0, ""
    earlier = ""

    def guessed(block: tuple[tuple[int, str], bool]) -> tuple[int, str, bool, Arrays | None]:
        (line, text), is_last = block
        return line, text, is_last, parser.tidy(text)

    # Blocks are parsed ahead as if each began with a record, which nearly all do.
    blocks = chain([body], blocks)
    if layout.is_aligned:
        blocks = ((line, squeezed(text)) for line, text in blocks)
    marked = _marking_the_last(blocks)
    for line, block, is_last, columns in threads.ahead(guessed, marked):
        if is_last:
            _refuse_totals(line - earlier.count("\n"), earlier + block, cursor)
        earlier = block
        if open_record:
            line, block, columns = open_line, open_record + block, None
        piece, open_line, open_record = parser.parse(line, block, columns)
        if open_record and (is_last or len(open_record) > MAX_LINE):
            raise cursor.fault(open_line, OPEN_QUOTE, QUOTING_REMEDY)
        if "\\" in block:
            escapes.refuse_doubt(piece, layout.dialect.delimiter)
        yield piece


def _marking_the_last(blocks: Iterator[tuple[int, str]]) -> Iterator[tuple[tuple[int, str], bool]]:
    block = next(blocks)
    for following in blocks:
        yield block, False
        block = following
    yield block, True


def _refuse_totals(line: int, block: str, cursor: Cursor) -> None:
    """Refuse a last row that starts with "Total" when no other does. It could pass for data."""
    last_lines = block.rsplit("\n", 20)
    rows = [text for text in last_lines if text.strip(",;|\t ") and not is_comment(text)]
    if rows and _TOTALS.match(rows[-1]):
        start = block.rindex(rows[-1])
        if not _TOTALS.search(block, 0, start) and block.count('"', 0, start) % 2 == 0:
            line += block.count("\n", 0, start)
            raise cursor.fault(line, "this looks like a row of totals.", "Remove it.")
