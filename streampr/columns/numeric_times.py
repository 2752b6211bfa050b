"""Times that a log writes as numbers: epoch times, elapsed seconds, or dates in disguise.

A number that is an unlikely epoch time is taken for elapsed seconds. Whether it is a count of days
or a month such as 202601 shows only in the whole log, since elapsed seconds pass through those
values too. So reading counts the evidence, and `refuse_disguised_dates` judges it at the end.
"""

import re
import time
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.errors import InputError, shown
from streampr.inputs.times import DAY, LATEST

_YEAR = 365.25 * DAY
_FIRST_LIKELY = 10 * _YEAR
"""An epoch time before 1980 is unlikely in a log, as is one that is over a year ahead."""
_SERIAL_OF_1970 = 25_569
"""The number that a spreadsheet has for 1 January 1970."""
_LAST_WRONG_SERIAL = 60
"""Spreadsheets count a 29 February 1900 that never was, so serials up to that day are refused."""
_LOOK_ALIKES = {
    "spreadsheet": "a spreadsheet's date serials",
    "days": "days since 1970, as R numbers its dates",
    "%Y": "years",
    "%Y%m": "months",
    "%G%V": "weeks",
    "%Y%j": "days of the year",
    "%Y%m%d%H": "hours",
    "%y%m%d": "dates",
    "%d%m%Y": "dates that start with the day",
    "%m%d%Y": "dates that start with the month",
}
"""The formats that a number may be in, each with the words that a message has for it."""
_FIRST_LIKELY_DAY = 7_305
"""The days from 1970 to 1990. A smaller number is more likely a count of seconds."""
_ALL_UNLIKELY = "any"
"""The key under which the evidence counts all numbers that are unlikely as epoch times."""
_SAMPLE = 16
"""So many numbers of a batch are tried in each format, as Python parses them one by one."""
_NEARLY_ALL = 0.9
"""The share of those numbers that a format must fit. It leaves room for some bad values."""


class Times(NamedTuple):
    """A column of times, as they were written."""

    seconds: Floats
    """Since the epoch; NaN where there is no time."""
    local: Bools | bool
    """Whether it is a reading of a clock that names no zone."""


def from_numbers(numbers: Floats, time_format: str | None, evidence: Counter[str]) -> Times:
    """Read dates as 20260131 or 20260131093000, or epoch seconds, or finer units by their size.

    A `time_format` applies to the numbers that fit it, so another column may hold epoch times.
    """
    if time_format == "seconds":
        return Times(numbers, local=False)
    seconds, local = _read_by_size(numbers)
    if local:  # They are dates such as 20260131, which are what they seem.
        is_unlikely = np.zeros(len(seconds), bool)
    else:
        is_unlikely = (seconds < _FIRST_LIKELY) | (seconds > time.time() + _YEAR)
    if time_format is not None:
        formatted_seconds = _read_in_format(numbers, time_format, is_declared=True)
        fits = ~np.isnan(formatted_seconds)
        likely_seconds = np.where(is_unlikely, np.nan, seconds)
        return Times(np.where(fits, formatted_seconds, likely_seconds), fits | local)
    if is_unlikely.any():
        evidence.update(_count_look_alikes(numbers[is_unlikely]))
    return Times(seconds, local)


def refuse_disguised_dates(odd_times: Mapping[str, Counter[str]]) -> None:
    """Raise if nearly all of a column's unlikely epoch times are dates in some other format."""
    for column, evidence in odd_times.items():
        enough = _NEARLY_ALL * evidence[_ALL_UNLIKELY]
        formats = [name for name in _LOOK_ALIKES if evidence[name] > enough]
        if formats:
            descriptions = " or ".join(_LOOK_ALIKES[name] for name in formats)
            choices = " or ".join(f'`time_format="{name}"`' for name in [*formats, "seconds"])
            raise InputError(
                f"The numbers in column {shown(column)} look like {descriptions}. As seconds from "
                "1970 they would be other times.",
                f"Say what they are with {choices}.",
            )


def seconds_of_day(hour: Floats, minute: Floats, second: Floats) -> Floats:
    """Return the seconds since midnight, or NaN for no time of day. A leap second counts as 59."""
    valid = (hour < 24) & (minute < 60) & (second <= 60)
    return np.where(valid, 3600 * hour + 60 * minute + np.minimum(second, 59), np.nan)


def _count_look_alikes(numbers: Floats) -> dict[str, int]:
    """Return about how many of the numbers are dates in each format, and how many there are."""
    # Any number is some count of days, so those count only for the years that logs are from.
    last_serial = _SERIAL_OF_1970 + (time.time() + 10 * _YEAR) / DAY
    edges = [_FIRST_LIKELY_DAY, _SERIAL_OF_1970, last_serial]
    (days, serials), _ = np.histogram(numbers, edges)
    counts = {_ALL_UNLIKELY: len(numbers), "days": int(days), "spreadsheet": int(serials)}

    sample = numbers[:: len(numbers) // _SAMPLE + 1]
    for name in _LOOK_ALIKES.keys() - counts.keys():
        dates = _read_in_format(sample, name, is_declared=False)
        is_from_1970_to_2100 = (dates >= 0) & (dates < 130 * _YEAR)
        counts[name] = round(len(numbers) * np.mean(is_from_1970_to_2100))
    return counts


def _read_by_size(numbers: Floats) -> tuple[Floats, bool]:
    """Read numbers without a declared format. Return seconds, and whether they are local times."""
    if not len(numbers):
        return numbers, False
    if 1e9 / 3 < numbers.min() <= numbers.max() < time.time() + _YEAR:
        return numbers, False  # The usual case: epoch seconds from the 1980s up to now.

    for missing_digits in (6, 2, 0):  # Written to the day, to the minute or to the second.
        seconds = _read_compact_dates(numbers, missing_digits)
        if seconds is not None:
            return seconds, True

    # Milliseconds, microseconds or nanoseconds are too large to be seconds, and are scaled down.
    for _ in range(3):
        numbers = np.where(np.abs(numbers) >= LATEST, numbers / 1000, numbers)
    return numbers, False


def _read_compact_dates(numbers: Floats, missing_digits: int) -> Floats | None:
    """Read numbers as YYYYMMDDhhmmss less its last digits, or return None unless most are such."""
    half = np.count_nonzero(~np.isnan(numbers)) / 2
    with np.errstate(invalid="ignore", over="ignore"):
        digits = numbers * 10.0**missing_digits
        has_likely_year = (digits > 1900e10) & (digits < 2200e10) & (numbers % 1 == 0)
    if np.count_nonzero(has_likely_year) <= half:
        return None

    digits = np.where(has_likely_year, digits, np.nan)
    year = digits // 1e10
    month, day, hour, minute, second = (digits // 100**pair % 100 for pair in (4, 3, 2, 1, 0))
    seconds = _midnights(year, month, day) + seconds_of_day(hour, minute, second)
    return seconds if np.count_nonzero(~np.isnan(seconds)) > half else None


def _read_in_format(numbers: Floats, time_format: str, *, is_declared: bool) -> Floats:
    """Return the readings of a clock that numbers spell, and NaN where they do not fit.

    A count of days fits only if it is small enough not to be an epoch time.
    """
    if time_format == "spreadsheet":  # Rounded, as 9:00 may be saved as 8:59:59.99999.
        is_serial = (numbers > _LAST_WRONG_SERIAL) & (numbers < 1e6)
        days = np.where(is_serial, numbers - _SERIAL_OF_1970, np.nan)
        return np.round(days * DAY, 2)
    if time_format == "days":
        days = np.where(np.abs(numbers) < 1e5, numbers, np.nan)
        return np.round(days * DAY, 2)
    if not _is_pattern(time_format):
        remedy = 'Give "seconds", "days", "spreadsheet", or a pattern of strptime such as "%Y%m".'
        raise InputError(f"{shown(time_format)} is not a format of times.", remedy)
    width = len(datetime(2000, 1, 1).strftime(time_format))
    # A number has lost its leading zeros, as 050131 and 01022026 do. Where the format is only being
    # tried, few are allowed for, or small counts of seconds would pass for dates.
    if is_declared:
        fewest_digits = 1
    elif time_format.startswith(("%d", "%m")):
        fewest_digits = width - 1
    else:
        fewest_digits = width
    has_right_width = (numbers >= 10.0 ** (fewest_digits - 1)) & (numbers < 10.0**width)
    fits = has_right_width & (np.floor(numbers) == numbers)

    distinct, codes = np.unique(numbers[fits], return_inverse=True)
    distinct_seconds = [_parse_digits(f"{number:0{width}.0f}", time_format) for number in distinct]
    seconds = np.full(len(numbers), np.nan)
    seconds[fits] = np.take(distinct_seconds, codes)
    return seconds


def _is_pattern(time_format: str) -> bool:
    """Say whether a format has directives of strptime, and each only once, as strptime needs."""
    directives = re.findall("%.", time_format)
    return len(directives) > 0 and len(set(directives)) == len(directives)


@lru_cache(1 << 12)
def _parse_digits(digits: str, pattern: str) -> float:
    """Return the time that digits spell in a pattern of strptime, or NaN if they spell none."""
    if "%V" in pattern and "%u" not in pattern:  # A week stands for its Monday.
        digits += "-1"
        pattern += "-%u"
    try:
        date = datetime.strptime(digits, pattern)
    except ValueError:
        return np.nan
    is_whole = date.strftime(pattern) == digits  # strptime would take "20261" for January.
    return date.replace(tzinfo=UTC).timestamp() if is_whole else np.nan


def _midnights(year: Floats, month: Floats, day: Floats) -> Floats:
    """Return the seconds at which dates begin, or NaN for those that no calendar has."""
    valid = (month >= 1) & (month <= 12) & (day >= 1)
    months_since_1970 = np.where(valid, 12 * (year - 1970) + month - 1, 0)
    months = months_since_1970.astype(np.int64).astype("datetime64[M]")
    days_into_month = np.where(valid, day - 1, 0).astype("timedelta64[D]")
    dates = months.astype("datetime64[D]") + days_into_month
    valid &= dates.astype("datetime64[M]") == months  # 30 February would spill into March.
    seconds = dates.astype("datetime64[s]").astype(np.int64)
    return np.where(valid, seconds, np.nan)
