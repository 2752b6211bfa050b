"""Facts and tables as JSON. It knows nothing of the question that they answer."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streampr.analysis.result_tables import (
    Fields,
    KeyedTable,
    PartialColumn,
    columns_in,
    keys_in,
    rows_of,
)
from streampr.curves.segments import Segments
from streampr.inputs.arrays import EXACT_INTEGERS, Floats
from streampr.inputs.keys import parts_of
from streampr.state.node import Json

_COUNTS = {"rows", "positives", "missed_positives", "negatives", "tp", "fp", "fn", "tn"}
_COUNTS |= {"confusion"}
_COUNTS |= {"limit", "value"}  # Those of a requirement may be numbers of rows.
_Numbers = Callable[[Floats, str], list[Json]]
"""Gives the values of a column of numbers, given its name."""


def as_json(value: object, name: str = "") -> Json:
    """Return what strict JSON holds: NaN as null, infinities as text, and whole counts as ints.

    >>> as_json({"tp": 2.0, "recall": 1.0, "thresholds": (math.inf, math.nan)})
    {'tp': 2, 'recall': 1.0, 'thresholds': ['inf', None]}
    """
    if isinstance(value, float):
        if not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        is_count = name in _COUNTS and value.is_integer() and abs(value) < EXACT_INTEGERS
        return int(value) if is_count else float(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return as_json_object(value)
    if isinstance(value, KeyedTable):
        keys: list[Json] = [
            [key] if isinstance(key, int | str) else as_json(parts_of(key)) for key in value.keys
        ]
        return list(_records(rows_of(value.table), _json_numbers, {"key": keys})) if keys else []
    if isinstance(value, list | tuple):
        return [as_json(item, name) for item in value]
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"{type(value).__name__} has no JSON form.")


def as_json_object(fields: Mapping[str, object]) -> dict[str, Json]:
    return {name: as_json(value, name) for name, value in fields.items()}


def python_rows(table: pa.Table) -> list[Fields]:
    """Return a table's rows with their numbers as they are, NaN included."""
    return [dict(row) for row in _records(rows_of(table), _as_they_are, {})]


def _records(
    records: pa.StructArray, numbers: _Numbers, first: Mapping[str, Sequence[Json]]
) -> list[dict[str, Json]]:
    """Turn records into dicts a column at a time, which is far faster than Arrow's own way."""
    columns = columns_in(records)
    values = dict(first)
    for name, column in columns.items():
        array = column.column if isinstance(column, PartialColumn) else column
        values[name] = _values(array, name, numbers)
    rows = [dict(zip(values, row, strict=False)) for row in zip(*values.values(), strict=True)]
    for name, column in columns.items():
        if isinstance(column, PartialColumn):
            for row in np.flatnonzero(~column.applies).tolist():
                del rows[row][name]
    return rows


def _values(column: pa.Array, name: str, numbers: _Numbers) -> list[Json]:
    values = _values_or_anything(column, name, numbers)
    for row in _nulls(column):
        values[row] = None
    return values


def _values_or_anything(column: pa.Array, name: str, numbers: _Numbers) -> list[Json]:
    """Return a column's values, with any value in place of a null."""
    if pa.types.is_struct(column.type):
        return list(_records(column, numbers, {}))
    if pa.types.is_large_list(column.type):
        items = _values(column.flatten(), name, numbers)
        segments = Segments.of_sizes(column.value_lengths().fill_null(0).to_numpy())
        return [items[start:end] for start, end in pairwise(segments.edges.tolist())]
    if pa.types.is_dictionary(column.type):
        return list(map(as_json, keys_in(column)))
    if pa.types.is_floating(column.type):
        return numbers(column.to_numpy(zero_copy_only=False), name)
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        zero = pa.scalar(0).cast(column.type)
        return list(column.fill_null(zero).to_numpy(zero_copy_only=False).tolist())
    return list(column.to_pylist())


def _as_they_are(numbers: Floats, name: str) -> list[Json]:
    return list(numbers.tolist())


def _nulls(column: pa.Array) -> list[int]:
    if not column.null_count:
        return []
    return list(np.flatnonzero(column.is_null().to_numpy(zero_copy_only=False)).tolist())


def _json_numbers(numbers: Floats, name: str) -> list[Json]:
    """Do for a column what `as_json` does for one number."""
    values = numbers.astype(object)
    if name in _COUNTS:
        is_whole = (np.abs(numbers) < EXACT_INTEGERS) & (np.floor(numbers) == numbers)
        values[is_whole] = numbers[is_whole].astype(np.int64).astype(object)
    values[np.isnan(numbers)] = None
    values[numbers == np.inf] = "inf"
    values[numbers == -np.inf] = "-inf"
    return list(values.tolist())
