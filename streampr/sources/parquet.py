"""Reading Parquet, some row groups at a time on each thread."""

from collections.abc import Iterable, Iterator
from itertools import chain, takewhile
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streampr import threads
from streampr.sources import arrow
from streampr.sources.fields import paths_in
from streampr.sources.pieces import Piece, Report, Request

_MOST_AHEAD = 1 << 22
"""Rows. A larger row group is decoded piece by piece, when its turn comes."""
_NATIVE_FILESYSTEMS = ("local", "s3", "gcs", "abfs", "hdfs")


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
        batches = own.iter_batches(arrow.PIECE_ROWS, groups, names, use_threads=False)
        return list(batches) if size <= _MOST_AHEAD else batches

    # A Python file has one position, which threads would move under each other.
    given = request.log.filesystem
    native = given is None or getattr(given, "type_name", None) in _NATIVE_FILESYSTEMS
    shareable = native and isinstance(source, pa.NativeFile)
    most = threads.MAX_THREADS if shareable else 1
    rows, batches = 0, chain.from_iterable(threads.ahead(decoded, _stretches(file.metadata), most))
    for piece in arrow.pieces_of(batches, columns, request, 1):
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
        if rows >= arrow.PIECE_ROWS or index + 1 == metadata.num_row_groups:
            yield groups, rows
            groups, rows = [], 0
