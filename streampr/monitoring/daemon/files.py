"""What a file of events holds, whether it is plain or packed, and whatever it is called."""

import bz2
import gzip
import logging
import lzma
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from streampr.monitoring.daemon.feeds import TAIL, digest

Version = tuple[int, ...]

_UNPACKERS: dict[bytes, Callable[[BinaryIO], BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": partial(pa.input_stream, compression="zstd"),
}
"""By the bytes with which a packed file begins."""
_CHUNK = 1 << 16  # Small, since often only the first line is wanted.
_notes = logging.getLogger("streampr")


class ChangedError(Exception):
    """The files are being rotated right now, and have to be listed again."""


class ListedFile:
    """A file as it was listed. Reading it raises `ChangedError` if its path leads elsewhere now."""

    def __init__(self, path: Path, status: os.stat_result) -> None:
        self.path = path
        self.status = status
        self._head: str | None = None

    @property
    def identity(self) -> tuple[int, int]:
        return self.status.st_dev, self.status.st_ino

    @property
    def version(self) -> Version:
        """What stays the same for as long as nothing is written to the file."""
        return *self.identity, self.status.st_size, self.status.st_mtime_ns

    @property
    def is_packed(self) -> bool:
        with self._open() as file:
            return _unpacker(file) is not None

    @property
    def head(self) -> str | None:
        """A digest of the first line, or None if the file is empty."""
        self._head = self._head or self.read_head()
        return self._head

    def read_head(self) -> str | None:
        """Return the head that the file has now."""
        start = b""
        with self._open() as file:
            if _unpacker(file) is None:
                return head_of(os.pread(file.fileno(), TAIL, start_of_data(file.fileno())))
            for chunk in _unpacked(file):
                start = (start + chunk).lstrip(b"\0")
                if len(start) >= TAIL:
                    break
        return head_of(start)

    def tail(self, offset: int | None = None) -> tuple[int, str]:
        """Return an offset, or the file's end if that comes first, and the digest before it."""
        with self._open() as file:
            if _unpacker(file) is None:
                size = os.fstat(file.fileno()).st_size
                end = size if offset is None else min(size, offset)
                return end, digest(bytes_around(file.fileno(), end, 0)[0])
            end, before = 0, b""
            for chunk in _unpacked(file):
                wanted = chunk if offset is None else chunk[: offset - end]
                end += len(wanted)
                before = (before + wanted)[-TAIL:]
                if end == offset:
                    break
        return end, digest(before)

    def is_copy_of(self, original: "ListedFile") -> bool:
        """Say whether the original begins with all of this file, as it does while it is copied."""
        end, tail = self.tail()
        is_copy = original.tail(end) == (end, tail)
        if original.read_head() != self.head:  # It was truncated meanwhile.
            raise ChangedError
        return is_copy

    def descriptor(self) -> int:
        """Return a new descriptor of the file, or of an unpacked copy of it."""
        with self._open() as file:
            if _unpacker(file) is None:
                return os.dup(file.fileno())
            with tempfile.TemporaryFile() as copy:
                copy.writelines(_unpacked(file, warn=True))
                copy.flush()
                os.utime(copy.fileno(), ns=(self.status.st_atime_ns, self.status.st_mtime_ns))
                return os.dup(copy.fileno())

    def _open(self) -> BinaryIO:
        try:
            file = self.path.open("rb")
        except FileNotFoundError:
            raise ChangedError from None
        if not os.path.samestat(os.fstat(file.fileno()), self.status):
            file.close()
            raise ChangedError
        return file


def head_of(data: bytes) -> str | None:
    """Return a digest of the first line of some bytes, or None if there are none."""
    return digest(data[:TAIL].partition(b"\n")[0]) if data else None


def bytes_around(descriptor: int, offset: int, size: int) -> tuple[bytes, bytes]:
    """Return the bytes that a place's tail covers, and up to `size` bytes after them.

    They come from one read, so the file cannot have been replaced between the two.
    """
    before = min(offset, TAIL)
    chunk = os.pread(descriptor, before + size, offset - before)
    return chunk[:before], chunk[before:]


def start_of_data(descriptor: int) -> int:
    """Return the offset of the first byte that is not zero, or else that of the end.

    A writer that keeps its place in a file that was truncated leaves zeros up to that place.
    """
    offset = 0
    with suppress(OSError):  # The file is all zeros, or its file system does not know of holes.
        offset = os.lseek(descriptor, 0, os.SEEK_DATA)
    while chunk := os.pread(descriptor, _CHUNK, offset):
        data = chunk.lstrip(b"\0")
        offset += len(chunk) - len(data)
        if data:
            break
    return offset


def _unpacker(file: BinaryIO) -> Callable[[BinaryIO], BufferedIOBase] | None:
    start = os.pread(file.fileno(), max(map(len, _UNPACKERS)), 0)
    return next((unpack for magic, unpack in _UNPACKERS.items() if start.startswith(magic)), None)


def _unpacked(file: BinaryIO, warn: bool = False) -> Iterator[bytes]:
    """Yield what a packed file holds, as far as it can be unpacked."""
    unpack = _unpacker(file)
    if unpack is None:
        raise ChangedError
    try:
        with unpack(file) as packed:
            while chunk := packed.read1(_CHUNK):
                yield chunk
    except (EOFError, OSError, zlib.error, lzma.LZMAError):
        if warn:
            message = "Warning: %s is cut short or damaged, and its last events are lost."
            _notes.warning(message, file.name)
