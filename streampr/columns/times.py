"""A column of times, whichever way the log wrote them, as the periods that they fall in."""

from collections import Counter, defaultdict
from contextlib import suppress
from copy import copy
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.accumulators.traffic import Moment, Traffic
from streampr.columns.numeric_times import Times, from_numbers, seconds_of_day
from streampr.columns.periods import OFFSET_GRAIN, Periods
from streampr.columns.values import mask
from streampr.inputs.arrays import Array, Bools, Floats, first
from streampr.inputs.batch import MISSING
from streampr.inputs.days import day_buckets
from streampr.inputs.errors import InputError, RowError
from streampr.inputs.keys import time_as_key
from streampr.inputs.labels import Categorical
from streampr.inputs.roles import LABEL_TIME, TIME, Role
from streampr.inputs.times import DAY_AND_MONTH, LATEST, DateOrder, TimeSpan, parse_time
from streampr.sources.fields import is_text
from streampr.sources.nulls import NULLS, null_where
from streampr.sources.raw_batches import RawBatch, ReadContext

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EARLIEST = -3e10
_ANY_DAY = datetime(2025, 1, 15)
# Minutes and seconds are read here, which leaves few distinct texts for the general parser.
_CLOCK = (
    r"^(?P<head>(?:.*?\D)??\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)?(?P<part>[.,]\d+)?)?"
    r"(?P<tail>.*)$"
)
_SHORT_ISO = r"^\d\d-\d\d-\d\d(\D|$)"
_COMPACT = r"^(\d{4})(\d\d)(\d\d)(?:t(\d\d)(\d\d)(\d\d)?)"


def periods_of(
    raw_batch: RawBatch, role: Role, periods: Periods
) -> tuple[Categorical[datetime | None], Traffic]:
    """Return the start of each row's period, or None for want of a time, and the rows' phases."""
    seconds, local = _times(raw_batch.columns[role], raw_batch.context, role)
    known = (seconds > _EARLIEST) & (seconds < LATEST)
    is_complete = bool(known.all())
    ticks = np.floor((seconds if is_complete else np.where(known, seconds, 0)) / periods.grain)
    distinct, places = _coded_ticks(ticks.astype(np.int64), local, None if is_complete else ~known)
    starts = [None if tick is None else _start_of(tick, periods) for tick in distinct]
    values, codes = Categorical.of_list(starts)
    keys = Categorical(values, codes.take(places))
    if not is_complete:
        seconds, places = seconds[known], places[known]
    if not len(seconds):
        return keys, Traffic()
    origins = [
        (start.replace(tzinfo=UTC) if tick and tick % 2 else start).timestamp() if start else 0
        for start, tick in zip(starts, distinct, strict=True)
    ]
    phases = periods.phases(seconds - np.take(origins, places))

    def moment_of(row: int) -> Moment:
        start = starts[places[row]]
        assert start is not None
        return Moment(start.timestamp(), int(phases[row]))

    earliest = moment_of(int(seconds.argmin()))
    latest = moment_of(int(seconds.argmax()))
    return keys, Traffic(earliest, latest, tuple(np.bincount(phases).tolist()))


def _start_of(tick: int, periods: Periods) -> datetime:
    """Return the start of the period of one of the values of `_coded_ticks`."""
    return time_as_key(periods.start(tick // 2 * periods.grain, local=bool(tick % 2)))


def period_numbers(raw_batch: RawBatch, role: Role, periods: Periods) -> Floats:
    """Return `Periods.numbers` for a piece that is yet to be read, and NaN for a bad time."""
    context = copy(raw_batch.context)  # What the times show of their format must count only once.
    context.odd_times = defaultdict(Counter)
    numbers = np.full(raw_batch.rows, np.nan)
    with suppress(InputError):  # Reading the piece will raise it, with its line.
        seconds, local = _times(raw_batch.columns[role], context, role)
        known = (seconds > _EARLIEST) & (seconds < LATEST)
        numbers[known] = periods.numbers(seconds[known], np.broadcast_to(local, len(known))[known])
    return numbers


def _coded_ticks(
    ticks: Array, local: Bools | bool, unknown: Bools | None
) -> Categorical[int | None]:
    """Return twice each tick, plus 1 for a local time, as distinct values and indices."""
    if unknown is None and isinstance(local, bool) and len(ticks):
        low, high = int(ticks.min()), int(ticks.max())
        if high - low < len(ticks) // 1000:  # Few ticks are their own codes.
            return Categorical([2 * tick + local for tick in range(low, high + 1)], ticks - low)
    encoded = pc.dictionary_encode(
        pa.array(2 * ticks + local, mask=unknown), null_encoding="encode"
    )
    return Categorical(encoded.dictionary.to_pylist(), encoded.indices.to_numpy())


def instants(raw_batch: RawBatch, role: Role, zone: tzinfo = UTC) -> Floats:
    """Return epoch seconds, or NaN. A time that names no zone is read on the clock of `zone`."""
    return _in_epoch_seconds(*_times(raw_batch.columns[role], raw_batch.context, role), zone)


def _in_epoch_seconds(seconds: Floats, local: Bools | bool, zone: tzinfo) -> Floats:
    seconds = np.where((seconds > _EARLIEST) & (seconds < LATEST), seconds, np.nan)
    if zone is not UTC and (local := local & ~np.isnan(seconds)).any():
        ticks, codes = np.unique(seconds[local] // OFFSET_GRAIN, return_inverse=True)
        walls = (datetime(1970, 1, 1) + timedelta(0, tick * OFFSET_GRAIN) for tick in ticks)
        offsets = [(zone.utcoffset(wall) or timedelta()).total_seconds() for wall in walls]
        seconds[local] -= np.take(offsets, codes)
    return seconds


def days_in(raw_batch: RawBatch, zone: tzinfo, counted: Array | None) -> tuple[Array, TimeSpan]:
    """Return the bucket of the day of each row that is `counted`, and the times that they span.

    Days are those of a zone's clock. If `counted` is None, all rows are.
    """
    column = raw_batch.columns[TIME]
    seconds, local = _times(column, raw_batch.context, TIME)
    rows = slice(None) if counted is None else counted
    local = np.broadcast_to(local, len(seconds))[rows]
    seconds = seconds[rows]
    is_known = (seconds > _EARLIEST) & (seconds < LATEST)
    if not is_known.all():
        if (is_unreadable := ~is_known & ~is_missing(column)[rows]).any():
            row = np.arange(raw_batch.rows)[rows][first(is_unreadable)]
            raise unreadable_time(raw_batch, TIME, int(row))
        seconds = np.where(is_known, seconds, np.nan)

    span = TimeSpan()
    if is_known.any():
        ends = [np.nanargmin(seconds), np.nanargmax(seconds)]
        span = TimeSpan(*_in_epoch_seconds(seconds[ends], local[ends], zone).tolist())
    # One offset serves all year, as an hour's shift changes nothing of how days differ.
    if offset := (zone.utcoffset(_ANY_DAY) or timedelta()).total_seconds():
        seconds = np.where(local, seconds, seconds + offset)
    return day_buckets(seconds), span


def label_times(raw_batch: RawBatch, zone: tzinfo) -> Floats:
    """Return when each label came, or NaN where the log does not say."""
    with raw_batch.locating():
        seconds = instants(raw_batch, LABEL_TIME, zone)
        if (bad := np.isnan(seconds) & ~is_missing(raw_batch.columns[LABEL_TIME])).any():
            raise unreadable_time(raw_batch, LABEL_TIME, first(bad))
    return seconds


def unreadable_time(raw_batch: RawBatch, role: Role, row: int) -> RowError:
    value, order = raw_batch.columns[role][row : row + 1], raw_batch.context.date_order
    if is_missing(value)[0]:
        return RowError(role, row, None, MISSING)
    fault = f"is not a time, with dates read as {order}" if order else "is not a time"
    remedy = "Times may be ISO 8601, such as 2026-01-31T09:30:00Z, or epoch seconds."
    return RowError(role, row, value.cast("string")[0].as_py(), fault, remedy)


def is_missing(column: pa.Array) -> Bools:
    missing = pc.is_null(column, nan_is_null=True)
    if is_text(column):
        missing = pc.or_(missing, pc.is_in(_tidied(column), pa.array(NULLS)))
    return np.asarray(missing.to_numpy(zero_copy_only=False))


def _times(column: pa.Array, context: ReadContext, role: Role) -> Times:
    kind = column.type
    if pa.types.is_date(kind):
        return _times(column.cast(pa.timestamp("s"), safe=False), context, role)
    if pa.types.is_timestamp(kind):
        ticks, scale = column.cast(pa.int64()).fill_null(0).to_numpy(), _PER_SECOND[kind.unit]
        # Finer than microseconds, float64 might round a time up into the next period.
        seconds = ticks // 1000 / 1e6 if kind.unit == "ns" else ticks / scale
        seconds = np.where(is_missing(column), np.nan, seconds) if column.null_count else seconds
        return Times(seconds, kind.tz is None)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return _from_numbers(column, context, role)
    if not is_text(column):
        raise RowError(role, 0, column[0], f"is a {kind}, not a timestamp")
    # Older versions of Arrow wrap a year round if nanoseconds cannot reach it.
    unit = (
        "ns"
        if all("1700" < (t or "2") < "2260" for t in pc.min_max(column).as_py().values())
        else "us"
    )
    for usual in (pa.float64(), pa.timestamp(unit, "UTC"), pa.timestamp(unit)):
        with suppress(pa.ArrowInvalid):
            column[:1].cast(usual)  # A cast that fails costs far more than one that succeeds.
            return _times(column.cast(usual), context, role)
    text = pc.replace_substring_regex(_tidied(column), _COMPACT, r"\1-\2-\3t\4:\5:\6")
    is_number = pc.match_substring_regex(text, r"^-?\d+([.,]\d+)?$")
    digits = null_where(pc.invert(is_number), text)
    counted = _from_numbers(pc.replace_substring(digits, ",", "."), context, role)
    written = _from_text(null_where(is_number, text), context, role)
    use = np.isnan(written.seconds)
    return Times(*(np.where(use, *both) for both in zip(counted, written, strict=True)))


def _from_numbers(column: pa.Array, context: ReadContext, role: Role) -> Times:
    evidence = context.odd_times[context.names.get(role) or str(role)]
    return from_numbers(_floats(column), context.log.format.time_format, evidence)


def _from_text(text: pa.Array, context: ReadContext, role: Role) -> Times:
    text = text.cast(pa.string())
    parts = pc.extract_regex(text, _CLOCK)
    head, tail = (pc.struct_field(parts, name) for name in ("head", "tail"))
    minute, second, part = (
        _floats(pc.replace_substring_regex(field, "^[.,]|^$", "0."))
        for field in (pc.struct_field(parts, name) for name in ("minute", "second", "part"))
    )
    hours = pc.coalesce(pc.binary_join_element_wise(head, tail, ":00"), text)
    encoded = pc.dictionary_encode(hours, null_encoding="encode")
    order, codes = _date_order(encoded, text, context, role), encoded.indices.to_numpy()
    times = [parse_time(each or "", order) for each in encoded.dictionary.to_pylist()]
    starts = [t.replace(tzinfo=t.tzinfo or UTC).timestamp() if t else np.nan for t in times]
    past = seconds_of_day(np.zeros(1), *np.nan_to_num([minute, second])) + np.nan_to_num(part)
    local = np.array([t is not None and t.tzinfo is None for t in times], bool)
    return Times(np.take(starts, codes) + past, local.take(codes))


def _date_order(
    encoded: pa.DictionaryArray, text: pa.Array, context: ReadContext, role: Role
) -> DateOrder:
    """Return whether dates in figures start with the day or the month, once the file shows it."""
    if context.date_order:
        return context.date_order
    dates, codes = encoded.dictionary, encoded.indices.to_numpy()
    fault, remedy = "", "Write the year in full or, if it comes last, give `date_order=`."
    if (doubtful := mask(pc.match_substring_regex(dates, _SHORT_ISO))).any():
        fault = "is ambiguous: it could start with the year"
    else:
        context.date_order, doubtful = _order_shown(dates)
        if doubtful.any() and not context.date_order:
            later = (_order_shown(column)[0] for column in context.look_ahead(role))
            context.date_order = next(filter(None, later), None)
            fault = "is ambiguous: it could start with the day or the month"
            remedy = 'Give `date_order="dmy"` or `date_order="mdy"`.'
    if fault and not context.date_order:
        row = first(doubtful.take(codes))
        raise RowError(role, row, text[row].as_py(), fault, remedy)
    return context.date_order


def _order_shown(dates: pa.Array) -> tuple[DateOrder, Bools]:
    """Return the order of the first date that shows one, and which dates depend on the order."""
    parts = pc.extract_regex(dates, DAY_AND_MONTH)
    a, b = (_floats(pc.struct_field(parts, name)) for name in "ab")
    telling = (a > 12) != (b > 12)
    order: DateOrder = None if not telling.any() else "dmy" if a[first(telling)] > 12 else "mdy"
    return order, (a != b) & ~np.isnan(a)


def _tidied(text: pa.Array) -> pa.Array:
    return pc.ascii_lower(pc.utf8_trim_whitespace(text))


def _floats(column: pa.Array) -> Array:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
