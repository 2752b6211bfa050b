"""The command `streampr sample`, which draws the rows to label, and prints or writes them."""

import json
import sys

import pyarrow as pa

from streampr.analysis.sampling import sample as library
from streampr.analysis.tables import write_csv
from streampr.cli.help import Form
from streampr.cli.questions import command_for
from streampr.options import OutputOptions, Scope, declared, options_outside


def _show(table: pa.Table, form: Form, arguments: dict[str, object]) -> None:
    verb = "Wrote" if "output" in arguments else "Drew"
    summary = f"{verb} {len(table):,} rows. Fill in their column label, and give the file to eval."
    if form == "json":
        print(json.dumps({"summary": summary, "rows": len(table), "columns": table.column_names}))
    elif form == "markdown" or "output" in arguments:
        print(summary)
    else:
        write_csv(table, sys.stdout.buffer)


sample = command_for(
    "sample",
    library.sample,
    ("score", *options_outside(Scope.SAMPLE), *declared(OutputOptions)),
    _show,
)
