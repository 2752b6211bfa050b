"""The commands that ask a question: each turns its flags into one call, and prints the result."""

import json
from collections.abc import Callable, Collection
from typing import Any

from streampr.cli.flags import flags_of
from streampr.cli.help import Command
from streampr.cli.messages import CheckEnded, progress_bar

_EXIT_STATUSES = {"passed": 0, "failed": 1, "undecided": 3}
_LOGS = "Parquet, Arrow, CSV or JSON files, folders, globs, states, or - for standard input."


def _print(result: Any, as_json: bool, arguments: dict[str, Any]) -> None:
    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False))
    else:
        from streampr.render.terminal import print_text
        from streampr.render.views import view_of

        print_text(view_of(result).text(styled=True))


def command_for(
    name: str,
    question: Callable[..., Any],
    without: Collection[str] = (),
    show: Callable[[Any, bool, dict[str, Any]], None] = _print,
) -> Command:
    flags = {each.name: each for each in flags_of(question, without)}

    def command(paths: tuple[str, ...], as_json: bool, **given: Any) -> None:
        used = {
            key: value
            for key, value in given.items()
            if value is not None and value is not False and value != ()
        }
        arguments = {key: flags[key].argument(value) for key, value in used.items()}
        with progress_bar() as progress:
            result = question(list(paths), progress=progress, **arguments)
        show(result, as_json, arguments)
        if name == "check":
            raise CheckEnded(_EXIT_STATUSES[result.status])

    summary = (question.__doc__ or "").partition("\n")[0]
    parameters = (each.parameter for each in flags.values())
    return Command(name, command, ("LOG...", _LOGS), parameters, summary)
