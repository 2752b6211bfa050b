"""Writes the arguments of a command that a user can paste into a POSIX shell.

A diagnosis and a monitor suggest such commands. Text from a log is quoted, so that it stays one
argument and the shell expands nothing in it.
"""

import re
import shlex
from datetime import datetime, time, timedelta

from streampr.inputs.times import DAY

_SECONDS_OF_UNITS = {"d": DAY, "h": 3600, "m": 60}
"""The units of a duration flag that are longer than a second, from the longest."""
_SPECIAL_IN_DOUBLE_QUOTES = re.compile(r'["$`\\!]')


def quote(text: str) -> str:
    """Quote text for a shell, in double quotes where that is safe and easier to read.

    >>> print(quote("log.csv"), quote("country = 'DE'"), quote("$HOME"))
    log.csv "country = 'DE'" '$HOME'
    """
    if "'" in text and not _SPECIAL_IN_DOUBLE_QUOTES.search(text):
        return f'"{text}"'
    return shlex.quote(text)


def flag(name: str, value: str) -> str:
    """Write "--name value", with the value quoted if it needs to be."""
    return f"--{name} {quote(value)}"


def time_argument(moment: datetime) -> str:
    """Write a time for `--since` or `--until`. Midnight in UTC is written as a date."""
    is_utc = moment.utcoffset() == timedelta(0)
    is_midnight = moment.time() == time()
    if is_utc and is_midnight:
        return moment.date().isoformat()
    return moment.isoformat()


def duration_argument(seconds: float) -> str:
    """Write a duration in the largest unit that holds it exactly.

    >>> duration_argument(5400), duration_argument(14 * 86400), duration_argument(0.5)
    ('90m', '14d', '0.5s')
    """
    for unit, unit_seconds in _SECONDS_OF_UNITS.items():
        if seconds % unit_seconds == 0:
            return f"{seconds // unit_seconds:.0f}{unit}"
    return f"{seconds:.15g}s"
