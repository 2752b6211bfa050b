"""The stamp that marks a file as a state, and gives its format version and checksum.

It is found and verified in the raw bytes, so that no parser ever sees a damaged file.
"""

import hashlib
import re

from streampr.inputs.errors import InputError

FORMAT_VERSION = 3
"""The version that is written. `legacy.py` needs a step from each earlier version."""
_BLANK = b"0" * 64
"""What stands in place of the checksum's 64 hexadecimal digits while that is computed."""
UNSEALED = b"streampr state, format %d, sha256 %s" % (FORMAT_VERSION, _BLANK)
_STAMP = re.compile(rb"streampr state, format (\d{1,9})(?:, sha256 ([0-9a-f]{64}))?")
"""The checksum is optional here, so that a newer format is still told by its version."""
HEAD_BYTES = 4096
"""The stamp is in Arrow's schema, which lies well within so many bytes of each end of the file."""


def is_state(head: bytes) -> bool:
    """Say whether a file that starts with these bytes is a state, whole or not."""
    return head.startswith(b"ARROW1") and _STAMP.search(head[:HEAD_BYTES]) is not None


def seal(data: memoryview) -> None:
    """Fill in the checksum of a file that was written with the `UNSEALED` stamp."""
    parts = _split_around_checksums(data, UNSEALED)
    head, middle, _ = parts
    checksum = _checksum(parts)
    for start in (len(head), len(head) + len(checksum) + len(middle)):
        data[start : start + len(checksum)] = checksum


def verified(data: bytes, name: str) -> int:
    """Return the format's version, or raise unless `data` is a whole state that can be read."""
    stamp = _STAMP.search(data[:HEAD_BYTES])
    if stamp is None or not is_state(data):
        raise InputError(f"{name} is not a streampr state file, or its start is damaged.")
    version = int(stamp[1])
    stored_checksum = stamp[2]
    if version > FORMAT_VERSION:
        raise InputError(
            f"{name} has state format version {version}, which is newer than the "
            f"version {FORMAT_VERSION} that this streampr reads.",
            "Upgrade streampr.",
        )
    if not data.endswith(b"ARROW1"):
        raise InputError(f"{name} is a truncated or corrupt state file: its end is missing.")
    if stored_checksum != _checksum(_split_around_checksums(memoryview(data), stamp[0])):
        raise InputError(f"{name} is a corrupt state file: its checksum does not match.")
    return version


def _split_around_checksums(view: memoryview, stamp: bytes) -> list[memoryview]:
    """Split a file around both copies of the checksum: Arrow repeats its schema in the footer."""
    head = bytes(view[:HEAD_BYTES])
    tail = bytes(view[-HEAD_BYTES:])
    # Each stamp ends with the checksum.
    first_end = head.find(stamp) + len(stamp)
    second_end = len(view) - len(tail) + tail.rfind(stamp) + len(stamp)
    return [
        view[: first_end - len(_BLANK)],
        view[first_end : second_end - len(_BLANK)],
        view[second_end:],
    ]


def _checksum(parts: list[memoryview]) -> bytes:
    """Return the SHA-256 of a file with `_BLANK` between its parts, in hexadecimal digits."""
    digest = hashlib.sha256(parts[0])
    for part in parts[1:]:
        digest.update(_BLANK)
        digest.update(part)
    return digest.hexdigest().encode()
