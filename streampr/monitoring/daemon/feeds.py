"""Whole lines as they arrive from a pipe."""

import hashlib
import os
import select
import time
from typing import NamedTuple

from streampr.monitoring.events import ReadPosition
from streampr.sources.text.blocks import MAX_LINE

BLOCK = 1 << 21
LONGEST = 4 * MAX_LINE
"""An endless line is cut at this, and will then be a bad one."""
TAIL = 1024
WAIT = 0.1


class LineChunk(NamedTuple):
    """Whole lines."""

    data: bytes
    line: int
    """The number of the first."""
    name: str
    """What messages call their file."""
    start: ReadPosition | None = None
    before: bytes = b""
    """Where they start in a file, and the bytes before that."""

    @property
    def lines(self) -> int:
        """The last may lack its end, as the last of a file may."""
        return self.data.count(b"\n") + (not self.data.endswith(b"\n"))

    def place_after(self, lines: int) -> ReadPosition:
        assert self.start
        size = len(self.data)
        if lines < self.lines:
            size -= len(self.data.split(b"\n", lines)[-1])
        tail = digest(self.before + self.data[max(size - TAIL, 0) : size])
        offset = self.start["offset"] + size
        return self.start | {"offset": offset, "line": self.line + lines, "tail": tail}


def digest(before: bytes) -> str:
    return hashlib.sha256(before[-TAIL:]).hexdigest()


class Feed:
    """Lines from an open descriptor."""

    def __init__(self, descriptor: int, name: str) -> None:
        self.name = name
        self.ended = False
        self._descriptor = descriptor
        self._line, self._partial = 1, b""

    def read(self) -> LineChunk | None:
        """Gather for a whole `WAIT`, since a pipe holds too few lines to be worth a batch."""
        data, deadline = bytearray(), time.monotonic() + WAIT
        while len(data) < BLOCK and not self.ended and (left := deadline - time.monotonic()) > 0:
            if select.select([self._descriptor], [], [], left)[0]:
                data += (chunk := os.read(self._descriptor, BLOCK))
                self.ended = not chunk
        text = self._partial + data
        end = len(text) if self.ended else text.rfind(b"\n") + 1
        block, self._partial = LineChunk(text[:end], self._line, self.name), text[end:][:LONGEST]
        self._line += block.data.count(b"\n")
        return block if end else None

    def passed(self, block: LineChunk, lines: int) -> None:
        """Do nothing, as a pipe has no place to go back to."""

    def close(self) -> None:
        os.close(self._descriptor)
