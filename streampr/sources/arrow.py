"""Arrow's record batches as pieces, and the two formats of Arrow IPC."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from streampr.inputs.roles import ColumnKind, Role, of_kind
from streampr.sources.fields import is_coded_text, paths_in, pick
from streampr.sources.range_index import range_index_in
from streampr.sources.raw_batches import RawBatch, ReadContext, Report
from streampr.sources.schema import Column
from streampr.sources.streams import Seekable, Stream

RAW_BATCH_ROWS = 1 << 19
_CLASSES_IN_A_LIST = 256
"""A guess, as a list's length is not known before it is read."""
_TIMES = ColumnKind.TIME, ColumnKind.LABEL_TIME
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def raw_batch_rows(context: ReadContext) -> int:
    """Return the most rows for a piece. It has fewer if each has a score for many classes."""
    has_lists = any(role.is_many for role in of_kind(context.wanted, ColumnKind.SCORE))
    columns = _CLASSES_IN_A_LIST if has_lists else len(context.wanted)
    return RAW_BATCH_ROWS // (columns // 8 + 1) + (columns >= 8)


def raw_batches_of(
    batches: Iterable[pa.RecordBatch], columns: dict[Role, Column], context: ReadContext, row: int
) -> Iterator[RawBatch]:
    """Yield the wanted columns of batches, whose first row has this number."""
    context.unit, size = "row", raw_batch_rows(context)
    for batch in batches:
        for start in range(0, len(batch), size):
            part = batch.slice(start, size)
            values = {role: _values(part, column, role) for role, column in columns.items()}
            yield context.raw_batch(values, range(row, row + len(part)))
            row += len(part)


def _values(batch: pa.RecordBatch, column: Column, role: Role) -> pa.Array:
    if may_stay_coded(role, column):
        values = batch.column(column.path[0])
        if is_coded_text(values) and not values.dictionary.null_count:
            return values
    return pick(batch, column.path, role.kind in _TIMES)


def may_stay_coded(role: Role, column: Column) -> bool:
    """Say whether text may keep its dictionary, as few of its rows will ever be spelt out."""
    return len(column.path) == 1 and role.kind in (ColumnKind.COLUMN, ColumnKind.FEATURE)


def read_ipc_file(source: Seekable, context: ReadContext) -> Iterator[RawBatch]:
    schema = pa.ipc.open_file(source).schema
    paths, index = list(paths_in(schema)), range_index_in(schema)
    if index and len(index.values) == sum(map(len, _batches_of(source, [0]))):
        paths.append((index.name,))
    columns = context.resolve(paths)
    tops = {column.path[0] for column in columns.values()}
    included = [at for at, name in enumerate(schema.names) if name in tops]
    batches = _batches_of(source, included, context.request.report)
    if index and index.name in tops:
        batches = index.added_to(batches, 0)
    yield from raw_batches_of(_validated(batches, columns), columns, context, 1)


def _batches_of(
    source: Seekable, fields: list[int], report: Report = bool
) -> Iterator[pa.RecordBatch]:
    file = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(included_fields=fields))
    for at in range(file.num_record_batches):
        yield file.get_batch(at)
        report((at + 1) / file.num_record_batches)


def read_ipc_stream(stream: Stream, context: ReadContext) -> Iterator[RawBatch]:
    row = 1
    while not stream.at_end():  # Streams may have been written one after another.
        reader = pa.ipc.open_stream(stream)
        columns = context.resolve(list(paths_in(reader.schema)))
        for raw_batch in raw_batches_of(_validated(reader, columns), columns, context, row):
            row += raw_batch.rows
            yield raw_batch
        # Arrow itself takes a stream that was cut between two batches for a whole one.
        if stream.tail != _END_OF_STREAM:
            raise EOFError("the Arrow stream has no end marker")


def _validated(
    batches: Iterable[pa.RecordBatch], columns: dict[Role, Column]
) -> Iterator[pa.RecordBatch]:
    """Check IPC buffers, which Arrow would otherwise trust to the point of crashing."""
    for batch in batches:
        for name in {column.path[0] for column in columns.values()}:
            batch.column(name).validate(full=True)
        yield batch
