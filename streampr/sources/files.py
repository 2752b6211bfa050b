"""One file of a log. Its format and its compression are told from its first bytes."""

import hashlib
import lzma
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import fs

from streampr.inputs.arrays import Indices
from streampr.inputs.errors import InputError, reason_of
from streampr.sources import arrow
from streampr.sources.archives import read_archive
from streampr.sources.log import Log
from streampr.sources.members import refuse_member
from streampr.sources.npy import read_npy
from streampr.sources.other_formats import explained, not_read, other_format
from streampr.sources.parquet import joined, read_parquet
from streampr.sources.pruning import Probe, rules_out
from streampr.sources.raw_batches import InheritedColumns, RawBatch, ReadContext, ReadRequest
from streampr.sources.streams import Readable, Seekable, Stream, Watched, uncompressed
from streampr.sources.text import blocks
from streampr.sources.text.blocks import Block
from streampr.sources.text.delimited import DelimitedReader, read_delimited
from streampr.sources.text.documents import is_document, is_json, read_document
from streampr.sources.text.jsonlines import read_json_lines
from streampr.sources.workbooks import read_workbook
from streampr.state import stamp

STDIN = "-"
_PARQUET = b"PAR1"
_IPC_FILE = b"ARROW1"
_IPC_STREAM = b"\xff\xff\xff\xff"
_ZIP = b"PK\3\4"
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_NPY = b"\x93NUMPY"
SQLITE = b"SQLite format 3\0"
WAL = "-wal"
"""What ends the name of a SQLite file's write-ahead log, which holds its latest rows."""
_WITH_MEMBERS = (_ZIP, _OLD_WORKBOOK, SQLITE)
_NOT_TEXT = (_PARQUET, _IPC_FILE, _IPC_STREAM, _NPY, *_WITH_MEMBERS)
_REMOTE_BUFFER = 1 << 23
READING_ERRORS = OSError, EOFError, UnicodeError, pa.ArrowException, lzma.LZMAError


@dataclass(frozen=True, repr=False)
class File:
    """A `Partition`. A pipe has no `filesystem` and no `size`."""

    name: str
    path: str
    log: Log
    filesystem: fs.FileSystem | None = None
    size: int | None = None
    is_state: bool = False
    columns: InheritedColumns = field(default_factory=InheritedColumns)
    deleted: Indices | None = field(default=None, compare=False)
    """The rows, counted from 1, that its table has marked as deleted."""
    row_groups: Callable[[int], Iterable[int]] = range
    """Chooses among so many row groups of a Parquet file."""
    modified: int | None = None
    """In nanoseconds since 1970, as `modified_at` gives it."""
    table: str | None = None
    """The root of the table that it belongs to, as a path in its file system."""
    real_path: str = field(default="", compare=False)
    """Its path without links, if the listing has found that."""
    member: str | None = None
    """The table or the sheet in it that was named after a `#`."""
    is_database: bool = False
    """Whether the listing has found it to be a SQLite file, which may have a write-ahead log."""
    watcher: "hashlib._Hash | None" = field(default=None, compare=False)
    """For a pipe, a hash of `hashlib` that is given its bytes as they are read."""

    def __repr__(self) -> str:
        return f"File({self.name!r})"  # A path may hold a secret.

    def open(self) -> AbstractContextManager[Readable | Seekable]:
        if self.filesystem is None:
            return self._opened_pipe()
        try:
            opened: AbstractContextManager[Seekable] = self.filesystem.open_input_file(self.path)
        except Exception as error:  # A file system of fsspec raises whatever its client does.
            raise unreadable(self.name, error) from None
        return opened

    @contextmanager
    def _opened_pipe(self) -> Iterator[Readable]:
        is_input = self.path == STDIN
        with nullcontext(sys.stdin.buffer) if is_input else Path(self.path).open("rb") as pipe:
            yield pipe if self.watcher is None else Watched(pipe, self.watcher.update)

    @property
    def part(self) -> str:
        """What tells some of its row groups from the whole file, or nothing for the whole."""
        return "" if self.row_groups is range else f"#{[*self.row_groups(0)]}"

    @property
    def is_remote(self) -> bool:
        return self.filesystem is not None and is_remote(self.filesystem)

    @property
    def can_be_read_again(self) -> bool:
        return self.filesystem is not None

    @property
    def identity(self) -> str:
        """What is the same for two names of one log. Two tables of one file are two logs."""
        return self.place if self.member is None else f"{self.place}#{self.member}"

    @property
    def place(self) -> str:
        """Its path in its file system, without links."""
        local = self.filesystem is not None and not self.is_remote
        return (self.real_path or os.path.realpath(self.path)) if local else self.path

    @property
    def deletions(self) -> str | None:
        """A digest of which rows its table has marked as deleted, if there are any."""
        if self.deleted is None:
            return None
        return hashlib.sha256(self.deleted.astype("<i8").tobytes()).hexdigest()[:16]

    def wal(self) -> "File | None":
        """Return the write-ahead log of a SQLite file, if it has one that holds anything."""
        if not self.is_database or self.filesystem is None:
            return None
        info = self.filesystem.get_file_info(self.place + WAL)
        if not info.is_file or not info.size:
            return None
        file = File(self.name, info.path, self.log, self.filesystem, info.size)
        return replace(file, modified=modified_at(self.filesystem, info))

    def with_time_of_wal(self) -> "File":
        """Return it as modified when its write-ahead log was, if that is later."""
        wal = self.wal()
        if wal is None or wal.modified is None or self.modified is None:
            return self
        return replace(self, modified=max(self.modified, wal.modified))

    def read(self, request: ReadRequest) -> Iterator[RawBatch]:
        if self.deleted is not None:  # The statistics include those rows.
            request = request._replace(ends_suffice=False)
        context = ReadContext(self.name, request, self.log, self.columns, self)
        if self._is_ruled_out(request):
            yield context.nothing()
            return
        try:
            with self.open() as opened:
                for raw_batch in self._read(opened, context):
                    if self.deleted is None:
                        yield raw_batch
                    else:
                        numbers = np.arange(raw_batch.rows) + (
                            raw_batch.numbers[0] if raw_batch.rows else 0
                        )
                        yield raw_batch.take(np.flatnonzero(~np.isin(numbers, self.deleted)))
        except READING_ERRORS as error:
            raise unreadable(self.name, error) from None

    def as_one_block(self, request: ReadRequest) -> DelimitedReader | None:
        """Return a reader that has found the header, if the file is one block of delimited text.

        Return None, and leave the work to `read`, for any other file, for a file with a fault, and
        for a file that its folders may rule out.
        """
        if self.path.endswith(".parquet") or self.deleted is not None or self.member is not None:
            return None
        context = ReadContext(self.name, request, self.log, self.columns, self)
        with suppress(InputError, *READING_ERRORS):
            if rules_out(request, self.columns, self.columns.constants, self.log):
                return None
            with self.open() as opened:
                stream = uncompressed(Stream(opened))
                if stream.head.startswith(_NOT_TEXT) or other_format(stream.head):
                    return None
                text = list(islice(blocks.blocks(stream, context), 2))
            if len(text) == 1 and _text_reader(text[0]) is read_delimited:
                reader = DelimitedReader(text[0], context)
                reader.parser.measure_width(reader.first_rows)
                return reader
        return None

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
        return replace(
            self, path=str(path), filesystem=fs.LocalFileSystem(), size=size, watcher=None
        )

    def constants_in_use(self, request: ReadRequest) -> list[str]:
        """Return the constants that it has no column of its own for, from its header or footer."""
        probe = Probe(self.name, request, self.log, self.columns, self)
        # A file that does not parse has no columns, and is an error only if its rows are needed.
        with self.open() as opened, suppress(Probe.Done, InputError, *READING_ERRORS):
            next(self._read(opened, probe), None)
        added = self.columns.added_to(probe.paths)
        return [key for key in added if key in self.columns.constants]

    def _is_ruled_out(self, request: ReadRequest) -> bool:
        """Say whether its folders, or its table's partition, show that it has no row to give."""
        columns = self.columns
        return rules_out(request, columns, columns.constants, self.log) and (
            rules_out(request, columns, columns.certain, self.log)
            or rules_out(request, columns, self.constants_in_use(request), self.log)
        )

    def _read(self, opened: Readable | Seekable, context: ReadContext) -> Iterator[RawBatch]:
        with ExitStack() as stack:
            parquet = partial(read_parquet, choose=self.row_groups, remote=self.is_remote)
            if self.is_remote and self.path.endswith(".parquet"):  # Its name spares a request.
                refuse_member(self.member, context)
                yield from parquet(opened, context)
                return
            raw = Stream(
                pa.BufferedInputStream(opened, _REMOTE_BUFFER) if self.is_remote else opened
            )
            stream = uncompressed(raw)
            _refuse_other_formats(stream.head, self.name)
            if not stream.head.startswith(_WITH_MEMBERS):
                refuse_member(self.member, context)
            is_seekable = self.filesystem is not None and stream is raw
            if stream.head.startswith(SQLITE):
                is_on_disk = is_seekable and not self.is_remote
                yield from self._read_database(None if is_on_disk else stream, context)
                return
            seeking: dict[bytes, Callable[..., Iterator[RawBatch]]] = {
                _PARQUET: parquet,
                _IPC_FILE: arrow.read_ipc_file,
                _ZIP: partial(read_archive, member=self.member),
                _OLD_WORKBOOK: partial(read_workbook, member=self.member),
            }
            for magic, read in seeking.items():
                if stream.head.startswith(magic):
                    if not is_seekable:
                        opened = stack.enter_context(tempfile.TemporaryFile())
                        _unpack(stream, opened, magic, self.name)
                    yield from read(opened, context=context)
                    return
            for raw_batch in _forward_reader(stream.head)(stream, context):
                yield raw_batch
                context.request.report(raw.position / (self.size or 1))

    def _read_database(self, to_copy: Stream | None, context: ReadContext) -> Iterator[RawBatch]:
        """Read a SQLite file where it is, or else from a copy, as SQLite needs the local disk."""
        from streampr.sources.sqlite import read_sqlite  # Python may be built without SQLite.

        if to_copy is None:
            yield from read_sqlite(Path(self.place), Path(self.place + WAL), self.member, context)
            return
        with tempfile.TemporaryDirectory() as folder:
            path, wal_path = Path(folder, "copy"), Path(folder, f"copy{WAL}")
            with path.open("wb") as copy:
                shutil.copyfileobj(to_copy, copy)
            if wal := self.wal():
                wal.spooled(wal_path)
            yield from read_sqlite(path, wal_path, self.member, context)


def is_remote(filesystem: fs.FileSystem) -> bool:
    """Say whether each read may be a slow request."""
    if isinstance(filesystem, fs.LocalFileSystem):
        return False
    filesystem = getattr(filesystem, "base_fs", filesystem)
    return not re.fullmatch(r"local|py::fsspec\+(file|local|.*'file'.*)", filesystem.type_name)


def modified_at(filesystem: fs.FileSystem, info: fs.FileInfo) -> int | None:
    """Return when a file was written, alike whether it was listed or asked for by its name.

    A store's listing may give milliseconds, as MinIO's does, and HTTP's headers have only seconds.
    """
    nanoseconds: int | None = info.mtime_ns
    if nanoseconds is None or not is_remote(filesystem):
        return nanoseconds
    return nanoseconds - nanoseconds % 10**9


def unwrapped(given: object, path: str) -> tuple[fs.FileSystem, str]:
    """Return a file system of Arrow's or fsspec's as Arrow's, and the path as that lists it."""
    if isinstance(given, fs.SubTreeFileSystem):  # A table's root may lie above the subtree.
        return unwrapped(given.base_fs, given.base_path + path.lstrip("/"))
    store = given if isinstance(given, fs.FileSystem) else fs.PyFileSystem(fs.FSSpecHandler(given))
    if isinstance(handler := getattr(store, "handler", None), fs.FSSpecHandler):
        return store, handler.fs._strip_protocol(path)
    return store, Path(path).absolute().as_posix() if store.type_name == "local" else path


def _share(index: int, count: int, groups: int) -> range:
    return range(groups * index // count, groups * (index + 1) // count)


def unreadable(name: str, error: Exception) -> InputError:
    """Return the error for a file that the system, a decompressor or a parser gave up on."""
    if isinstance(error, OSError) and error.errno:
        return InputError(f"{name} cannot be read: {os.strerror(error.errno)}.")
    reason = reason_of(error)
    is_stores = reason.startswith(("AWS Error", "When ", "google::", "Azure"))
    if is_stores or not isinstance(error, READING_ERRORS):
        return InputError(f"{name} cannot be read: {reason}.")
    return InputError(f"{name} cannot be read, and may be truncated or corrupt: {reason}.")


def _unpack(stream: Stream, copy: BinaryIO, magic: bytes, name: str) -> None:
    tail = b""
    while chunk := stream.read(1 << 20):
        if 2 * magic in tail + chunk:  # One file's end and the next one's start, joined by `cat`.
            raise joined(name)
        copy.write(chunk)
        tail = chunk[-2 * len(magic) :]


def _forward_reader(head: bytes) -> Callable[[Stream, ReadContext], Iterator[RawBatch]]:
    """Return what reads a file that starts with these bytes, and needs no seeking."""
    if head.startswith(_IPC_STREAM):
        return arrow.read_ipc_stream
    return read_npy if head.startswith(_NPY) else _read_text


def _read_text(stream: Stream, context: ReadContext) -> Iterator[RawBatch]:
    rest = blocks.blocks(stream, context)
    first = next(rest, Block(1, "\n"))
    if read := _text_reader(first):
        try:
            yield from read(chain([first], rest), context)
        except InputError as error:
            raise explained(error, stream.head, context.source) from None


def _text_reader(
    first: Block,
) -> Callable[[Iterator[Block], ReadContext], Iterator[RawBatch]] | None:
    """Return what reads a file that starts with this block, or None if the file is blank."""
    if first.text.isspace() and len(first.text) < blocks.BLOCK:
        return None
    if not is_json(first.text):
        return read_delimited
    return read_document if is_document(first.text) else read_json_lines


def _refuse_other_formats(head: bytes, name: str) -> None:
    if stamp.is_state(head):
        remedy = "Open it with streampr.load(), or give its own path to streampr eval."
        raise InputError(f"{name} is a state file, not a log.", remedy)
    if not head.startswith(_NOT_TEXT) and (what := other_format(head)):
        raise not_read(name, what)
