"""A text file as blocks of whole lines."""

import codecs
import io
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple, cast

import numpy as np

from streampr.inputs.arrays import Indices
from streampr.sources.pieces import Cursor
from streampr.sources.streams import HEAD_BYTES, Stream

BLOCK = 1 << 22
MAX_LINE = 1 << 24
"""In characters. It also bounds a row whose quoted values span lines."""


class Block(NamedTuple):
    r"""Some whole lines, each of which ends in "\n"."""

    line: int
    """The number of the first line, from 1."""
    text: str


def blocks(stream: Stream, cursor: Cursor) -> Iterator[Block]:
    """Yield the text of a file, whatever its encoding and its line ends."""
    encoding = cursor.log.format.encoding or _encoding_of(stream.head, cursor)
    # A byte that does not decode does no harm in a column that is not used; in one that is, the
    # replacement character is refused.
    text = io.TextIOWrapper(cast(BinaryIO, stream), encoding, errors="replace")
    line = 1
    while block := text.read(cursor.block or BLOCK):
        rest = text.readline(MAX_LINE)
        if len(rest) == MAX_LINE:
            cause = f"the line is longer than the limit of {MAX_LINE:,} characters."
            remedy = "If it is a JSON document, save it as JSON Lines."
            raise cursor.fault(line + block.count("\n"), cause, remedy)
        block = (block + rest).replace("\ufeff", "")  # Joined files have a BOM each.
        yield Block(line, block if block.endswith("\n") else block + "\n")
        line += count_lines(block)


def _encoding_of(head: bytes, cursor: Cursor) -> str:
    """Return UTF-8 if a file starts as that, and otherwise a guess, which takes 50 ms."""
    if b"\0" not in head and b"\x1b" not in head:  # UTF-16 and ISO 2022 can be valid UTF-8.
        with suppress(UnicodeDecodeError):
            # A long file's head may end within a character.
            codecs.getincrementaldecoder("utf-8")().decode(head, final=len(head) < HEAD_BYTES)
            return "utf-8"
    import chardet

    encoding = chardet.detect(head)["encoding"] or "ascii"
    if not encoding.lower().startswith(("ascii", "utf")):
        advice = "If its text or its currency signs look wrong, name its encoding."
        cursor.notes["encoding"] = f"{cursor.source} is read as {encoding}, by a guess. {advice}"
    return "utf-8" if encoding == "ascii" else encoding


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
