"""`streampr merge`."""

from typing import Annotated

import typer

from streampr.cli.options import Json
from streampr.inputs.errors import InputError


def merge(
    states: Annotated[
        list[str],
        typer.Argument(metavar="STATE...", help="State files, or globs.", show_default=False),
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="STATE", help="The file to write.")
    ],
    json: Json = False,
) -> None:
    """Merge state files into one, as if all their rows had gone into one accumulator."""
    from streampr.cli.loading import files_of, merged
    from streampr.cli.outputs import check_outputs
    from streampr.render.json import to_json
    from streampr.sources.partitions import find_partitions

    files = files_of(find_partitions(states))
    for file in files:
        if not file.is_state:
            remedy = "To make one from a log, use streampr eval LOG --save STATE."
            raise InputError(f"{file.name} is not a state file, or its start is damaged.", remedy)
    check_outputs({"--output": output}, files)
    pr = merged(files)
    pr.save(output)
    if json:
        print(to_json({"states": len(files), "rows": pr.rows, "skipped": pr.skipped}))
    else:
        print(f"Merged {len(files):,} state{'s' * (len(files) > 1)}, of {pr.rows:,} rows in all.")
