"""The ids of a batch's rows: turning them into fingerprints, showing them, and dropping them.

Whatever matches two logs by id starts here: the join of labels, and the pairing of models' logs. An
id may have several columns. In this folder, `prints` is short for the `Fingerprints` of some ids.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.columns.ids import NO_ID, ids_in
from streampr.columns.values import as_mask
from streampr.engine.fingerprints import Fingerprints
from streampr.inputs.errors import RowError
from streampr.inputs.roles import ID, ColumnKind, Role, of_kind, without_kind
from streampr.sources.fields import python_values
from streampr.sources.raw_batches import RawBatch

EXAMPLE_COUNT = 3
"""So many ids of each log are shown in a message, which is enough to see how they are spelt."""


class IdentifiedBatch(NamedTuple):
    """Rows that all have an id, and the fingerprint of each row's id."""

    raw_batch: RawBatch
    prints: Fingerprints


def identify_rows(raw_batch: RawBatch, *, may_lack_id: bool = False) -> IdentifiedBatch:
    """Return the rows that have an id, with their fingerprints.

    A row in which any column of the id is missing is left out if `may_lack_id`, or if the user gave
    `missing="skip"`. Otherwise it is an error.
    """
    ids_by_role = {role: ids_in(column) for role, column in _id_columns(raw_batch).items()}
    has_id = np.ones(raw_batch.rows, bool)
    for role, ids in ids_by_role.items():
        if not ids.null_count:
            continue
        if not may_lack_id and not raw_batch.context.log.format.skips_missing:
            row = pc.index(ids.is_null(), True).as_py()
            value = raw_batch.columns[role][row].as_py()
            remedy = 'Leave such rows out with `missing="skip"`.'
            raise raw_batch.located(RowError(role, row, value, NO_ID, remedy))
        has_id &= as_mask(ids.is_valid())

    id_parts: Iterable[pa.Array] = ids_by_role.values()
    if not has_id.all():
        id_parts = (ids.filter(has_id) for ids in id_parts)
        raw_batch = raw_batch.take(np.flatnonzero(has_id))
    prints = reduce(Fingerprints.followed_by, map(Fingerprints.from_ids, id_parts))
    return IdentifiedBatch(raw_batch, prints)


def identify_or_skip_rows(raw_batch: RawBatch) -> IdentifiedBatch:
    """Do as `identify_rows` does, and add the rows that are left out to the batch's `skipped`."""
    with_ids, prints = identify_rows(raw_batch)
    skipped = raw_batch.skipped + raw_batch.rows - with_ids.rows
    return IdentifiedBatch(replace(with_ids, skipped=skipped), prints)


def id_at(raw_batch: RawBatch, row: int) -> object:
    """Return a row's id for a message: one value, or a tuple if the id has several columns."""
    values = []
    for column in _id_columns(raw_batch).values():
        [value] = python_values(column[row : row + 1])
        values.append(value)
    return values[0] if len(values) == 1 else tuple(values)


def with_positions_as_ids(raw_batches: Iterable[RawBatch]) -> Iterator[RawBatch]:
    """Yield the batches of a whole log, with each row's position in the log, from 0, as its id."""
    start = 0
    for raw_batch in raw_batches:
        end = start + raw_batch.rows
        positions = pa.array(np.arange(start, end))
        yield replace(raw_batch, columns=raw_batch.columns | {ID.at(0): positions})
        start = end


def without_ids(raw_batch: RawBatch) -> RawBatch:
    """Return the batch without the columns of its id, which may be most of its bytes."""
    return replace(raw_batch, columns=without_kind(raw_batch.columns, ColumnKind.ID))


def concatenate_prints(parts: list[Fingerprints]) -> Fingerprints:
    """Return the fingerprints of all parts, in order. There need not be any part."""
    high = np.concatenate([np.empty(0, np.uint64), *(part.high for part in parts)])
    low = np.concatenate([np.empty(0, np.uint32), *(part.low for part in parts)])
    return Fingerprints(high, low)


def _id_columns(raw_batch: RawBatch) -> dict[Role, pa.Array]:
    """Return the columns of the id, in the order in which the user named them."""
    return dict(sorted(of_kind(raw_batch.columns, ColumnKind.ID).items()))
