"""All that goes to standard error: notes, warnings, errors and progress."""

import logging
import re
import shlex
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from streampr.analysis.curves import looks_reversed
from streampr.curves.curve import Curve
from streampr.inputs.errors import InputError, printable, redacted

_WIDE_BOUNDS = 1e-3
_OPTION = re.compile(r'`(\w+)=(?:"(.*?)"|([^`]*))`')
_FLAGS = {"units": "unit", "amounts": "amount"}
_OPTION_NAME = re.compile(r"(?<= )`(maturity|time|negative_rate)=`")
"""In a warning. Few names count, as a warning may also quote a log."""


def say(text: str) -> None:
    with suppress(OSError):  # With nowhere to say it, a monitor still has to go on.
        print(printable(redacted(text)), file=sys.stderr)


warnings_given: deque[str] = deque(maxlen=20)
"""Those of this command so far. A report repeats them, as its readers do not see the terminal."""


def warn(text: object) -> None:
    warnings_given.append(redacted(str(text)))
    say(f"Warning: {text}")


def say_error(error: InputError) -> None:
    say(f"Error: {error.cause}")
    if error.remedy:
        say(as_flags(error.remedy))


def as_flags(remedy: str) -> str:
    """Respell the Python options in a remedy as flags.

    >>> as_flags('Try `pos_label=`, `missing="skip"` or `header=False`.')
    'Try --pos-label, --missing skip or --no-header.'
    """

    def respelt(option: re.Match[str]) -> str:
        name, value = _FLAGS.get(option[1], option[1].replace("_", "-")), option[2] or option[3]
        if option[3] == "False":
            return f"--no-{name}"
        if option[3] == "True":
            return f"--{name}"
        return f"--{name} {shlex.quote(value)}" if value else f"--{name}"

    return _OPTION.sub(respelt, remedy)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def relayed() -> Iterator[None]:
    """Print the library's notes and warnings as plain lines, each warning once."""
    logger, handler = logging.getLogger("streampr"), _Notes()
    level, said = logger.level, set()

    def show(message: object, *_: object, **__: object) -> None:
        if str(message) not in said:
            said.add(str(message))
            warn(_OPTION_NAME.sub(lambda option: as_flags(option[0]), str(message)))

    warnings_given.clear()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = show
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def progress_bar(total_bytes: int | None) -> Iterator[Callable[[float, int], None] | None]:
    """Yield a function that takes the bytes and rows read, if there is a terminal to show them."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=total_bytes)
        yield lambda done, rows: bar.update(
            task, completed=done, description=f"{rows:,} rows" if rows else "Reading"
        )


def warn_about(curve: Curve, rows: int, parts: Sequence[Curve] = ()) -> None:
    """Warn of whatever makes a curve, or those of its groups or classes, say less than it seems."""
    if curve.positives and not curve.negatives:
        warn("There are no negatives, so AP and precision are 1 for any model.")
    if looks_reversed(curve, rows):
        change = "leave out" if curve.lower_is_positive else "give"
        warn(
            f"ROC AUC is {curve.roc_auc:.2f}, well below chance. If the scores run the other way, "
            f"{change} --lower-is-positive. If they are another class's, name it with --pos-label."
        )
    _warn_if_bounds_are_wide(curve, *parts)


def _warn_if_bounds_are_wide(*curves: Curve) -> None:
    """Warn about the curve with the widest bounds, if they are wide."""
    doubtful = [curve for curve in curves if curve.positives]
    if not doubtful:
        return
    curve = max(
        doubtful, key=lambda c: c.average_precision_bounds[1] - c.average_precision_bounds[0]
    )
    low, high = curve.average_precision_bounds
    if high - low > _WIDE_BOUNDS:
        first, last = curve.worst_bin
        warn(
            f"Binning leaves AP uncertain by {high - low:.2g}, most of all in the bin of scores "
            f"from {first!r} to {last!r}. Replay the logs exactly, or with a cut "
            "(eval --thresholds) at that bin's commonest score. If no score is common, "
            "a higher --resolution helps."
        )
