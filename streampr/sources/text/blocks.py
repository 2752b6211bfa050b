"""Decoding a text file into blocks of whole lines, which the CSV and JSON readers parse.

A block is the unit of parallel work. It knows the number of its first line, so that an error can
name the line of a bad value.
"""

import io
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, cast

import numpy as np

from streampr.inputs.arrays import Indices
from streampr.sources.raw_batches import ReadContext
from streampr.sources.streams import HEAD_BYTES, Stream
from streampr.sources.undecoded import MARK_UNDECODED, UNDECODED

BLOCK = 1 << 22
"""The usual size of a block, in characters.

Larger blocks mean fewer calls of Arrow, but more memory, as several are parsed at a time.
"""
MAX_LINE = 1 << 24
"""The limit on a line, in characters, so that a file without line ends cannot fill the memory.

It also bounds a row whose quoted values span lines, and a JSON document.
"""
_UNICODE_ENCODINGS = (
    "utf-8",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "utf-32-le",
    "utf-32-be",
)
_BYTES_TO_DETECT_ENCODING = 1024
"""Unicode's encodings differ from the first characters on, and a log may have many files."""
_BYTE_ORDER_MARK = "\ufeff"


class Block(NamedTuple):
    r"""Some consecutive lines of a file, each of which ends in "\n"."""

    line: int
    """The number of the first line, from 1."""
    text: str


def blocks(stream: Stream, context: ReadContext) -> Iterator[Block]:
    r"""Yield the text of a file in blocks, decoded and with every line end turned into "\n".

    Bytes that do not decode become the mark `UNDECODED`, and set `context.has_undecoded`.
    """
    encoding = context.log.format.encoding or _detect_unicode_encoding(stream.head)
    file = io.TextIOWrapper(cast(BinaryIO, stream), encoding, errors=MARK_UNDECODED)
    line = 1
    while text := file.read(context.block or BLOCK):
        rest_of_line = file.readline(MAX_LINE)
        if len(rest_of_line) == MAX_LINE:
            cause = f"the line is longer than the limit of {MAX_LINE:,} characters."
            remedy = "If it is a JSON document, save it as JSON Lines."
            raise context.fault(line + text.count("\n"), cause, remedy)
        # Files that were concatenated have a byte order mark each.
        text = (text + rest_of_line).replace(_BYTE_ORDER_MARK, "")
        if UNDECODED in text:
            context.has_undecoded = True
        yield Block(line, text if text.endswith("\n") else text + "\n")
        line += count_lines(text)


def _detect_unicode_encoding(head: bytes) -> str:
    """Return which of Unicode's encodings a file has, given its first bytes.

    Older encodings such as Latin-1 cannot be told apart reliably, so the user has to name them.
    """
    import chardet  # Imported here, as only text needs it.

    detected = chardet.detect(
        head,
        max_bytes=_BYTES_TO_DETECT_ENCODING,
        include_encodings=_UNICODE_ENCODINGS,
        no_match_encoding="utf-8",
    )
    return detected["encoding"] or "utf-8"


def count_lines(text: str) -> int:
    """Return the number of line ends. In long text, NumPy counts several times as fast."""
    if len(text) < HEAD_BYTES or not text.isascii():  # Text that is not ASCII is slow to encode.
        return text.count("\n")
    characters = np.frombuffer(text.encode(), np.uint8)
    return int(np.count_nonzero(characters == ord("\n")))


def line_ends(data: bytes) -> Indices:
    """Return the position of each newline in the bytes."""
    characters = np.frombuffer(data, np.uint8)
    return np.flatnonzero(characters == ord("\n"))


def lines_of(text: str) -> list[str]:
    """Return the lines with their ends. `str.splitlines` would also split at other characters."""
    return io.StringIO(text).readlines()


def first_lines(text: str, count: int) -> list[str]:
    """Return the first `count` lines with their ends, or all lines if there are fewer."""
    *lines, _unsplit_rest = text.split("\n", count)
    return [line + "\n" for line in lines]


def is_comment(line: str) -> bool:
    """Say whether a line is a comment, or the fence of a block of code pasted from Markdown."""
    return line.lstrip().startswith(("#", "//", "```"))
