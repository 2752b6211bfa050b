"""Lines from a log that grows and is rotated. It is read as a row of parts, the oldest first.

A *part* is what was written to a log between two rotations. It is known by its first line and by
the bytes before the place that has been reached, and not by a name. So it stays the same part when
its file is renamed, copied or packed. `tracking.py` says which file holds each part.
"""

import logging
import os
import time
from pathlib import Path

from streampr.monitoring.daemon.feeds import BLOCK, LONGEST, TAIL, LineChunk, digest
from streampr.monitoring.daemon.files import (
    ChangedError,
    ListedFile,
    bytes_around,
    head_of,
    start_of_data,
)
from streampr.monitoring.events import ReadPosition

_GRACE = 2.0
"""Seconds for which a rotated file must be quiet to be closed, as a writer may have it open."""
_notes = logging.getLogger("streampr")


def start_of(file: ListedFile) -> ReadPosition:
    """Return the place at which a file begins."""
    status = file.status
    return ReadPosition(
        offset=0, tail=digest(b""), line=1, inode=status.st_ino, written=status.st_mtime
    )


class Part:
    """One part of a log, and the place up to which its events have been passed on."""

    def __init__(self, path: Path, place: ReadPosition) -> None:
        self.path = path
        """Where the part was last seen."""
        self.name = str(path)
        """What messages call its file."""
        self.place = place
        self.file: ListedFile | None = None
        """The file that holds it, if the latest listing had one."""
        self.is_live = False
        """Whether that file is the one to which the log is written."""
        self.has_block_out = False
        """Whether lines have been read beyond the place, and have yet to be passed on."""
        self._descriptor: int | None = None
        self._is_unpacked = False

    @property
    def log(self) -> str:
        return self.place["log"]

    @property
    def is_open(self) -> bool:
        return self._descriptor is not None

    @property
    def is_finished(self) -> bool:
        """Whether nothing is left to read, unless the part's file grows again."""
        return "size" in self.place

    @property
    def is_skipped(self) -> bool:
        return self.place.get("skipped", False)

    def is_in(self, file: ListedFile) -> bool:
        """Say whether a file has the bytes that were read before the place."""
        if self._is_unchanged(file):
            return True
        head = file.head  # Taken first, so that it is the head of the bytes that are compared.
        offset = self.place["offset"]
        if offset:
            return file.tail(offset) == (offset, self.place["tail"])
        return head is not None and head == self.place.get("head")

    def move_to(self, file: ListedFile, *, is_shortened: bool = False) -> None:
        """Go on in a file that holds the part. A shortened file ends before the place."""
        was_never_read = self.is_skipped or (self.is_finished and not self.place["offset"])
        has_changed = not self._is_unchanged(file)
        if has_changed:
            self.place.pop("size", None)
            self.place["head"] = file.head or ""
        if not self._is_intact() or (has_changed and self._is_unpacked):
            self.close()
        self.path, self.file = file.path, file
        self.place["inode"] = file.status.st_ino
        if was_never_read or (is_shortened and not self.is_open):
            self.finish()

    def lose_file(self) -> None:
        """Note that no listed file holds the part. An open one may still, in another folder."""
        has_begun = self.place["offset"] or self.has_block_out
        # A packed log that had only half a line when it was unpacked has become a new part since.
        is_outgrown = self.is_live and self._is_unpacked and not has_begun
        self.file, self.is_live = None, False
        if is_outgrown or not self._is_intact():
            self.close()

    def finish(self) -> None:
        """Close the part, and note how its file stands, so that a change can be told."""
        self.close()
        self.place["size"] = self.file.status.st_size if self.file else 0
        if self.file:
            self.place["written"] = self.file.status.st_mtime

    def read(self, follow: bool, resumable: bool) -> LineChunk | None:
        """Return the whole lines that are there. Raise `ChangedError` if the file was replaced."""
        if self._descriptor is None:
            if self.is_finished or self.file is None:
                return None
            self._descriptor = self.file.descriptor()
            self._is_unpacked = not os.path.samestat(os.fstat(self._descriptor), self.file.status)
            if self.place["offset"] and not self.is_live:
                _notes.info("Reading the rest of %s, which was rotated.", self.name)
        status = os.fstat(self._descriptor)  # Taken first, or a line that comes now is missed.
        offset, before, data = self._next_bytes(self._descriptor)
        is_live = self.is_live and not self._is_unpacked
        is_quiet = abs(time.time() - status.st_mtime) >= _GRACE
        is_over = not follow or (is_quiet and not is_live)
        can_grow = self.is_live and (follow or resumable)  # Even a packed log may still arrive.
        may_go_on = can_grow and not data.rstrip().endswith(b"}")
        end = data.rfind(b"\n") + 1
        if not end and (len(data) > LONGEST or (is_over and not may_go_on)):
            end = len(data)
        if end:
            self.place["written"] = status.st_mtime
            self.has_block_out = True
            start = self.place | {"offset": offset}
            return LineChunk(data[:end], self.place["line"], self.name, start, before)
        if data and not follow:
            _notes.info("The last line of %s is unfinished, and left for later.", self.name)
        elif is_over and not (data or is_live) and (self.file or not status.st_nlink):
            self.finish()
        return None

    def advance(self, place: ReadPosition) -> None:
        """Note that the events before a place have been passed on."""
        self.place["offset"] = place["offset"]
        self.place["tail"] = place["tail"]
        self.place["line"] = place["line"]

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None

    def _next_bytes(self, descriptor: int) -> tuple[int, bytes, bytes]:
        """Return the offset at which to go on, and the bytes before it and after it."""
        offset = self.place["offset"] or start_of_data(descriptor)
        before, data = bytes_around(descriptor, offset, BLOCK)
        if len(data) == BLOCK and b"\n" not in data:
            before, data = bytes_around(descriptor, offset, BLOCK + LONGEST)
        if not self._is_at_place(before, data):
            self.close()
            self.lose_file()
            raise ChangedError
        return offset, before, data

    def _is_at_place(self, before: bytes, after: bytes) -> bool:
        if self.place["offset"]:
            return digest(before) == self.place["tail"]
        return head_of(after) == self.place["head"]

    def _is_intact(self) -> bool:
        """Say whether the part is open, in a file that has not been truncated."""
        if self._descriptor is None:
            return False
        offset = self.place["offset"] or start_of_data(self._descriptor)
        return self._is_at_place(*bytes_around(self._descriptor, offset, TAIL))

    def _is_unchanged(self, file: ListedFile) -> bool:
        if self.file is not None:
            return self.file.version == file.version
        status = file.status
        finished_as = self.place["inode"], self.place.get("size"), self.place["written"]
        return finished_as == (status.st_ino, status.st_size, status.st_mtime)


class FileFeed:
    """The lines of one log's parts."""

    def __init__(self, name: str, follow: bool, resumable: bool) -> None:
        self.name = name
        self.ended = False
        self.parts: list[Part] = []
        """The oldest first."""
        self._follow, self._resumable = follow, resumable
        self._latest: Part | None = None

    def read(self) -> LineChunk | None:
        """Return the next whole lines, without waiting. The last block must have been passed on."""
        for part in self.parts:
            if block := part.read(self._follow, self._resumable):
                self._latest = part
                return block
        self.ended |= not self._follow
        return None

    def passed(self, block: LineChunk, lines: int) -> None:
        """Note that so many lines of the latest block have been passed on."""
        assert self._latest
        self._latest.advance(block.place_after(lines))
        self._latest.has_block_out = lines < block.lines

    def close(self) -> None:
        for part in self.parts:
            part.close()
