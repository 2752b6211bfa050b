"""The digest by which a state knows a file, whatever it is called and however it is compressed."""

import hashlib
from contextlib import suppress
from dataclasses import replace

from streampr.inputs.errors import InputError
from streampr.sources.files import READING_ERRORS, File, unreadable
from streampr.sources.pieces import Partition
from streampr.sources.streams import Stream, uncompressed

_CHUNK_BYTES = 1 << 22
_DIGITS = 32
"""Of SHA-256, in hexadecimal. 128 bits rule out chance, at half the room in a state."""


def digest_of(file: File) -> str:
    """Return a digest of the uncompressed bytes, and of which of their rows are meant."""
    digest = hashlib.sha256()
    try:
        with file.open() as opened:
            stream = uncompressed(Stream(opened))
            while chunk := stream.read(_CHUNK_BYTES):
                digest.update(chunk)
    except READING_ERRORS as error:
        raise unreadable(file.name, error) from None
    digest.update(f"{file.part}{file.deletions or ''}".encode())
    return digest.hexdigest()[:_DIGITS]


def digest_if_unchanged(file: File) -> str | None:
    """Return the digest of a file that was listed a while ago, unless it has changed since."""

    def is_unchanged() -> bool:
        assert file.filesystem is not None  # A pipe is not listed.
        info = file.filesystem.get_file_info(file.identity)
        return bool((info.size, info.mtime_ns) == (file.size, file.modified))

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
