"""A file's bytes, uncompressed, with a look at their start before they are read."""

import io
import lzma
import re
from collections.abc import Callable
from typing import BinaryIO, Protocol, TypeAlias, cast

import pyarrow as pa

Seekable: TypeAlias = BinaryIO | pa.NativeFile
"""An open file that is no pipe."""
HEAD_BYTES = 1 << 16
_CODECS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "lz4": rb"\x04\x22\x4d\x18",
}


class Readable(Protocol):
    """A file, a pipe or a decompressor."""

    def read(self, size: int = -1, /) -> bytes:
        """Return `size` bytes, or fewer only at the end."""


class Stream(io.RawIOBase):
    """A forward-only reader that works the same on a file and on a pipe."""

    def __init__(self, source: Readable) -> None:
        self._source = source
        self.head: bytes = source.read(HEAD_BYTES)
        self._unread: bytes = self.head
        self._has_ended = len(self.head) < HEAD_BYTES
        self.position = 0
        self.tail = b""
        """The last 8 bytes read."""

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1, /) -> bytes:
        """Return `size` bytes, or fewer only at the end."""
        if size is None or size < 0:
            return self.readall()
        data: bytes = self._unread[:size]
        self._unread = self._unread[size:]
        if len(data) < size and not self._has_ended:
            data += self._source.read(size - len(data))
        self.position += len(data)
        self.tail = (self.tail + data[-8:])[-8:]
        return data

    def at_end(self) -> bool:
        self._unread = self._unread or self._source.read(1)
        return not self._unread


class Watched:
    """A reader that shows everything it reads to a function."""

    def __init__(self, source: Readable, watch: Callable[[bytes], object]) -> None:
        self._source = source
        self._watch = watch

    def read(self, size: int = -1, /) -> bytes:
        data = self._source.read(size)
        self._watch(data)
        return data


def uncompressed(stream: Stream) -> Stream:
    """Return what `stream` holds, going by its first bytes and not by the name of its file."""
    if stream.head.startswith(b"\xfd7zXZ\0"):
        return Stream(lzma.LZMAFile(cast(BinaryIO, stream)))
    for codec, magic in _CODECS.items():
        if re.match(magic, stream.head):
            return Stream(pa.CompressedInputStream(stream, codec))
    return stream
