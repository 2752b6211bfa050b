"""Lines from a file that grows and is rotated, also while the monitor is not running."""

import gzip
import hashlib
import logging
import os
import re
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from streampr.monitoring.daemon.feeds import BLOCK, Feed

_TAIL = 1024
_GRACE = 2.0
"""Seconds that a rotated file must be quiet, as some writers may still have it open."""
_notes = logging.getLogger("streampr")


class FileFeed(Feed):
    """A place in a file is known by its offset and the bytes before it, not by the file's name.

    So it is found again in a file that was renamed, copied or gzipped, and is not mistaken for the
    same offset in a new one.
    """

    def __init__(
        self, path: Path, follow: bool, resumable: bool, position: dict[str, Any] | None
    ) -> None:
        super().__init__(os.open(path, os.O_RDONLY), str(path))
        self._path = path
        self._follow = follow
        self._resumable = resumable
        self._status = os.fstat(self._descriptor)
        """That of the file that is being read, which may have been unpacked from another."""
        self._inode = position["inode"] if position else self._status.st_ino
        self._offset = position["offset"] if position else 0
        """Of the end of what has been read, a partial line included."""
        self._digest = position["tail"] if position else _digest_at(self._descriptor, 0)
        self._written = position.get("written", time.time()) if position else 0.0
        """When the file had last been written to, as of the last read."""
        self._returned = self._offset, self._digest
        self._quiet_since: float | None = None
        self.line = position["line"] if position else 1

    def read(self, wait: float) -> tuple[int, bytes]:
        line, block = super().read(wait)
        if block:
            offset = self._offset - len(self._partial)
            self._returned = offset, _digest_at(self._descriptor, offset)
        return line, block

    def position(self) -> dict[str, Any]:
        (offset, tail), file = self._returned, {"inode": self._inode, "written": self._written}
        return {"offset": offset, "tail": tail, "line": self.line, **file}

    def _more(self, wait: float) -> bytes:
        data = os.pread(self._descriptor, BLOCK, self._offset)
        # Checked after the read, so that the file cannot have been replaced in between.
        if not self._goes_on_in(self._descriptor, self._status):
            self._find_again()
            return b""
        if data:
            self._offset += len(data)
            self._digest, self._quiet_since = _digest_at(self._descriptor, self._offset), None
            self._written = os.fstat(self._descriptor).st_mtime
        elif following := self._successor():
            self._quiet_since = self._quiet_since or time.monotonic()
            if self._follow and time.monotonic() - self._quiet_since < _GRACE:
                time.sleep(wait)
            elif self._partial:
                return b"\n"
            else:
                self._begin(following)
        elif self._follow:
            time.sleep(wait)
        else:
            self.ended = True
            if self._resumable and self._partial and not self._partial.rstrip().endswith(b"}"):
                _notes.info("The last line of %s is unfinished, and left for next time.", self.name)
                self._partial = b""
        return data

    def _goes_on_in(self, descriptor: int, status: os.stat_result) -> bool:
        if not self._offset:  # No bytes tell a file then.
            return bool(status.st_ino == self._inode)
        return bool(_digest_at(descriptor, self._offset) == self._digest)

    def _successor(self) -> Path | None:
        """Return the file that the writer went on to: one rotated later, or the one by the name."""
        live = _status_of(self._path)
        if live and os.path.samestat(live, self._status):
            return None
        beside = self._beside()
        own = next(
            (p for p, status in beside.items() if os.path.samestat(status, self._status)), None
        )
        own = own or self._holder_among(beside)
        later = self._rotated_after(own, beside)
        return later[0] if later else self._path if live and live.st_size else None

    def _rotated_after(self, own: Path | None, beside: dict[Path, os.stat_result]) -> list[Path]:
        """Return the files that were rotated after `own`, or after one that is gone, in order."""
        rotated = {path: status for path, status in beside.items() if path != self._path}
        if own is None:
            name, stem, suffix = map(
                re.escape, (self._path.name, self._path.stem, self._path.suffix)
            )
            usual = re.compile(
                rf"({name}[-._]\d[-\d_T]*|{stem}[-._]\d{{4}}[-\d_T]{{2,}}{suffix})(\.gz)?"
            )
            found = [
                p
                for p, s in rotated.items()
                if usual.fullmatch(p.name) and s.st_mtime > self._written
            ]
            return sorted(found, key=lambda path: _place(path, rotated[path]))
        alike = [path for path in rotated if _shape(path) == _shape(own) and rotated[path].st_size]
        places = {path: _place(path, beside[path]) for path in [own, *alike]}
        return sorted(
            (path for path in alike if places[path] > places[own]), key=places.__getitem__
        )

    def _beside(self) -> dict[Path, os.stat_result]:
        paths = (
            p for p in sorted(self._path.parent.iterdir()) if p.name.startswith(self._path.stem)
        )
        found = {
            path: _status_of(path) for path in paths if path.is_file() and os.access(path, os.R_OK)
        }
        return {path: status for path, status in found.items() if status}

    def _holder_among(self, beside: dict[Path, os.stat_result]) -> Path | None:
        """Return the file that holds what has been read. The newest are tried first."""
        for path in sorted(beside, key=lambda path: -beside[path].st_mtime):
            try:
                descriptor = _opened(path)
            except (OSError, EOFError):  # It has gone, or is still being compressed.
                continue
            found = self._goes_on_in(descriptor, beside[path])
            os.close(descriptor)
            if found:
                return path
        return None

    def _find_again(self) -> None:
        """Go on in the rotated copy of the file, or failing that from the start of the next."""
        beside = self._beside()
        if path := self._holder_among(beside):
            _notes.info("%s was rotated. Reading the rest of %s first.", self.name, path)
            self._switch_to(path)
            return
        _notes.warning(
            "Warning: %s was truncated or replaced, and the old one is not beside it. "
            "Any events in that after line %s are lost.",
            *(self.name, f"{self.line - 1:,}"),
        )
        self._begin([*self._rotated_after(None, beside), self._path][0])

    def _begin(self, path: Path) -> None:
        self._switch_to(path)
        self._offset, self._partial, self.line, self._quiet_since = 0, b"", 1, None
        self._digest, self._written = _digest_at(self._descriptor, 0), self._status.st_mtime
        self._returned = 0, self._digest

    def _switch_to(self, path: Path) -> None:
        descriptor = _opened(path)
        self.close()
        self._descriptor = descriptor
        self._status = path.stat() if path.suffix == ".gz" else os.fstat(descriptor)
        self._inode = self._status.st_ino


def _opened(path: Path) -> int:
    """Return a descriptor of a file, or of an unpacked copy of it."""
    if path.suffix != ".gz":
        return os.open(path, os.O_RDONLY)
    with gzip.open(path) as packed, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(packed, copy)
        copy.flush()
        status = path.stat()
        os.utime(copy.fileno(), (status.st_atime, status.st_mtime))
        return os.dup(copy.fileno())


def _status_of(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _shape(path: Path) -> str:
    return re.sub(r"\d+", "#", path.name.removesuffix(".gz"))


def _place(path: Path, status: os.stat_result) -> tuple[list[int], float, list[int]]:
    """Return what sorts rotated files: a date in the name, or else the time, or else a number."""
    numbers = [int(digits) for digits in re.findall(r"\d+", path.name)]
    if re.search(r"\d{4}-?\d\d-?\d\d", path.name):
        return numbers, 0, []
    return [], status.st_mtime, [-number for number in numbers]


def _digest_at(descriptor: int, offset: int) -> str:
    size = min(offset, _TAIL)
    return hashlib.sha256(os.pread(descriptor, size, offset - size)).hexdigest()
