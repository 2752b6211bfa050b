"""A text file as blocks of whole lines."""

import io
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, cast

import numpy as np

from streampr.inputs.arrays import Indices
from streampr.sources.raw_batches import ReadContext
from streampr.sources.streams import HEAD_BYTES, Stream
from streampr.sources.undecoded import MARK_UNDECODED, UNDECODED

BLOCK = 1 << 22
MAX_LINE = 1 << 24
"""In characters. It also bounds a row whose quoted values span lines."""
_UNICODE = "utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"
_DETECTED_BYTES = 1024
"""Those encodings differ from the first characters on, and a log may have thousands of files."""


class Block(NamedTuple):
    r"""Some whole lines, each of which ends in "\n"."""

    line: int
    """The number of the first line, from 1."""
    text: str


def blocks(stream: Stream, context: ReadContext) -> Iterator[Block]:
    """Yield the text of a file, whatever its encoding and its line ends."""
    encoding = context.log.format.encoding or _unicode_encoding(stream.head)
    text = io.TextIOWrapper(cast(BinaryIO, stream), encoding, errors=MARK_UNDECODED)
    line = 1
    while block := text.read(context.block or BLOCK):
        rest = text.readline(MAX_LINE)
        if len(rest) == MAX_LINE:
            cause = f"the line is longer than the limit of {MAX_LINE:,} characters."
            remedy = "If it is a JSON document, save it as JSON Lines."
            raise context.fault(line + block.count("\n"), cause, remedy)
        block = (block + rest).replace("\ufeff", "")  # Joined files have a BOM each.
        context.has_undecoded |= UNDECODED in block
        yield Block(line, block if block.endswith("\n") else block + "\n")
        line += count_lines(block)


def _unicode_encoding(head: bytes) -> str:
    """Return which of Unicode's encodings a file has. No bytes say which older one it may have."""
    import chardet  # Here, as only text needs it.

    detected = chardet.detect(
        head, max_bytes=_DETECTED_BYTES, include_encodings=_UNICODE, no_match_encoding="utf-8"
    )
    return detected["encoding"] or "utf-8"


def count_lines(block: str) -> int:
    """Return the number of line ends. In a long block, NumPy counts several times as fast."""
    if len(block) < HEAD_BYTES or not block.isascii():  # Other text is slow to encode.
        return block.count("\n")
    return int(np.count_nonzero(np.frombuffer(block.encode(), np.uint8) == ord("\n")))


def line_ends(data: bytes) -> Indices:
    """Return the position of each line's end."""
    return np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))


def lines_of(block: str) -> list[str]:
    """Return a block's lines with their ends. `str.splitlines` would also split at other marks."""
    return io.StringIO(block).readlines()


def first_lines(block: str, count: int) -> list[str]:
    """Return at most so many of a block's lines, with their ends."""
    return [line + "\n" for line in block.split("\n", count)[:-1]]


def is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//", "```"))
