"""The Arrow tables that results are made of, with a row for each group, class or model.

A column has the name that `--json` gives it. It holds numbers, text, keys, intervals, records or
lists of records. NaN is a figure that is undefined. A `PartialColumn` does not apply to
every row, and JSON leaves its name out of the others.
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

INTERVAL = pa.large_list(pa.float64())
_OPTIONAL = {b"optional": b"true"}


class PartialColumn(NamedTuple):
    """In a table it is a record of one value, which is null where the column does not apply."""

    column: pa.Array
    applies: Bools


Values: TypeAlias = Array | Intervals | pa.Array
Columns = dict[str, Values | PartialColumn]
Fields = dict[str, object]
"""One row as Python values."""


class KeyedTable(NamedTuple):
    """A table with a key for each row. Keys stay Python's, as one column may mix their types."""

    key_names: Sequence[str]
    keys: Sequence[Key]
    table: pa.Table

    @staticmethod
    def of_rows(
        key_names: Sequence[str], keys: Sequence[Key], rows: Sequence[Mapping[str, object]]
    ) -> "KeyedTable":
        """Take figures that were worked out one row at a time."""
        return KeyedTable(key_names, keys, table_of(_columns_of(rows)) if rows else pa.table({}))


def table_of(columns: Columns) -> pa.Table:
    return pa.Table.from_struct_array(records(columns))


def rows_of(table: pa.Table) -> pa.StructArray:
    """Return a table as one column of records."""
    columns = [column.combine_chunks() for column in table.columns]
    return pa.StructArray.from_arrays(columns, fields=list(table.schema))


def records(columns: Columns) -> pa.StructArray:
    """Return a column whose every value is a record of these."""
    arrays = []
    fields = []
    for name, column in columns.items():
        if isinstance(column, PartialColumn):
            absent = pa.array(~column.applies)
            arrays.append(pa.StructArray.from_arrays([column.column], ["value"], mask=absent))
            fields.append(pa.field(name, arrays[-1].type, metadata=_OPTIONAL))
        else:
            arrays.append(_as_arrow(column))
            fields.append(pa.field(name, arrays[-1].type))
    return pa.StructArray.from_arrays(arrays, fields=fields)


def lists(items: Values, segments: Segments) -> pa.ListArray:
    """Return a column in which each row has its segment of some items."""
    return pa.LargeListArray.from_arrays(pa.array(segments.edges, pa.int64()), _as_arrow(items))


def interleaved(items: Sequence[Columns]) -> pa.ListArray:
    """Return a column in which each row lists its record from each of some tables."""
    rows = rows_of(stacked(list(map(records, items))))
    count = len(rows) // len(items)
    places = np.arange(len(rows)).reshape(len(items), count).T.ravel()
    return lists(rows.take(places), Segments.equal(count, len(items)))


def stacked(parts: Sequence[pa.StructArray]) -> pa.Table:
    """Return records one after another. A column that any part lacks becomes optional in all."""
    tables = list(map(columns_in, parts))
    examples = {name: column for table in tables for name, column in table.items()}
    columns: Columns = {}
    for name, example in examples.items():
        kind = (example.column if isinstance(example, PartialColumn) else example).type
        pieces = [
            _narrowed(table.get(name, pa.nulls(len(part), kind)), np.full(len(part), name in table))
            for part, table in zip(parts, tables, strict=True)
        ]
        values = _concatenated([piece.column for piece in pieces])
        applies = np.concatenate([piece.applies for piece in pieces])
        columns[name] = values if applies.all() else PartialColumn(values, applies)
    return table_of(columns)


def _concatenated(arrays: Sequence[pa.Array]) -> pa.Array:
    if not pa.types.is_struct(arrays[0].type):
        return pa.concat_arrays(arrays)
    is_valid = pa.concat_arrays([array.is_valid() for array in arrays])
    return null_unless(is_valid.to_numpy(zero_copy_only=False), rows_of(stacked(arrays)))


def keys_at(keys: Sequence[Key], places: Indices) -> pa.DictionaryArray:
    """Return a column of keys, such as classes or periods. Each keeps its own type and zone."""
    texts = pa.array([json.dumps(key_to_json(key)) for key in keys], pa.string())
    return pa.DictionaryArray.from_arrays(pa.array(places, pa.int64()), texts)


def keys_in(column: pa.DictionaryArray) -> list[Key]:
    keys = [key_from_json(json.loads(text)) for text in column.dictionary.to_pylist()]
    places = column.indices.fill_null(len(keys)).to_numpy().tolist()
    return list(map([*keys, None].__getitem__, places))


def texts_at(texts: Mapping[int, str], count: int) -> pa.Array:
    """Return a column of text that is null in all other rows."""
    return pa.array(list(map(texts.get, range(count))), pa.string())


def null_unless(mask: Bools, values: Values) -> pa.Array:
    array = _as_arrow(values)
    return array if mask.all() else array.take(pa.array(np.arange(len(mask)), mask=~mask))


def only_where(mask: Bools, columns: Columns) -> Columns:
    """Return columns that apply to only some rows. If they apply to none, they are left out."""
    if not mask.any():
        return {}
    if mask.all():
        return dict(columns)
    return {name: _narrowed(column, mask) for name, column in columns.items()}


def columns_in(array: pa.StructArray) -> dict[str, pa.Array | PartialColumn]:
    """The inverse of `records`."""
    columns = {}
    for field, column in zip(array.type, array.flatten(), strict=True):
        if field.metadata == _OPTIONAL:
            applies = column.is_valid().to_numpy(zero_copy_only=False)
            columns[field.name] = PartialColumn(column.flatten()[0], applies)
        else:
            columns[field.name] = column
    return columns


def _narrowed(column: Values | PartialColumn, mask: Bools) -> PartialColumn:
    if isinstance(column, PartialColumn):
        return PartialColumn(column.column, column.applies & mask)
    return PartialColumn(_as_arrow(column), mask)


def _columns_of(rows: Sequence[Mapping[str, object]]) -> Columns:
    columns: Columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        column = _column_of([row.get(name) for row in rows])
        columns |= only_where(np.array([name in row for row in rows]), {name: column})
    return columns


def _column_of(values: Sequence[object]) -> pa.Array:
    is_given = np.array([value is not None for value in values], bool)
    if given := [value for value in values if isinstance(value, dict)]:
        places = pa.array(is_given.cumsum() - 1, mask=~is_given)
        return records(_columns_of(given)).take(places)
    if any(isinstance(value, list | tuple) for value in values):
        items = [value if isinstance(value, list | tuple) else () for value in values]
        segments = Segments.of_sizes(list(map(len, items)))
        return null_unless(is_given, lists(_column_of([*chain(*items)]), segments))
    return pa.array(values)


def _as_arrow(values: Values) -> pa.Array:
    if isinstance(values, Intervals):
        ends = pa.array(np.column_stack(values).ravel())
        return lists(ends, Segments.equal(len(values.low), 2))
    return pa.array(values) if isinstance(values, np.ndarray) else values
