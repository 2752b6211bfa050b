"""Reading Parquet, some row groups at a time on each thread, and none that a filter rules out."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain, islice, takewhile
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from streampr import threads
from streampr.inputs.errors import InputError
from streampr.inputs.roles import Role
from streampr.sources import arrow
from streampr.sources.fields import is_text, pandas_type, paths_in, pick, steps_in
from streampr.sources.range_index import range_index_in
from streampr.sources.raw_batches import InheritedColumns, RawBatch, ReadContext
from streampr.sources.schema import Column, FieldPath, folded, name_of
from streampr.sources.streams import Seekable

_MOST_AHEAD = 1 << 22
"""Rows. A larger row group is decoded piece by piece, when its turn comes."""
_REQUEST_BYTES = 1 << 25
_MOST_CODE_BYTES = 3
"""For each row. Text that is written out takes four for its length alone."""
_JOINT = b"\0PAR1PAR1"
"""The end of the length of one file's footer, that file's end, and the next one's start."""


class _Stretch(NamedTuple):
    """Consecutive row groups, which one thread decodes."""

    groups: list[int]
    rows: int


def read_parquet(
    source: Seekable, context: ReadContext, choose: Callable[[int], Iterable[int]], remote: bool
) -> Iterator[RawBatch]:
    # Pre-buffering joins a stretch's reads into few requests, and on a disk only takes memory.
    # With no buffer size, memory would grow with the row groups.
    open_file = partial(
        pq.ParquetFile,
        source,
        pre_buffer=remote,
        buffer_size=1 << 20,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # In nanoseconds, the year 9999 wraps round.
    )
    file = open_file()
    metadata, schema = file.metadata, file.schema_arrow
    shown = list(map(context.columns.shown, steps_in(schema)))
    if context.columns.renamed is not None and not any(path[0] for path in shown):
        raise InputError(f"{context.source} has no column that its table's mapping of names knows.")
    paths = list(paths_in(schema))
    index = None if context.columns.optional else range_index_in(schema)  # A table has none.
    if index and len(index.values) == metadata.num_rows:
        paths.append((index.name,))
        shown.append((index.name,))
    columns = context.resolve(paths, [*shown, *_gained(context.columns, shown)])
    # Parquet can select a struct's field, but not a list's element.
    fields = (takewhile(lambda step: isinstance(step, str), c.path) for c in columns.values())
    names = sorted({".".join(map(str, steps)) for steps in fields})
    stored = [file.schema.column(at) for at in range(metadata.num_columns)]
    prefixes = tuple(f"{name}." for name in names)
    leaves = [at for at, leaf in enumerate(stored) if f"{leaf.path}.".startswith(prefixes)]
    # Spark and Hive write instants as INT96. Arrow, which may write a clock's, leaves its schema.
    int96 = {leaf.path for leaf in stored if leaf.physical_type == "INT96"}
    int96 = set() if b"ARROW:schema" in (metadata.metadata or {}) else int96
    instants = [role for role, c in columns.items() if ".".join(map(str, c.path)) in int96]
    spelt_out = {c.path[0] for role, c in columns.items() if not arrow.may_stay_coded(role, c)}
    texts = [
        at
        for at in leaves
        if stored[at].logical_type.type == "STRING"
        and stored[at].path == stored[at].name not in spelt_out
    ]
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    starts = list(accumulate(sizes, initial=0))
    if starts[-1] != metadata.num_rows:
        raise EOFError(f"it should have {metadata.num_rows} rows and has {starts[-1]}")

    if not remote and _is_joined(source, metadata):
        raise joined(context.source)

    groups = list(choose(len(sizes)))
    if context.request.may_match or context.request.ends_suffice:
        statistics, every, groups = _Statistics(file, columns), groups, []
        for group in filter(sizes.__getitem__, every):
            ends = statistics.of(group)
            if context.rules_out(ends):
                yield context.nothing()
            elif context.request.ends_suffice and _are_ordered(ends, columns):
                yield context.bounds(ends)
            else:
                groups.append(group)

    def decoded(stretch: _Stretch) -> tuple[_Stretch, Iterable[pa.RecordBatch]]:
        coded = _with_few_values(metadata.row_group(stretch.groups[0]), texts)
        batches = open_file(metadata=metadata, read_dictionary=coded).iter_batches(
            arrow.raw_batch_rows(context), stretch.groups, names, use_threads=False
        )
        ready = list(islice(batches, None if stretch.rows <= _MOST_AHEAD else 1))
        return stretch, chain(ready, batches)

    def size_of(group: int) -> float:
        """Return the share of a stretch that a row group is."""
        if not remote:
            return float(sizes[group] / arrow.RAW_BATCH_ROWS)
        chunks = map(metadata.row_group(group).column, leaves)
        return float(sum(chunk.total_compressed_size for chunk in chunks) / _REQUEST_BYTES)

    # A Python file has one position, which threads would move under each other.
    store = getattr(context.partition, "filesystem", None)
    native = not getattr(getattr(store, "base_fs", store), "type_name", "").startswith("py::")
    most = threads.MAX_THREADS if native and isinstance(source, pa.NativeFile) else 1
    for stretch, batches in threads.ahead(decoded, _stretches(groups, sizes, size_of), most):
        row = starts[stretch.groups[0]]
        if index and index.name in names:
            batches = index.added_to(batches, row)
        for raw_batch in arrow.raw_batches_of(batches, columns, context, row + 1):
            row += raw_batch.rows
            for role in instants:
                raw_batch.columns[role] = raw_batch.columns[role].cast(pa.timestamp("us", "UTC"))
            yield raw_batch
            context.request.report(row / starts[-1])
        if row != starts[stretch.groups[-1] + 1]:
            raise EOFError(f"the rows after the first {row} are not all there")


def _with_few_values(row_group: pq.RowGroupMetaData, leaves: Sequence[int]) -> list[int]:
    """Return the columns that are stored as little more than codes, and are fastest read so."""
    most_bytes = _MOST_CODE_BYTES * row_group.num_rows
    return [at for at in leaves if row_group.column(at).total_uncompressed_size < most_bytes]


def _gained(columns: InheritedColumns, paths: Sequence[FieldPath]) -> list[FieldPath]:
    """Return the fields that a table's structs have gained since a file was written."""
    if not columns.nested:
        return []
    in_file = {folded(name_of(path)) for path in paths}
    added_whole = columns.added_to(paths)
    return [
        path
        for path in columns.nested
        if folded(name_of(path)) not in in_file and path[0] not in added_whole
    ]


def joined(name: str) -> InputError:
    cause = f"{name} holds several files joined, of which only one could be read."
    return InputError(cause, "Name the files in place of joining them.")


def _is_joined(source: Seekable, metadata: pq.FileMetaData) -> bool:
    """Say whether one file ends and another starts between the last rows and the footer.

    After `cat`, the last file's footer is read, and its offsets lead into the first file.
    """
    if not metadata.num_row_groups or not metadata.num_columns:
        return False
    last = metadata.row_group(metadata.num_row_groups - 1).column(metadata.num_columns - 1)
    start = (last.dictionary_page_offset or last.data_page_offset) + last.total_compressed_size
    source.seek(0, os.SEEK_END)
    for at in range(start, source.tell() - metadata.serialized_size - 8, 1 << 20):
        source.seek(at)
        if _JOINT in source.read((1 << 20) + len(_JOINT)):
            return True
    return False


def _stretches(
    groups: Sequence[int], rows: list[int], size_of: Callable[[int], float]
) -> Iterator[_Stretch]:
    """Yield consecutive row groups whose sizes add up to 1 or more."""
    taken, size = [], 0.0
    for group, following in zip(groups, [*groups[1:], None], strict=False):
        taken.append(group)
        size += size_of(group)
        if size >= 1 or following != group + 1:
            yield _Stretch(taken, sum(rows[member] for member in taken))
            taken, size = [], 0.0


class _Statistics:
    """What a file's footer says of the wanted columns, as the columns of `ReadContext.bounds`."""

    def __init__(self, file: pq.ParquetFile, columns: dict[Role, Column]) -> None:
        self._metadata = file.metadata
        leaves = {file.schema.column(at).path: at for at in range(file.metadata.num_columns)}
        empty = pa.RecordBatch.from_pylist([], file.schema_arrow)
        self._unordered = {at for at in leaves.values() if _is_rewritten(file.schema.column(at))}
        self._columns = {
            role: (leaves[name], pick(empty, column.path).type)
            for role, column in columns.items()
            if (name := ".".join(map(str, column.path))) in leaves
            and not pandas_type(file.schema_arrow.field(column.path[0]))
        }

    def of(self, group: int) -> dict[Role, pa.Array]:
        ends, row_group = {}, self._metadata.row_group(group)
        for role, (leaf, kind) in self._columns.items():
            known = row_group.column(leaf).statistics
            if known is None or not known.has_null_count:
                continue
            if known.null_count == row_group.num_rows:
                ends[role] = pa.nulls(3, kind)
            elif known.has_min_max and leaf not in self._unordered:
                # Statistics leave NaN out. A type that is changed on reading has none to go by.
                with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
                    gaps = known.null_count or pa.types.is_floating(kind)
                    ends[role] = pa.array([known.min, known.max, None if gaps else known.min], kind)
        return ends


def _is_rewritten(leaf: pq.ColumnSchema) -> bool:
    """Say whether values are read as text or numbers that do not sort as the stored bytes do.

    So are UUIDs, decimals, half floats, and bytes that need not be UTF-8.
    """
    holds_bytes = leaf.physical_type in ("BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY")
    kind = leaf.logical_type.type
    return bool(kind == "DECIMAL" or (holds_bytes and kind != "STRING"))


def _are_ordered(ends: dict[Role, pa.Array], columns: dict[Role, Column]) -> bool:
    """Say whether every column's least and greatest values are known, and mean just that."""
    return len(ends) == len(columns) and not any(map(is_text, ends.values()))
