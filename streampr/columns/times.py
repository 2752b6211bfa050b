"""A column of times, whichever way the log wrote them, as the periods that they fall in."""

import time
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.columns.periods import Periods
from streampr.inputs.arrays import Array, Bools, Floats, first
from streampr.inputs.errors import RowError
from streampr.inputs.keys import as_key
from streampr.inputs.labels import Coded
from streampr.inputs.times import LATEST
from streampr.sources.fields import is_text
from streampr.sources.pieces import Request
from streampr.sources.text.numerals import NULLS

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EARLIEST = -3e10
_YEAR = 365.25 * 86400
_FIRST_LIKELY = 10 * _YEAR
_WRITTEN = (
    r"^(?P<a>\d{4}|\d{1,2})[-/.](?P<b>\d{1,2})[-/.](?P<c>\d{4}|\d{1,2})"
    r"(?:(?:t|,? +)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)?(?:[.,]\d+)?)?"
    r"\pZ?(?P<half>[ap]m)? ?"
    r"(?P<zone>z|utc|gmt|(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?$"
)
_SHORT_ISO = r"^\d\d-\d\d-\d\d(\D|$)"
_UNAMBIGUOUS = r"^\s*(\d{4}|-?\d+(\.\d+)?\s*$)"
_COMPACT = r"^(\d{4})(\d\d)(\d\d)(?:t(\d\d)(\d\d)(\d\d)?)"


class Times(NamedTuple):
    seconds: Floats
    """Since the epoch; NaN where there is no time."""
    local: Bools | bool
    """Whether it is a reading of a clock that names no zone."""


def periods_of(column: pa.Array, periods: Periods, request: Request) -> Coded:
    """Return the start of each row's period, or None where the row has no readable time."""
    seconds, local = _times(column, request)
    known = (seconds > _EARLIEST) & (seconds < LATEST)
    ticks = np.floor(np.where(known, seconds, 0) / periods.grain).astype(np.int64)
    encoded = pc.dictionary_encode(pa.array(2 * ticks + local, mask=~known), null_encoding="encode")
    starts = [
        None if tick is None else as_key(periods.start(tick // 2 * periods.grain, bool(tick % 2)))
        for tick in encoded.dictionary.to_pylist()
    ]
    values, codes = Coded.of(np.array(starts, object), "times")
    return Coded(values, codes.take(encoded.indices.to_numpy()))


def instants(column: pa.Array, request: Request) -> Floats:
    """Return epoch seconds, in UTC unless a zone is named; NaN for all but numbers and ISO 8601."""
    if is_text(column):
        column = pc.if_else(pc.match_substring_regex(column, _UNAMBIGUOUS), column, None)
    elif pa.types.is_boolean(column.type):
        return np.full(len(column), np.nan)
    seconds = _times(column, request).seconds
    return np.where((seconds > _EARLIEST) & (seconds < LATEST), seconds, np.nan)


def is_missing(column: pa.Array) -> Bools:
    missing = pc.is_null(column, nan_is_null=True)
    if is_text(column):
        missing = pc.or_(missing, pc.is_in(_tidied(column), pa.array(NULLS)))
    return np.asarray(missing.to_numpy(zero_copy_only=False))


def _times(column: pa.Array, request: Request) -> Times:
    kind = column.type
    if pa.types.is_date(kind):
        return _times(column.cast(pa.timestamp("s"), safe=False), request)
    if pa.types.is_timestamp(kind):
        ticks = column.cast(pa.int64()).fill_null(0).to_numpy()
        seconds = np.where(is_missing(column), np.nan, ticks // _PER_SECOND[kind.unit])
        return Times(seconds, kind.tz is None)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return _from_numbers(_floats(column))
    if not is_text(column):
        raise RowError("time", 0, column[0], f"is a {kind}, not a timestamp")
    # Older versions of Arrow wrap a year round if nanoseconds cannot reach it.
    unit = (
        "ns"
        if all("1700" < (t or "2") < "2260" for t in pc.min_max(column).as_py().values())
        else "us"
    )
    for usual in (pa.float64(), pa.timestamp(unit, "UTC"), pa.timestamp(unit)):
        with suppress(pa.ArrowInvalid):
            column[:1].cast(usual)  # A cast that fails costs far more than one that succeeds.
            return _times(column.cast(usual), request)
    text = pc.replace_substring_regex(_tidied(column), _COMPACT, r"\1-\2-\3t\4:\5:\6")
    text = pc.replace_substring_regex(text, r"^\d{4}-\d\d$", r"\0-01")
    digits = pc.if_else(pc.match_substring_regex(text, r"^-?\d+([.,]\d+)?$"), text, None)
    counted = _from_numbers(_floats(pc.replace_substring(digits, ",", ".")))
    written = _from_text(text, request)
    use = np.isnan(written.seconds)
    return Times(*(np.where(use, *both) for both in zip(counted, written, strict=True)))


def _from_numbers(numbers: Floats) -> Times:
    """Read dates as 20260131 or 20260131093000, or epoch seconds, or finer units by their size."""
    given = np.count_nonzero(~np.isnan(numbers))
    for scale in (1e6, 1e2, 1):  # To the day, the minute or the second.
        with np.errstate(invalid="ignore", over="ignore"):
            digits = numbers * scale
            dated = (digits > 1900e10) & (digits < 2200e10) & (numbers % 1 == 0)
        if 2 * np.count_nonzero(dated) > given:
            digits = np.where(dated, digits, np.nan)
            month, day, hour, minute, second = (digits // 100**n % 100 for n in (4, 3, 2, 1, 0))
            seconds = _midnights(digits // 1e10, month, day) + _of_the_day(hour, minute, second)
            if 2 * np.count_nonzero(~np.isnan(seconds)) > given:
                return Times(seconds, True)
    seconds = numbers
    for _ in range(3):
        seconds = np.where(np.abs(seconds) >= LATEST, seconds / 1000, seconds)
    unlikely = (seconds < _FIRST_LIKELY) | (seconds > time.time() + _YEAR)
    if np.any(unlikely := unlikely & np.isfinite(seconds)):
        year = np.clip(seconds[first(unlikely)], _EARLIEST, LATEST) // _YEAR + 1970
        warnings.warn(
            f"Times that are numbers are counted from 1970, which puts some near {year:.0f}. "
            "If they are of another kind, such as a spreadsheet's days, write them as ISO 8601.",
            stacklevel=2,
        )
    return Times(seconds, False)


def _of_the_day(hour: Floats, minute: Floats, second: Floats) -> Floats:
    valid = (hour < 24) & (minute < 60) & (second <= 60)
    return np.where(valid, 3600 * hour + 60 * minute + np.minimum(second, 59), np.nan)


def _from_text(text: pa.Array, request: Request) -> Times:
    parts = pc.extract_regex(text, _WRITTEN)

    def number(name: str) -> Floats:
        return _floats(pc.utf8_lpad(pc.struct_field(parts, name), 1, "0"))

    def says(name: str, word: str) -> Bools:
        return np.asarray(pc.equal(pc.struct_field(parts, name), word).fill_null(False))

    a, b, c, hour, minute, second = map(number, ("a", "b", "c", "hour", "minute", "second"))
    year_first = _floats(pc.utf8_length(pc.struct_field(parts, "a"))) == 4
    day_first = _is_day_first(np.where(year_first, np.nan, a), b, text, request)
    year = np.where(year_first, a, np.where(c < 69, c + 2000, np.where(c < 100, c + 1900, c)))
    month = np.where(year_first | day_first, b, a)
    seconds = _midnights(year, month, np.where(year_first, c, a if day_first else b))
    hour = np.where(says("half", "") | (hour > 12), hour, hour % 12 + 12 * says("half", "pm"))
    offset = (60 * number("hours") + number("minutes")) * np.where(says("sign", "-"), -60, 60)
    return Times(seconds + _of_the_day(hour, minute, second) - offset, says("zone", ""))


def _is_day_first(a: Floats, b: Floats, text: pa.Array, request: Request) -> bool:
    """Say whether a date that does not start with its year starts with its day."""
    unordered = ~np.isnan(a)
    if request.date_order is None:
        if (row := pc.index(pc.match_substring_regex(text, _SHORT_ISO), True).as_py()) >= 0:
            remedy = "Write the year in full or, if it comes last, give `date_order=`."
            fault = "is ambiguous: it could start with the year"
            raise RowError("time", row, text[row].as_py(), fault, remedy)
        telling, doubtful = unordered & ((a > 12) != (b > 12)), unordered & (a != b)
        if telling.any():
            request.date_order = "dmy" if a[first(telling)] > 12 else "mdy"
        elif doubtful.any():
            row = first(doubtful)
            remedy = 'Give `date_order="dmy"` or `date_order="mdy"`.'
            fault = "is ambiguous: it could start with the day or the month"
            raise RowError("time", row, text[row].as_py(), fault, remedy)
    return request.date_order == "dmy"


def _midnights(year: Floats, month: Floats, day: Floats) -> Floats:
    """Return the seconds at which dates begin, or NaN for those that no calendar has."""
    valid = (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, 12 * (year - 1970) + month - 1, 0).astype(np.int64).astype("M8[M]")
    dates = months.astype("M8[D]") + np.where(valid, day - 1, 0).astype("m8[D]")
    valid &= dates.astype("M8[M]") == months
    return np.where(valid, dates.astype("M8[s]").astype(np.int64), np.nan)


def _tidied(text: pa.Array) -> pa.Array:
    return pc.ascii_lower(pc.utf8_trim_whitespace(text))


def _floats(column: pa.Array) -> Array:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
