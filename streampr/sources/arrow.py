"""Turns Arrow's record batches into raw batches, and reads Arrow's two IPC formats.

The readers of Parquet, of NumPy's files and of data frames all end in `raw_batches_of`. Of the two
IPC formats, the *file* (also called Feather 2) has a footer and needs seeking, and the *stream* is
read forwards.
"""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from streampr.inputs.roles import ColumnKind, Role, of_kind
from streampr.sources.fields import is_dictionary_of_text, paths_in, pick
from streampr.sources.range_index import range_index_in
from streampr.sources.raw_batches import RawBatch, ReadContext, ReportProgress, ignore_progress
from streampr.sources.schema import Column
from streampr.sources.streams import Seekable, Stream

RAW_BATCH_ROWS = 1 << 19
"""The most rows in a raw batch. More rows spread the cost of Python's calls, and take more memory
on every thread."""
_WIDE_BATCH_COLUMNS = 8
"""A batch with this many columns gets half the rows, with twice as many a third, and so on, so that
its memory stays bounded."""
_ASSUMED_CLASSES = 256
"""How many columns a list of scores counts as. It is a generous guess, since a list's length is not
known before it is read."""
_TIME_KINDS = ColumnKind.TIME, ColumnKind.LABEL_TIME
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
"""The marker with which a writer closes an IPC stream."""


def raw_batch_rows(context: ReadContext) -> int:
    """Return the most rows that a raw batch may have, which is fewer if many columns are wanted."""
    has_score_lists = any(role.is_many for role in of_kind(context.wanted, ColumnKind.SCORE))
    column_count = _ASSUMED_CLASSES if has_score_lists else len(context.wanted)
    if column_count < _WIDE_BATCH_COLUMNS:
        return RAW_BATCH_ROWS
    divisor = column_count // _WIDE_BATCH_COLUMNS + 1
    return RAW_BATCH_ROWS // divisor + 1  # The extra row keeps the result above 0.


def raw_batches_of(
    batches: Iterable[pa.RecordBatch],
    columns: dict[Role, Column],
    context: ReadContext,
    first_row: int,
) -> Iterator[RawBatch]:
    """Yield the `columns` of consecutive record batches, cut to at most `raw_batch_rows` rows.

    `first_row` is the number by which messages call the first row.
    """
    context.unit = "row"
    max_rows = raw_batch_rows(context)
    row = first_row
    for batch in batches:
        for start in range(0, len(batch), max_rows):
            part = batch.slice(start, max_rows)
            values = {role: _column_values(part, column, role) for role, column in columns.items()}
            yield context.raw_batch(values, range(row, row + len(part)))
            row += len(part)


def _column_values(batch: pa.RecordBatch, column: Column, role: Role) -> pa.Array:
    """Return a column's plain values, or its dictionary-encoded text if the role can use that."""
    if may_keep_dictionary(role, column):
        values = batch.column(column.path[0])
        if is_dictionary_of_text(values) and not values.dictionary.null_count:
            return values
    return pick(batch, column.path, is_time=role.kind in _TIME_KINDS)


def may_keep_dictionary(role: Role, column: Column) -> bool:
    """Say whether a column of text may stay dictionary-encoded in a raw batch.

    That holds for a top-level column that is only passed on or searched for patterns, since few of
    its rows will ever be needed as text.
    """
    return len(column.path) == 1 and role.kind in (ColumnKind.COLUMN, ColumnKind.FEATURE)


def read_ipc_file(source: Seekable, context: ReadContext) -> Iterator[RawBatch]:
    """Yield the rows of an Arrow IPC file, decoding only the wanted columns."""
    schema = pa.ipc.open_file(source).schema
    paths = list(paths_in(schema))
    index = range_index_in(schema)
    if index and len(index.values) == _count_rows(source):
        paths.append((index.name,))
    columns = context.resolve(paths)

    top_names = {column.path[0] for column in columns.values()}
    field_numbers = [number for number, name in enumerate(schema.names) if name in top_names]
    batches = _read_record_batches(source, field_numbers, context.request.report)
    if index and index.name in top_names:
        batches = index.append_to(batches, start=0)
    yield from raw_batches_of(_validate_buffers(batches, columns), columns, context, first_row=1)


def _count_rows(source: Seekable) -> int:
    """Count the rows of an IPC file by reading its first column, as the footer does not say."""
    return sum(len(batch) for batch in _read_record_batches(source, [0]))


def _read_record_batches(
    source: Seekable, field_numbers: list[int], report: ReportProgress = ignore_progress
) -> Iterator[pa.RecordBatch]:
    """Yield the batches of an IPC file, with the top-level fields at these positions."""
    file = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(included_fields=field_numbers))
    for number in range(file.num_record_batches):
        yield file.get_batch(number)
        report((number + 1) / file.num_record_batches)


def read_ipc_stream(stream: Stream, context: ReadContext) -> Iterator[RawBatch]:
    """Yield the rows of an Arrow IPC stream, or of several that were written one after another."""
    row = 1
    while not stream.at_end():
        reader = pa.ipc.open_stream(stream)
        columns = context.resolve(list(paths_in(reader.schema)))
        batches = _validate_buffers(reader, columns)
        for raw_batch in raw_batches_of(batches, columns, context, first_row=row):
            row += raw_batch.rows
            yield raw_batch
        # Arrow itself takes a stream that was cut between two batches for a whole one.
        if stream.tail != _END_OF_STREAM:
            raise EOFError("the Arrow stream has no end marker")


def _validate_buffers(
    batches: Iterable[pa.RecordBatch], columns: dict[Role, Column]
) -> Iterator[pa.RecordBatch]:
    """Yield each batch after a check of its wanted columns. A corrupt buffer could crash Arrow."""
    top_names = {column.path[0] for column in columns.values()}
    for batch in batches:
        for name in top_names:
            batch.column(name).validate(full=True)
        yield batch
