"""Figures by key as an Arrow table, for results and containers alike, and tables as files."""

import json
import math
import re
from collections.abc import Container, Mapping, Sequence
from typing import IO, Any, NamedTuple

import pyarrow as pa

from streampr.inputs.arrays import Array
from streampr.inputs.keys import Key, key_text, parts_of
from streampr.options import Destination
from streampr.sources.fields import python_values
from streampr.storage import replacing, suffix_of

Fields = dict[str, Any]
"""Figures under the keys that `--json` prints."""
_AT_THRESHOLDS = "precision", "recall", "amount_caught", "amount_recall"
_FORMULA = re.compile(r"[\t\r]|(?!-[\d.,]+([eE][+-]?\d+)?\Z)\s*[=+\-@]")


class Records(NamedTuple):
    """Many `Fields` of the same names, as columns, each after its key."""

    keys: Sequence[Key]
    columns: Mapping[str, Array]

    def to_table(self, names: Sequence[str]) -> pa.Table:
        cells = flattened({n: c if c.ndim == 1 else list(c.T) for n, c in self.columns.items()})
        cells |= {name: cells[name].astype(float) for name in ("positives", "negatives")}
        return pa.table(_key_columns(names, list(map(parts_of, self.keys)), cells) | cells)


def given(fields: Fields) -> Fields:
    """Return the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def flattened(record: Fields, prefix: str = "") -> Fields:
    """Return figures as the cells of a row: an interval has two, and a threshold's point a few."""
    cells: Fields = {}
    for name, value in record.items():
        if name == "points":
            for point in value:
                names = (each for each in _AT_THRESHOLDS if each in point)
                cells |= {f"{prefix}{n}_at_{point['threshold']!r}": point[n] for n in names}
        elif name.endswith(("interval", "_bounds")):
            ends = zip(("low", "high"), value or (math.nan, math.nan), strict=True)
            cells |= {f"{prefix}{name}_{end}": figure for end, figure in ends}
        elif isinstance(value, dict):
            cells |= flattened(value, f"{prefix}{name}_")
        elif not isinstance(value, list | tuple):
            cells[prefix + name] = value
    return cells


def table_of(names: Sequence[str], rows: Sequence[tuple[Sequence[Key], Fields]]) -> pa.Table:
    """Return a column for each part of the keys, and then one for each figure."""
    figures = dict.fromkeys(name for _, cells in rows for name in cells)
    columns = _key_columns(names, [key for key, _ in rows], figures)
    return pa.table(columns | {name: [cells.get(name) for _, cells in rows] for name in figures})


def _key_columns(
    names: Sequence[str], keys: Sequence[Sequence[Key]], figures: Container[str]
) -> dict[str, Any]:
    width = max(map(len, keys), default=len(names))
    columns: dict[str, list[Any]] = {}
    for at, name in enumerate([*names, *["key"] * width][:width]):
        values = [key[at] if at < len(key) else None for key in keys]
        is_huge = any(isinstance(value, int) and value.bit_length() > 63 for value in values)
        if len({type(value) for value in values} - {type(None)}) > 1 or is_huge:
            values = [None if value is None else key_text(value) for value in values]
        columns[f"{name} (key {at + 1})" if name in figures or name in columns else name] = values
    return columns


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


def _as_text(column: pa.ChunkedArray) -> Any:
    plain = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    if any(is_kind(column.type) for is_kind in plain):
        return column

    def text(cell: Any) -> str:
        return json.dumps(cell, default=str) if isinstance(cell, list | dict) else key_text(cell)

    cells = python_values(column)
    return pa.array([None if cell is None else _inert(text(cell)) for cell in cells], pa.string())


def _inert(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell
