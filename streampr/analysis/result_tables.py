"""The Arrow tables that results are made of, with a row for each group, class or model.

Each question builds its columns with these functions, and `json_form.py` and `flat_form.py` write
them out. A column has the name that `--json` gives it. It holds numbers, text, keys, intervals,
records or lists of records. A *record* is an Arrow struct, and becomes a JSON object. NaN is a
figure that is undefined.
"""

import json
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from streampr.curves.intervals import Intervals
from streampr.curves.segments import Segments
from streampr.inputs.arrays import Array, Bools, Indices
from streampr.inputs.keys import Key, key_from_json, key_to_json

INTERVAL_TYPE = pa.large_list(pa.float64())
"""The type of a column of intervals. Each is a list of its low end and its high end."""
INTERVAL_ENDS = "low", "high"
_PARTIAL = {b"optional": b"true"}
"""The metadata of a field that holds a `PartialColumn`."""


class PartialColumn(NamedTuple):
    """A column that applies to only some rows. Unlike a null, its name is absent from the others.

    In an Arrow table it is a record of one value, which is null where the column does not apply.
    """

    column: pa.Array
    """A value for every row, even where it does not apply."""
    applies: Bools


Values: TypeAlias = Array | Intervals | pa.Array
Columns = dict[str, Values | PartialColumn]
Fields = dict[str, object]
"""One row as Python values."""


class KeyedTable(NamedTuple):
    """A table with a key for each row. Keys stay Python's, as one column may mix their types."""

    key_names: Sequence[str]
    """The name of each part of a key."""
    keys: Sequence[Key]
    table: pa.Table

    @staticmethod
    def from_rows(
        key_names: Sequence[str], keys: Sequence[Key], rows: Sequence[Mapping[str, object]]
    ) -> "KeyedTable":
        """Return a table of figures that were worked out one row at a time."""
        table = table_of(_columns_from_rows(rows)) if rows else pa.table({})
        return KeyedTable(key_names, keys, table)


def is_interval_name(name: str) -> bool:
    """Say whether a figure of this name is a list of a low end and a high end."""
    return name.endswith(("interval", "_bounds"))


# Between columns, records and tables.


def record_column(columns: Columns) -> pa.StructArray:
    """Return one column of records, whose fields are these columns."""
    arrays = []
    fields = []
    for name, column in columns.items():
        if isinstance(column, PartialColumn):
            is_absent = pa.array(~column.applies)
            array = pa.StructArray.from_arrays([column.column], ["value"], mask=is_absent)
            fields.append(pa.field(name, array.type, metadata=_PARTIAL))
        else:
            array = _as_arrow(column)
            fields.append(pa.field(name, array.type))
        arrays.append(array)
    return pa.StructArray.from_arrays(arrays, fields=fields)


def columns_in(array: pa.StructArray) -> dict[str, pa.Array | PartialColumn]:
    """Return the fields of a column of records, each as a column. This undoes `record_column`."""
    columns = {}
    for field, column in zip(array.type, array.flatten(), strict=True):
        if field.metadata == _PARTIAL:
            [values] = column.flatten()
            columns[field.name] = PartialColumn(values, applies=is_not_null(column))
        else:
            columns[field.name] = column
    return columns


def table_of(columns: Columns) -> pa.Table:
    """Return some columns as an Arrow table."""
    return pa.Table.from_struct_array(record_column(columns))


def records_of_table(table: pa.Table) -> pa.StructArray:
    """Return a table as one column of records."""
    columns = [column.combine_chunks() for column in table.columns]
    return pa.StructArray.from_arrays(columns, fields=list(table.schema))


def values_of(column: pa.Array | PartialColumn) -> pa.Array:
    """Return a column's values, whether or not it applies to every row."""
    return column.column if isinstance(column, PartialColumn) else column


def is_not_null(column: pa.Array) -> Bools:
    """Return which rows of a column have a value."""
    has_value: Bools = column.is_valid().to_numpy(zero_copy_only=False)
    return has_value


# Making columns.


def list_column(items: Values, segments: Segments) -> pa.ListArray:
    """Return a column of lists, in which each row has its segment of some items."""
    offsets = pa.array(segments.edges, pa.int64())
    return pa.LargeListArray.from_arrays(offsets, _as_arrow(items))


def key_column(keys: Sequence[Key], places: Indices) -> pa.DictionaryArray:
    """Return a column that has `keys[place]` for each place. The keys may be classes or periods.

    The keys are held as JSON, so that each keeps its own type and zone. In these tables, every
    dictionary column is such a column of keys.
    """
    texts = pa.array([json.dumps(key_to_json(key)) for key in keys], pa.string())
    return pa.DictionaryArray.from_arrays(pa.array(places, pa.int64()), texts)


def keys_in(column: pa.DictionaryArray) -> list[Key]:
    """Return the key in each row of a column from `key_column`, or None where the row is null."""
    keys = [key_from_json(json.loads(text)) for text in column.dictionary.to_pylist()]
    place_of_none = len(keys)
    keys.append(None)
    places = column.indices.fill_null(place_of_none).to_numpy().tolist()
    return [keys[place] for place in places]


def text_column(texts: Mapping[int, str], count: int) -> pa.Array:
    """Return a column of `count` rows that has these texts by row, and is null in other rows."""
    return pa.array(list(map(texts.get, range(count))), pa.string())


def null_unless(mask: Bools, values: Values) -> pa.Array:
    """Return a column that has these values where the mask is true, and is null elsewhere."""
    array = _as_arrow(values)
    if mask.all():
        return array
    # Taking a null place gives a null, which works for a column of any type.
    places = pa.array(np.arange(len(mask)), mask=~mask)
    return array.take(places)


def only_where(mask: Bools, columns: Columns) -> Columns:
    """Return columns that apply only where a mask is true. If it never is, there are no columns."""
    if not mask.any():
        return {}
    if mask.all():
        return dict(columns)
    return {name: _restricted_to(mask, column) for name, column in columns.items()}


def _restricted_to(mask: Bools, column: Values | PartialColumn) -> PartialColumn:
    """Return a column that applies only where it did before and the mask is true."""
    if isinstance(column, PartialColumn):
        return PartialColumn(column.column, applies=column.applies & mask)
    return PartialColumn(_as_arrow(column), applies=mask)


def _as_arrow(values: Values) -> pa.Array:
    """Return a column as an Arrow array. Each interval becomes a list of its two ends."""
    if isinstance(values, Intervals):
        ends = pa.array(np.column_stack([values.low, values.high]).ravel())
        return list_column(ends, Segments.equal(len(values.low), len(INTERVAL_ENDS)))
    return pa.array(values) if isinstance(values, np.ndarray) else values


# Putting tables together.


def interleaved(items: Sequence[Columns]) -> pa.ListArray:
    """Return a column whose row i lists row i of each of some tables, which are equally long."""
    table_count = len(items)
    all_rows = records_of_table(stacked([record_column(columns) for columns in items]))
    row_count = len(all_rows) // table_count
    places = np.arange(len(all_rows)).reshape(table_count, row_count)  # Axes: (table, row).
    return list_column(all_rows.take(places.T.ravel()), Segments.equal(row_count, table_count))


def stacked(parts: Sequence[pa.StructArray]) -> pa.Table:
    """Return columns of records one after another, as a table.

    A field that some parts lack becomes a `PartialColumn`, which does not apply to their rows.
    """
    columns_of_parts = [columns_in(part) for part in parts]
    types = {
        name: values_of(column).type
        for columns in columns_of_parts
        for name, column in columns.items()
    }
    result: Columns = {}
    for name, column_type in types.items():
        pieces = []
        for part, columns in zip(parts, columns_of_parts, strict=True):
            has_column = name in columns
            column = columns[name] if has_column else pa.nulls(len(part), column_type)
            pieces.append(_restricted_to(np.full(len(part), has_column), column))
        values = _concatenated([piece.column for piece in pieces])
        applies = np.concatenate([piece.applies for piece in pieces])
        result[name] = values if applies.all() else PartialColumn(values, applies)
    return table_of(result)


def _concatenated(arrays: Sequence[pa.Array]) -> pa.Array:
    """Return columns one after another. Columns of records need not have the same fields."""
    if not pa.types.is_struct(arrays[0].type):
        return pa.concat_arrays(arrays)
    # A table has no null rows, so the records that were null are made null again.
    has_record = np.concatenate([is_not_null(array) for array in arrays])
    return null_unless(has_record, records_of_table(stacked(arrays)))


# From Python's values.


def _columns_from_rows(rows: Sequence[Mapping[str, object]]) -> Columns:
    """Return a column for each name in some rows. It is partial if some rows lack the name."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns: Columns = {}
    for name in names:
        column = _column_from_values([row.get(name) for row in rows])
        has_name = np.array([name in row for row in rows])
        columns |= only_where(has_name, {name: column})
    return columns


def _column_from_values(values: Sequence[object]) -> pa.Array:
    """Return a column of dicts, of lists or of plain values. Any value may be None instead."""
    is_given = np.array([value is not None for value in values], bool)
    dicts = [value for value in values if isinstance(value, dict)]
    if dicts:
        place_among_dicts = pa.array(is_given.cumsum() - 1, mask=~is_given)
        return record_column(_columns_from_rows(dicts)).take(place_among_dicts)
    if any(isinstance(value, list | tuple) for value in values):
        items_by_row = [value if isinstance(value, list | tuple) else () for value in values]
        segments = Segments.from_sizes([len(items) for items in items_by_row])
        all_items = _column_from_values(list(chain.from_iterable(items_by_row)))
        return null_unless(is_given, list_column(all_items, segments))
    return pa.array(values)
