"""Reads Parquet, some row groups at a time on each thread, and none that a filter rules out.

Parquet stores each field of a struct as a column of its own, which is called a *leaf* here.
"""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice, takewhile
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from streampr import threads
from streampr.inputs.errors import InputError
from streampr.inputs.roles import Role
from streampr.sources import arrow
from streampr.sources.fields import is_text, paths_in, routes_in
from streampr.sources.filesystems import is_written_in_python
from streampr.sources.parquet_statistics import FooterStatistics, leaf_name
from streampr.sources.range_index import range_index_in
from streampr.sources.raw_batches import InheritedColumns, RawBatch, ReadContext
from streampr.sources.schema import Column, FieldPath, folded, name_of
from streampr.sources.streams import Seekable

_MOST_AHEAD = 1 << 22
"""The most rows that a thread decodes ahead, which bounds the memory. More wait for their turn."""
_REQUEST_BYTES = 1 << 25
"""The bytes to fetch from an object store at a time, which makes the wait for a request small."""
_BUFFER_BYTES = 1 << 20
"""The bytes to read at a time. Without a buffer size, memory would grow with the row groups."""
_MOST_CODE_BYTES = 3
"""Text with fewer bytes for each row must be stored as codes, since a length alone takes four."""
_JOINT = b"\0PAR1PAR1"
"""The end of the length of one file's footer, that file's end, and the next one's start."""
_TRAILER_BYTES = 8
"""A file ends with its footer's length in four bytes, and "PAR1"."""


class _Stretch(NamedTuple):
    """Consecutive row groups, which one thread decodes."""

    groups: list[int]
    rows: int


def read_parquet(
    source: Seekable, context: ReadContext, choose: Callable[[int], Iterable[int]], remote: bool
) -> Iterator[RawBatch]:
    """Yield the rows of a Parquet file.

    Args:
        source: The open file.
        context: The read.
        choose: Takes the number of the file's row groups, and returns those to read.
        remote: Whether each read of `source` may be a slow request.
    """
    reader = _ParquetReader(source, context, remote)
    groups = list(choose(len(reader.group_rows)))
    if context.request.may_match or context.request.ends_suffice:
        groups = yield from reader.answer_from_statistics(groups)
    yield from reader.read_groups(groups)


class _ParquetReader:
    """One read of one file. The constructor reads the footer, and chooses the columns."""

    def __init__(self, source: Seekable, context: ReadContext, remote: bool) -> None:
        self._source = source
        self._context = context
        self._remote = remote
        self._file = self._open()
        self._metadata = self._file.metadata
        # A file of a Delta or Iceberg table has no index of its own.
        self._index = None if context.columns.optional else range_index_in(self._file.schema_arrow)

        self._columns = self._resolve_columns()
        self._fields = sorted({_selectable_field(column) for column in self._columns.values()})
        self._leaves = [
            self._file.schema.column(number) for number in range(self._metadata.num_columns)
        ]
        prefixes = tuple(f"{field}." for field in self._fields)
        self._wanted_leaves = [
            number
            for number, leaf in enumerate(self._leaves)
            if f"{leaf.path}.".startswith(prefixes)
        ]
        self._leaves_that_may_stay_codes = self._find_leaves_that_may_stay_codes()

        groups = range(self._metadata.num_row_groups)
        self.group_rows = [self._metadata.row_group(group).num_rows for group in groups]
        self._rows_before = list(accumulate(self.group_rows, initial=0))
        """The rows before each row group, and at the end the rows of the whole file."""
        self._require_whole_file()

    def _open(self, **options: object) -> pq.ParquetFile:
        return pq.ParquetFile(
            self._source,
            pre_buffer=self._remote,  # It makes for few requests. On a disk it only takes memory.
            buffer_size=_BUFFER_BYTES,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # In nanoseconds, the year 9999 wraps round.
            **options,
        )

    def _resolve_columns(self) -> dict[Role, Column]:
        schema = self._file.schema_arrow
        inherited = self._context.columns
        paths = list(paths_in(schema))
        table_paths = [inherited.path_in_table(route) for route in routes_in(schema)]
        if inherited.renamed is not None and not any(path[0] for path in table_paths):
            raise InputError(
                f"{self._context.source} has no column that its table's mapping of names knows."
            )
        if self._index and len(self._index.values) == self._metadata.num_rows:
            paths.append((self._index.name,))
            table_paths.append((self._index.name,))
        return self._context.resolve(paths, table_paths + _gained_fields(inherited, table_paths))

    def _find_leaves_that_may_stay_codes(self) -> list[int]:
        """Return the wanted top-level columns of text that no role needs written out."""
        needed_as_text = {
            column.path[0]
            for role, column in self._columns.items()
            if not arrow.may_keep_dictionary(role, column)
        }
        numbers = []
        for number in self._wanted_leaves:
            leaf = self._leaves[number]
            is_top_level_text = leaf.logical_type.type == "STRING" and leaf.path == leaf.name
            if is_top_level_text and leaf.name not in needed_as_text:
                numbers.append(number)
        return numbers

    def _require_whole_file(self) -> None:
        rows = self._rows_before[-1]
        if rows != self._metadata.num_rows:
            raise EOFError(f"it should have {self._metadata.num_rows} rows and has {rows}")
        if not self._remote and _is_joined(self._source, self._metadata):
            raise joined_files_error(self._context.source)

    def answer_from_statistics(self, groups: list[int]) -> Generator[RawBatch, None, list[int]]:
        """Yield a batch for each row group that its statistics settle, and return the others."""
        statistics = FooterStatistics(self._file, self._columns)
        groups_to_read = []
        for group in groups:
            if not self.group_rows[group]:
                continue
            bounds = statistics.bounds_of(group)
            if self._context.rules_out(bounds):
                yield self._context.skip_marker()
            elif self._context.request.ends_suffice and self._are_true_ends(bounds):
                yield self._context.bounds(bounds)
            else:
                groups_to_read.append(group)
        return groups_to_read

    def _are_true_ends(self, bounds: dict[Role, pa.Array]) -> bool:
        """Say whether every column has bounds. Those of text say nothing of the times in it."""
        return len(bounds) == len(self._columns) and not any(map(is_text, bounds.values()))

    def read_groups(self, groups: list[int]) -> Iterator[RawBatch]:
        """Yield the rows of some row groups in order, which threads decode ahead."""
        instant_roles = self._roles_of_instants()
        decoded = threads.ahead(self._decode, self._stretches(groups), self._most_threads())
        for stretch, batches in decoded:
            row = self._rows_before[stretch.groups[0]]
            if self._index and self._index.name in self._fields:
                batches = self._index.append_to(batches, row)
            for raw_batch in arrow.raw_batches_of(batches, self._columns, self._context, row + 1):
                row += raw_batch.rows
                for role in instant_roles:
                    times = raw_batch.columns[role]
                    raw_batch.columns[role] = times.cast(pa.timestamp("us", "UTC"))
                yield raw_batch
                self._context.request.report(row / self._rows_before[-1])
            if row != self._rows_before[stretch.groups[-1] + 1]:
                raise EOFError(f"the rows after the first {row} are not all there")

    def _roles_of_instants(self) -> list[Role]:
        """Return the roles whose times come without a zone, although they are in UTC.

        Spark and Hive write instants as INT96. Arrow may write a local time so, but it also leaves
        its schema in the file.
        """
        if b"ARROW:schema" in (self._metadata.metadata or {}):
            return []
        names = {leaf.path for leaf in self._leaves if leaf.physical_type == "INT96"}
        return [role for role, column in self._columns.items() if leaf_name(column.path) in names]

    def _most_threads(self) -> int:
        # A Python file has one position, which threads would move under each other.
        filesystem = getattr(self._context.partition, "filesystem", None)
        if is_written_in_python(filesystem) or not isinstance(self._source, pa.NativeFile):
            return 1
        return threads.MAX_THREADS

    def _stretches(self, groups: Sequence[int]) -> Iterator[_Stretch]:
        """Yield runs of consecutive row groups, each of which ends once it is a full load."""
        run = []
        load = 0.0
        for group, next_group in zip(groups, [*groups[1:], None], strict=False):
            run.append(group)
            load += self._load_of(group)
            if load >= 1 or next_group != group + 1:
                yield _Stretch(run, rows=sum(self.group_rows[member] for member in run))
                run = []
                load = 0.0

    def _load_of(self, group: int) -> float:
        """Return the share of a raw batch that a row group is, or in a store, of a request."""
        if not self._remote:
            return float(self.group_rows[group] / arrow.RAW_BATCH_ROWS)
        chunks = map(self._metadata.row_group(group).column, self._wanted_leaves)
        return float(sum(chunk.total_compressed_size for chunk in chunks) / _REQUEST_BYTES)

    def _decode(self, stretch: _Stretch) -> tuple[_Stretch, Iterable[pa.RecordBatch]]:
        """Decode a stretch on this thread, or only its first batch if it is large."""
        # A column that is stored as little more than codes is fastest read as a dictionary.
        row_group = self._metadata.row_group(stretch.groups[0])
        most_bytes = _MOST_CODE_BYTES * row_group.num_rows
        dictionary_leaves = [
            number
            for number in self._leaves_that_may_stay_codes
            if row_group.column(number).total_uncompressed_size < most_bytes
        ]
        file = self._open(metadata=self._metadata, read_dictionary=dictionary_leaves)
        batch_rows = arrow.raw_batch_rows(self._context)
        batches = file.iter_batches(batch_rows, stretch.groups, self._fields, use_threads=False)
        ready = list(batches if stretch.rows <= _MOST_AHEAD else islice(batches, 1))
        return stretch, chain(ready, batches)


def _selectable_field(column: Column) -> str:
    """Return the field to read for a column. Parquet selects within a struct, but not a list."""
    steps_before_a_list = takewhile(lambda step: isinstance(step, str), column.path)
    return leaf_name(tuple(steps_before_a_list))


def _gained_fields(columns: InheritedColumns, paths: Sequence[FieldPath]) -> list[FieldPath]:
    """Return the fields that a table's structs have gained since a file was written."""
    if not columns.nested:
        return []
    names_in_file = {folded(name_of(path)) for path in paths}
    absent_columns = columns.absent_from(paths)
    return [
        path
        for path in columns.nested
        if folded(name_of(path)) not in names_in_file and path[0] not in absent_columns
    ]


def joined_files_error(name: str) -> InputError:
    cause = f"{name} holds several files joined, of which only one could be read."
    return InputError(cause, "Name the files in place of joining them.")


def _is_joined(source: Seekable, metadata: pq.FileMetaData) -> bool:
    """Say whether one file ends and another starts between the last rows and the footer.

    After `cat`, the last file's footer is read, and its offsets lead into the first file.
    """
    if not metadata.num_row_groups or not metadata.num_columns:
        return False
    last_chunk = metadata.row_group(metadata.num_row_groups - 1).column(metadata.num_columns - 1)
    chunk_start = last_chunk.dictionary_page_offset or last_chunk.data_page_offset
    end_of_rows = chunk_start + last_chunk.total_compressed_size
    source.seek(0, os.SEEK_END)
    start_of_footer = source.tell() - metadata.serialized_size - _TRAILER_BYTES
    for offset in range(end_of_rows, start_of_footer, _BUFFER_BYTES):
        source.seek(offset)
        if _JOINT in source.read(_BUFFER_BYTES + len(_JOINT)):
            return True
    return False
