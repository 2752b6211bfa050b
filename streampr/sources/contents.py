"""The digest by which a state knows a file, whatever it is called and however it is compressed."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from streampr.inputs.errors import InputError
from streampr.inputs.roles import EVERY_COLUMN
from streampr.sources.files import READING_ERRORS, File, modified_at, unreadable
from streampr.sources.log import Log
from streampr.sources.raw_batches import InheritedColumns, Partition, ReadRequest
from streampr.sources.streams import Stream, uncompressed

_CHUNK_BYTES = 1 << 22
_DIGITS = 32
"""Of SHA-256, in hexadecimal. 128 bits rule out chance, at half the room in a state."""


def digest_of(file: File) -> str:
    """Return a digest of the uncompressed bytes, and of which of their rows are meant.

    That of a named table or sheet is of its rows, since the rest of its file may change.
    """
    digest = hashlib.sha256()
    for chunk in _bytes_of(file) if file.member is None else _rows_of(file):
        digest.update(chunk)
    digest.update(f"{file.part}{file.deletions or ''}{file.member or ''}".encode())
    return digest.hexdigest()[:_DIGITS]


def _bytes_of(file: File) -> Iterator[bytes]:
    try:
        with file.open() as opened:
            stream = uncompressed(Stream(opened))
            while chunk := stream.read(_CHUNK_BYTES):
                yield chunk
    except READING_ERRORS as error:
        raise unreadable(file.name, error) from None
    if wal := file.wal():
        yield from _bytes_of(wal)


def _rows_of(file: File) -> Iterator[bytes]:
    # Without a header, a sheet gives all its cells. Its folders' keys are no part of it.
    bare = replace(file, log=Log((), header=False), columns=InheritedColumns())
    for raw_batch in bare.read(ReadRequest({EVERY_COLUMN: "*"})):
        rows = zip(*(column.to_pylist() for column in raw_batch.columns.values()), strict=True)
        yield "".join(map(repr, rows)).encode()


def digest_if_unchanged(file: File) -> str | None:
    """Return the digest of a file that was listed a while ago, unless it has changed since."""

    def is_unchanged() -> bool:
        assert file.filesystem is not None  # A pipe is not listed.
        info = file.filesystem.get_file_info(file.place)
        now = replace(file, modified=modified_at(file.filesystem, info)).with_time_of_wal()
        return bool((info.size, now.modified) == (file.size, file.modified))

    with suppress(OSError, InputError):
        if is_unchanged():
            digest = digest_of(file)
            return digest if is_unchanged() else None
    return None


def watched(partition: Partition) -> Partition:
    """Have a pipe's digest taken as it is read, since it cannot be read twice."""
    if isinstance(partition, File) and not partition.can_be_read_again:
        return replace(partition, watcher=hashlib.sha256())
    return partition


def digest_of_pipe(pipe: File) -> str:
    """Take one that has been `watched`, and then read."""
    assert pipe.watcher is not None
    return pipe.watcher.hexdigest()[:_DIGITS]
