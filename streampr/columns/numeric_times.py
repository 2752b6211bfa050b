"""Times that a log writes as numbers: epoch times, elapsed seconds, or dates in disguise.

A number that is an unlikely epoch time is taken for elapsed seconds. Whether it is a count of days
or a month such as 202601 shows only in the whole log, since elapsed seconds pass through those
values too. So reading counts the evidence, and `refuse_disguised_dates` judges it at the end.
"""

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
_SERIAL_OF_1970 = 25_569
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
_FIRST_LIKELY_DAY = 7_305
"""That of 1990."""
_ANY = "any"
_SAMPLE = 16
_NEARLY_ALL = 0.9


class Times(NamedTuple):
    seconds: Floats
    """Since the epoch; NaN where there is no time."""
    local: Bools | bool
    """Whether it is a reading of a clock that names no zone."""


def from_numbers(numbers: Floats, time_format: str | None, evidence: Counter[str]) -> Times:
    """Read dates as 20260131 or 20260131093000, or epoch seconds, or finer units by their size.

    A `time_format` applies to the numbers that fit it, so another column may hold epoch times.
    """
    if time_format == "seconds":
        return Times(numbers, False)
    seconds, local = _as_usual(numbers)
    odd = (seconds < _FIRST_LIKELY) | (seconds > time.time() + _YEAR)
    odd &= not local
    if time_format is not None:
        named = _in_format(numbers, time_format)
        fits = ~np.isnan(named)
        return Times(np.where(fits, named, np.where(odd, np.nan, seconds)), fits | local)
    if odd.any():
        evidence.update(_look_alikes_in(numbers[odd]))
    return Times(seconds, local)


def refuse_disguised_dates(odd_times: Mapping[str, Counter[str]]) -> None:
    """Raise if nearly all of a column's unlikely epoch times are dates in some other format."""
    for column, evidence in odd_times.items():
        names = [name for name in _LOOK_ALIKES if evidence[name] > _NEARLY_ALL * evidence[_ANY]]
        if names:
            raise InputError(
                f"The numbers in column {shown(column)} look like "
                f"{' or '.join(map(_LOOK_ALIKES.__getitem__, names))}. As seconds from 1970 "
                "they would be other times.",
                "Say what they are with "
                + " or ".join(f'`time_format="{name}"`' for name in [*names, "seconds"])
                + ".",
            )


def seconds_of_day(hour: Floats, minute: Floats, second: Floats) -> Floats:
    valid = (hour < 24) & (minute < 60) & (second <= 60)
    return np.where(valid, 3600 * hour + 60 * minute + np.minimum(second, 59), np.nan)


def _look_alikes_in(numbers: Floats) -> dict[str, int]:
    """Return about how many of the numbers are dates in each format, and how many there are."""
    # Any number is some count of days, so those count only for the years that logs are from.
    last_serial = _SERIAL_OF_1970 + (time.time() + 10 * _YEAR) / DAY
    days, _ = np.histogram(numbers, [_FIRST_LIKELY_DAY, _SERIAL_OF_1970, last_serial])
    counts = {_ANY: len(numbers), "days": int(days[0]), "spreadsheet": int(days[1])}
    sample = numbers[:: len(numbers) // _SAMPLE + 1]
    for name in _LOOK_ALIKES.keys() - counts.keys():
        dates = _in_format(sample, name)
        counts[name] = round(len(numbers) * np.mean((dates >= 0) & (dates < 130 * _YEAR)))
    return counts


def _as_usual(numbers: Floats) -> tuple[Floats, bool]:
    if not len(numbers) or 1e9 / 3 < numbers.min() <= numbers.max() < time.time() + _YEAR:
        return numbers, False  # The usual case, without the passes below.
    given = np.count_nonzero(~np.isnan(numbers))
    for scale in (1e6, 1e2, 1):  # To the day, the minute or the second.
        with np.errstate(invalid="ignore", over="ignore"):
            digits = numbers * scale
            dated = (digits > 1900e10) & (digits < 2200e10) & (numbers % 1 == 0)
        if 2 * np.count_nonzero(dated) > given:
            digits = np.where(dated, digits, np.nan)
            month, day, hour, minute, second = (digits // 100**n % 100 for n in (4, 3, 2, 1, 0))
            seconds = _midnights(digits // 1e10, month, day) + seconds_of_day(hour, minute, second)
            if 2 * np.count_nonzero(~np.isnan(seconds)) > given:
                return seconds, True
    for _ in range(3):
        numbers = np.where(np.abs(numbers) >= LATEST, numbers / 1000, numbers)
    return numbers, False


def _in_format(numbers: Floats, time_format: str) -> Floats:
    """Return the readings of a clock that numbers spell, and NaN where they do not fit."""
    if time_format == "spreadsheet":  # Rounded, as 9:00 may be saved as 8:59:59.99999.
        days = np.where((numbers > 60) & (numbers < 1e6), numbers - _SERIAL_OF_1970, np.nan)
        return np.round(days * DAY, 2)
    if time_format == "days":
        return np.round(np.where(np.abs(numbers) < 1e5, numbers, np.nan) * DAY, 2)
    if "%" not in time_format:
        remedy = 'Give "seconds", "days", "spreadsheet", or a pattern of strptime such as "%Y%m".'
        raise InputError(f"{shown(time_format)} is not a format of times.", remedy)
    width = len(datetime(2000, 1, 1).strftime(time_format))
    least = 10.0 ** (width - 1 - time_format.startswith(("%d", "%m")))  # 01022026 loses its 0.
    fits = (numbers >= least) & (numbers < 10.0**width) & (np.floor(numbers) == numbers)
    distinct, codes = np.unique(numbers[fits], return_inverse=True)
    seconds = np.full(len(numbers), np.nan)
    seconds[fits] = np.take([_parsed(f"{n:0{width}.0f}", time_format) for n in distinct], codes)
    return seconds


@lru_cache(1 << 12)
def _parsed(digits: str, pattern: str) -> float:
    if "%V" in pattern and "%u" not in pattern:  # A week stands for its Monday.
        digits, pattern = f"{digits}-1", f"{pattern}-%u"
    try:
        date = datetime.strptime(digits, pattern)
    except ValueError:
        return np.nan
    is_whole = date.strftime(pattern) == digits  # strptime would take "20261" for January.
    return date.replace(tzinfo=UTC).timestamp() if is_whole else np.nan


def _midnights(year: Floats, month: Floats, day: Floats) -> Floats:
    """Return the seconds at which dates begin, or NaN for those that no calendar has."""
    valid = (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, 12 * (year - 1970) + month - 1, 0).astype(np.int64).astype("M8[M]")
    dates = months.astype("M8[D]") + np.where(valid, day - 1, 0).astype("m8[D]")
    valid &= dates.astype("M8[M]") == months
    return np.where(valid, dates.astype("M8[s]").astype(np.int64), np.nan)
