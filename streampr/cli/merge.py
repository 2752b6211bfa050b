"""`streampr merge`."""

from typing import Annotated

import typer

from streampr.cli.options import Json
from streampr.inputs.errors import InputError
from streampr.monitoring.monitor import Monitor


def merge(
    states: Annotated[
        list[str],
        typer.Argument(metavar="STATE", help="State files, or globs.", show_default=False),
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="STATE", help="The file to write.")
    ],
    json: Json = False,
) -> None:
    """Merge state files into one, as if all their rows had gone into one accumulator."""
    from streampr.cli.loading import files_of, merged_states
    from streampr.cli.outputs import check_outputs
    from streampr.render.json import to_json
    from streampr.sources.partitions import find_partitions

    files = files_of(find_partitions(states))
    for file in files:
        if not file.is_state:
            remedy = "To make one from a log, use streampr eval LOG --save STATE."
            raise InputError(f"{file.name} is not a state file, or its start is damaged.", remedy)
    check_outputs({"--output": output}, files)
    state = merged_states(files)
    state.save(output)
    if isinstance(state, Monitor):
        counts, words = {"waiting": state.waiting}, f"in which {state.waiting:,} ids wait"
    else:
        counts, words = (
            {"rows": state.rows, "skipped": state.skipped},
            f"of {state.rows:,} rows in all",
        )
    if json:
        print(to_json({"states": len(files)} | counts))
    else:
        print(f"Merged {len(files):,} state{'s' * (len(files) > 1)}, {words}.")
