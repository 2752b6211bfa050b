"""Whole lines as they arrive from a pipe."""

import os
import select
import time
from typing import Any

from streampr.sources.text.blocks import MAX_LINE

BLOCK = 1 << 21


class Feed:
    """Lines from an open descriptor. It never waits longer than it is told to."""

    def __init__(self, descriptor: int, name: str) -> None:
        self.name = name
        self.ended = False
        self.line = 1
        """The number of the next line."""
        self._descriptor = descriptor
        self._partial = b""

    def read(self, wait: float) -> tuple[int, bytes]:
        """Return the whole lines that are there, with the number of the first."""
        data = self._more(wait)
        if self.ended and not data and self._partial:
            data = b"\n"
        end = data.rfind(b"\n") + 1
        if not end:
            # An endless line is cut short, and will then be a bad one.
            self._partial = (self._partial + data)[: 4 * MAX_LINE]
            return self.line, b""
        line, block, self._partial = self.line, self._partial + data[:end], data[end:]
        self.line += block.count(b"\n")
        return line, block

    @property
    def done(self) -> bool:
        return self.ended and not self._partial

    def position(self) -> dict[str, Any]:
        """Return what it takes to go on after the lines returned so far; nothing, for a pipe."""
        return {}

    def close(self) -> None:
        os.close(self._descriptor)

    def _more(self, wait: float) -> bytes:
        """Gather for the whole wait, since a pipe holds too few lines to be worth a batch."""
        data, deadline = bytearray(), time.monotonic() + wait
        while len(data) < BLOCK and (left := deadline - time.monotonic()) > 0:
            if not select.select([self._descriptor], [], [], left)[0]:
                break
            chunk = os.read(self._descriptor, BLOCK)
            self.ended = not chunk
            if self.ended:
                break
            data += chunk
        return bytes(data)
