"""Commands that a user can paste into a shell. Text from a log stays one word in them."""

import re
import shlex
from datetime import datetime, time, timedelta

from streampr.inputs.times import DAY

_UNITS = {"d": DAY, "h": 3600, "m": 60}


def word(text: str) -> str:
    """Quote text for a shell, in double quotes where that is safe and easier to read.

    >>> print(word("log.csv"), word("country = 'DE'"), word("$HOME"))
    log.csv "country = 'DE'" '$HOME'
    """
    if "'" in text and not re.search(r'["$`\\!]', text):
        return f'"{text}"'
    return shlex.quote(text)


def flag(name: str, value: str) -> str:
    return f"--{name} {word(value)}"


def time_word(moment: datetime) -> str:
    """Write a time for `--since` or `--until`. Midnight in UTC is written as a date."""
    is_date = moment.utcoffset() == timedelta(0) and moment.time() == time()
    return moment.date().isoformat() if is_date else moment.isoformat()


def duration_word(seconds: float) -> str:
    """Write a duration in the largest unit that holds it exactly.

    >>> duration_word(5400), duration_word(14 * 86400), duration_word(0.5)
    ('90m', '14d', '0.5s')
    """
    for unit, length in _UNITS.items():
        if seconds % length == 0:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.15g}s"
