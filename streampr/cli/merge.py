"""The command `streampr merge`, which merges saved states into one file."""

import json

from streampr.accumulators.base import Accumulator
from streampr.accumulators.saving import sole_writer
from streampr.analysis.outputs import check_outputs
from streampr.cli.help import Command, Form, HelpOption
from streampr.engine.query import Query
from streampr.engine.states import NamedState, merge_states
from streampr.inputs.errors import InputError
from streampr.loading import load_bytes
from streampr.monitoring.monitor import Monitor
from streampr.sources.files import File
from streampr.sources.log import Log


def _merge(paths: tuple[str, ...], output: str, append: bool, form: Form) -> None:
    """Merge state files into one, as if all their rows had gone into one accumulator."""
    with sole_writer(output) as replace_with:
        files = Query(Log(list(paths))).files
        for file in files:
            if not file.is_state:
                cause = f"{file.name} is not a state file, or its start is damaged."
                remedy = "To make one from a log, use streampr eval LOG --save STATE."
                raise InputError(cause, remedy)
        check_outputs({"output": output}, files)
        state = merge_states(list(map(_loaded, files)), append=append)
        replace_with(state)
    if isinstance(state, Monitor):
        counts = {"waiting": state.waiting}
        contents = f"in which {state.waiting:,} ids wait"
    else:
        assert isinstance(state, Accumulator)
        counts = {"rows": state.rows, "skipped": state.skipped}
        contents = f"of {state.rows:,} rows in all"
    noun = "states" if len(files) > 1 else "state"
    summary = f"Merged {len(files):,} {noun}, {contents}."
    if form == "json":
        print(json.dumps({"summary": summary, "states": len(files)} | counts))
    else:
        print(summary)


def _loaded(file: File) -> NamedState:
    with file.open() as data:
        return file.name, load_bytes(data.read(), file.name)


_OUTPUT = HelpOption("--output", "STATE", "The file to write.", required=True)
_APPEND = HelpOption("--append", None, "A file that changed between two states held only new rows.")
merge = Command("merge", _merge, ("STATE...", "State files, or globs."), [_OUTPUT, _APPEND])
