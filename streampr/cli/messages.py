"""All that goes to standard error: notes, warnings, errors and progress."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from streampr.inputs.errors import InputError, printable, redacted
from streampr.options import as_flags, as_flags_in_warning

INTERRUPTED = 130
"""The exit status after Ctrl-C: 128 plus the number of SIGINT, as shells have it."""


class CheckEnded(Exception):
    """Ends the program with the status of a check. Nothing else may end it with 1."""

    def __init__(self, status: int) -> None:
        self.status = status


def say(text: str) -> None:
    """Print a line to standard error, without secrets or control characters."""
    with suppress(OSError):  # With nowhere to say it, a monitor still has to go on.
        print(printable(redacted(text)), file=sys.stderr)


def warn(text: object) -> None:
    say(f"Warning: {text}")


def say_error(error: InputError) -> None:
    say(f"Error: {error.cause}")
    if error.remedy:
        say(as_flags(error.remedy))


class _Notes(logging.Handler):
    """Prints what the library logs."""

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.levelno == logging.WARNING and not text.startswith("Warning"):
            warn(as_flags_in_warning(text))
        else:
            say(text)


@contextmanager
def relayed() -> Iterator[None]:
    """Print the library's notes and warnings as plain lines, each warning once."""
    logger = logging.getLogger("streampr")
    handler = _Notes()
    earlier_level = logger.level
    said = set()

    def show(message: object, *_: object, **__: object) -> None:
        if str(message) not in said:
            said.add(str(message))
            warn(as_flags_in_warning(str(message)))

    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = show
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(earlier_level)


@contextmanager
def progress_bar() -> Iterator[Callable[[float, int | None, int], None] | None]:
    """Yield a function that takes the progress of reading, if there is a terminal to show it."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=None)

        def show(bytes_read: float, total_bytes: int | None, rows: int) -> None:
            description = f"{rows:,} rows" if rows else "Reading"
            bar.update(task, completed=bytes_read, total=total_bytes, description=description)

        yield show
