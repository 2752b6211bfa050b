"""Digests of files, by which a saved state recognises a file that it has already counted.

The digest is of the uncompressed contents, so it survives renaming and compressing the file. The
engine stores digests in states, so what goes into a digest must never change.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from streampr.inputs.errors import InputError
from streampr.inputs.roles import EVERY_COLUMN
from streampr.sources.files import READING_ERRORS, File, unreadable_error
from streampr.sources.filesystems import modified_at
from streampr.sources.log import Log
from streampr.sources.raw_batches import InheritedColumns, Partition, ReadRequest
from streampr.sources.streams import Stream, uncompressed

_CHUNK_BYTES = 1 << 22
"""How much is hashed at a time: enough to spread the cost of a read, and little memory."""
_DIGEST_DIGITS = 32
"""How many hexadecimal digits of SHA-256 are kept. 128 bits rule out a collision by chance, and
take half the room in a state."""


def digest_of(file: File) -> str:
    """Return a digest of a file's uncompressed bytes, and of which of its rows are meant.

    For a table or a sheet that was named after a `#`, the digest is of its rows and not of the
    bytes, since the rest of the file may change.
    """
    digest = hashlib.sha256()
    chunks = _uncompressed_chunks(file) if file.member is None else _rows_as_bytes(file)
    for chunk in chunks:
        digest.update(chunk)
    digest.update(f"{file.part}{file.deletions or ''}{file.member or ''}".encode())
    return digest.hexdigest()[:_DIGEST_DIGITS]


def _uncompressed_chunks(file: File) -> Iterator[bytes]:
    """Yield a file's uncompressed bytes, followed by those of its SQLite write-ahead log."""
    try:
        with file.open() as opened:
            stream = uncompressed(Stream(opened))
            while chunk := stream.read(_CHUNK_BYTES):
                yield chunk
    except READING_ERRORS as error:
        raise unreadable_error(file.name, error) from None
    wal = file.wal()
    if wal:
        yield from _uncompressed_chunks(wal)


def _rows_as_bytes(file: File) -> Iterator[bytes]:
    """Yield every row of a table or a sheet as the `repr` of a tuple, a batch at a time."""
    # Without a header, a sheet gives all its cells. The keys of folders are no part of the file.
    bare_file = replace(file, log=Log((), header=False), columns=InheritedColumns())
    for raw_batch in bare_file.read(ReadRequest({EVERY_COLUMN: "*"})):
        columns = [column.to_pylist() for column in raw_batch.columns.values()]
        rows = zip(*columns, strict=True)
        yield "".join(map(repr, rows)).encode()


def digest_if_unchanged(file: File) -> str | None:
    """Return the digest of a file, or None if it is unreadable or changed since it was listed."""
    with suppress(OSError, InputError):
        if _is_unchanged(file):
            digest = digest_of(file)
            if _is_unchanged(file):  # It may have been written to while it was hashed.
                return digest
    return None


def _is_unchanged(file: File) -> bool:
    """Say whether a file still has the size and modification time that it was listed with."""
    assert file.filesystem is not None  # A pipe is not listed.
    info = file.filesystem.get_file_info(file.place)
    current = replace(file, modified=modified_at(file.filesystem, info)).with_time_of_wal()
    return bool(info.size == file.size and current.modified == file.modified)


def watched(partition: Partition) -> Partition:
    """Return a pipe as one that hashes its bytes while it is read, since it cannot be read twice.

    Any other partition is returned as it is.
    """
    if isinstance(partition, File) and not partition.can_be_read_again:
        return replace(partition, watcher=hashlib.sha256())
    return partition


def digest_of_pipe(pipe: File) -> str:
    """Return the digest of a pipe that was returned by `watched`, and has since been read."""
    assert pipe.watcher is not None
    return pipe.watcher.hexdigest()[:_DIGEST_DIGITS]
