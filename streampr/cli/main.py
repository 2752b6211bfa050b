"""The program: its commands, and how it ends."""

import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import click

from streampr.cli.commands import Program
from streampr.cli.messages import INTERRUPTED, CheckEnded, relayed, say, say_error
from streampr.inputs.errors import InputError
from streampr.kernels import IS_COMPILED

BAD_INPUT = 2
"""The exit status of any error. The statuses 1 and 3 are kept for the verdicts of a check."""


def _print_version(ctx: click.Context, _: object, asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        kernels = "compiled" if IS_COMPILED else "NumPy"
        print(f"streampr {version('streampr')} ({kernels} kernels)")
        ctx.exit()


@click.group(
    cls=Program,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Print the version.",
)
def app() -> None:
    """Precision-recall curves from prediction logs: exact, or binned with a guaranteed error."""


def _dispatch(arguments: Sequence[str]) -> None:
    """Run the command that the arguments name. A usage error becomes an `InputError`."""
    try:
        with app.make_context("streampr", list(arguments)) as ctx:
            app.invoke(ctx)
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message())
        raise click.exceptions.Exit(BAD_INPUT) from None
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "streampr"
        raise InputError(error.format_message(), f"See {command} --help.") from None


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    try:
        with relayed():
            try:
                _dispatch(arguments)
            finally:
                sys.stdout.flush()
        return 0
    except CheckEnded as ended:
        return ended.status
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
    except InputError as error:
        say_error(error)
    except OSError as error:
        say(f"Error: {error.filename or 'standard output'}: {error.strerror or error}.")
    except MemoryError:
        say("Error: there is not enough memory. With --histogram, little is needed.")
    except (Exception, SystemExit):  # Python would exit with 1, which says that a check has failed.
        for line in traceback.format_exc().splitlines():
            say(line)
        say("Error: streampr did not foresee this, which is a fault in streampr.")
    return BAD_INPUT


class _NoPandas:
    """An import hook under which pandas seems not to be installed."""

    def find_spec(self, fullname: str, path: object, target: object = None) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError(name=fullname)


def _keep_pandas_out() -> None:
    """Have pyarrow take pandas for absent, as it is from a plain install.

    It would import pandas to ask whether a list is a Series, which takes longer than most logs do.
    It looks only once, and whatever needs pandas can still import it.
    """
    import pyarrow as pa

    finder = _NoPandas()
    sys.meta_path.insert(0, finder)
    pa.array([])
    sys.meta_path.remove(finder)


def _start() -> None:
    """Import what reads logs, and keep the collector off those objects, which are no garbage."""
    gc.disable()
    _keep_pandas_out()
    import_module("streampr.analysis.question")
    gc.freeze()
    gc.enable()


def main() -> None:
    """Run the program in a process of its own, and exit."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # Closed, as a daemon's may be.
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A closed pipe ends the program quietly.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _start()
    status = run(sys.argv[1:])
    # Output that could not be written has been reported, and must not fail again at exit.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # Collecting every module's objects at exit takes a tenth of a second.
    sys.exit(status)
