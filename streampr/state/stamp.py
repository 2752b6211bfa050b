"""The stamp that marks a file as a state, and gives its format version and checksum.

It is found and verified in the raw bytes, so that no parser ever sees a damaged file.
"""

import hashlib
import re

from streampr.inputs.errors import InputError

FORMAT_VERSION = 3
_BLANK = b"0" * 64
UNSEALED = b"streampr state, format %d, sha256 %s" % (FORMAT_VERSION, _BLANK)
_STAMP = re.compile(rb"streampr state, format (\d{1,9})(?:, sha256 ([0-9a-f]{64}))?")
HEAD_BYTES = 4096


def is_state(head: bytes) -> bool:
    """Say whether a file that starts with these bytes is a state, whole or not."""
    return head.startswith(b"ARROW1") and _STAMP.search(head[:HEAD_BYTES]) is not None


def seal(data: memoryview) -> None:
    """Fill in the checksum of a file that was written with the `UNSEALED` stamp."""
    head, middle, _ = parts = _around(data, UNSEALED)
    checksum = _checksum(parts)
    for start in (len(head), len(head) + len(checksum) + len(middle)):
        data[start : start + len(checksum)] = checksum


def verified(data: bytes, name: str) -> int:
    """Return the format's version, or raise unless `data` is a whole state that can be read."""
    stamp = _STAMP.search(data[:HEAD_BYTES])
    if stamp is None or not is_state(data):
        raise InputError(f"{name} is not a streampr state file, or its start is damaged.")
    if int(stamp[1]) > FORMAT_VERSION:
        raise InputError(
            f"{name} has state format version {int(stamp[1])}, which is newer than the "
            f"version {FORMAT_VERSION} that this streampr reads.",
            "Upgrade streampr.",
        )
    if not data.endswith(b"ARROW1"):
        raise InputError(f"{name} is a truncated or corrupt state file: its end is missing.")
    if stamp[2] is None or stamp[2] != _checksum(_around(memoryview(data), stamp[0])):
        raise InputError(f"{name} is a corrupt state file: its checksum does not match.")
    return int(stamp[1])


def _around(view: memoryview, stamp: bytes) -> list[memoryview]:
    """Split a file around both copies of the checksum: Arrow repeats its schema in the footer."""
    end = bytes(view[-HEAD_BYTES:])
    head = bytes(view[:HEAD_BYTES]).find(stamp) + len(stamp)
    foot = len(view) - len(end) + end.rfind(stamp) + len(stamp)
    return [view[: head - len(_BLANK)], view[head : foot - len(_BLANK)], view[foot:]]


def _checksum(parts: list[memoryview]) -> bytes:
    digest = hashlib.sha256(parts[0])
    for part in parts[1:]:
        digest.update(_BLANK)
        digest.update(part)
    return digest.hexdigest().encode()
