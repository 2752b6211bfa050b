"""Rows of a log with all their columns, as `sample` and `mistakes` hand them to a user."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from streampr.inputs.keys import key_text
from streampr.inputs.roles import ColumnKind, of_kind
from streampr.notes import note
from streampr.sources.fields import plain, python_values
from streampr.sources.nulls import null_where
from streampr.sources.raw_batches import RawBatch


def columns_of(raw_batch: RawBatch) -> dict[str, pa.Array]:
    """Return all the columns that a batch has in its log, by their names."""
    columns = of_kind(raw_batch.columns, ColumnKind.COLUMN)
    return {raw_batch.names[role]: plain(column) for role, column in columns.items()}


def concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    """Return tables one after another. A column whose types have no common one becomes text."""
    with suppress(pa.ArrowException):
        return pa.concat_tables(tables, promote_options="permissive")
    names = dict.fromkeys(name for table in tables for name in table.column_names)
    clashing = [name for name in names if not _has_one_type(tables, name)]
    as_text = [
        pa.table(
            {
                name: cells_as_text(table[name]) if name in clashing else table[name]
                for name in table.column_names
            }
        )
        for table in tables
    ]
    return pa.concat_tables(as_text, promote_options="permissive")


def _has_one_type(tables: Sequence[pa.Table], name: str) -> bool:
    parts = [table.select([name]) for table in tables if name in table.column_names]
    try:
        pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException:
        return False
    return True


def cells_as_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return any column as text, with JSON for a list or a record."""
    return pa.array(
        [None if cell is None else cell_text(cell) for cell in python_values(column)], pa.string()
    )


def cell_text(cell: object) -> str:
    return json.dumps(cell, default=str) if isinstance(cell, list | dict) else key_text(cell)


def with_numbers(table: pa.Table, scores: Collection[str | None]) -> pa.Table:
    """Return the rows of a text file with numbers in the columns that hold only numbers."""
    return pa.table({name: _typed(table[name], name in scores) for name in table.column_names})


def _typed(column: pa.ChunkedArray, is_score: bool) -> pa.ChunkedArray:
    """Return text as numbers if they are scores, or are written back alike. 007 stays text."""
    if pa.types.is_floating(column.type) and not is_score:
        with suppress(pa.ArrowInvalid):  # JSON's whole numbers, such as ids, are read as floats.
            return column.cast(pa.int64())
    if not pa.types.is_string(column.type):
        return column
    cells = column.combine_chunks()
    cells = null_where(pc.equal(cells, ""), cells)
    if cells.null_count == len(cells):
        return column
    for kind in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            numbers = cells.cast(kind)
            # Arrow writes the float 5 without the ".0" that most other programs give it.
            written = pc.replace_substring_regex(cells, r"\.0$", "")
            if is_score or numbers.cast(pa.string()).equals(written):
                return numbers
    return column


def with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    """Add a column, having renamed any that would be mistaken for it."""
    names = table.column_names
    for at, original in enumerate(table.column_names):
        if original.strip().casefold() == name:
            while names[at] == original or names.count(names[at]) > 1:
                names[at] = f"earlier_{names[at]}"
            note(f"The log's own column {original} is kept as {names[at]}.")
    return table.rename_columns(names).append_column(name, column)
