"""Columns to group or filter by that only the log of labels has, such as Kaggle's `Usage`.

They are held by id, and added to the predictions before any filter. A prediction that the log of
labels lacks has no value in them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr import threads
from streampr.engine.fingerprints import Fingerprints, IdTable
from streampr.engine.labels import identified, numbered
from streampr.engine.query import Query
from streampr.inputs.arrays import Array
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.roles import GROUP, ColumnKind, Role, Roles, by_role, of_kind
from streampr.sources.raw_batches import Partition, RawBatch, ReadRequest
from streampr.sources.reading import has_column, read_raw_batches
from streampr.sources.schema import ColumnError

_BYTES_PER_ID = 20
"""A fingerprint, and its slot in the table."""


@dataclass(frozen=True)
class LabelColumns:
    ids: Roles
    """The columns of the predictions' ids. Without any, a row's id is its position."""
    table: IdTable
    columns: Mapping[str, pa.DictionaryArray]
    """By name, the value at each place in the table."""

    def borrowed(self, columns: Roles) -> dict[Role, str]:
        """Return those of some columns that come from the log of labels."""
        usable = of_kind(columns, ColumnKind.GROUP, ColumnKind.VALUE, ColumnKind.FEATURE)
        return {role: name for role, name in usable.items() if name and name in self.columns}

    def wanted(self, columns: Roles) -> Roles:
        """Return what to read from the predictions, for them to have all these columns."""
        borrowed = self.borrowed(columns)
        others = {role: name for role, name in columns.items() if role not in borrowed}
        return {**others, **self.ids} if borrowed else columns

    def added_to(self, raw_batches: Iterable[RawBatch], columns: Roles) -> Iterator[RawBatch]:
        """Yield the batches of a whole log, which were read as `wanted` says, with the columns."""
        borrowed = self.borrowed(columns)

        def with_values(raw_batch: RawBatch) -> RawBatch:
            # `identified` drops the rows without an id, which the join may have to refuse.
            rows = replace(raw_batch, numbers=range(raw_batch.rows))
            with_ids, prints = identified(rows, may_lack=True)
            places = np.full(raw_batch.rows, -1)
            places[np.asarray(with_ids.numbers, np.intp)] = self.table.find(prints)
            indices = pa.array(places, mask=places < 0)
            values = {
                role: self.columns[name].take(indices).dictionary_decode()
                for role, name in borrowed.items()
            }
            added_ids = of_kind(raw_batch.columns, ColumnKind.ID).keys() - columns.keys()
            kept = {
                role: raw_batch.columns[role] for role in raw_batch.columns if role not in added_ids
            }
            return replace(raw_batch, columns=kept | values, names=raw_batch.names | borrowed)

        return threads.ahead(with_values, raw_batches if self.ids else numbered(raw_batches))


def label_columns_of(
    query: Query, predictions: Sequence[Partition], labels: Sequence[Partition]
) -> LabelColumns | None:
    """Load the columns of `by` and `where` that the labels have, and the predictions lack."""
    if not labels or query.term_of_predictions is not None:
        return None
    names = [
        name
        for name in dict.fromkeys([*query.log.groups.by, *query.where.columns.values()])
        if _has_values(labels[0], name)
        and not has_column(predictions[0], name)
        and not has_column(predictions[-1], name)
    ]
    if not names:
        return None
    if query.unlabelled_are_negative or query.log.filter.unlabelled == "estimate":
        raise InputError(
            f"Only the log of labels has {listed(names)}, so the rows without a label, which are "
            "to count, could not be grouped or filtered.",
            "Add that column to the predictions.",
        )
    return _loaded(query, labels, names)


def _has_values(partition: Partition, name: str) -> bool:
    """A file without rows, as on a quiet night, is not known to have any column."""
    try:
        return next(partition.read(ReadRequest({GROUP: name})), None) is not None
    except ColumnError:
        return False


def _loaded(query: Query, labels: Sequence[Partition], names: Sequence[str]) -> LabelColumns:
    in_predictions, in_labels = query.id_columns
    roles = by_role(GROUP, names)
    raw_batches = read_raw_batches(labels, ReadRequest({**in_labels, **roles}), set())
    prints = [Fingerprints(np.empty(0, np.uint64), np.empty(0, np.uint32))]
    parts: dict[str, list[pa.Array]] = {name: [] for name in names}
    room = query.bytes
    for raw_batch, of_raw_batch in threads.ahead(
        identified, raw_batches if in_labels else numbered(raw_batches)
    ):
        prints.append(of_raw_batch)
        room -= _BYTES_PER_ID * raw_batch.rows
        for role, name in zip(roles, names, strict=True):
            parts[name].append(_encoded(raw_batch.columns[role], name))
            room -= parts[name][-1].nbytes
        if room < 0:
            cause = f"The labels' ids, with {listed(names)}, do not fit in the memory."
            raise InputError(cause, "Give more `memory=`, or add that column to the predictions.")

    all_prints = Fingerprints(*map(np.concatenate, zip(*prints, strict=True)))
    table = IdTable(all_prints)
    columns = {name: _joined(parts[name], name) for name in names}
    firsts = table.find(all_prints.take(table.repeats))
    for name, column in columns.items():
        codes: Array = column.indices.fill_null(-1).to_numpy()
        if (codes[firsts] != codes[table.repeats]).any():
            cause = f"An id has several values of {shown(name)} in the log of labels."
            raise InputError(cause, "Keep one for each id, or add that column to the predictions.")
    return LabelColumns(in_predictions, table, columns)


def _encoded(column: pa.Array, name: str) -> pa.Array:
    if pa.types.is_nested(column.type):
        raise InputError(f"Column {shown(name)} of the labels is a {column.type}, not one value.")
    return pc.dictionary_encode(column)


def _joined(parts: Sequence[pa.Array], name: str) -> pa.DictionaryArray:
    """Files may differ in a column's type, as text and Parquet do. The values are then text."""
    if len({part.type for part in parts}) != 1:
        parts = [_encoded(part.dictionary_decode().cast(pa.string()), name) for part in parts]
    empty = pa.dictionary(pa.int32(), pa.string())
    chunks = pa.chunked_array(parts, parts[0].type if parts else empty)
    return chunks.unify_dictionaries().combine_chunks()
