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
    names = {name for table in tables for name in table.column_names}
    clashing = {name for name in names if not _has_common_type(tables, name)}
    converted = [_with_text_columns(table, clashing) for table in tables]
    return pa.concat_tables(converted, promote_options="permissive")


def _has_common_type(tables: Sequence[pa.Table], name: str) -> bool:
    """Say whether Arrow can join one column of all the tables that have it."""
    parts = [table.select([name]) for table in tables if name in table.column_names]
    try:
        pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException:
        return False
    return True


def _with_text_columns(table: pa.Table, names: Collection[str]) -> pa.Table:
    """Return a table in which the columns with these names are text."""
    columns = {}
    for name in table.column_names:
        columns[name] = cells_as_text(table[name]) if name in names else table[name]
    return pa.table(columns)


def cells_as_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return any column as text, in the way of `cell_text`. A null stays null."""
    texts = [None if cell is None else cell_text(cell) for cell in python_values(column)]
    return pa.array(texts, pa.string())


def cell_text(cell: object) -> str:
    """Return a list or a record as JSON, and any other cell as a key would be written."""
    return json.dumps(cell, default=str) if isinstance(cell, list | dict) else key_text(cell)


def with_numbers(table: pa.Table, score_columns: Collection[str | None]) -> pa.Table:
    """Return the rows of a text file with numbers in the columns that hold only numbers."""
    columns = {}
    for name in table.column_names:
        columns[name] = _as_numbers_if_safe(table[name], is_score=name in score_columns)
    return pa.table(columns)


def _as_numbers_if_safe(column: pa.ChunkedArray, *, is_score: bool) -> pa.ChunkedArray:
    """Return text as numbers if it is scores, or if the numbers would be written back the same.

    So an id such as 007 stays text. Empty text becomes null in a column of numbers.
    """
    if pa.types.is_floating(column.type) and not is_score:
        with suppress(pa.ArrowInvalid):  # JSON's whole numbers, such as ids, are read as floats.
            return column.cast(pa.int64())
    if not pa.types.is_string(column.type):
        return column
    cells = column.combine_chunks()
    cells = null_where(pc.equal(cells, ""), cells)
    if cells.null_count == len(cells):
        return column
    for number_type in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            numbers = cells.cast(number_type)
            # Arrow writes the float 5 without the ".0" that most other programs give it.
            original_text = pc.replace_substring_regex(cells, r"\.0$", "")
            if is_score or numbers.cast(pa.string()).equals(original_text):
                return numbers
    return column


def with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    """Add a last column, whose name is in lower case.

    A column of the log that would be mistaken for it gets "earlier_" before its name, as often as
    it takes to make that name unique.
    """
    names = list(table.column_names)
    for index, old_name in enumerate(table.column_names):
        if old_name.strip().casefold() != name:
            continue
        new_name = old_name
        while new_name in names:
            new_name = f"earlier_{new_name}"
        names[index] = new_name
        note(f"The log's own column {old_name} is kept as {new_name}.")
    return table.rename_columns(names).append_column(name, column)
