"""Times and durations, as float64 seconds."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from numbers import Real
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Floats, Indices, as_array, first, is_null
from streampr.inputs.batch import MISSING
from streampr.inputs.errors import InputError, RowError, shown
from streampr.inputs.numbers import as_floats
from streampr.inputs.roles import TIME
from streampr.inputs.shapes import per_row

if TYPE_CHECKING:
    from dateutil.parser import parserinfo
    from dateutil.relativedelta import relativedelta

LATEST = 1e11
"""In seconds, the year 5138. A larger number is in a finer unit."""
DAY = 86400
DAY_AND_MONTH = r"(?:^|[^\d./:-])(?P<a>\d\d?)[-/.](?P<b>\d\d?)[-/.]\d\d"
"""Finds a date in figures that does not start with a year of four."""

_LARGEST_OFFSET = 14 * 3600
"""No zone's clock is further from UTC."""
_DEFAULT_DATES = datetime(2000, 1, 1), datetime(2004, 3, 1)
"""Text is parsed with each of these for what it lacks. They differ in the year and in the month."""
_SHORTEST_DURATION = 1e-3
"""Epoch seconds as float64 are exact to well under a millisecond, but not to a nanosecond."""

DateOrder = Literal["dmy", "mdy"] | None


def parse_duration(text: str) -> tuple[int, float] | None:
    """Return the months and the seconds that text spells. A bare number is seconds.

    >>> parse_duration("1h30m"), parse_duration("3mo"), parse_duration("1M")
    ((0, 5400.0), (3, 0.0), None)
    """
    import pytimeparse2  # Here, as it loads dateutil, which a training loop does not need.

    if re.search(r":|\d\s*M\b", text):  # Hours or minutes? Minutes or months?
        return None
    span: timedelta | relativedelta | None = pytimeparse2.parse(text.strip(), as_timedelta=True)
    if span is None or isinstance(span, timedelta):
        return (0, span.total_seconds()) if span else None
    seconds = span.days * DAY + span.hours * 3600 + span.minutes * 60 + span.seconds
    return 12 * span.years + span.months, seconds + span.microseconds / 1e6


@lru_cache(1 << 16)
def parse_time(text: str, order: DateOrder = None) -> datetime | None:
    """Return the time that text spells, or None if it spells none, or either of two.

    >>> print(parse_time("31 Jan 2026 9:30 pm"), parse_time("01/02/26", "dmy"), parse_time("Jan 9"))
    2026-01-31 21:30:00 2026-02-01 00:00:00 None
    """
    from dateutil import parser

    with suppress(ValueError):  # A span such as a week, "2026-01-05/2026-01-11", is its start.
        return datetime.fromisoformat(re.sub(r"/\d{4}-.*", "", text.strip()))

    text = re.sub(r"(UTC|GMT)(?=[+-])", "", text.upper())  # dateutil would reverse the sign.
    figures = re.search(DAY_AND_MONTH, text)
    day_and_month = None
    day_first = False
    if figures:
        left = int(figures["a"])
        right = int(figures["b"])
        if not order and left != right and max(left, right) <= 12:
            return None  # Either could be the month.
        day_first = order == "dmy" if order else left > 12
        day_and_month = (left, right) if day_first else (right, left)

    try:
        time, time_by_other_default = (
            parser.parse(
                text, _parser_settings(), default=default, dayfirst=day_first, tzinfos=_zone_offset
            )
            for default in _DEFAULT_DATES
        )
    except (ValueError, OverflowError):
        return None
    if time != time_by_other_default:  # The text lacks a year or a month.
        return None
    if day_and_month and day_and_month != (time.day, time.month):  # dateutil has swapped the two.
        return None
    return time


@cache
def _parser_settings() -> "parserinfo":
    from dateutil import parser

    class FixedCentury(parser.parserinfo):
        def convertyear(self, year: int, century_specified: bool = False) -> int:
            """Follow POSIX. dateutil's own rule moves with today's date."""
            if century_specified or year > 99:
                return year
            return year + (2000 if year < 69 else 1900)

    return FixedCentury()


def _zone_offset(zone: str | None, seconds: int | None) -> int | None:
    """Accept for dateutil an offset in figures, and refuse a zone that is only abbreviated."""
    if (seconds is None and zone) or abs(seconds or 0) > _LARGEST_OFFSET:
        raise ValueError  # CST is in Chicago, in Havana and in Beijing.
    return seconds


def as_duration(value: object, name: str) -> float:
    """Return text, a timedelta or a number of seconds as seconds.

    >>> as_duration("1h 30m", "step"), as_duration(timedelta(days=1), "step")
    (5400.0, 86400.0)
    """
    seconds = math.nan
    if isinstance(value, str):
        months, seconds = parse_duration(value) or (0, math.nan)
        seconds = math.nan if months else seconds  # Months differ in length.
    elif isinstance(value, timedelta | np.timedelta64):
        seconds = float(np.timedelta64(value) / np.timedelta64(1, "s"))
    elif isinstance(value, Real) and not isinstance(value, bool):
        seconds = float(value)
    if not _SHORTEST_DURATION <= seconds < LATEST:
        raise InputError(
            f"The {name} must be a duration of a millisecond or more, not {shown(value)}.",
            "Give one such as 30s, 15m, 1h30m, 7d or 2w.",
        )
    return seconds


def as_times(times: object, rows: Array, kept: Indices | None = None) -> Floats:
    """Return the epoch seconds of each of `rows`, or of those `kept`, from its time or one for all.

    A datetime without a zone is in UTC.
    """
    if getattr(getattr(times, "dtype", None), "tz", None):  # pandas would make an object of each.
        times = np.asarray(times, "datetime64[us]")
    given = as_array(times, "times")
    given_seconds = _epoch_seconds(given.reshape(-1)).reshape(given.shape)
    seconds = per_row(given_seconds, "times", rows)
    if kept is not None:
        seconds = seconds[kept]

    is_valid = np.abs(seconds) < LATEST
    if not is_valid.all():
        index = first(~is_valid)
        value = seconds[index]
        row = index if kept is None else int(kept[index])
        if math.isnan(value):
            raise RowError(TIME, row, value, MISSING)
        remedy = "Numbers are epoch seconds: divide milliseconds by 1000."
        raise RowError(TIME, row, value, "is thousands of years away", remedy)
    return seconds


def as_time(value: object) -> float:
    """Return one time in epoch seconds."""
    return float(as_times(value, np.empty(1))[0])


def _epoch_seconds(values: Array) -> Floats:
    if values.dtype.kind == "M":
        since_epoch = values.astype("datetime64[us]") - np.datetime64(0, "s")
        seconds: Floats = since_epoch / np.timedelta64(1, "s")
        return seconds
    if values.dtype.kind in "OU":
        values = np.array(list(map(_as_epoch_seconds_if_time, values.tolist())), object)
    elif values.dtype.kind in "iu":
        return values.astype(np.float64)
    return as_floats(values, TIME).astype(np.float64, copy=False)


def _as_epoch_seconds_if_time(value: object) -> object:
    """Return a time, or text that spells one, in epoch seconds, and any other value as it is."""
    if is_null(value):
        return None
    if isinstance(value, str):
        value = parse_time(value) or value
    if isinstance(value, np.datetime64):
        return _epoch_seconds(np.array([value]))[0]
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    return value


class TimeSpan(NamedTuple):
    """The first and the last time of some rows, in epoch seconds. By default there are no rows."""

    first: float = math.inf
    last: float = -math.inf

    @property
    def is_known(self) -> bool:
        return math.isfinite(self.first) and math.isfinite(self.last) and self.first <= self.last

    def plus(self, other: "TimeSpan") -> "TimeSpan":
        return TimeSpan(min(self.first, other.first), max(self.last, other.last))

    def within(self, start: float, end: float) -> "TimeSpan":
        """Return the part from a start, and before an end."""
        if not self.is_known:
            return self
        return TimeSpan(max(self.first, start), min(self.last, max(end - 1, start)))


UNKNOWN_TIMES = TimeSpan(-math.inf, math.inf)
"""The span of rows that were read without their times."""
