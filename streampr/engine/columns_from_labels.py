"""Columns to group or filter by that only the log of labels has, such as Kaggle's `Usage`.

`Scan` loads them once, by id, and each pass adds them to the predictions before any filter. A
prediction that is not in the log of labels gets nulls.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr import threads
from streampr.engine.fingerprints import IdTable
from streampr.engine.query import Query
from streampr.engine.row_ids import concatenate_prints, identify_rows, with_positions_as_ids
from streampr.inputs.arrays import Array
from streampr.inputs.errors import InputError, listed, shown
from streampr.inputs.roles import GROUP, ColumnKind, Role, Roles, by_role, of_kind
from streampr.sources.raw_batches import Partition, RawBatch, ReadRequest
from streampr.sources.reading import has_column, read_raw_batches
from streampr.sources.schema import ColumnError

_BYTES_PER_ID = 20
"""A fingerprint, and its slot in the table."""


@dataclass(frozen=True)
class ColumnsFromLabels:
    """Some columns of the log of labels, held by id and ready to be added to predictions."""

    id_columns: Roles
    """The columns of the predictions' ids. Without any, a row's id is its position."""
    ids: IdTable
    """The ids of the labels."""
    values_by_name: Mapping[str, pa.DictionaryArray]
    """Each column's value at each place in `ids`."""

    def borrowed(self, columns: Roles) -> dict[Role, str]:
        """Return the columns among these that come from the log of labels."""
        usable = of_kind(columns, ColumnKind.GROUP, ColumnKind.VALUE, ColumnKind.FEATURE)
        return {role: name for role, name in usable.items() if name and name in self.values_by_name}

    def columns_to_read(self, columns: Roles) -> Roles:
        """Return what to read from the predictions, for `add_to` to complete these columns."""
        borrowed = self.borrowed(columns)
        if not borrowed:
            return columns
        others = {role: name for role, name in columns.items() if role not in borrowed}
        return {**others, **self.id_columns}

    def add_to(self, raw_batches: Iterable[RawBatch], columns: Roles) -> Iterator[RawBatch]:
        """Take a whole log's batches with the `columns_to_read`, and yield them with `columns`."""
        borrowed = self.borrowed(columns)

        def with_borrowed_columns(raw_batch: RawBatch) -> RawBatch:
            places = self._places_of(raw_batch)
            values = {
                role: self.values_by_name[name].take(places).dictionary_decode()
                for role, name in borrowed.items()
            }
            # The ids are dropped again if they were read only for this step.
            kept = {
                role: column
                for role, column in raw_batch.columns.items()
                if role.kind is not ColumnKind.ID or role in columns
            }
            return replace(raw_batch, columns=kept | values, names=raw_batch.names | borrowed)

        if not self.id_columns:
            raw_batches = with_positions_as_ids(raw_batches)
        return threads.ahead(with_borrowed_columns, raw_batches)

    def _places_of(self, raw_batch: RawBatch) -> pa.Array:
        """Return each row's place in `ids`. It is null if the row has no id, or no label."""
        # Rows without an id must stay, as the join may have to refuse them. `identify_rows` drops
        # them, so the rows are first numbered from 0, and those numbers tell which are left.
        numbered = replace(raw_batch, numbers=range(raw_batch.rows))
        with_ids, prints = identify_rows(numbered, may_lack_id=True)
        places = np.full(raw_batch.rows, -1)
        places[np.asarray(with_ids.numbers, np.intp)] = self.ids.find(prints)
        return pa.array(places, mask=places < 0)


def load_columns_from_labels(
    query: Query, predictions: Sequence[Partition], labels: Sequence[Partition]
) -> ColumnsFromLabels | None:
    """Load the columns of `by` and `where` that only the labels have, or return None if none."""
    is_log_of_events = query.term_of_predictions is not None
    if not labels or is_log_of_events:
        return None
    distinct_names = dict.fromkeys([*query.log.groups.by, *query.where.columns.values()])
    names = [
        name
        for name in distinct_names
        if _has_rows_with_column(labels[0], name)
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
    columns = _read_columns(query, labels, names)
    _require_one_value_for_each_id(columns)
    return columns


def _has_rows_with_column(partition: Partition, name: str) -> bool:
    """Say whether a partition has a column and rows. An empty file is not known to have any."""
    try:
        return next(partition.read(ReadRequest({GROUP: name})), None) is not None
    except ColumnError:
        return False


def _read_columns(
    query: Query, labels: Sequence[Partition], names: Sequence[str]
) -> ColumnsFromLabels:
    """Read the ids and the named columns of all labels, or raise if they pass `memory`."""
    id_columns = query.id_columns
    roles = by_role(GROUP, names)
    raw_batches = read_raw_batches(labels, ReadRequest({**id_columns.in_labels, **roles}), set())
    if not id_columns.in_labels:
        raw_batches = with_positions_as_ids(raw_batches)

    print_parts = []
    parts_by_name: dict[str, list[pa.Array]] = {name: [] for name in names}
    bytes_left = query.memory_limit
    for raw_batch, prints in threads.ahead(identify_rows, raw_batches):
        print_parts.append(prints)
        bytes_left -= _BYTES_PER_ID * raw_batch.rows
        for role, name in zip(roles, names, strict=True):
            part = _dictionary_encode(raw_batch.columns[role], name)
            parts_by_name[name].append(part)
            bytes_left -= part.nbytes
        if bytes_left < 0:
            cause = f"The labels' ids, with {listed(names)}, do not fit in the memory."
            raise InputError(cause, "Give more `memory=`, or add that column to the predictions.")

    return ColumnsFromLabels(
        id_columns=id_columns.in_predictions,
        ids=IdTable(concatenate_prints(print_parts)),
        values_by_name={name: _concatenate(parts_by_name[name], name) for name in names},
    )


def _require_one_value_for_each_id(columns: ColumnsFromLabels) -> None:
    """Raise if an id has several rows of labels, and those differ in one of the columns."""
    ids = columns.ids
    first_places = ids.find(ids.fingerprints.take(ids.repeats))
    for name, values in columns.values_by_name.items():
        codes: Array = values.indices.fill_null(-1).to_numpy()
        if (codes[first_places] != codes[ids.repeats]).any():
            cause = f"An id has several values of {shown(name)} in the log of labels."
            raise InputError(cause, "Keep one for each id, or add that column to the predictions.")


def _dictionary_encode(column: pa.Array, name: str) -> pa.Array:
    """Return a column as codes and distinct values, or raise if it holds lists or structs."""
    if pa.types.is_nested(column.type):
        cause = f"Column {shown(name)} of the labels is a {column.type}, not one value."
        raise InputError(cause, "Name one of its fields or elements.")
    return pc.dictionary_encode(column)


def _concatenate(parts: Sequence[pa.Array], name: str) -> pa.DictionaryArray:
    """Return encoded parts as one array.

    Files may differ in a column's type, as CSV and Parquet do. All values then become text.
    """
    if len({part.type for part in parts}) != 1:
        texts = (part.dictionary_decode().cast(pa.string()) for part in parts)
        parts = [_dictionary_encode(text, name) for text in texts]
    data_type = parts[0].type if parts else pa.dictionary(pa.int32(), pa.string())
    return pa.chunked_array(parts, data_type).unify_dictionaries().combine_chunks()
