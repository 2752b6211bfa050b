"""Writing a table to a Parquet or CSV file, as `--table`, `--curve` and `sample` do.

A cell may hold text from a log, which anyone may have written. So CSV is written in such a way that
a spreadsheet runs none of its cells as a formula.
"""

import re
from typing import IO

import pyarrow as pa

from streampr.analysis.log_rows import cell_text
from streampr.options import Destination
from streampr.sources.fields import python_values
from streampr.storage import replacing, suffix_of

_FORMULA = re.compile(r"[\t\r]|(?!-[\d.,]+([eE][+-]?\d+)?\Z)\s*[=+\-@]")
"""Matches the start of a cell that a spreadsheet may run.

That is a tab or a carriage return, or one of `=`, `+`, `-` and `@` after any spaces. The lookahead
lets a cell through that is only a negative number.
"""


def write_table(table: pa.Table, path: Destination) -> None:
    """Write Parquet if the name ends in .parquet, and otherwise CSV that no spreadsheet runs."""
    from pyarrow import parquet

    with replacing(path) as file:
        if suffix_of(path) == ".parquet":
            parquet.write_table(table, file, write_page_checksum=True)
        else:
            write_csv(table, file)


def write_csv(table: pa.Table, file: IO[bytes]) -> None:
    """Write a table as CSV in which no cell, and no column's name, is a formula."""
    from pyarrow import csv

    columns = [_safe_for_csv(column) for column in table.columns]
    names = [_without_formula(name) for name in table.column_names]
    csv.write_csv(pa.table(columns, names), file)


def _safe_for_csv(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return a column of numbers or booleans as it is, and any other as text without formulas."""
    type_tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    if any(has_type(column.type) for has_type in type_tests):
        return column
    cells = python_values(column)
    texts = [None if cell is None else _without_formula(cell_text(cell)) for cell in cells]
    return pa.array(texts, pa.string())


def _without_formula(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run, so that it stays text.

    >>> print(_without_formula("=1+1"), _without_formula("-1+1"), _without_formula("-1.5e3"))
    '=1+1 '-1+1 -1.5e3
    """
    return f"'{cell}" if _FORMULA.match(cell) else cell
