"""The commands that ask a question: each turns its flags into one call, and prints the result."""

import json
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, TypeVar

from streampr.cli.flags import flags_of
from streampr.cli.help import Command, Form
from streampr.cli.messages import CheckEnded, progress_bar

if TYPE_CHECKING:
    from streampr.analysis.judgement import CheckResult
    from streampr.analysis.result import Result

Answer = TypeVar("Answer")
_EXIT_STATUSES = {"passed": 0, "failed": 1, "undecided": 3}
_LOGS = (
    "Parquet, Arrow, CSV, JSON, SQLite, Excel or NumPy files, folders, globs, states, "
    "or - for standard input."
)


def print_result(result: "Result", form: Form, arguments: dict[str, object]) -> None:
    if form == "json":
        print(json.dumps(result.to_dict(), allow_nan=False))
    elif form == "markdown":
        print(result.to_markdown())
    else:
        from streampr.render.terminal import print_text
        from streampr.render.views import view_of

        print_text(view_of(result).text(styled=True))


def print_check(result: "CheckResult", form: Form, arguments: dict[str, object]) -> None:
    print_result(result, form, arguments)
    raise CheckEnded(_EXIT_STATUSES[result.status])


def command_for(
    name: str,
    question: Callable[..., Answer],
    without: Collection[str],
    show: Callable[[Answer, Form, dict[str, object]], None],
) -> Command:
    """Return the command that calls a function of the library.

    Args:
        name: The command's name.
        question: The function. Its signature and its docstring give the flags and their help.
        without: The function's arguments that get no flag.
        show: What prints the result, given also the form and the arguments of the call.
    """
    flags = {flag.name: flag for flag in flags_of(question, without)}

    def command(paths: tuple[str, ...], form: Form, **given: object) -> None:
        # A flag that was not given leaves the library's default in place.
        used = {
            key: value
            for key, value in given.items()
            if value is not None and value is not False and value != ()
        }
        arguments = {key: flags[key].argument(value) for key, value in used.items()}
        with progress_bar() as progress:
            result = question(list(paths), progress=progress, **arguments)
        show(result, form, arguments)

    summary = (question.__doc__ or "").partition("\n")[0]
    parameters = (flag.parameter for flag in flags.values())
    return Command(name, command, ("LOG...", _LOGS), parameters, summary)
