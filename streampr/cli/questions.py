"""The commands that ask a question: each turns its flags into one call, and prints the result."""

import inspect
import json
from collections.abc import Callable, Collection
from typing import Annotated, Any

import typer

from streampr.analysis.gate import CheckResult
from streampr.analysis.result import Result
from streampr.cli.flags import Json, flags_of
from streampr.cli.messages import CheckEnded, progress_bar

_EXIT_STATUSES = {"passed": 0, "failed": 1, "undecided": 3}
_Logs = Annotated[
    list[str],
    typer.Argument(
        metavar="LOG",
        help="Parquet, Arrow, CSV or JSON files, folders, globs, states, or - for standard input.",
        show_default=False,
    ),
]


def _print(result: Result, as_json: bool, arguments: dict[str, Any]) -> None:
    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False))
    else:
        from streampr.render.terminal import print_text
        from streampr.render.views import view_of

        print_text(view_of(result).text())
    if isinstance(result, CheckResult):
        raise CheckEnded(_EXIT_STATUSES[result.status])


def command_for(
    question: Callable[..., Any],
    without: Collection[str] = (),
    show: Callable[[Any, bool, dict[str, Any]], None] = _print,
) -> Callable[..., None]:
    flags = {each.name: each for each in flags_of(question, without)}

    def command(logs: _Logs, as_json: Json = False, **given: Any) -> None:
        used = {
            name: value
            for name, value in given.items()
            if value is not None and value is not False and value != []
        }
        arguments = {name: flags[name].argument(value) for name, value in used.items()}
        with progress_bar() as progress:
            result = question(logs, progress=progress, **arguments)
        show(result, as_json, arguments)

    *own, _ = inspect.signature(command).parameters.values()
    parameters = [*own, *(each.parameter for each in flags.values())]
    command.__dict__["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = (question.__doc__ or "").partition("\n")[0]
    return command
