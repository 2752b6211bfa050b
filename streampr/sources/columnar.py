"""Reading Parquet, Arrow IPC and in-memory Arrow streams."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, takewhile
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streampr import threads
from streampr.inputs.errors import InputError
from streampr.sources.fields import paths_in, pick
from streampr.sources.pieces import Piece, Request
from streampr.sources.schema import Column, ColumnError
from streampr.sources.streams import Stream

PIECE_ROWS = 1 << 19
_MOST_AHEAD = 1 << 22
"""Rows. A larger row group is decoded piece by piece, when its turn comes."""
_NATIVE_FILESYSTEMS = ("local", "s3", "gcs", "abfs", "hdfs")
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"

Report = Callable[[float], None]
"""Takes the share of a file that has been read."""


def read_parquet(source: Any, request: Request, report: Report) -> Iterator[Piece]:
    # With pre-buffering, or with no buffer size, memory would grow with the file or its groups.
    options = {"pre_buffer": False, "buffer_size": 1 << 20, "page_checksum_verification": True}
    file = pq.ParquetFile(source, **options)
    columns = request.resolve(list(paths_in(file.schema_arrow)))
    # Parquet can select a struct's field, but not a list's element.
    fields = (takewhile(lambda step: isinstance(step, str), c.path) for c in columns.values())
    names = sorted({".".join(map(str, steps)) for steps in fields})

    def decoded(stretch: tuple[list[int], int]) -> Iterable[pa.RecordBatch]:
        groups, size = stretch
        own = pq.ParquetFile(source, metadata=file.metadata, **options)
        batches = own.iter_batches(PIECE_ROWS, groups, names, use_threads=False)
        return list(batches) if size <= _MOST_AHEAD else batches

    # A Python file has one position, which threads would move under each other.
    given = request.log.filesystem
    native = given is None or getattr(given, "type_name", None) in _NATIVE_FILESYSTEMS
    shareable = native and isinstance(source, pa.NativeFile)
    most = threads.MAX_THREADS if shareable else 1
    rows, batches = 0, chain.from_iterable(threads.ahead(decoded, _stretches(file.metadata), most))
    for piece in _pieces(batches, columns, request):
        rows += piece.rows
        yield piece
        report(rows / max(file.metadata.num_rows, 1))
    if rows != file.metadata.num_rows:
        raise EOFError(f"it should have {file.metadata.num_rows} rows and has {rows}")


def _stretches(metadata: pq.FileMetaData) -> Iterator[tuple[list[int], int]]:
    """Yield consecutive row groups that make up a piece or more, with their number of rows."""
    groups, rows = [], 0
    for index in range(metadata.num_row_groups):
        groups.append(index)
        rows += metadata.row_group(index).num_rows
        if rows >= PIECE_ROWS or index + 1 == metadata.num_row_groups:
            yield groups, rows
            groups, rows = [], 0


def read_ipc_file(source: Any, request: Request, report: Report) -> Iterator[Piece]:
    schema = pa.ipc.open_file(source).schema
    columns = request.resolve(list(paths_in(schema)))
    tops = {column.path[0] for column in columns.values()}
    included = [index for index, name in enumerate(schema.names) if name in tops]
    file = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(included_fields=included))

    def batches() -> Iterator[pa.RecordBatch]:
        for index in range(file.num_record_batches):
            yield file.get_batch(index)
            report((index + 1) / file.num_record_batches)

    yield from _pieces(_validated(batches(), columns), columns, request)


def read_ipc_stream(stream: Stream, request: Request) -> Iterator[Piece]:
    rows = 0
    while not stream.at_end():  # Streams may have been written one after another.
        reader = pa.ipc.open_stream(stream)
        columns = request.resolve(list(paths_in(reader.schema)))
        for piece in _pieces(_validated(reader, columns), columns, request, rows):
            rows += piece.rows
            yield piece
        # Arrow itself takes a stream that was cut between two batches for a whole one.
        if stream.tail != _END_OF_STREAM:
            raise EOFError("the Arrow stream has no end marker")


def read_arrow_object(source: Any, request: Request) -> Iterator[Piece]:
    try:
        reader = _reader(source, request)
        columns = request.resolve(list(paths_in(reader.schema)))
        yield from _pieces(reader, columns, request, first_row=0)
    except pa.ArrowException as error:
        raise InputError(f"{request.source} cannot be read as an Arrow table: {error}") from None


def _reader(source: Any, request: Request) -> pa.RecordBatchReader:
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(source, pandas.DataFrame):
        return pa.RecordBatchReader.from_stream(source)
    # A pandas frame's own export would convert every column, and fail on any of mixed types.
    frame = source.reset_index([n for n in source.index.names if n and n not in source])
    unresolved = None
    try:
        columns = request.resolve([(str(name),) for name in frame.columns])
        frame = frame.iloc[:, sorted({column.position for column in columns.values()})]
    except ColumnError as error:  # They may yet be nested.
        unresolved = error
    try:
        return pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False).to_reader()
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise unresolved or InputError(f"{request.source} cannot be converted: {error}") from None


def _validated(
    batches: Iterable[pa.RecordBatch], columns: dict[str, Column]
) -> Iterator[pa.RecordBatch]:
    """Check IPC buffers, which Arrow would otherwise trust to the point of crashing."""
    for batch in batches:
        for column in columns.values():
            batch.column(column.path[0]).validate(full=True)
        yield batch


def _pieces(
    batches: Iterable[pa.RecordBatch],
    columns: dict[str, Column],
    request: Request,
    rows_before: int = 0,
    first_row: int = 1,
) -> Iterator[Piece]:
    row = rows_before + first_row
    for batch in batches:
        for start in range(0, len(batch), PIECE_ROWS):
            part = batch.slice(start, PIECE_ROWS)
            values = {role: pick(part, column.path) for role, column in columns.items()}
            yield request.piece(values, len(part), partial(_place, row))
            row += len(part)


def _place(first: int, row: int) -> str:
    return f"row {first + row}"
