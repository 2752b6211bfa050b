"""Lines from a file that grows and is rotated, also while the monitor is not running."""

import gzip
import logging
import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from streampr.monitoring.daemon.feeds import BLOCK, LONGEST, TAIL, Block, Feed, digest
from streampr.monitoring.events import Place

_GRACE = 2.0
"""Seconds that a rotated file must be quiet, as some writers may still have it open."""
_notes = logging.getLogger("streampr")
_Listing = dict[Path, os.stat_result]


class FileFeed(Feed):
    """A place in a file is known by its offset and the bytes before it, not by the file's name.

    So it is found again in a file that was renamed, copied or gzipped, and is not mistaken for the
    same offset in a new one.
    """

    def __init__(self, path: Path, follow: bool, resumable: bool, place: Place | None) -> None:
        super().__init__(os.open(path, os.O_RDONLY), str(path))
        self._path, self._follow, self._resumable = path, follow, resumable
        self._status = os.fstat(self._descriptor)
        """That of the file that is being read, which may have been unpacked from another."""
        self.place: Place = {"written": time.time()} | place if place else self._start
        """Where the lines returned so far end."""
        self._is_lost = bool(place) and not self.place["offset"]
        """No bytes tell a file from its successor at the offset 0."""

    def read(self) -> Block | None:
        """Return the whole lines that are there, without waiting."""
        while True:
            offset, size = self.place["offset"], min(self.place["offset"], TAIL)
            # In one read, so that the file cannot be replaced between the check and the lines.
            chunk = os.pread(self._descriptor, size + BLOCK, offset - size)
            if len(chunk) == size + BLOCK and chunk.find(b"\n", size) < 0:
                chunk = os.pread(self._descriptor, size + BLOCK + LONGEST, offset - size)
            before, data = chunk[:size], chunk[size:]
            with suppress(FileNotFoundError):  # The files are being rotated right now.
                if self._is_lost or digest(before) != self.place["tail"]:
                    self._find_again()
                    continue
                if end := data.rfind(b"\n") + 1:
                    return self._passed(before, data[:end])
                following = self._successor()
                self.ended = not (following or self._follow)
                is_whole = not self._resumable or data.rstrip().endswith(b"}")
                if data and (following or (self.ended and is_whole) or len(data) > LONGEST):
                    return self._passed(before, data)
                if following:
                    self._switch_to(*following)
                    self.place = self._start
                    continue
                if data and self.ended:
                    _notes.info("The last line of %s is unfinished, and left for later.", self.name)
                self.ended |= not (os.fstat(self._descriptor).st_nlink or self._beside())
            return None

    @property
    def _start(self) -> Place:
        status = self._status
        return Place(
            offset=0, tail=digest(b""), line=1, inode=status.st_ino, written=status.st_mtime
        )

    def _passed(self, before: bytes, data: bytes) -> Block:
        start = self.place | {"written": os.fstat(self._descriptor).st_mtime}
        block = Block(data, start["line"], start, before)
        self.place = block.place_after(block.lines) or start
        return block

    def _successor(self) -> tuple[Path, os.stat_result] | None:
        """Return the file that the writer went on to: one rotated later, or the one by the name."""
        with suppress(FileNotFoundError):
            if os.path.samestat(self._path.stat(), self._status):
                return None
        if self._follow and abs(time.time() - os.fstat(self._descriptor).st_mtime) < _GRACE:
            return None
        beside = self._beside()
        later = self._rotated_after(None, beside)
        live = [self._path] if self._path in beside and beside[self._path].st_size else []
        if not later and not live:  # Which spares unpacking files while the writer is idle.
            return None
        own = next((p for p, s in beside.items() if os.path.samestat(s, self._status)), None)
        later = self._rotated_after(own or self._holder_among(beside), beside)
        return next(((path, beside[path]) for path in later + live), None)

    def _rotated_after(self, own: Path | None, beside: _Listing) -> list[Path]:
        """Return the files that were rotated after `own`, or after one that is gone, in order."""
        places = {p: _order(self._ending(p), s) for p, s in beside.items() if p != self._path}
        if own in places:
            shapes = {path: re.sub(r"\d+", "#", self._ending(path)) for path in places}
            later = [p for p in places if shapes[p] == shapes[own] and places[p] > places[own]]
        else:
            newer = (path for path in places if beside[path].st_mtime > self.place["written"])
            later = [path for path in newer if is_rotated(path, self._path)]
        return sorted((path for path in later if beside[path].st_size), key=places.__getitem__)

    def _ending(self, path: Path) -> str:
        return path.name.removeprefix(self._path.stem).removesuffix(".gz")

    def _beside(self) -> _Listing:
        """Return the file, and those that may be its copies, as they were at one moment."""
        own, found = re.compile(rf"{re.escape(self._path.stem)}($|[\W_])"), None
        while True:
            paths = [path for path in sorted(self._path.parent.glob("*")) if own.match(path.name)]
            listing = {p: p.stat() for p in paths if p.is_file() and os.access(p, os.R_OK)}
            if found == (found := {path: status.st_ino for path, status in listing.items()}):
                break
        # A packed file is not whole until its source has been deleted.
        return {
            p: s for p, s in listing.items() if p.suffix != ".gz" or p.with_suffix("") not in paths
        }

    def _holder_among(self, beside: _Listing) -> Path | None:
        """Return the file that holds what has been read. The newest are tried first."""
        for path in sorted(beside, key=lambda path: -beside[path].st_mtime):
            if not self.place["offset"]:
                if beside[path].st_ino == self.place["inode"] and path != self._path:
                    return path
                continue
            with suppress(gzip.BadGzipFile):
                descriptor = _opened(path, beside[path])
                found = holds(descriptor, self.place)
                os.close(descriptor)
                if found:
                    return path
        return None

    def _find_again(self) -> None:
        """Go on in the rotated copy of the file, or failing that from the start of the next."""
        beside = self._beside()
        if path := self._holder_among(beside):
            _notes.info("%s was rotated. Reading the rest of %s first.", self.name, path)
            self._switch_to(path, beside[path])
            return
        missed = self._rotated_after(None, beside) if self.place["written"] else []
        path, lost = [*missed, self._path][0], self.place["line"] - 1
        self._switch_to(path, beside.get(path) or path.stat())
        self.place = self._start
        if lost:
            _notes.warning(
                "Warning: %s was truncated or replaced, and the old one is not beside it. "
                "Any events in that after line %s are lost.",
                *(self.name, f"{lost:,}"),
            )

    def _switch_to(self, path: Path, status: os.stat_result) -> None:
        descriptor = _opened(path, status)
        self.close()
        self._descriptor, self._status, self._is_lost = descriptor, status, False


def holds(descriptor: int, place: Place) -> bool:
    """Say whether a file has the bytes that were read before a place."""
    size = min(place["offset"], TAIL)
    return bool(digest(os.pread(descriptor, size, place["offset"] - size)) == place["tail"])


def is_rotated(path: Path, live: Path) -> bool:
    """Say whether a file is named as a rotated copy of another usually is."""
    name, stem, suffix = map(re.escape, (live.name, live.stem, live.suffix))
    usual = rf"({name}[-._]\d[-\d_T]*|{stem}[-._]\d{{4}}[-\d_T]{{2,}}{suffix})(\.gz)?"
    return path.parent == live.parent and bool(re.fullmatch(usual, path.name))


def _opened(path: Path, listed: os.stat_result) -> int:
    """Return a descriptor of the file that was listed, or of an unpacked copy of it."""
    with path.open("rb") as file:
        if not os.path.samestat(os.fstat(file.fileno()), listed):
            raise FileNotFoundError(path)
        if path.suffix != ".gz":
            return os.dup(file.fileno())
        with gzip.open(file) as packed, tempfile.TemporaryFile() as copy:
            try:
                while data := packed.read1():
                    copy.write(data)
            except EOFError:
                _notes.warning("Warning: %s is cut short, and its last events are lost.", path)
            copy.flush()
            os.utime(copy.fileno(), ns=(listed.st_atime_ns, listed.st_mtime_ns))
            return os.dup(copy.fileno())


def _order(ending: str, status: os.stat_result) -> tuple[list[int], float, list[int]]:
    """Return what sorts rotated files: a date in the name, or else the time, or else a number."""
    numbers = [int(digits) for digits in re.findall(r"\d+", ending)]
    if re.search(r"\d{4}-?\d\d-?\d\d", ending):
        return numbers, 0, []
    return [], status.st_mtime, [-number for number in numbers]
