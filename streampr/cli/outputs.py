"""Checking, before any work is done, that the files to be written can be and may be."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from streampr.cli.loading import files_of
from streampr.engine.query import Query
from streampr.inputs.errors import InputError
from streampr.sources.files import STDIN, File
from streampr.storage import destination, shown_name, suffix_of

_TABLES = (".csv", ".parquet")
_SUFFIXES = {
    "--curve": _TABLES,
    "--table": _TABLES,
    "--plot": (".png", ".svg"),
    "--report": (".html", ".htm"),
}
_STATE_FLAGS = ("--save", "--output")


def check_outputs(outputs: Mapping[str, str | None], inputs: Iterable[File]) -> None:
    """Refuse to overwrite an input, except that a state may replace a state that it includes."""
    read = {_identity(file): file for file in inputs}
    written: dict[object, str] = {}
    for flag, name in outputs.items():
        if name is None:
            continue
        filesystem, path = destination(name)
        shown, identity = shown_name(name), path
        if filesystem is None or filesystem.type_name == "local":
            identity = _checked_path(flag, Path(path))
        file = read.get(identity)
        if file and not (file.is_state and flag in _STATE_FLAGS):
            raise InputError(f"{flag} {shown} would overwrite an input.", "Choose another name.")
        if flag in _SUFFIXES and suffix_of(name) not in _SUFFIXES[flag]:
            raise InputError(
                f"{flag} {shown}: the name must end in {' or '.join(_SUFFIXES[flag])}."
            )
        if flag == "--plot" and not find_spec("matplotlib"):
            raise InputError("--plot needs Matplotlib.", "Install it: pip install matplotlib")
        if (other := written.setdefault(identity, flag)) != flag:
            raise InputError(f"{other} and {flag} both name {shown}.")


def inputs_of(query: Query) -> list[File]:
    return files_of(query.source) + files_of(query.labels or query.positives)


def _checked_path(flag: str, path: Path) -> Any:
    """Return what is the same for every name of a local file that is to be written."""
    if path.is_dir() or str(path) == STDIN:
        raise InputError(f"{flag} needs the name of a file, not {path}.")
    if not path.parent.is_dir():
        raise InputError(f"{flag} {path}: the folder {path.parent} does not exist.")
    return _inode(path.stat()) if path.is_file() else path.resolve()


def _identity(file: File) -> object:
    if not file.is_remote:
        with suppress(OSError):
            return _inode(
                os.fstat(sys.stdin.fileno()) if file.path == STDIN else Path(file.path).stat()
            )
    return file.path


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
