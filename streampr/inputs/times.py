"""Times and durations, as float64 seconds."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np

from streampr.inputs.arrays import Array, Floats, Indices, as_array, first, is_null
from streampr.inputs.batch import MISSING, per_row
from streampr.inputs.errors import InputError, RowError, shown
from streampr.inputs.numbers import as_floats

SECONDS_IN = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
LATEST = 1e11
"""In seconds, the year 5138. A larger number is in a finer unit."""
_PART = re.compile(r"\s*(\d*\.?\d+)\s*(s|min|m|[hH]|[dD]|[wW])\s*")


def as_duration(value: object, name: str) -> float:
    """Return text, a timedelta or a number of seconds as seconds.

    >>> as_duration("1h 30m", "step"), as_duration(timedelta(days=1), "step")
    (5400.0, 86400.0)
    """
    seconds = math.nan
    if isinstance(value, str) and re.fullmatch(r"\d*\.?\d+", value):
        seconds = float(value)
    elif isinstance(value, str) and not _PART.sub("", value):
        seconds = sum(float(n) * SECONDS_IN[unit.lower()] for n, unit in _PART.findall(value))
    elif isinstance(value, timedelta | np.timedelta64):
        seconds = float(np.timedelta64(value) / np.timedelta64(1, "s"))
    elif isinstance(value, Real) and not isinstance(value, bool):
        seconds = float(value)
    if not 1e-3 <= seconds < LATEST:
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
        times = np.asarray(times, "M8[us]")
    given = as_array(times, "times")
    seconds = per_row(_seconds(given.reshape(-1)).reshape(given.shape), "times", rows)
    seconds = seconds if kept is None else seconds[kept]
    if (bad := ~(np.abs(seconds) < LATEST)).any():
        value = seconds[first(bad)]
        row = first(bad) if kept is None else int(kept[first(bad)])
        if math.isnan(value):
            raise RowError("time", row, value, MISSING)
        remedy = "Numbers are epoch seconds: divide milliseconds by 1000."
        raise RowError("time", row, value, "is thousands of years away", remedy)
    return seconds


def as_time(value: object) -> float:
    return float(as_times(value, np.empty(1))[0])


def _seconds(values: Array) -> Floats:
    if values.dtype.kind == "M":
        seconds: Floats = (values.astype("M8[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        return seconds
    if values.dtype.kind in "OU":
        values = np.array(list(map(_number, values.tolist())), object)
    elif values.dtype.kind in "iu":
        return values.astype(np.float64)
    return as_floats(values, "time").astype(np.float64, copy=False)


def _number(value: Any) -> Any:
    if is_null(value):
        return None
    if isinstance(value, str):
        with suppress(ValueError):
            value = datetime.fromisoformat(value.strip())
    if isinstance(value, np.datetime64):
        return _seconds(np.array([value]))[0]
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    return value
