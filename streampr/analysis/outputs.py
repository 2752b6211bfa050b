"""Checking, before any work is done, that the files to be written can be and may be.

Every question and `merge` call `check_outputs`. An output's *kind* is a word such as "report". A
file's *identity* is what all its names have in common: the inode of a local file that exists, and
otherwise its path.
"""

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

_TABLE_SUFFIXES = (".csv", ".parquet")
_SUFFIXES_BY_KIND = {
    "curve": _TABLE_SUFFIXES,
    "table": _TABLE_SUFFIXES,
    "sample": _TABLE_SUFFIXES,
    "mistakes": _TABLE_SUFFIXES,
    "decision": (".json",),
    "plot": (".png", ".svg"),
    "report": (".html", ".htm"),
}
_KINDS_OF_STATE = ("save", "output")
"""The outputs that are states: those of `evaluate` and of `merge`. They may have any suffix."""
_ARGUMENT_BY_KIND = {"sample": "output", "mistakes": "output", "decision": "save"}
"""The argument that names each kind of output, where the two are called differently."""


@dataclass(frozen=True)
class Outputs:
    """The files that any question can write."""

    report: Destination | None
    plot: Destination | None
    table: Destination | None

    @classmethod
    def from_arguments(
        cls,
        report: Destination | None = None,
        plot: Destination | None = None,
        table: Destination | None = None,
        **_others: object,
    ) -> Self:
        """Return the outputs among a question's arguments."""
        return cls(report=report, plot=plot, table=table)


def check_outputs(outputs: Mapping[str, Destination | None], inputs: Sequence[File]) -> None:
    """Raise if an output cannot be written, or would overwrite an input or another output.

    `outputs` has the name of the file for each kind of output, or None if it is not wanted. A state
    may replace a state that is among the inputs, since it includes that state's rows.
    """
    kind_by_identity: dict[object, str] = {}
    for kind, name in outputs.items():
        if name is None:
            continue
        identity, overwritten = _identify_output(name, inputs)
        use_another_name = f"Give `{_ARGUMENT_BY_KIND.get(kind, kind)}=` another name."
        if overwritten is not None and not (overwritten.is_state and kind in _KINDS_OF_STATE):
            cause = f"Writing {shown_name(name)} would overwrite an input."
            raise InputError(cause, use_another_name)
        _require_writable_format(kind, name)
        if identity in kind_by_identity:
            raise InputError(f"Two outputs both name {shown_name(name)}.", use_another_name)
        kind_by_identity[identity] = kind


def _require_writable_format(kind: str, name: Destination) -> None:
    """Raise unless a name has a suffix for its kind of output, and that kind can be written."""
    suffixes = _SUFFIXES_BY_KIND.get(kind)
    if suffixes is not None and suffix_of(name) not in suffixes:
        endings = " or ".join(suffixes)
        cause = f"{shown_name(name)} cannot be the {kind}: the name must end in {endings}."
        raise InputError(cause)
    if kind == "plot" and not find_spec("matplotlib"):
        raise InputError("A plot needs Matplotlib.", "Install it: pip install matplotlib")


def _identify_output(name: Destination, inputs: Sequence[File]) -> tuple[object, File | None]:
    """Return an output's identity, and the first input that has the same identity, if any.

    This raises if the output is local, and its path cannot be that of a file.
    """
    filesystem, path = destination(name)
    identity: object = path
    candidates = inputs
    if filesystem is None or filesystem.type_name == "local":
        local_path = Path(path)
        _require_path_of_file(local_path)
        if local_path.is_file():
            status = local_path.stat()
            identity = _inode(status)
            size = status.st_size
        else:
            identity = local_path.resolve()
            size = None
        # An input of another size is another file, which spares a look at each.
        candidates = [file for file in inputs if file.size in (None, size)]
    overwritten = next((file for file in candidates if _identity_of_input(file) == identity), None)
    return identity, overwritten


def _require_path_of_file(path: Path) -> None:
    """Raise if a local path names a folder or a pipe's "-", or lies in no folder."""
    if path.is_dir() or str(path) == STDIN:
        raise InputError(f"An output needs the name of a file, not {path}.")
    if not path.parent.is_dir():
        cause = f"{path} cannot be written: the folder {path.parent} does not exist."
        raise InputError(cause, "Create that folder first.")


def _identity_of_input(file: File) -> object:
    """Return the inode of a local input, or else its path."""
    if not file.is_remote:
        with suppress(OSError):
            if file.path == STDIN:  # The shell may have redirected it from a file.
                return _inode(os.fstat(sys.stdin.fileno()))
            return _inode(Path(file.path).stat())
    return file.path


def _inode(status: os.stat_result) -> tuple[int, int]:
    """Return a file's device and inode, which all its names and links have in common."""
    return status.st_dev, status.st_ino
