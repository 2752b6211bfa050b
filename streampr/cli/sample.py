"""`streampr sample`."""

import json
import sys

import pyarrow as pa

from streampr.analysis.sampling import sample as library
from streampr.analysis.tables import write_csv
from streampr.cli.questions import command_for
from streampr.options import OutputOptions, Scope, declared, options_outside


def _show(table: pa.Table, as_json: bool, arguments: dict[str, object]) -> None:
    if as_json:
        print(json.dumps({"rows": len(table), "columns": table.column_names}))
    elif "output" in arguments:
        print(f"Wrote {len(table):,} rows. Fill in their column label, and give the file to eval.")
    else:
        write_csv(table, sys.stdout.buffer)


sample = command_for(
    "sample",
    library.sample,
    ("score", *options_outside(Scope.SAMPLE), *declared(OutputOptions)),
    _show,
)
