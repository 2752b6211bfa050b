"""Facts and tables as JSON. It knows nothing of the question that they answer.

`Result.to_dict`, a monitor's snapshot and a report's data are all written through `as_json`.
`result_tables.py` says what the tables hold.
"""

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
    is_not_null,
    keys_in,
    records_of_table,
    values_of,
)
from streampr.curves.segments import Segments
from streampr.inputs.arrays import EXACT_INTEGERS, Floats
from streampr.inputs.keys import parts_of
from streampr.state.node import Json

_COUNT_NAMES = {
    *("rows", "positives", "missed_positives", "negatives", "tp", "fp", "fn", "tn", "confusion"),
    *("limit", "value"),  # Those of a requirement may be numbers of rows.
}
"""The figures that are floats, as rows may have weights, but are written as ints if whole."""

_NumberConverter = Callable[[Floats, str], list[Json]]
"""Returns a column of floats as Python values, given the column and its name."""


def as_json(value: object, name: str = "") -> Json:
    """Return what strict JSON holds: NaN as null, infinities as text, and whole counts as ints.

    `name` is the name that the value stands under, which says whether it is a count.

    >>> as_json({"tp": 2.0, "recall": 1.0, "thresholds": (math.inf, math.nan)})
    {'tp': 2, 'recall': 1.0, 'thresholds': ['inf', None]}
    """
    if isinstance(value, float):  # `_json_numbers` does the same for a whole column.
        if not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        is_count = name in _COUNT_NAMES and value.is_integer() and abs(value) < EXACT_INTEGERS
        return int(value) if is_count else float(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return as_json_object(value)
    if isinstance(value, KeyedTable):  # It is a tuple too, so this has to come first.
        return _keyed_table_as_json(value)
    if isinstance(value, list | tuple):
        return [as_json(item, name) for item in value]
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"{type(value).__name__} has no JSON form.")


def as_json_object(fields: Mapping[str, object]) -> dict[str, Json]:
    """Return named values as a JSON object. See `as_json`."""
    return {name: as_json(value, name) for name, value in fields.items()}


def python_rows(table: pa.Table) -> list[Fields]:
    """Return a table's rows with their numbers as they are, NaN included."""
    rows = _records_as_dicts(records_of_table(table), _plain_numbers, leading_columns={})
    return [dict(row) for row in rows]


def _keyed_table_as_json(keyed: KeyedTable) -> list[Json]:
    """Return an object for each row of a table. It starts with "key", a list of parts."""
    # The usual keys need no conversion, and are spared the calls.
    keys: list[Json] = [
        [key] if isinstance(key, int | str) else as_json(parts_of(key)) for key in keyed.keys
    ]
    if not keys:
        return []
    records = records_of_table(keyed.table)
    return list(_records_as_dicts(records, _json_numbers, leading_columns={"key": keys}))


def _records_as_dicts(
    records: pa.StructArray,
    convert_numbers: _NumberConverter,
    leading_columns: Mapping[str, Sequence[Json]],
) -> list[dict[str, Json]]:
    """Return a dict for each record, with its value of each leading column before its own fields.

    The values are converted a column at a time, which is far faster than Arrow's own way.
    """
    columns = columns_in(records)
    values_by_name = dict(leading_columns)
    for name, column in columns.items():
        values_by_name[name] = _python_values(values_of(column), name, convert_numbers)
    names = list(values_by_name)
    values_by_row = zip(*values_by_name.values(), strict=True)
    rows = [dict(zip(names, values, strict=False)) for values in values_by_row]

    for name, column in columns.items():
        if isinstance(column, PartialColumn):
            for row in np.flatnonzero(~column.applies).tolist():
                del rows[row][name]
    return rows


def _python_values(column: pa.Array, name: str, convert_numbers: _NumberConverter) -> list[Json]:
    """Return a column's values, with None for each null."""
    values = _python_values_ignoring_nulls(column, name, convert_numbers)
    if column.null_count:
        for row in np.flatnonzero(~is_not_null(column)).tolist():
            values[row] = None
    return values


def _python_values_ignoring_nulls(
    column: pa.Array, name: str, convert_numbers: _NumberConverter
) -> list[Json]:
    """Return a column's values, with any value in place of a null."""
    if pa.types.is_struct(column.type):
        return list(_records_as_dicts(column, convert_numbers, leading_columns={}))
    if pa.types.is_large_list(column.type):
        items = _python_values(column.flatten(), name, convert_numbers)
        segments = Segments.from_sizes(column.value_lengths().fill_null(0).to_numpy())
        return [items[start:end] for start, end in pairwise(segments.edges.tolist())]
    if pa.types.is_dictionary(column.type):
        return list(map(as_json, keys_in(column)))
    if pa.types.is_floating(column.type):
        return convert_numbers(column.to_numpy(zero_copy_only=False), name)
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        # Nulls are filled first, or NumPy would not keep the column's type.
        zero = pa.scalar(0).cast(column.type)
        return list(column.fill_null(zero).to_numpy(zero_copy_only=False).tolist())
    return list(column.to_pylist())


def _plain_numbers(numbers: Floats, name: str) -> list[Json]:
    """Return a column as Python's floats, whatever its name."""
    return list(numbers.tolist())


def _json_numbers(numbers: Floats, name: str) -> list[Json]:
    """Do for a column what `as_json` does for one number."""
    values = numbers.astype(object)
    if name in _COUNT_NAMES:
        is_whole = (np.abs(numbers) < EXACT_INTEGERS) & (np.floor(numbers) == numbers)
        values[is_whole] = numbers[is_whole].astype(np.int64).astype(object)
    values[np.isnan(numbers)] = None
    values[numbers == np.inf] = "inf"
    values[numbers == -np.inf] = "-inf"
    return list(values.tolist())
