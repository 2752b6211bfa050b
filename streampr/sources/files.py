"""One file of a log. Its format and its compression are told from its first bytes."""

import lzma
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import fs

from streampr.inputs.arrays import Indices
from streampr.inputs.errors import InputError, redacted
from streampr.sources import arrow
from streampr.sources.log import Log
from streampr.sources.npz import read_npz
from streampr.sources.parquet import read_parquet
from streampr.sources.pieces import Columns, Demand, Piece, Request
from streampr.sources.schema import Schema
from streampr.sources.streams import Stream, uncompressed
from streampr.sources.text import blocks
from streampr.sources.text.delimited import read_delimited
from streampr.sources.text.jsonlines import read_json_array, read_json_lines
from streampr.state import stamp

STDIN = "-"
_PARQUET = b"PAR1"
_REMOTE_BUFFER = 1 << 23
_OTHER_FORMATS = {
    (b"\xd0\xcf\x11\xe0",): "an Excel workbook",
    (b"FEA1",): "in version 1 of Feather",
    (b"\x93NUMPY",): "a single NumPy array",
}
_JSON_START = re.compile(r'(?:\s|(?:#|//|```).*\n)*+(\[\s*)?\{\s*["}]')


@dataclass(frozen=True)
class File:
    """A `Partition`. A pipe has no `filesystem` and no `size`."""

    name: str
    path: str
    log: Log
    filesystem: Any = None
    size: int | None = None
    is_state: bool = False
    columns: Columns = field(default_factory=Columns)
    deleted: Indices | None = field(default=None, compare=False)
    """The rows, counted from 1, that a Delta table has marked as deleted."""
    row_groups: Callable[[int], Iterable[int]] = range
    """Chooses among so many row groups of a Parquet file."""

    def open(self) -> AbstractContextManager[Any]:
        if self.filesystem is None:
            return (
                nullcontext(sys.stdin.buffer) if self.path == STDIN else Path(self.path).open("rb")
            )
        opened: AbstractContextManager[Any]
        if self.is_remote and self.size:  # Told the size, Arrow spares a request.
            from pyarrow.dataset import IpcFileFormat

            opened = (
                IpcFileFormat()
                .make_fragment(self.path, self.filesystem, file_size=self.size)
                .open()
            )
        else:
            opened = self.filesystem.open_input_file(self.path)
        return opened

    @property
    def is_remote(self) -> bool:
        return self.filesystem is not None and is_remote(self.filesystem)

    @property
    def can_be_read_again(self) -> bool:
        return self.filesystem is not None

    @property
    def identity(self) -> str:
        """What is the same for two names of one file."""
        local = isinstance(self.filesystem, fs.LocalFileSystem)
        return os.path.realpath(self.path) if local else self.path

    def read(self, demand: Demand) -> Iterator[Piece]:
        if self.deleted is not None:  # The statistics include those rows.
            demand = demand._replace(ends_suffice=False)
        request = Request(self.name, demand, self.log, self.columns, self)
        try:
            for piece in [request.nothing()] if self._is_ruled_out(demand) else self._read(request):
                if self.deleted is None:
                    yield piece
                else:
                    numbers = np.arange(piece.rows) + (piece.numbers[0] if piece.rows else 0)
                    yield piece.take(np.flatnonzero(~np.isin(numbers, self.deleted)))
        except (OSError, EOFError, UnicodeError, pa.ArrowException, lzma.LZMAError) as error:
            raise unreadable(self.name, error) from None

    def split(self, size: float) -> list["File"]:
        """Return a Parquet file as partitions of about this size, and any other as it is."""
        count = int((self.size or 0) // size)
        if count < 2 or self.row_groups is not range:
            return [self]
        with self.open() as file:
            count = count if file.read(len(_PARQUET)) == _PARQUET else 1
        shares = (partial(_share, index, count) for index in range(count))
        return [replace(self, row_groups=share) for share in shares]

    def spooled(self, path: Path) -> "File":
        with self.open() as pipe, path.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        size = path.stat().st_size
        return replace(self, path=str(path), filesystem=fs.LocalFileSystem(), size=size)

    def _is_ruled_out(self, demand: Demand) -> bool:
        """Say whether the folders that the file was found in show that it has no row to give."""
        if not demand.may_match or not self.columns.constants:
            return False
        keys = {
            key: value
            for key, value in self.columns.constants.items()
            if key not in self.columns.above
        }
        schema = Schema([], list(keys))
        wanted = {
            r: name for r, name in demand.wanted.items() if name and schema.candidates(r, name)
        }
        request = Request(self.name, demand._replace(wanted=wanted), self.log, Columns(keys))
        request.resolve([])
        return request.rules_out({})

    def _read(self, request: Request) -> Iterator[Piece]:
        with ExitStack() as stack:
            opened = stack.enter_context(self.open())
            parquet = partial(read_parquet, choose=self.row_groups, remote=self.is_remote)
            if self.is_remote and self.path.endswith(".parquet"):  # Its name spares a request.
                yield from parquet(opened, request)
                return
            raw = Stream(
                pa.BufferedInputStream(opened, _REMOTE_BUFFER) if self.is_remote else opened
            )
            stream = uncompressed(raw)
            _refuse_other_formats(stream.head, self.name)
            seeking: dict[bytes, Callable[[Any, Request], Iterator[Piece]]] = {
                _PARQUET: parquet,
                b"ARROW1": arrow.read_ipc_file,
                b"PK\3\4": read_npz,
            }
            for magic, read in seeking.items():
                if stream.head.startswith(magic):
                    if self.filesystem is None or stream is not raw:  # These formats need to seek.
                        opened = stack.enter_context(tempfile.TemporaryFile())
                        _unpack(stream, opened, magic, self.name)
                    yield from read(opened, request)
                    return
            is_ipc = stream.head.startswith(b"\xff\xff\xff\xff")
            for piece in (arrow.read_ipc_stream if is_ipc else _read_text)(stream, request):
                yield piece
                request.demand.report(raw.position / (self.size or 1))


def is_remote(filesystem: Any) -> bool:
    """Say whether each read may be a slow request."""
    filesystem = getattr(filesystem, "base_fs", filesystem)
    return not re.fullmatch(r"local|py::fsspec\+(file|local|.*'file'.*)", filesystem.type_name)


def _share(index: int, count: int, groups: int) -> range:
    return range(groups * index // count, groups * (index + 1) // count)


def unreadable(name: str, error: Exception) -> InputError:
    """Return the error for a file that the system, a decompressor or a parser gave up on."""
    if isinstance(error, OSError) and error.errno:
        return InputError(f"{name} cannot be read: {os.strerror(error.errno)}.")
    reason = redacted(" ".join(str(error).split())).rstrip(".")
    if reason.startswith(("AWS Error", "When ", "google::", "Azure")):  # The store, not the file.
        return InputError(f"{name} cannot be read: {reason}.")
    return InputError(f"{name} cannot be read, and may be truncated or corrupt: {reason}.")


def _unpack(stream: Stream, copy: BinaryIO, magic: bytes, name: str) -> None:
    tail = b""
    while chunk := stream.read(1 << 20):
        if 2 * magic in tail + chunk:  # One file's end and the next one's start, joined by `cat`.
            cause = f"{name} holds several files joined, of which only one could be read."
            raise InputError(cause, "Name the files in place of joining them.")
        copy.write(chunk)
        tail = chunk[-2 * len(magic) :]


def _read_text(stream: Stream, request: Request) -> Iterator[Piece]:
    rest = blocks.blocks(stream, request)
    first = next(rest, (1, "\n"))
    if not first[1].isspace() or len(first[1]) >= blocks.BLOCK:
        start = _JSON_START.match(first[1])
        read = read_delimited if not start else read_json_array if start[1] else read_json_lines
        yield from read(chain([first], rest), request)


def _refuse_other_formats(head: bytes, name: str) -> None:
    if stamp.is_state(head):
        remedy = "Open it with streampr.load(), or give its own path to streampr eval."
        raise InputError(f"{name} is a state file, not a log.", remedy)
    for magics, what in _OTHER_FORMATS.items():
        if head.startswith(magics):
            remedy = "Unpack it, or save it as CSV, JSON Lines, Parquet or Arrow."
            raise InputError(f"{name} is {what}, which streampr does not read.", remedy)
