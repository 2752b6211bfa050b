"""Checking, before any work is done, that the files to be written can be and may be."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from streampr.inputs.errors import InputError
from streampr.options import Destination
from streampr.sources.files import STDIN, File
from streampr.storage import destination, shown_name, suffix_of

_TABLES = (".csv", ".parquet")
_SUFFIXES = {
    "curve": _TABLES,
    "table": _TABLES,
    "sample": _TABLES,
    "mistakes": _TABLES,
    "decision": (".json",),
    "plot": (".png", ".svg"),
    "report": (".html", ".htm"),
}
_STATES = ("save", "output")
_ARGUMENTS = {"sample": "output", "mistakes": "output", "decision": "save"}
"""The argument that names each output, where the two are called differently."""


@dataclass(frozen=True)
class Outputs:
    """The files that any question can write."""

    report: Destination | None
    plot: Destination | None
    table: Destination | None

    @classmethod
    def among(
        cls,
        report: Destination | None = None,
        plot: Destination | None = None,
        table: Destination | None = None,
        **_others: object,
    ) -> Self:
        """Return the outputs among a question's arguments."""
        return cls(report, plot, table)


def check_outputs(outputs: Mapping[str, Destination | None], inputs: Sequence[File]) -> None:
    """Refuse to overwrite an input, except that a state may replace a state that it includes."""
    written: dict[object, str] = {}
    for output, name in outputs.items():
        if name is None:
            continue
        filesystem, path = destination(name)
        shown, alike = shown_name(name), inputs
        identity: Destination | tuple[int, int] = path
        if filesystem is None or filesystem.type_name == "local":
            identity = _checked_path(Path(path))
            size = Path(path).stat().st_size if Path(path).is_file() else None
            alike = [file for file in inputs if file.size in (None, size)]  # Spares a look at each.
        file = next((file for file in alike if _identity(file) == identity), None)
        another = f"Give `{_ARGUMENTS.get(output, output)}=` another name."
        if file and not (file.is_state and output in _STATES):
            raise InputError(f"Writing {shown} would overwrite an input.", another)
        if output in _SUFFIXES and suffix_of(name) not in _SUFFIXES[output]:
            endings = " or ".join(_SUFFIXES[output])
            raise InputError(f"{shown} cannot be the {output}: the name must end in {endings}.")
        if output == "plot" and not find_spec("matplotlib"):
            raise InputError("A plot needs Matplotlib.", "Install it: pip install matplotlib")
        if written.setdefault(identity, output) != output:
            raise InputError(f"Two outputs both name {shown}.", another)


def _checked_path(path: Path) -> tuple[int, int] | Path:
    """Return what is the same for every name of a local file that is to be written."""
    if path.is_dir() or str(path) == STDIN:
        raise InputError(f"An output needs the name of a file, not {path}.")
    if not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: the folder {path.parent} does not exist.")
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
