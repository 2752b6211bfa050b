"""Notes and warnings. Each goes to Python's usual channel, and to the result that it concerns."""

import inspect
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Remarks(NamedTuple):
    """The notes and the warnings of one question, in the order in which they were made."""

    notes: list[str]
    warnings: list[str]


_collected: ContextVar[Remarks | None] = ContextVar("remarks", default=None)


def note(text: str) -> None:
    """Say what was done on the user's behalf, such as which column was taken."""
    if _is_new(text, "notes"):
        logging.getLogger("streampr").info("%s", text)


def warn(text: str) -> None:
    """Say that a right figure may not mean what it seems to. A wrong one has to be refused."""
    if _is_new(text, "warnings"):
        # The warning points at the first caller outside streampr.
        frame = inspect.currentframe()
        level = 1
        while frame and frame.f_globals.get("__name__", "").startswith(("streampr.", "contextlib")):
            frame = frame.f_back
            level += 1
        warnings.warn(text, stacklevel=level)


def caution(text: str) -> None:
    """Warn of what a result itself shows, through the logger, as a job must not fail for it."""
    if _is_new(text, "warnings"):
        logging.getLogger("streampr").warning("%s", text)


@contextmanager
def collecting() -> Iterator[Remarks]:
    """Yield the remarks that this thread makes from now on. Each is made only once."""
    remarks = Remarks(notes=[], warnings=[])
    token = _collected.set(remarks)
    try:
        yield remarks
    finally:
        _collected.reset(token)


def _is_new(text: str, kind: str) -> bool:
    """Record a remark among those of its kind that are collected, unless it is there already."""
    made: list[str] = getattr(_collected.get(), kind, [])
    if text in made:
        return False
    made.append(text)
    return True
