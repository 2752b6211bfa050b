"""Reads the bytes of a file or a pipe forwards, decompressing them if need be.

A file's format and compression are told from its first bytes, and a pipe cannot be rewound after a
look at them. A `Stream` therefore keeps its first bytes as `head`, and still returns them from
`read`.
"""

import io
import lzma
import re
from collections.abc import Callable
from typing import BinaryIO, Protocol, TypeAlias, cast

import pyarrow as pa

Seekable: TypeAlias = BinaryIO | pa.NativeFile
"""An open file that supports `seek`, unlike a pipe."""
HEAD_BYTES = 1 << 16
"""The size of `Stream.head`. It is far more than a format's signature needs, since the encoding of
text is also told from the head."""
_TAIL_BYTES = 8
"""The size of `Stream.tail`, which is that of the marker at the end of an Arrow stream."""
_XZ_SIGNATURE = b"\xfd7zXZ\0"
_ARROW_CODEC_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "lz4": rb"\x04\x22\x4d\x18",
}
"""For each codec that Arrow decompresses, a regular expression for the first bytes of a file."""


class Readable(Protocol):
    """A source of bytes: a file, a pipe or a decompressor."""

    def read(self, size: int = -1, /) -> bytes:
        """Return `size` bytes, or fewer only at the end."""


class Stream(io.RawIOBase):
    """A forward-only reader that shows its first bytes, and works alike on a file and a pipe."""

    def __init__(self, source: Readable) -> None:
        self._source = source
        self.head: bytes = source.read(HEAD_BYTES)
        """The first `HEAD_BYTES` of the source, or the whole source if it is shorter."""
        self._buffered: bytes = self.head
        """The bytes that were taken from the source, and that `read` has yet to return."""
        self._fits_in_head = len(self.head) < HEAD_BYTES
        self.position = 0
        """How many bytes `read` has returned."""
        self.tail = b""
        """The last `_TAIL_BYTES` that `read` has returned."""

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1, /) -> bytes:
        """Return `size` bytes, or fewer only at the end. Without a size, return all the rest."""
        if size is None or size < 0:
            return self.readall()
        data: bytes = self._buffered[:size]
        self._buffered = self._buffered[size:]
        if len(data) < size and not self._fits_in_head:
            data += self._source.read(size - len(data))
        self.position += len(data)
        latest = self.tail + data[-_TAIL_BYTES:]
        self.tail = latest[-_TAIL_BYTES:]
        return data

    def at_end(self) -> bool:
        """Say whether `read` has returned every byte. On a pipe, this waits for the next byte."""
        if not self._buffered:
            self._buffered = self._source.read(1)
        return not self._buffered


class TeeReader:
    """A `Readable` that also passes all the bytes that it returns to a callback, such as a hash."""

    def __init__(self, source: Readable, on_read: Callable[[bytes], object]) -> None:
        self._source = source
        self._on_read = on_read

    def read(self, size: int = -1, /) -> bytes:
        data = self._source.read(size)
        self._on_read(data)
        return data


def uncompressed(stream: Stream) -> Stream:
    """Return a stream of the decompressed bytes, or `stream` itself if it is not compressed.

    The compression is told from the first bytes, and not from the name of the file.
    """
    if stream.head.startswith(_XZ_SIGNATURE):
        return Stream(lzma.LZMAFile(cast(BinaryIO, stream)))
    for codec, signature in _ARROW_CODEC_SIGNATURES.items():
        if re.match(signature, stream.head):
            return Stream(pa.CompressedInputStream(stream, codec))
    return stream
