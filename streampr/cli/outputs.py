"""Checking, before any work is done, that the files to be written can be and may be."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from streampr.inputs.errors import InputError
from streampr.sources.files import STDIN, File

_TABLES = (".csv", ".parquet")
_SUFFIXES = {
    "--curve": _TABLES,
    "--table": _TABLES,
    "--plot": (".png", ".svg"),
    "--report": (".html", ".htm"),
}
_STATE_FLAGS = ("--save", "--output")


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[File]) -> None:
    """Refuse to overwrite an input, except that a state may replace a state that it includes."""
    read = {_identity(file): file for file in inputs}
    written: dict[Path, str] = {}
    for flag, path in outputs.items():
        if path is None:
            continue
        file = read.get(_inode(path.stat())) if path.is_file() else None
        if file and not (file.is_state and flag in _STATE_FLAGS):
            raise InputError(f"{flag} {path} would overwrite an input.", "Choose another name.")
        if path.is_dir() or str(path) == STDIN:
            raise InputError(f"{flag} needs the name of a file, not {path}.")
        if not path.parent.is_dir():
            raise InputError(f"{flag} {path}: the folder {path.parent} does not exist.")
        if flag in _SUFFIXES and path.suffix.lower() not in _SUFFIXES[flag]:
            raise InputError(f"{flag} {path}: the name must end in {' or '.join(_SUFFIXES[flag])}.")
        if flag == "--plot" and not find_spec("matplotlib"):
            raise InputError("--plot needs Matplotlib.", "Install it: pip install matplotlib")
        if (other := written.setdefault(path.resolve(), flag)) != flag:
            raise InputError(f"{other} and {flag} both name {path}.")


def _identity(file: File) -> tuple[int, int] | None:
    with suppress(OSError):  # A file that is not local cannot be overwritten from here.
        return _inode(
            os.fstat(sys.stdin.fileno()) if file.path == STDIN else Path(file.path).stat()
        )
    return None


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
