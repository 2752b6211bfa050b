"""Whole lines as they arrive, from a pipe or from a file that grows and is rotated."""

import hashlib
import logging
import os
import re
import select
import time
from pathlib import Path
from typing import Any

from streampr.sources.text.blocks import MAX_LINE

_BLOCK = 1 << 21
_TAIL = 1024
_GRACE = 2.0
"""Seconds that a rotated file must be quiet, as some writers may still have it open."""
_notes = logging.getLogger("streampr")


class Source:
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
        while len(data) < _BLOCK and (left := deadline - time.monotonic()) > 0:
            if not select.select([self._descriptor], [], [], left)[0]:
                break
            chunk = os.read(self._descriptor, _BLOCK)
            self.ended = not chunk
            if self.ended:
                break
            data += chunk
        return bytes(data)


class FileSource(Source):
    """A place in a file is known by its offset and the bytes before it, not by the file's name.

    So it is found again in a file that was renamed or copied, and is not mistaken for the same
    offset in a new one.
    """

    def __init__(
        self, path: Path, follow: bool, resumable: bool, position: dict[str, Any] | None
    ) -> None:
        super().__init__(os.open(path, os.O_RDONLY), str(path))
        self._path = path
        self._follow = follow
        self._resumable = resumable
        self._inode = position["inode"] if position else os.fstat(self._descriptor).st_ino
        self._offset = position["offset"] if position else 0
        """Of the end of what has been read, a partial line included."""
        self._digest = position["tail"] if position else self._digest_at(self._descriptor, 0)
        self._returned = self._offset, self._digest
        self._quiet_since: float | None = None
        self.line = position["line"] if position else 1

    def read(self, wait: float) -> tuple[int, bytes]:
        line, block = super().read(wait)
        if block:
            offset = self._offset - len(self._partial)
            self._returned = offset, self._digest_at(self._descriptor, offset)
        return line, block

    def position(self) -> dict[str, Any]:
        offset, tail = self._returned
        return {"offset": offset, "tail": tail, "line": self.line, "inode": self._inode}

    def _more(self, wait: float) -> bytes:
        data = os.pread(self._descriptor, _BLOCK, self._offset)
        # Checked after the read, so that the file cannot have been replaced in between.
        if not self._goes_on_in(self._descriptor):
            self._find_again()
            return b""
        if data:
            self._offset += len(data)
            self._digest, self._quiet_since = self._digest_at(self._descriptor, self._offset), None
        elif self._has_successor():
            self._quiet_since = self._quiet_since or time.monotonic()
            if self._follow and time.monotonic() - self._quiet_since < _GRACE:
                time.sleep(wait)
            elif self._partial:
                return b"\n"
            else:
                self._begin()
        elif self._follow:
            time.sleep(wait)
        else:
            self.ended = True
            if self._resumable and self._partial and not self._partial.rstrip().endswith(b"}"):
                _notes.info("The last line of %s is unfinished, and left for next time.", self.name)
                self._partial = b""
        return data

    def _goes_on_in(self, descriptor: int) -> bool:
        if not self._offset:  # No bytes tell a file then.
            return bool(os.fstat(descriptor).st_ino == self._inode)
        return bool(self._digest_at(descriptor, self._offset) == self._digest)

    def _has_successor(self) -> bool:
        """Say whether the writer has moved on to a new file under the name."""
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return False
        return status.st_size > 0 and not os.path.samestat(status, os.fstat(self._descriptor))

    def _find_again(self) -> None:
        """Go on in the rotated copy of the file, or failing that from the start of the new one."""
        beside = [
            p for p in sorted(self._path.parent.iterdir()) if p.name.startswith(self._path.stem)
        ]
        for path in (p for p in beside if p.is_file() and os.access(p, os.R_OK)):
            descriptor = os.open(path, os.O_RDONLY)
            if self._goes_on_in(descriptor):
                _notes.info("%s was rotated. Reading the rest of %s first.", self.name, path)
                self.close()
                self._descriptor, self._inode = descriptor, os.fstat(descriptor).st_ino
                for other in beside:
                    rotated = re.fullmatch(rf"{re.escape(self._path.name)}[.-]\d.*", other.name)
                    if rotated and other.stat().st_mtime > path.stat().st_mtime:
                        _notes.warning("Warning: %s was rotated after it, and is not read.", other)
                return
            os.close(descriptor)
        _notes.warning(
            "Warning: %s was truncated or replaced, and the old one is not beside it. "
            "Any events in that after line %s are lost.",
            *(self.name, f"{self.line - 1:,}"),
        )
        self._begin()

    def _begin(self) -> None:
        descriptor = os.open(self._path, os.O_RDONLY)
        self.close()
        self._descriptor, self._offset, self._partial, self.line = descriptor, 0, b"", 1
        self._inode, self._quiet_since = os.fstat(descriptor).st_ino, None
        self._digest = self._digest_at(descriptor, 0)
        self._returned = 0, self._digest

    @staticmethod
    def _digest_at(descriptor: int, offset: int) -> str:
        size = min(offset, _TAIL)
        return hashlib.sha256(os.pread(descriptor, size, offset - size)).hexdigest()
