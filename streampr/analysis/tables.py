"""Tables as files."""

import re
from typing import IO

import pyarrow as pa

from streampr.analysis.log_rows import cell_text
from streampr.options import Destination
from streampr.sources.fields import python_values
from streampr.storage import replacing, suffix_of

_FORMULA = re.compile(r"[\t\r]|(?!-[\d.,]+([eE][+-]?\d+)?\Z)\s*[=+\-@]")


def write_table(table: pa.Table, path: Destination) -> None:
    """Write Parquet if the name ends in .parquet, and otherwise CSV that no spreadsheet runs."""
    from pyarrow import parquet

    with replacing(path) as file:
        if suffix_of(path) == ".parquet":
            parquet.write_table(table, file, write_page_checksum=True)
        else:
            write_csv(table, file)


def write_csv(table: pa.Table, file: IO[bytes]) -> None:
    from pyarrow import csv

    columns = list(map(_as_text, table.columns))
    csv.write_csv(pa.table(columns, list(map(_inert, table.column_names))), file)


def _as_text(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    plain = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    if any(is_kind(column.type) for is_kind in plain):
        return column
    cells = python_values(column)
    texts = [None if cell is None else _inert(cell_text(cell)) for cell in cells]
    return pa.array(texts, pa.string())


def _inert(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell
