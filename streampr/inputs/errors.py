"""The errors that bad input raises, and how a user's values are shown in them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from streampr.inputs.roles import Role

_JOINERS = frozenset(map(chr, [0xAD, *range(0x200C, 0x2010), *range(0xE0020, 0xE0080)]))
"""Invisible, and part of words or emoji. Those that reorder a whole line are not among them."""
_LONGEST_VALUE = 80
"""The characters of a value in a message: about one line."""
_LONGEST_LIST = 30
"""The items of a list in a message. That is enough for the columns of most logs."""
CREDENTIALS = re.compile(
    r"(?:(?<=s3://)|(?<=://)(?![^/:\s]*:\d+[/?]))([^/:?\s]*):(\S*?)@(?=[^/@?\s]*(?:[/?\s'\"]|$))"
)
"""The user and the password in a URI. A password may hold slashes, as those of S3 do."""
_USER = re.compile(r"(?<=://)[^/?\s]*@")
"""A user without a password in a URI, which may be a token."""
_QUERY = re.compile(r"""\?(?![/.?*[\s'"]|$)\S*?(?=['".,:;)\]]*(?:\s|$))""")
"""A question mark, and what follows it up to the punctuation of a sentence. One that is followed
as no query is, such as that of `day=1?/`, belongs to a glob."""


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and, where there is one, the remedy.

    Whatever was being updated when this is raised is left as it was.

    Args:
        cause: What is wrong, and where.
        remedy: What to do about it.
    """

    # A remedy writes an option as `name=value` in backticks, and the command line respells it
    # as a flag. It is kept apart from the cause, which may quote any text from a log.
    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".rstrip()


class RowError(InputError):
    """A bad value in one row, kept in parts so that a log reader can add its line and column."""

    def __init__(self, role: Role, row: int, value: object, fault: str, remedy: str = "") -> None:
        super().__init__(f"Row {row}: {role} {shown(value)} {fault}.", remedy)
        self.args = (role, row, value, fault, remedy)
        self.role = role
        self.row = row
        self.value = value
        self.fault = fault


@contextmanager
def in_column(index: int, *roles: Role) -> Iterator[None]:
    """Add to an error about one of these roles which of its several columns is meant."""
    try:
        yield
    except RowError as error:
        role = error.role.at(index) if error.role in roles else error.role
        raise RowError(role, error.row, error.value, error.fault, error.remedy) from None


@contextmanager
def in_shape(shape: tuple[int, ...]) -> Iterator[None]:
    """Make an error name its row by its index in an array of this shape, as "Row [1, 7, 9]"."""
    try:
        yield
    except RowError as error:
        long_axes = [length for length in shape if length > 1]
        if len(long_axes) > 1:
            index = list(map(int, np.unravel_index(error.row, shape)))
            _, _, description = error.cause.partition(":")
            error.cause = f"Row {index}:{description}"
        raise


def shown(value: object) -> str:
    r"""Return a value as a message quotes it: short, and with text in quotes.

    >>> print(shown("a\x1b[31m"), shown(np.float32(0.1)), shown(float("nan")), shown(None))
    "a\x1b[31m" 0.1 NaN null
    """
    if isinstance(value, str):
        return f'"{printable(_shortened(redacted(value)))}"'
    if value is None:
        return "null"
    if isinstance(value, float | np.floating):
        return "NaN" if np.isnan(value) else str(value).removesuffix(".0")
    return printable(_shortened(redacted(str(value))))


def listed(values: Iterable[object]) -> str:
    """Return the first of `values`, quoted and separated by commas."""
    items = list(values)
    text = ", ".join(map(shown, items[:_LONGEST_LIST]))
    if len(items) > _LONGEST_LIST:
        text += f" and {len(items) - _LONGEST_LIST} more"
    return text


def redacted(text: str) -> str:
    """Return text without the user part and the query of any URI in it, as either may be secret.

    >>> redacted("s3://key:se/cret@lake/day=1?region=x"), redacted("hdfs://host:9000/a@b")
    ('s3://lake/day=1', 'hdfs://host:9000/a@b')
    """
    text = CREDENTIALS.sub("", text)
    text = _USER.sub("", text)
    before_uri, separator, rest = text.partition("://")
    return before_uri + separator + _QUERY.sub("", rest)


def reason_of(error: object) -> str:
    """Return another library's error as part of a sentence. It may name a URI without a scheme."""
    one_line = " ".join(str(error).split())
    return _QUERY.sub("", redacted(one_line)).rstrip(".")


def printable(text: str) -> str:
    """Return `text` with every character that could drive a terminal written as an escape."""
    return "".join(char if _is_harmless(char) else ascii(char)[1:-1] for char in text)


def _is_harmless(char: str) -> bool:
    return char.isprintable() or char in _JOINERS or unicodedata.category(char) == "Zs"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "..."
