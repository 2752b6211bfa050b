"""Reads a column of times, whichever way the log wrote them, as instants, days or periods.

A time is *local* if it names no zone. It is then a reading of the wall clock in the user's zone.
"""

from collections import Counter, defaultdict
from contextlib import suppress
from copy import copy
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.accumulators.traffic import Moment, Traffic
from streampr.columns.numeric_times import Times, from_numbers, seconds_of_day
from streampr.columns.periods import OFFSET_GRAIN, Periods
from streampr.columns.values import as_mask
from streampr.inputs.arrays import Array, Bools, Floats, first
from streampr.inputs.batch import MISSING
from streampr.inputs.days import day_buckets
from streampr.inputs.errors import InputError, RowError
from streampr.inputs.keys import time_as_key
from streampr.inputs.labels import Categorical
from streampr.inputs.roles import LABEL_TIME, TIME, Role
from streampr.inputs.times import DAY_AND_MONTH, LATEST, DateOrder, TimeSpan, parse_time
from streampr.sources.fields import is_text
from streampr.sources.nulls import null_where, spells_null
from streampr.sources.raw_batches import RawBatch, ReadContext

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EARLIEST = -3e10
"""About the year 1019, in epoch seconds. An earlier time is a placeholder, such as 0001-01-01."""
_ANY_DAY = datetime(2025, 1, 15)
"""A fixed day on which to look up a zone's offset, so that every run finds the same."""
_ROWS_PER_OWN_CODE = 1000
"""Ticks serve as their own codes if there are so many rows for each tick in their range. Finding
the periods of unused ticks then costs little."""
_CLOCK = (
    r"^(?P<head>(?:.*?\D)??\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)?(?P<part>[.,]\d+)?)?"
    r"(?P<tail>.*)$"
)
"""Parts a time into its minutes and seconds, and what stands before and after them."""
_SHORT_ISO = r"^\d\d-\d\d-\d\d(\D|$)"
"""Matches a date such as 26-01-31, whose first number may be the year or not."""
_COMPACT = r"^(\d{4})(\d\d)(\d\d)(?:t(\d\d)(\d\d)(\d\d)?)"
"""Matches ISO 8601's basic format, such as 20260131t0930."""


class _Tick(NamedTuple):
    """A stretch of `Periods.grain` seconds. All times in it lie in the same period."""

    number: int
    """Its start in seconds since 1970, divided by the grain."""
    is_local: bool


def periods_of(
    raw_batch: RawBatch, role: Role, periods: Periods
) -> tuple[Categorical[datetime | None], Traffic]:
    """Return the start of each row's period, or None for want of a time, and the rows' phases.

    Python looks up the period only once for each distinct tick.
    """
    seconds, local = _read_times(raw_batch.columns[role], raw_batch.context, role)
    is_known = _is_in_range(seconds)
    is_complete = bool(is_known.all())
    if not is_complete:
        seconds = np.where(is_known, seconds, 0)
    tick_numbers = np.floor(seconds / periods.grain).astype(np.int64)
    ticks, tick_of_row = _distinct_ticks(tick_numbers, local, None if is_complete else ~is_known)
    start_of_tick = [None if tick is None else _start_of(tick, periods) for tick in ticks]
    distinct_starts, start_codes = Categorical.of_list(start_of_tick)
    keys = Categorical(distinct_starts, start_codes.take(tick_of_row))

    if not is_complete:
        seconds = seconds[is_known]
        tick_of_row = tick_of_row[is_known]
    if not len(seconds):
        return keys, Traffic()
    start_seconds = list(map(_seconds_on_same_clock, start_of_tick, ticks))
    phases = periods.phases(seconds - np.take(start_seconds, tick_of_row))

    def moment_of(row: int) -> Moment:
        start = start_of_tick[tick_of_row[row]]
        assert start is not None
        return Moment(start.timestamp(), int(phases[row]))

    earliest = moment_of(int(seconds.argmin()))
    latest = moment_of(int(seconds.argmax()))
    return keys, Traffic(earliest, latest, tuple(np.bincount(phases).tolist()))


def _start_of(tick: _Tick, periods: Periods) -> datetime:
    """Return the start of the period that a tick lies in."""
    return time_as_key(periods.start(tick.number * periods.grain, local=tick.is_local))


def _seconds_on_same_clock(start: datetime | None, tick: _Tick | None) -> float:
    """Return a period's start in seconds as the tick's rows count them, or 0 without a time."""
    if start is None or tick is None:
        return 0
    if tick.is_local:  # A local time is counted as if its wall clock were that of UTC.
        start = start.replace(tzinfo=UTC)
    return start.timestamp()


def _distinct_ticks(
    numbers: Array, local: Bools | bool, is_unknown: Bools | None
) -> Categorical[_Tick | None]:
    """Return the distinct ticks, with None for the rows without a time, and each row's index."""
    if is_unknown is None and isinstance(local, bool) and len(numbers):
        low = int(numbers.min())
        high = int(numbers.max())
        if high - low < len(numbers) // _ROWS_PER_OWN_CODE:
            every_tick: list[_Tick | None] = [_Tick(n, local) for n in range(low, high + 1)]
            return Categorical(every_tick, numbers - low)

    # Arrow encodes one column, so whether a time is local goes into the lowest bit.
    packed = pa.array(2 * numbers + local, mask=is_unknown)
    encoded = pc.dictionary_encode(packed, null_encoding="encode")
    ticks = [
        None if value is None else _Tick(value // 2, value % 2 == 1)
        for value in encoded.dictionary.to_pylist()
    ]
    return Categorical(ticks, encoded.indices.to_numpy())


def period_numbers(raw_batch: RawBatch, role: Role, periods: Periods) -> Floats:
    """Return `Periods.numbers` for a batch that is yet to be read, and NaN for a bad time."""
    context = copy(raw_batch.context)  # What the times show of their format must count only once.
    context.odd_times = defaultdict(Counter)
    numbers = np.full(raw_batch.rows, np.nan)
    with suppress(InputError):  # Reading the batch will raise it, with its line.
        seconds, local = _read_times(raw_batch.columns[role], context, role)
        is_known = _is_in_range(seconds)
        is_local = np.broadcast_to(local, len(seconds))
        numbers[is_known] = periods.numbers(seconds[is_known], is_local[is_known])
    return numbers


def _is_in_range(seconds: Floats) -> Bools:
    """Return which values are times. NaN is not, nor is one that is absurdly early or late."""
    return (seconds > _EARLIEST) & (seconds < LATEST)


def instants(raw_batch: RawBatch, role: Role, zone: tzinfo = UTC) -> Floats:
    """Return epoch seconds, or NaN. A time that names no zone is read on the clock of `zone`."""
    seconds, local = _read_times(raw_batch.columns[role], raw_batch.context, role)
    return _in_epoch_seconds(seconds, local, zone)


def _in_epoch_seconds(seconds: Floats, local: Bools | bool, zone: tzinfo) -> Floats:
    """Return instants, by taking the zone's offset off each local time."""
    seconds = np.where(_is_in_range(seconds), seconds, np.nan)
    if zone is UTC:
        return seconds
    is_local = local & ~np.isnan(seconds)
    if is_local.any():
        # The offset is looked up once for each distinct quarter hour.
        quarters, codes = np.unique(seconds[is_local] // OFFSET_GRAIN, return_inverse=True)
        epoch = datetime(1970, 1, 1)
        walls = [epoch + timedelta(seconds=quarter * OFFSET_GRAIN) for quarter in quarters]
        seconds[is_local] -= np.take([_offset_at(wall, zone) for wall in walls], codes)
    return seconds


def _offset_at(wall: datetime, zone: tzinfo) -> float:
    """Return how many seconds a zone's clock is ahead of UTC when it shows a time."""
    return (zone.utcoffset(wall) or timedelta()).total_seconds()


def days_in(raw_batch: RawBatch, zone: tzinfo, counted: Array | None) -> tuple[Array, TimeSpan]:
    """Return the bucket of the day of each row that is `counted`, and the times that they span.

    Days are those of a zone's clock. If `counted` is None, all rows are.
    """
    column = raw_batch.columns[TIME]
    seconds, local = _read_times(column, raw_batch.context, TIME)
    rows = slice(None) if counted is None else counted
    local = np.broadcast_to(local, len(seconds))[rows]
    seconds = seconds[rows]
    is_known = _is_in_range(seconds)
    if not is_known.all():
        is_unreadable = ~is_known & ~is_missing(column)[rows]
        if is_unreadable.any():
            row = np.arange(raw_batch.rows)[rows][first(is_unreadable)]
            raise unreadable_time(raw_batch, TIME, int(row))
        seconds = np.where(is_known, seconds, np.nan)

    span = TimeSpan()
    if is_known.any():
        ends = [np.nanargmin(seconds), np.nanargmax(seconds)]
        earliest, latest = _in_epoch_seconds(seconds[ends], local[ends], zone).tolist()
        span = TimeSpan(earliest, latest)
    # One offset serves all year, as an hour's shift changes nothing of how days differ.
    offset = _offset_at(_ANY_DAY, zone)
    if offset:
        seconds = np.where(local, seconds, seconds + offset)
    return day_buckets(seconds), span


def label_times(raw_batch: RawBatch, zone: tzinfo) -> Floats:
    """Return when each label came, or NaN where the log does not say."""
    with raw_batch.locating():
        seconds = instants(raw_batch, LABEL_TIME, zone)
        is_unreadable = np.isnan(seconds) & ~is_missing(raw_batch.columns[LABEL_TIME])
        if is_unreadable.any():
            raise unreadable_time(raw_batch, LABEL_TIME, first(is_unreadable))
    return seconds


def unreadable_time(raw_batch: RawBatch, role: Role, row: int) -> RowError:
    """Return the error for a row whose time is missing, or is no time."""
    value = raw_batch.columns[role][row : row + 1]
    order = raw_batch.context.date_order
    if is_missing(value)[0]:
        return RowError(role, row, None, MISSING)
    fault = f"is not a time, with dates read as {order}" if order else "is not a time"
    remedy = "Times may be ISO 8601, such as 2026-01-31T09:30:00Z, or epoch seconds."
    return RowError(role, row, value.cast("string")[0].as_py(), fault, remedy)


def is_missing(column: pa.Array) -> Bools:
    """Return which values are null, NaN, or text that spells a missing value."""
    missing = pc.is_null(column, nan_is_null=True)
    if is_text(column):
        missing = pc.or_(missing, spells_null(pc.utf8_trim_whitespace(column)))
    return np.asarray(missing.to_numpy(zero_copy_only=False))


def _read_times(column: pa.Array, context: ReadContext, role: Role) -> Times:
    """Read a column of any type. A value that is no time becomes NaN."""
    kind = column.type
    if pa.types.is_date(kind):
        return _from_timestamps(column.cast(pa.timestamp("s"), safe=False))
    if pa.types.is_timestamp(kind):
        return _from_timestamps(column)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return _from_numbers(column, context, role)
    if is_text(column):
        return _from_text(column, context, role)
    raise RowError(role, 0, column[0], f"is a {kind}, not a timestamp")


def _from_timestamps(column: pa.Array) -> Times:
    counts = column.cast(pa.int64()).fill_null(0).to_numpy()
    if column.type.unit == "ns":
        # Finer than microseconds, float64 might round a time up into the next period.
        seconds = counts // 1000 / _PER_SECOND["us"]
    else:
        seconds = counts / _PER_SECOND[column.type.unit]
    if column.null_count:
        seconds = np.where(is_missing(column), np.nan, seconds)
    return Times(seconds, local=column.type.tz is None)


def _from_numbers(column: pa.Array, context: ReadContext, role: Role) -> Times:
    evidence = context.odd_times[context.names.get(role) or str(role)]
    return from_numbers(_as_floats(column), context.log.format.time_format, evidence)


def _from_text(column: pa.Array, context: ReadContext, role: Role) -> Times:
    """Read text with one cast if it is all numbers or all ISO 8601, and otherwise cell by cell."""
    # Older versions of Arrow wrap a year round if nanoseconds cannot reach it.
    ends = pc.min_max(column).as_py().values()
    fits_nanoseconds = all("1700" < end < "2260" for end in ends if end)
    unit = "ns" if fits_nanoseconds else "us"
    for usual_type in (pa.float64(), pa.timestamp(unit, "UTC"), pa.timestamp(unit)):
        with suppress(pa.ArrowInvalid):
            column[:1].cast(usual_type)  # A cast that fails costs far more than one that succeeds.
            return _read_times(column.cast(usual_type), context, role)

    text = pc.replace_substring_regex(_trimmed_lower_case(column), _COMPACT, r"\1-\2-\3t\4:\5:\6")
    is_number = pc.match_substring_regex(text, r"^-?\d+([.,]\d+)?$")
    digits = null_where(pc.invert(is_number), text)
    numeric = _from_numbers(pc.replace_substring(digits, ",", "."), context, role)
    written = _from_written_dates(null_where(is_number, text), context, role)
    takes_number = np.isnan(written.seconds)
    return Times(
        seconds=np.where(takes_number, numeric.seconds, written.seconds),
        local=np.where(takes_number, numeric.local, written.local),
    )


def _from_written_dates(text: pa.Array, context: ReadContext, role: Role) -> Times:
    """Read dates and times in any usual form.

    Arrow reads the minutes and the seconds. What is left is the start of an hour, which has few
    distinct values, and only those go to Python's parser.
    """
    text = text.cast(pa.string())
    parts = pc.extract_regex(text, _CLOCK)

    def number_in(group: str) -> Floats:
        # A fraction such as ".25" gets its leading zero, and a group that is empty becomes 0.
        digits = pc.replace_substring_regex(pc.struct_field(parts, group), "^[.,]|^$", "0.")
        return np.nan_to_num(_as_floats(digits))

    seconds_past_hour = seconds_of_day(np.zeros(1), number_in("minute"), number_in("second"))
    seconds_past_hour += number_in("part")

    head = pc.struct_field(parts, "head")
    tail = pc.struct_field(parts, "tail")
    hours = pc.coalesce(pc.binary_join_element_wise(head, tail, ":00"), text)
    encoded = pc.dictionary_encode(hours, null_encoding="encode")
    order = _date_order(encoded, text, context, role)
    times = [parse_time(hour or "", order) for hour in encoded.dictionary.to_pylist()]

    hour_starts = [
        time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else np.nan for time in times
    ]
    is_local = np.array([time is not None and time.tzinfo is None for time in times], bool)
    codes = encoded.indices.to_numpy()
    return Times(np.take(hour_starts, codes) + seconds_past_hour, is_local.take(codes))


def _date_order(
    encoded: pa.DictionaryArray, text: pa.Array, context: ReadContext, role: Role
) -> DateOrder:
    """Return whether dates in figures start with the day or the month, once the file shows it.

    Raise if a date depends on that, and neither the user nor any row of the file says which.
    """
    if context.date_order:
        return context.date_order

    def ambiguity(is_ambiguous: Bools, fault: str, remedy: str) -> RowError:
        row = first(is_ambiguous.take(encoded.indices.to_numpy()))
        return RowError(role, row, text[row].as_py(), fault, remedy)

    may_start_with_year = as_mask(pc.match_substring_regex(encoded.dictionary, _SHORT_ISO))
    if may_start_with_year.any():
        fault = "is ambiguous: it could start with the year"
        remedy = "Write the year in full or, if it comes last, give `date_order=`."
        raise ambiguity(may_start_with_year, fault, remedy)

    context.date_order, depends_on_order = _order_shown(encoded.dictionary)
    if context.date_order or not depends_on_order.any():
        return context.date_order
    for column in context.look_ahead(role):
        context.date_order, _ = _order_shown(column)
        if context.date_order:
            return context.date_order
    fault = "is ambiguous: it could start with the day or the month"
    raise ambiguity(depends_on_order, fault, 'Give `date_order="dmy"` or `date_order="mdy"`.')


def _order_shown(dates: pa.Array) -> tuple[DateOrder, Bools]:
    """Return the order of the first date that shows one, and which dates depend on the order."""
    parts = pc.extract_regex(dates, DAY_AND_MONTH)
    left = _as_floats(pc.struct_field(parts, "a"))
    right = _as_floats(pc.struct_field(parts, "b"))
    depends_on_order = (left != right) & ~np.isnan(left)
    shows_order = (left > 12) != (right > 12)  # Only a day can be above 12.
    if not shows_order.any():
        return None, depends_on_order
    order: DateOrder = "dmy" if left[first(shows_order)] > 12 else "mdy"
    return order, depends_on_order


def _trimmed_lower_case(text: pa.Array) -> pa.Array:
    return pc.ascii_lower(pc.utf8_trim_whitespace(text))


def _as_floats(column: pa.Array) -> Array:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
