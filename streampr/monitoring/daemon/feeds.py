"""Reading whole lines from a pipe, and the chunk of lines that every feed returns.

A *feed* gives `inputs.py` the lines of one input, a chunk at a time. `PipeFeed` is the feed of a
pipe, and `FileFeed` in `rotation.py` is the feed of a log in files. Lines are *passed on* when
their events are handed to the monitor, which may be some time after they were read.
"""

import hashlib
import os
import select
import time
from typing import NamedTuple

from streampr.monitoring.events import ReadPosition
from streampr.sources.text.blocks import MAX_LINE

CHUNK_BYTES = 1 << 21
"""How much to read at a time. More makes fewer batches, but each busy log holds a chunk."""
LONGEST_LINE_BYTES = 4 * MAX_LINE
"""An endless line is cut here, and is then a bad line. A character takes up to 4 bytes."""
DIGEST_BYTES = 1024
"""How many bytes a digest covers. Checkpoints hold such digests, so this cannot change."""
WAIT_SECONDS = 0.1
"""How long to wait for lines. `run_monitor` promises to call `until` ten times a second."""


class LineChunk(NamedTuple):
    """Some consecutive lines of one input. The last may lack its newline, as a file's last may."""

    data: bytes
    first_line: int
    """The number of the first line, counted from 1."""
    name: str
    """What messages call the file or the pipe."""
    start: ReadPosition | None = None
    """Where the lines start in their file. None for a pipe."""
    bytes_before: bytes = b""
    """Up to `DIGEST_BYTES` of the file that come just before the lines."""

    @property
    def line_count(self) -> int:
        newlines = self.data.count(b"\n")
        return newlines if self.data.endswith(b"\n") else newlines + 1

    def position_after(self, lines: int) -> ReadPosition:
        """Return the position in the file that follows the first `lines` lines of the chunk."""
        assert self.start
        size = len(self.data)
        if lines < self.line_count:
            later_lines = self.data.split(b"\n", lines)[-1]
            size -= len(later_lines)
        last_bytes = self.data[max(size - DIGEST_BYTES, 0) : size]
        return self.start | {
            "offset": self.start["offset"] + size,
            "line": self.first_line + lines,
            "tail": digest_of_end(self.bytes_before + last_bytes),
        }


def digest_of_end(data: bytes) -> str:
    """Return the SHA-256 digest of the last `DIGEST_BYTES` of some data."""
    return hashlib.sha256(data[-DIGEST_BYTES:]).hexdigest()


class PipeFeed:
    """The lines of standard input or of a named pipe. It takes over the open `descriptor`."""

    def __init__(self, descriptor: int, name: str) -> None:
        self.name = name
        self.has_ended = False
        self._descriptor = descriptor
        self._next_line = 1
        self._unfinished_line = b""

    def read(self) -> LineChunk | None:
        """Return the whole lines that arrive within `WAIT_SECONDS`, or None if there are none."""
        data = self._unfinished_line + self._gather()
        end = len(data) if self.has_ended else data.rfind(b"\n") + 1
        self._unfinished_line = data[end:][:LONGEST_LINE_BYTES]
        if not end:
            return None
        chunk = LineChunk(data=data[:end], first_line=self._next_line, name=self.name)
        self._next_line += chunk.data.count(b"\n")
        return chunk

    def note_passed_on(self, chunk: LineChunk, lines: int) -> None:
        """Do nothing, as a pipe has no position that a restart could go back to."""

    def close(self) -> None:
        os.close(self._descriptor)

    def _gather(self) -> bytearray:
        """Read until the wait is over, a chunk is full, or the writer closes the pipe.

        One read would not do, since a pipe holds too few lines to be worth a batch.
        """
        data = bytearray()
        deadline = time.monotonic() + WAIT_SECONDS
        while len(data) < CHUNK_BYTES and not self.has_ended:
            seconds_left = deadline - time.monotonic()
            if seconds_left <= 0:
                break
            readable, _, _ = select.select([self._descriptor], [], [], seconds_left)
            if readable:
                received = os.read(self._descriptor, CHUNK_BYTES)
                data += received
                self.has_ended = not received
        return data
