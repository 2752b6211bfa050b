"""Joining the batches of small files, since checking a batch costs as much as 5,000 rows do."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from streampr.inputs.errors import InputError
from streampr.inputs.roles import ColumnKind, Role
from streampr.sources.raw_batches import CellLocation, RawBatch

_SMALL_ROWS = 4096
_MOST_RAW_BATCHES = 64


@dataclass(frozen=True)
class _JoinedRawBatch(RawBatch):
    """The rows of several batches, numbered from 0. An error still names a row's own file."""

    parts: tuple[RawBatch, ...] = ()

    def place(self, role: Role, row: int) -> CellLocation:
        row = int(self.numbers[row])
        for part in self.parts:
            if row < part.rows:
                break
            row -= part.rows
        return part.place(role, row)


def with_small_raw_batches_joined(raw_batches: Iterable[RawBatch]) -> Iterator[RawBatch]:
    """Yield the same rows in the same order, for a reducer that need not know their files."""
    held: list[RawBatch] = []
    try:
        for raw_batch in raw_batches:
            can_join = _can_join(raw_batch)
            if held and not (
                can_join and len(held) < _MOST_RAW_BATCHES and _are_alike(held[0], raw_batch)
            ):
                yield _joined(held)
                held = []
            if can_join:
                held.append(raw_batch)
            else:
                yield raw_batch
    except InputError:
        if held:  # A fault in these rows comes before that of the later file.
            yield _joined(held)
        raise
    if held:
        yield _joined(held)


def _can_join(raw_batch: RawBatch) -> bool:
    """Say whether a batch is small, and nothing in it depends on its file's notation."""
    if not 0 < raw_batch.rows <= _SMALL_ROWS or raw_batch.skipped or raw_batch.label_places:
        return False
    return all(_is_self_contained(role, column.type) for role, column in raw_batch.columns.items())


def _is_self_contained(role: Role, kind: pa.DataType) -> bool:
    if role.kind in (ColumnKind.SCORE, ColumnKind.WEIGHT):
        return bool(kind == pa.float64())
    is_key = role.kind is ColumnKind.GROUP or role == Role(ColumnKind.LABEL)
    return is_key and kind == pa.string()


def _are_alike(first: RawBatch, raw_batch: RawBatch) -> bool:
    return (
        first.names == raw_batch.names
        and first.columns.keys() == raw_batch.columns.keys()
        and first.context.log is raw_batch.context.log
    )


def _joined(raw_batches: list[RawBatch]) -> RawBatch:
    first = raw_batches[0]
    columns = {
        role: pa.concat_arrays([raw_batch.columns[role] for raw_batch in raw_batches])
        for role in first.columns
    }
    numbers = range(sum(raw_batch.rows for raw_batch in raw_batches))
    return _JoinedRawBatch(first.context, columns, first.names, numbers, parts=tuple(raw_batches))
