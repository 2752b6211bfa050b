"""Concatenates the batches of small files, since checking a batch costs as much as 5,000 rows do.

`accumulate.py` does so whenever its reader need not know which file each row is from.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from streampr.inputs.errors import InputError
from streampr.inputs.roles import LABEL, ColumnKind, Role
from streampr.sources.raw_batches import CellLocation, RawBatch

_SMALL_ROWS = 4096
"""Batches of up to so many rows are joined. Beyond that, the rows outweigh the fixed cost."""
_MOST_PARTS = 64
"""The most batches that are joined into one, which bounds the rows that are held back."""


@dataclass(frozen=True)
class _JoinedRawBatch(RawBatch):
    """The rows of several batches, numbered from 0. An error still names a row's true file."""

    parts: tuple[RawBatch, ...] = ()

    def place(self, role: Role, row: int) -> CellLocation:
        # `numbers` still counts through all the parts after `take` has dropped some rows.
        row_in_part = int(self.numbers[row])
        for part in self.parts:
            if row_in_part < part.rows:
                break
            row_in_part -= part.rows
        return part.place(role, row_in_part)


def with_small_raw_batches_joined(raw_batches: Iterable[RawBatch]) -> Iterator[RawBatch]:
    """Yield the same rows in the same order, with each run of small, alike batches as one batch."""
    waiting: list[RawBatch] = []
    try:
        for raw_batch in raw_batches:
            can_join = _can_join(raw_batch)
            if waiting and not (can_join and _can_extend(waiting, raw_batch)):
                yield _concatenate(waiting)
                waiting = []
            if can_join:
                waiting.append(raw_batch)
            else:
                yield raw_batch
    except InputError:
        if waiting:  # A fault in these rows is to be reported before the later file's fault.
            yield _concatenate(waiting)
        raise
    if waiting:
        yield _concatenate(waiting)


def _can_join(raw_batch: RawBatch) -> bool:
    """Say whether a batch is small, and holds nothing that depends on which file it is from."""
    if not 0 < raw_batch.rows <= _SMALL_ROWS or raw_batch.skipped or raw_batch.label_places:
        return False
    return all(_is_self_contained(role, column.type) for role, column in raw_batch.columns.items())


def _is_self_contained(role: Role, data_type: pa.DataType) -> bool:
    """Say whether a column can be read without its file's notation, such as its decimal mark."""
    if role.kind in (ColumnKind.SCORE, ColumnKind.WEIGHT):
        return bool(data_type == pa.float64())
    is_categorical = role.kind is ColumnKind.GROUP or role == LABEL
    return is_categorical and data_type == pa.string()


def _can_extend(waiting: list[RawBatch], raw_batch: RawBatch) -> bool:
    """Say whether the waiting batches have room for a batch, and share its columns and options."""
    first = waiting[0]
    return (
        len(waiting) < _MOST_PARTS
        and first.names == raw_batch.names
        and first.columns.keys() == raw_batch.columns.keys()
        and first.context.log is raw_batch.context.log
    )


def _concatenate(raw_batches: list[RawBatch]) -> RawBatch:
    """Return the rows of some alike batches as one batch."""
    first = raw_batches[0]
    columns = {
        role: pa.concat_arrays([raw_batch.columns[role] for raw_batch in raw_batches])
        for role in first.columns
    }
    row_count = sum(raw_batch.rows for raw_batch in raw_batches)
    return _JoinedRawBatch(
        context=first.context,
        columns=columns,
        names=first.names,
        numbers=range(row_count),
        parts=tuple(raw_batches),
    )
