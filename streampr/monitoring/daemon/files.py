"""Looking at what a file of events holds, whether it is plain or packed, and whatever its name.

A file is recognised by two digests. Its *head* is the digest of its first line. The *tail* at an
offset is the digest of the bytes just before that offset. A *packed* file is compressed, and its
offsets and digests are those of the unpacked bytes, so packing a file changes neither.

`listing.py` makes the `ListedFile` objects, and `holders.py` and `rotation.py` read them.
"""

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
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from streampr.monitoring.daemon.feeds import DIGEST_BYTES, digest_of_end

_Unpacker = Callable[[BinaryIO], BufferedIOBase]

_UNPACKERS: dict[bytes, _Unpacker] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": partial(pa.input_stream, compression="zstd"),
}
"""How to open a packed file, by the magic bytes that it begins with."""
PACKED_MAGIC = tuple(_UNPACKERS)
_LONGEST_MAGIC = max(map(len, PACKED_MAGIC))
_READ_BYTES = 1 << 16
"""How much to read or unpack at a time. It is small, since often only the first line is wanted."""
_logger = logging.getLogger("streampr")


class FilesChangedError(Exception):
    """The files are being rotated right now, and have to be listed again."""


class FileVersion(NamedTuple):
    """What stays the same for as long as nothing is written to a file, even if it is renamed."""

    device: int
    inode: int
    size: int
    modified_ns: int


class Tail(NamedTuple):
    """An offset in a file, and the digest of the bytes just before it."""

    offset: int
    digest: str


class BytesAround(NamedTuple):
    """The bytes on either side of an offset."""

    before: bytes
    """The bytes that the tail at the offset covers."""
    after: bytes


class ListedFile:
    """A file as it was listed. Reading raises `FilesChangedError` if its path leads elsewhere now.

    Two listings make different objects for one file, and those are not equal.
    """

    def __init__(self, path: Path, status: os.stat_result) -> None:
        self.path = path
        self.status = status
        self._head: str | None = None

    @property
    def identity(self) -> tuple[int, int]:
        """The device and the inode, which all hard links to the file share."""
        return self.status.st_dev, self.status.st_ino

    @property
    def version(self) -> FileVersion:
        return FileVersion(
            device=self.status.st_dev,
            inode=self.status.st_ino,
            size=self.status.st_size,
            modified_ns=self.status.st_mtime_ns,
        )

    @property
    def is_packed(self) -> bool:
        with self._open() as file:
            return _unpacker_for(file) is not None

    @property
    def head(self) -> str | None:
        """The digest of the first line, which is read only once. None while the file is empty."""
        if self._head is None:
            self._head = self._read_head()
        return self._head

    def read_tail(self, offset: int | None = None) -> Tail:
        """Return the tail at an offset or at the file's end, whichever comes first."""
        with self._open() as file:
            if _unpacker_for(file) is None:
                return _tail_of_plain(file.fileno(), offset)
            return _tail_of_packed(file, offset)

    def is_copy_of(self, original: "ListedFile") -> bool:
        """Say whether the original begins with this file, as it does while it is being copied.

        The two must have had the same head. The rest is judged by the tail at this file's end.
        """
        end = self.read_tail()
        is_copy = original.read_tail(end.offset) == end
        if original._read_head() != self.head:  # The original was truncated meanwhile.
            raise FilesChangedError
        return is_copy

    def open_descriptor(self) -> int:
        """Return a new descriptor of the file or, if it is packed, of an unpacked copy."""
        with self._open() as file:
            if _unpacker_for(file) is None:
                return os.dup(file.fileno())
            with tempfile.TemporaryFile() as copy:
                copy.writelines(_unpack(file, warn=True))
                copy.flush()
                # The reader takes the time of the last write from the descriptor.
                os.utime(copy.fileno(), ns=(self.status.st_atime_ns, self.status.st_mtime_ns))
                return os.dup(copy.fileno())

    def _read_head(self) -> str | None:
        """Return the head that the file has now. Zeros before the first line are passed over."""
        with self._open() as file:
            if _unpacker_for(file) is None:
                descriptor = file.fileno()
                return head_of(os.pread(descriptor, DIGEST_BYTES, start_of_data(descriptor)))
            first_bytes = b""
            for data in _unpack(file):
                first_bytes = (first_bytes + data).lstrip(b"\0")
                if len(first_bytes) >= DIGEST_BYTES:
                    break
        return head_of(first_bytes)

    def _open(self) -> BinaryIO:
        try:
            file = self.path.open("rb")
        except FileNotFoundError:
            raise FilesChangedError from None
        if not os.path.samestat(os.fstat(file.fileno()), self.status):
            file.close()
            raise FilesChangedError
        return file


def head_of(data: bytes) -> str | None:
    """Return the digest of the first line, cut at `DIGEST_BYTES`, or None if there are no bytes."""
    if not data:
        return None
    first_line, _, _ = data[:DIGEST_BYTES].partition(b"\n")
    return digest_of_end(first_line)


def read_around(descriptor: int, offset: int, size: int) -> BytesAround:
    """Return the bytes that the tail at an offset covers, and up to `size` bytes after them.

    They come from one read, so the file cannot have been replaced between the two.
    """
    size_before = min(offset, DIGEST_BYTES)
    data = os.pread(descriptor, size_before + size, offset - size_before)
    return BytesAround(before=data[:size_before], after=data[size_before:])


def start_of_data(descriptor: int) -> int:
    """Return the offset of the first byte that is not zero, or else that of the end.

    A writer that keeps its offset in a file that was truncated leaves zeros up to that offset.
    """
    offset = 0
    with suppress(OSError):  # The file is all zeros, or its file system does not know of holes.
        offset = os.lseek(descriptor, 0, os.SEEK_DATA)
    while data := os.pread(descriptor, _READ_BYTES, offset):
        zeros = len(data) - len(data.lstrip(b"\0"))
        offset += zeros
        if zeros < len(data):
            break
    return offset


def _tail_of_plain(descriptor: int, offset: int | None) -> Tail:
    size = os.fstat(descriptor).st_size
    end = size if offset is None else min(size, offset)
    return Tail(offset=end, digest=digest_of_end(read_around(descriptor, end, size=0).before))


def _tail_of_packed(file: BinaryIO, offset: int | None) -> Tail:
    """Return the tail at an offset or at the end, by unpacking all that comes before it."""
    end = 0
    last_bytes = b""
    for data in _unpack(file):
        wanted = data if offset is None else data[: offset - end]
        end += len(wanted)
        last_bytes = (last_bytes + wanted)[-DIGEST_BYTES:]
        if end == offset:
            break
    return Tail(offset=end, digest=digest_of_end(last_bytes))


def _unpacker_for(file: BinaryIO) -> _Unpacker | None:
    """Return the function that opens a packed file, or None if the file is plain."""
    first_bytes = os.pread(file.fileno(), _LONGEST_MAGIC, 0)
    for magic, unpacker in _UNPACKERS.items():
        if first_bytes.startswith(magic):
            return unpacker
    return None


def _unpack(file: BinaryIO, *, warn: bool = False) -> Iterator[bytes]:
    """Yield what a packed file holds, up to the read that meets any damage.

    With zstd, that read may lose up to `_READ_BYTES` before the damage. `warn` logs the damage.
    """
    unpacker = _unpacker_for(file)
    if unpacker is None:  # The caller saw it packed a moment ago.
        raise FilesChangedError
    try:
        with unpacker(file) as unpacked:
            while data := unpacked.read1(_READ_BYTES):
                yield data
    except (EOFError, OSError, zlib.error, lzma.LZMAError):
        if warn:
            message = "Warning: %s is cut short or damaged, and its last events are lost."
            _logger.warning(message, file.name)
