"""Writing a file so that a reader, or a crash, finds the old one or the new one, whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once the block has ended without an error."""
    target = Path(path)
    try:
        if target.exists() and not target.is_file():  # A pipe or a device is written, not replaced.
            with target.open("wb") as file:
                yield file
        else:
            with _renamed_to(target.resolve()) as file:
                yield file
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from None


@contextmanager
def _renamed_to(target: Path) -> Iterator[BinaryIO]:
    # Hidden, so that one left behind by a kill is not read as part of a folder of logs.
    temporary = target.with_name(f".streampr-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
