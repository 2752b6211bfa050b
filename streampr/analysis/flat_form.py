"""A result's table with one plain value in each cell, as a data frame or a CSV file holds it.

`Result.to_arrow` calls this on a table of `result_tables.py`. A record's fields become columns
whose names start with the record's name. An interval becomes two columns, and the points at
thresholds or ranks a few columns each. Other lists are left out.
"""

from collections.abc import Container, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.accumulators.keyed_curves import ALL_ROWS
from streampr.analysis.result_tables import (
    INTERVAL_ENDS,
    KeyedTable,
    PartialColumn,
    columns_in,
    is_interval_name,
    is_not_null,
    keys_in,
    null_unless,
    records_of_table,
    values_of,
)
from streampr.inputs.arrays import Bools
from streampr.inputs.keys import Key, key_text, parts_of

_FIGURES_AT_THRESHOLDS = "precision", "recall", "amount_caught", "amount_recall"
"""The figures of a point that get a column at each threshold, such as `precision_at_0.5`."""
_FIGURES_AT_RANKS = "precision", "recall", "average_precision"
"""The figures of a ranking that get a column at each k, such as `precision_at_10`."""
_INT64_BITS = 63
"""The bits that Arrow's integers have beside their sign."""

_NamedColumns = Iterator[tuple[str, pa.Array]]


def flattened(keyed: KeyedTable) -> pa.Table:
    """Return a table with a column for each part of the keys, and then a column for each figure."""
    figures = {}
    if keyed.table.num_columns:
        figures = dict(_flatten_records(records_of_table(keyed.table), prefix=""))
    key_parts = list(map(parts_of, keyed.keys))
    return pa.table(_key_columns(keyed.key_names, key_parts, figures) | figures)


def _flatten_records(records: pa.StructArray, prefix: str) -> _NamedColumns:
    """Yield the plain columns of every field of some records, with a prefix before each name."""
    has_record = is_not_null(records)
    for name, column in columns_in(records).items():
        applies = column.applies if isinstance(column, PartialColumn) else has_record
        yield from _flatten_column(name, values_of(column), applies, prefix)


def _flatten_column(name: str, column: pa.Array, applies: Bools, prefix: str) -> _NamedColumns:
    """Yield the plain columns that one field becomes. `applies` says which rows have the field."""
    if name == "points":
        yield from _columns_at_cutoffs(column, "threshold", _FIGURES_AT_THRESHOLDS, prefix)
    elif name == "at_k":
        yield from _columns_at_cutoffs(column, "k", _FIGURES_AT_RANKS, prefix)
    elif is_interval_name(name):
        for place, end in enumerate(INTERVAL_ENDS):
            yield f"{prefix}{name}_{end}", null_unless(applies, _end_of_intervals(column, place))
    elif pa.types.is_struct(column.type):
        yield from _flatten_records(column, prefix=f"{prefix}{name}_")
    elif pa.types.is_dictionary(column.type):
        yield prefix + name, _key_column(keys_in(column))
    elif not pa.types.is_large_list(column.type):
        yield prefix + name, column


def _end_of_intervals(column: pa.Array, place: int) -> pa.Array:
    """Return the low ends (place 0) or high ends (1) of intervals. A null interval gives NaN."""
    if column.null_count == len(column):  # Such a column need not have the type of a list.
        return pa.array(np.full(len(column), np.nan))
    return pc.list_element(column, place).fill_null(np.nan)


def _columns_at_cutoffs(
    column: pa.Array, cutoff_field: str, figure_names: Sequence[str], prefix: str
) -> _NamedColumns:
    """Yield a column for each figure at each cutoff, which is a threshold or a rank.

    Every row of `column` must list a record for each of the same cutoffs, or be null.
    """
    if not len(column):
        return
    all_records = column.flatten()
    if not len(all_records):
        return
    cutoff_count = pc.max(column.value_lengths()).as_py()
    cutoffs = all_records.field(cutoff_field)[:cutoff_count].to_pylist()
    for place, cutoff in enumerate(cutoffs):
        figures = columns_in(pc.list_element(column, place))
        for name in figure_names:
            if name in figures:
                yield f"{prefix}{name}_at_{cutoff!r}", figures[name]


def _key_columns(
    names: Sequence[str], keys: Sequence[Sequence[Key]], figure_names: Container[str]
) -> dict[str, pa.Array]:
    """Return a column for each part of the keys, under a title that no other column has."""
    part_count = max(map(len, keys), default=len(names))
    columns: dict[str, pa.Array] = {}
    for place in range(part_count):
        name = names[place] if place < len(names) else "key"
        is_taken = name in figure_names or name in columns
        title = f"{name} (key {place + 1})" if is_taken else name
        columns[title] = _key_column([_part_at(key, place) for key in keys])
    return columns


def _part_at(key: Sequence[Key], place: int) -> Key:
    """Return one part of a key, or None if the key lacks it or it stands for all rows."""
    return key[place] if place < len(key) and key[place] != ALL_ROWS else None


def _key_column(keys: Sequence[Key]) -> pa.Array:
    """Return keys as a column of their own type, or of text if Arrow has no one type for them."""
    types = set(map(type, keys)) - {type(None)}
    has_huge_integer = types == {int} and any(
        isinstance(key, int) and key.bit_length() > _INT64_BITS for key in keys
    )
    if len(types) > 1 or has_huge_integer:
        keys = [None if key is None else key_text(key) for key in keys]
    return pa.array(keys)
