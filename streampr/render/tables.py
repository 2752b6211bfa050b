"""Tables as CSV or Parquet files."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from streampr.analysis.summary import Summary
from streampr.inputs.keys import key_text
from streampr.render.wording import keyed_parts
from streampr.storage import Name, replacing, suffix_of

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_FIGURES = ("rows", "skipped", "positives", "negatives", "prevalence", "average_precision")
_AT_THRESHOLDS = ("precision", "recall", "amount_caught", "amount_recall")


def write_table(columns: Mapping[str, Any] | pa.Table, path: Name) -> None:
    """Write Parquet if the name ends in .parquet, and otherwise CSV."""
    with replacing(path) as file:
        if suffix_of(path) == ".parquet":
            pyarrow.parquet.write_table(pa.table(columns), file, write_page_checksum=True)
        elif isinstance(columns, pa.Table):  # Of numbers alone.
            pyarrow.csv.write_csv(columns, file)
        else:
            cells = {_inert(name): list(map(_inert, values)) for name, values in columns.items()}
            pyarrow.csv.write_csv(pa.table(cells), file)


def _inert(cell: Any) -> Any:
    """Return a cell that no spreadsheet takes for a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def part_columns(summary: Summary) -> dict[str, list[Any]]:
    """Return the table of a summary's groups or classes."""
    names, keys, parts = keyed_parts(summary)
    figures = {name: [part[name] for part in parts] for name in _FIGURES}
    for name in ("average_precision_interval", "average_precision_bounds"):
        figures |= {
            f"{name}_{end}": [part[name][at] for part in parts]
            for at, end in enumerate(("low", "high"))
        }
    for points in zip(*(part.get("points", ()) for part in parts), strict=True):
        for name in _AT_THRESHOLDS:
            if any(name in point for point in points):
                figures[f"{name}_at_{points[0]['threshold']!r}"] = [p.get(name) for p in points]
    columns: dict[str, list[Any]] = {}
    for at, name in enumerate(names):
        name = f"{name} (key {at + 1})" if name in figures or name in columns else name
        values = [key[at] for key in keys]
        if {type(value) for value in values} - {type(None)} not in ({int}, {bool}, {float}):
            values = [None if value is None else key_text(value) for value in values]
        columns[name] = values
    return columns | figures
