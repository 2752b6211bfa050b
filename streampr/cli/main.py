"""The program: its commands, and how it ends."""

import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from streampr.cli.commands import Program
from streampr.cli.messages import CheckEnded, relayed, say, say_error
from streampr.inputs.errors import InputError, redacted
from streampr.kernels import IS_COMPILED

BAD_INPUT = 2
INTERRUPTED = 130

app = typer.Typer(
    cls=Program,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(
            "streampr", version("streampr"), f"({'compiled' if IS_COMPILED else 'NumPy'} kernels)"
        )
        raise typer.Exit


@app.callback()
def _program(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Precision-recall curves from prediction logs: exact, or binned with a guaranteed error."""


def _dispatch(arguments: Sequence[str]) -> None:
    has_secrets = any(redacted(argument) != argument for argument in arguments)
    try:
        sys.exit(app(arguments, prog_name="streampr", standalone_mode=not has_secrets))
    except Exception as error:  # Left to itself, Typer would print the argument that it refuses.
        if not hasattr(error, "format_message"):
            raise
        raise InputError(error.format_message()) from None


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    try:
        with relayed():
            try:
                _dispatch(arguments)
            finally:
                sys.stdout.flush()
    except CheckEnded as ended:
        return ended.status
    except SystemExit as stop:  # Typer's own 1 is for a closed pipe, or the end of the input.
        return BAD_INPUT if stop.code == 1 else int(stop.code or 0)
    except KeyboardInterrupt:
        return INTERRUPTED
    except InputError as error:
        say_error(error)
    except OSError as error:
        say(f"Error: {error.filename or 'standard output'}: {error.strerror or error}.")
    except MemoryError:
        say("Error: there is not enough memory. With --histogram, little is needed.")
    except Exception:  # Python would exit with 1, which says that a check has failed.
        for line in traceback.format_exc().splitlines():
            say(line)
        say("Error: streampr did not foresee this, which is a fault in streampr.")
    return BAD_INPUT


def main() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # Closed, as a daemon's may be.
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A closed pipe ends the program quietly.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    # Output that could not be written has been reported, and must not fail again at exit.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # Collecting every module's objects at exit takes a tenth of a second.
    sys.exit(status)
