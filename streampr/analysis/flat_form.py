"""A result's table with one plain value in each cell, as a data frame or a CSV file holds it."""

from collections.abc import Container, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.accumulators.keyed_curves import ALL_ROWS
from streampr.analysis.result_tables import (
    KeyedTable,
    PartialColumn,
    columns_in,
    keys_in,
    null_unless,
    rows_of,
)
from streampr.inputs.arrays import Bools
from streampr.inputs.keys import Key, key_text, parts_of

_AT_THRESHOLDS = "precision", "recall", "amount_caught", "amount_recall"
_AT_RANKS = "precision", "recall", "average_precision"


def flattened(keyed: KeyedTable) -> pa.Table:
    """Return a column for each part of the keys, and then one for each figure.

    An interval has two columns, and a threshold's point a few. Other lists are left out.
    """
    figures = dict(_plain_records(rows_of(keyed.table), "")) if keyed.table.num_columns else {}
    keys = _key_columns(keyed.key_names, list(map(parts_of, keyed.keys)), figures)
    return pa.table(keys | figures)


def _plain_records(records: pa.StructArray, prefix: str) -> Iterator[tuple[str, pa.Array]]:
    has_record = records.is_valid().to_numpy(zero_copy_only=False)
    for name, column in columns_in(records).items():
        if isinstance(column, PartialColumn):
            yield from _plain_columns(name, column.column, column.applies, prefix)
        else:
            yield from _plain_columns(name, column, has_record, prefix)


def _plain_columns(
    name: str, column: pa.Array, applies: Bools, prefix: str
) -> Iterator[tuple[str, pa.Array]]:
    if name == "points":
        yield from _at_each("threshold", _AT_THRESHOLDS, column, prefix)
    elif name == "at_k":
        yield from _at_each("k", _AT_RANKS, column, prefix)
    elif name.endswith(("interval", "_bounds")):
        for place, end in enumerate(("low", "high")):
            yield f"{prefix}{name}_{end}", null_unless(applies, _end_of_intervals(column, place))
    elif pa.types.is_struct(column.type):
        yield from _plain_records(column, f"{prefix}{name}_")
    elif pa.types.is_dictionary(column.type):
        yield prefix + name, _key_column(keys_in(column))
    elif not pa.types.is_large_list(column.type):
        yield prefix + name, column


def _end_of_intervals(column: pa.Array, place: int) -> pa.Array:
    """An interval that applies to a row, and cannot be given, has NaN for its ends."""
    if column.null_count == len(column):
        return pa.array(np.full(len(column), np.nan))
    return pc.list_element(column, place).fill_null(np.nan)


def _at_each(
    cutoff: str, names: Sequence[str], column: pa.Array, prefix: str
) -> Iterator[tuple[str, pa.Array]]:
    """Take lists in which every row has an item at each of the same thresholds, or ranks."""
    if not len(column) or not len(column.flatten()):
        return
    cutoffs = column.flatten().field(cutoff)[: pc.max(column.value_lengths()).as_py()]
    for place, value in enumerate(cutoffs.to_pylist()):
        figures = columns_in(pc.list_element(column, place))
        for name in names:
            if name in figures:
                yield f"{prefix}{name}_at_{value!r}", figures[name]


def _key_columns(
    names: Sequence[str], keys: Sequence[Sequence[Key]], figures: Container[str]
) -> dict[str, pa.Array]:
    width = max(map(len, keys), default=len(names))
    columns: dict[str, pa.Array] = {}
    for place, name in enumerate([*names, *["key"] * width][:width]):
        is_taken = name in figures or name in columns
        title = f"{name} (key {place + 1})" if is_taken else name
        columns[title] = _key_column([_part_at(key, place) for key in keys])
    return columns


def _part_at(key: Sequence[Key], place: int) -> Key:
    """A part that stands for all rows is null, as is one that the key lacks."""
    return key[place] if place < len(key) and key[place] != ALL_ROWS else None


def _key_column(keys: Sequence[Key]) -> pa.Array:
    """Keys that have no one type in Arrow become text."""
    types = set(map(type, keys)) - {type(None)}
    is_huge = types == {int} and any(isinstance(key, int) and key.bit_length() > 63 for key in keys)
    if len(types) > 1 or is_huge:
        keys = [None if key is None else key_text(key) for key in keys]
    return pa.array(keys)
