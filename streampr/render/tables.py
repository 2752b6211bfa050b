"""Tables as CSV or Parquet files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from streampr.curves.curve import Curve
from streampr.state.atomic import replacing


def write_table(columns: Mapping[str, Any], path: Path) -> None:
    """Write Parquet if the name ends in .parquet, and otherwise CSV."""
    table = pa.table(columns)
    with replacing(path) as file:
        if path.suffix.lower() == ".parquet":
            pyarrow.parquet.write_table(table, file, write_page_checksum=True)
        else:
            pyarrow.csv.write_csv(table, file)


def curve_columns(curve: Curve) -> dict[str, Any]:
    return {
        "threshold": curve.thresholds,
        "precision": curve.precision,
        "recall": curve.recall,
        "tp": curve.tp,
        "fp": curve.fp,
    }
