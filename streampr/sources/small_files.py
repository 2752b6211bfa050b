"""Parsing the rows of many small delimited files in one call of Arrow.

A call costs as much as thousands of rows do. Each file is still decoded by its own encoding, has
its own header found, and becomes a batch of its own, with its own lines and notation.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.inputs.arrays import Indices
from streampr.inputs.roles import ColumnKind, of_kind
from streampr.sources.fields import is_text
from streampr.sources.files import File
from streampr.sources.raw_batches import Partition, RawBatch, ReadRequest
from streampr.sources.text.block_parser import Arrays, filled_lines
from streampr.sources.text.blocks import Block
from streampr.sources.text.delimited import DelimitedReader
from streampr.sources.text.numerals import plain_floats

_FILE_BYTES = 1 << 16
"""A larger file is worth a call, and a thread, of its own."""
_BUNDLE_CHARACTERS = 1 << 20
_BUNDLE_FILES = 128
"""A bundle of this size makes the cost of its call small, and leaves work for other threads."""


class Bundle:
    """Consecutive small files that have turned out to be laid out alike."""

    def __init__(self) -> None:
        self.files: list[File] = []
        self._readers: list[DelimitedReader] = []
        self._characters = 0

    def can_take(self, reader: DelimitedReader) -> bool:
        """Say whether a bundle with some files has room for this one, and is laid out like it."""
        has_room = len(self.files) < _BUNDLE_FILES and self._characters < _BUNDLE_CHARACTERS
        return has_room and reader.parser.parses_like(self._readers[0].parser)

    def add(self, file: File, reader: DelimitedReader) -> None:
        self.files.append(file)
        self._readers.append(reader)
        self._characters += len(reader.first_rows.text)

    def parse(self) -> list[tuple[Partition, Iterator[RawBatch]]]:
        """Return each file with its rows. A file's faults are raised when its rows are taken."""
        raw_batches = map(_only_raw_batch, self._readers, self._columns_by_file())
        return list(zip(self.files, raw_batches, strict=True))

    def _columns_by_file(self) -> list[Arrays | None]:
        """Return each file's columns. If Arrow cannot parse some file, return None for each."""
        parser = self._readers[0].parser
        blocks = [reader.first_rows for reader in self._readers]
        columns = parser.tidy("".join(block.text for block in blocks))
        if not columns:
            return [None] * len(blocks)
        offsets = np.cumsum([0, *map(_count_rows, blocks)])

        # If every file shows that its decimal mark is a point, all are converted in one call.
        score_columns = list(of_kind(columns, ColumnKind.SCORE).values())
        if score_columns and _show_decimal_points(score_columns[0], offsets):
            for reader in self._readers:
                reader.context.notation.note_plain_point()
            columns = parser.with_plain_numbers(columns)
        return [
            {role: column.slice(start, end - start) for role, column in columns.items()}
            for start, end in pairwise(offsets.tolist())
        ]


def bundled(partitions: Iterable[Partition], request: ReadRequest) -> Iterator[Partition | Bundle]:
    """Yield the partitions in order, with the small delimited files in bundles.

    Those files are opened on the calling thread, since that work is all Python's, and threads would
    only wait for each other. A file in an object store waits for requests, so it is not bundled.
    """
    bundle = Bundle()
    for partition in partitions:
        reader = None
        if isinstance(partition, File) and _is_small_and_local(partition):
            reader = partition.as_one_block(request)
        if bundle.files and not (reader and bundle.can_take(reader)):
            yield bundle
            bundle = Bundle()
        if reader and isinstance(partition, File):
            bundle.add(partition, reader)
        else:
            yield partition
    if bundle.files:
        yield bundle


def _is_small_and_local(file: File) -> bool:
    return 0 < (file.size or 0) <= _FILE_BYTES and not file.is_remote


def _only_raw_batch(reader: DelimitedReader, columns: Arrays | None) -> Iterator[RawBatch]:
    """Yield a file's one batch. As this is a generator, its faults are raised in their turn."""
    yield reader.raw_batch(reader.first_rows, columns, is_last=True)


def _count_rows(block: Block) -> int:
    has_empty_lines = block.text.startswith("\n") or "\n\n" in block.text
    return len(filled_lines(block)) if has_empty_lines else block.text.count("\n")


def _show_decimal_points(scores: pa.Array, offsets: Indices) -> bool:
    """Say whether the scores are plain numbers as text, and each file has one with a point."""
    if not is_text(scores) or plain_floats(scores) is None:
        return False
    rows_with_points = pc.indices_nonzero(pc.match_substring(scores, ".")).to_numpy()
    points_before_files = rows_with_points.astype(np.intp).searchsorted(offsets)
    points_in_files = np.diff(points_before_files)
    return bool(points_in_files.all())
