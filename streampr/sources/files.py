"""`File`, the partition for one file or pipe, which picks the reader for the file's format.

The format and the compression are told from the first bytes, and not from the name.
"""

import hashlib
import lzma
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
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
from streampr.sources.filesystems import is_remote, modified_at
from streampr.sources.log import Log
from streampr.sources.members import refuse_member
from streampr.sources.npy import read_npy
from streampr.sources.other_formats import (
    blame_libsvm,
    unsupported_format,
    unsupported_format_error,
)
from streampr.sources.parquet import joined_files_error, read_parquet
from streampr.sources.pruning import Probe, rules_out
from streampr.sources.raw_batches import InheritedColumns, RawBatch, ReadContext, ReadRequest
from streampr.sources.streams import Readable, Seekable, Stream, TeeReader, uncompressed
from streampr.sources.text import blocks
from streampr.sources.text.blocks import Block
from streampr.sources.text.delimited import DelimitedReader, read_delimited
from streampr.sources.text.documents import is_document, is_json, read_document
from streampr.sources.text.jsonlines import read_json_lines
from streampr.sources.workbooks import read_workbook
from streampr.state import stamp

STDIN = "-"

# The first bytes of each binary format.
_PARQUET = b"PAR1"
_IPC_FILE = b"ARROW1"
_IPC_STREAM = b"\xff\xff\xff\xff"
_ZIP = b"PK\3\4"
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_NPY = b"\x93NUMPY"
SQLITE = b"SQLite format 3\0"
_FORMATS_WITH_MEMBERS = (_ZIP, _OLD_WORKBOOK, SQLITE)
_BINARY_FORMATS = (_PARQUET, _IPC_FILE, _IPC_STREAM, _NPY, *_FORMATS_WITH_MEMBERS)

_IPC_JOINT = b"\0ARROW1ARROW1\0\0"
"""The end of the length of one Arrow file's footer, that file's end, and the next one's start."""
WAL = "-wal"
"""What ends the name of a SQLite file's write-ahead log, which holds its latest rows."""
_REMOTE_BUFFER = 1 << 23
"""The bytes to ask an object store for at a time. A request takes as long as megabytes do."""
_COPY_BYTES = 1 << 20
"""The bytes to copy to a temporary file at a time: few calls, and little memory."""
_STORE_ERROR_STARTS = "AWS Error", "When ", "google::", "Azure"
"""How Arrow's messages begin when the fault is an object store's, and not the file's."""
READING_ERRORS = OSError, EOFError, UnicodeError, pa.ArrowException, lzma.LZMAError
"""What the system, a decompressor or Arrow raises about a file that it cannot read."""


@dataclass(frozen=True, repr=False)
class File:
    """A `Partition`. A pipe has no `filesystem` and no `size`."""

    name: str
    """The name in messages, which holds no secret."""
    path: str
    log: Log
    filesystem: fs.FileSystem | None = None
    size: int | None = None
    is_state: bool = False
    """Whether the listing has found it to be a saved state, and not a log."""
    columns: InheritedColumns = field(default_factory=InheritedColumns)
    deleted: Indices | None = field(default=None, compare=False)
    """The rows, counted from 1, that its table has marked as deleted."""
    row_groups: Callable[[int], Iterable[int]] = range
    """Takes the number of a Parquet file's row groups, and returns those to read."""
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
        """Open the raw bytes, which may be compressed."""
        if self.filesystem is None:
            return self._opened_pipe()
        try:
            opened: AbstractContextManager[Seekable] = self.filesystem.open_input_file(self.path)
        except Exception as error:  # A file system of fsspec raises whatever its client does.
            raise unreadable_error(self.name, error) from None
        return opened

    @contextmanager
    def _opened_pipe(self) -> Iterator[Readable]:
        with ExitStack() as stack:
            if self.path == STDIN:
                pipe = sys.stdin.buffer  # It is not ours to close.
            else:
                pipe = stack.enter_context(Path(self.path).open("rb"))
            yield pipe if self.watcher is None else TeeReader(pipe, self.watcher.update)

    @property
    def part(self) -> str:
        """What tells some of its row groups from the whole file, or nothing for the whole."""
        groups = self.chosen_row_groups
        return "" if groups is None else f"#{groups}"

    @property
    def chosen_row_groups(self) -> list[int] | None:
        """The row groups that a dataset's fragment has chosen, or None for the whole file."""
        if self.row_groups is range:
            return None
        return list(self.row_groups(0))  # A fragment has no use for the number of row groups.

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
        if self.filesystem is None or self.is_remote:
            return self.path
        return self.real_path or os.path.realpath(self.path)

    @property
    def deletions(self) -> str | None:
        """A digest of which rows its table has marked as deleted, if there are any."""
        if self.deleted is None:
            return None
        digest = hashlib.sha256(self.deleted.astype("<i8").tobytes())
        return digest.hexdigest()[:16]  # States store it, so its length must stay.

    def wal(self) -> "File | None":
        """Return the write-ahead log of a SQLite file, if it has one that holds anything."""
        if not self.is_database or self.filesystem is None:
            return None
        info = self.filesystem.get_file_info(self.place + WAL)
        if not info.is_file or not info.size:
            return None
        modified = modified_at(self.filesystem, info)
        return File(self.name, info.path, self.log, self.filesystem, info.size, modified=modified)

    def with_time_of_wal(self) -> "File":
        """Return the file with its write-ahead log's time of modification, if that is later."""
        wal = self.wal()
        if wal is None or wal.modified is None or self.modified is None:
            return self
        return replace(self, modified=max(self.modified, wal.modified))

    def read(self, request: ReadRequest) -> Iterator[RawBatch]:
        if self.deleted is not None:  # The file's statistics include the deleted rows.
            request = request._replace(ends_suffice=False)
        context = ReadContext(self.name, request, self.log, self.columns, self)
        if self._is_ruled_out(request):
            yield context.skip_marker()
            return
        try:
            with self.open() as opened:
                for raw_batch in self._read_any_format(opened, context):
                    yield self._without_deleted_rows(raw_batch)
        except READING_ERRORS as error:
            raise unreadable_error(self.name, error) from None

    def _without_deleted_rows(self, raw_batch: RawBatch) -> RawBatch:
        if self.deleted is None or not raw_batch.rows:
            return raw_batch
        row_numbers = raw_batch.numbers[0] + np.arange(raw_batch.rows)
        is_deleted = np.isin(row_numbers, self.deleted)
        return raw_batch.take(np.flatnonzero(~is_deleted))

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
                if stream.head.startswith(_BINARY_FORMATS) or unsupported_format(stream.head):
                    return None
                first_blocks = list(islice(blocks.blocks(stream, context), 2))
            if len(first_blocks) == 1 and _text_reader(first_blocks[0]) is read_delimited:
                reader = DelimitedReader(first_blocks[0], context)
                reader.parser.measure_width(reader.first_rows)
                return reader
        return None

    def split(self, size: float) -> list["File"]:
        """Return a Parquet file as partitions of about this many bytes, and any other as it is."""
        count = int((self.size or 0) // size)
        if count < 2 or self.row_groups is not range:
            return [self]
        with self.open() as file:
            if file.read(len(_PARQUET)) != _PARQUET:
                count = 1
        return [
            replace(self, row_groups=partial(_share_of_row_groups, index, count))
            for index in range(count)
        ]

    def spooled(self, path: Path) -> "File":
        with self.open() as pipe, path.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        size = path.stat().st_size
        return replace(
            self, path=str(path), filesystem=fs.LocalFileSystem(), size=size, watcher=None
        )

    def constants_in_use(self, request: ReadRequest) -> list[str]:
        """Return the constants that the file has no column for. This reads its header or footer."""
        probe = Probe(self.name, request, self.log, self.columns, self)
        # A file that does not parse has no columns, and is an error only if its rows are needed.
        with self.open() as opened, suppress(Probe.Done, InputError, *READING_ERRORS):
            next(self._read_any_format(opened, probe), None)
        absent = self.columns.absent_from(probe.paths)
        return [name for name in absent if name in self.columns.constants]

    def _is_ruled_out(self, request: ReadRequest) -> bool:
        """Say whether its folders, or its table's partition, show that it has no row to give."""
        columns = self.columns
        if not rules_out(request, columns, columns.constants, self.log):
            return False
        if rules_out(request, columns, columns.certain, self.log):
            return True
        # A column of the file's own may override a constant, so the file has to be opened.
        return rules_out(request, columns, self.constants_in_use(request), self.log)

    def _read_any_format(
        self, opened: Readable | Seekable, context: ReadContext
    ) -> Iterator[RawBatch]:
        """Hand an open file to the reader of its format."""
        if self.is_remote and self.path.endswith(".parquet"):  # Its name spares a request.
            refuse_member(self.member, context)
            yield from read_parquet(opened, context, self.row_groups, remote=True)
            return

        source = pa.BufferedInputStream(opened, _REMOTE_BUFFER) if self.is_remote else opened
        raw = Stream(source)
        stream = uncompressed(raw)
        _refuse_other_formats(stream.head, self.name)
        if not stream.head.startswith(_FORMATS_WITH_MEMBERS):
            refuse_member(self.member, context)

        # A pipe cannot seek, and nor can bytes that were decompressed.
        is_compressed = stream is not raw
        is_seekable = self.filesystem is not None and not is_compressed
        if stream.head.startswith(SQLITE):
            is_on_disk = is_seekable and not self.is_remote
            yield from self._read_database(None if is_on_disk else stream, context)
            return
        read_seeking = self._seeking_reader(stream.head, remote=is_seekable and self.is_remote)
        if read_seeking is not None and is_seekable:
            yield from read_seeking(opened, context=context)
            return
        if read_seeking is not None:
            with tempfile.TemporaryFile() as copy:
                _copy_one_file(stream, copy, self.name)
                yield from read_seeking(copy, context=context)
            return
        read_forwards = _forward_reader(stream.head)
        for raw_batch in read_forwards(stream, context):
            yield raw_batch
            context.request.report(raw.position / (self.size or 1))

    def _seeking_reader(
        self, head: bytes, *, remote: bool
    ) -> Callable[..., Iterator[RawBatch]] | None:
        """Return the reader for a file with these first bytes, if its format needs to seek."""
        if head.startswith(_PARQUET):
            return partial(read_parquet, choose=self.row_groups, remote=remote)
        if head.startswith(_IPC_FILE):
            return arrow.read_ipc_file
        if head.startswith(_ZIP):
            return partial(read_archive, member=self.member)
        if head.startswith(_OLD_WORKBOOK):
            return partial(read_workbook, member=self.member)
        return None

    def _read_database(self, to_copy: Stream | None, context: ReadContext) -> Iterator[RawBatch]:
        """Read a SQLite file where it is, or else from a copy, as SQLite needs the local disk."""
        from streampr.sources.sqlite import read_sqlite  # Python may be built without SQLite.

        if to_copy is None:
            yield from read_sqlite(Path(self.place), Path(self.place + WAL), self.member, context)
            return
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "copy")
            wal_path = Path(folder, f"copy{WAL}")
            with path.open("wb") as copy:
                shutil.copyfileobj(to_copy, copy)
            if wal := self.wal():
                wal.spooled(wal_path)
            yield from read_sqlite(path, wal_path, self.member, context)


def _share_of_row_groups(index: int, count: int, group_count: int) -> range:
    """Return the row groups of one of `count` equal shares of a file."""
    return range(group_count * index // count, group_count * (index + 1) // count)


def unreadable_error(name: str, error: Exception) -> InputError:
    """Return the error for a file that the system, a decompressor or a parser gave up on."""
    if isinstance(error, OSError) and error.errno:
        return InputError(f"{name} cannot be read: {os.strerror(error.errno)}.")
    reason = reason_of(error)
    if reason.startswith(_STORE_ERROR_STARTS) or not isinstance(error, READING_ERRORS):
        return InputError(f"{name} cannot be read: {reason}.")
    return InputError(f"{name} cannot be read, and may be truncated or corrupt: {reason}.")


def _copy_one_file(stream: Stream, copy: BinaryIO, name: str) -> None:
    """Copy a stream, and raise if it is several Arrow files that were joined, as by `cat`.

    The reader of Parquet tells joined files itself, from the footer.
    """
    is_arrow = stream.head.startswith(_IPC_FILE)
    tail = b""
    while chunk := stream.read(_COPY_BYTES):
        if is_arrow and _IPC_JOINT in tail + chunk:
            raise joined_files_error(name)
        copy.write(chunk)
        tail = chunk[-len(_IPC_JOINT) :]


def _forward_reader(head: bytes) -> Callable[[Stream, ReadContext], Iterator[RawBatch]]:
    """Return what reads a file that starts with these bytes, and needs no seeking."""
    if head.startswith(_IPC_STREAM):
        return arrow.read_ipc_stream
    if head.startswith(_NPY):
        return read_npy
    return _read_text


def _read_text(stream: Stream, context: ReadContext) -> Iterator[RawBatch]:
    later_blocks = blocks.blocks(stream, context)
    first_block = next(later_blocks, Block(line=1, text="\n"))
    read = _text_reader(first_block)
    if read is None:
        return
    try:
        yield from read(chain([first_block], later_blocks), context)
    except InputError as error:
        raise blame_libsvm(error, stream.head, context.source) from None


def _text_reader(
    first_block: Block,
) -> Callable[[Iterator[Block], ReadContext], Iterator[RawBatch]] | None:
    """Return what reads a file that starts with this block, or None if the file is blank."""
    text = first_block.text
    if text.isspace() and len(text) < blocks.BLOCK:
        return None
    if not is_json(text):
        return read_delimited
    return read_document if is_document(text) else read_json_lines


def _refuse_other_formats(head: bytes, name: str) -> None:
    if stamp.is_state(head):
        remedy = "Open it with streampr.load(), or give its own path to streampr eval."
        raise InputError(f"{name} is a state file, not a log.", remedy)
    if head.startswith(_BINARY_FORMATS):
        return
    if description := unsupported_format(head):
        raise unsupported_format_error(name, description)
