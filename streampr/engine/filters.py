"""`Filter`, which says which rows of a log a scan keeps, and the parser of its times.

A row is kept if it meets `where=`, lies from `since=` up to `until=`, is mature, and has not been
counted by the state that the scan adds to. A row that is too late or too young is *deferred*: a
later run may count it. `Scan` makes the filter, and `job.py` applies it to each batch.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from numbers import Real
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from dateutil.relativedelta import relativedelta

from streampr.columns.times import instants, is_missing, unreadable_time
from streampr.columns.values import numbers
from streampr.engine.conditions import AllOf, Condition
from streampr.inputs.arrays import Bools, first
from streampr.inputs.errors import InputError, RowError, shown
from streampr.inputs.roles import SCORE, TIME, ColumnKind, Role, without_kind
from streampr.inputs.times import as_duration, parse_duration
from streampr.sources.log import Log
from streampr.sources.raw_batches import RawBatch, ReadContext, ReadRequest

Moment = float | relativedelta
"""Epoch seconds, or how long before the latest time in a log."""

_MOST_MONTHS = 12_000
_MOST_SECONDS = 1e10
"""Durations stop at 1,000 years of months and 317 years of seconds. Much longer durations would
count back past the year 1, which `datetime` cannot hold."""
_MOMENT_REMEDY = "Give a time such as 2026-01-31 or 2026-01-31T09:30:00Z, or a duration such as 7d."


def as_moment(value: object, name: str, zone: tzinfo, time_format: str | None) -> Moment:
    """Read an option such as `since` as a duration, or else as a time in a log is read.

    Args:
        value: The option as the user gave it.
        name: The word for the option in an error, such as "start".
        zone: The zone of a time that names none.
        time_format: The format of the log's times, if the user gave one.
    """
    if isinstance(value, timedelta | np.timedelta64):
        return relativedelta(microseconds=round(1e6 * as_duration(value, name)))
    text = value.strip() if isinstance(value, str) else str(value)
    duration = _parse_duration_with_unit(text)
    if duration is not None:
        return duration

    if isinstance(value, str | date | Real | np.datetime64):
        # A log of one row lets the option have any spelling that a log's times may have.
        context = ReadContext(name, ReadRequest({}), Log((), time_format=time_format))
        one_row = context.raw_batch({TIME: pa.array([text])}, range(1))
        try:
            [seconds] = instants(one_row, TIME, zone).tolist()
        except RowError as error:
            raise InputError(f"The {name} {shown(value)} {error.fault}.", _MOMENT_REMEDY) from None
        is_unlikely_epoch_time = any(context.odd_times.values())
        if is_unlikely_epoch_time and isinstance(value, str):  # Such as 7, for 7d.
            cause = f"The {name} {shown(value)} is a number without a unit."
            raise InputError(cause, _MOMENT_REMEDY)
        if not math.isnan(seconds):
            return float(seconds)
    raise InputError(f"The {name} {shown(value)} is neither a time nor a duration.", _MOMENT_REMEDY)


def _parse_duration_with_unit(text: str) -> relativedelta | None:
    """Return the duration that text such as "7d" spells, or None. A bare number is no duration."""
    ends_in_unit = text[-1:].isalpha()
    duration = parse_duration(text) if ends_in_unit else None
    if duration is None:
        return None
    months, seconds = duration
    if not (0 <= months < _MOST_MONTHS and 0 <= seconds < _MOST_SECONDS):
        return None
    return relativedelta(months=months, microseconds=round(1e6 * seconds))


def as_seconds(moment: Moment, latest: float, zone: tzinfo = UTC) -> float:
    """Return a moment in epoch seconds. A duration goes back from `latest` by the zone's calendar.

    `latest` is minus infinity for a log without any times. A duration then gives that too.
    """
    if not isinstance(moment, relativedelta):
        return moment
    if latest > -math.inf:
        return (datetime.fromtimestamp(latest, zone) - moment).timestamp()
    return latest


def time_text(seconds: float, zone: tzinfo = UTC) -> str:
    """Return epoch seconds as a time for a message.

    >>> time_text(86_400)
    '1970-01-02 00:00:00+00:00'
    """
    time = datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)
    return time.astimezone(zone).isoformat(" ")


class FilteredBatch(NamedTuple):
    """The rows of a batch that pass a filter, and what is recorded about the other rows."""

    raw_batch: RawBatch
    immature: int
    """The number of rows that failed only because they are too young."""
    earliest_deferred: float
    """The earliest time of a row that is too late or too young, or infinity if there is none."""


@dataclass(frozen=True)
class Filter:
    """A query's filter with all its times in epoch seconds. The default keeps every row."""

    zone: tzinfo = UTC
    """The zone of the log's times, where they name none."""
    columns: Mapping[Role, str] = field(default_factory=dict)
    """The columns that the filter reads. The limits on times apply only if `TIME` is among them."""
    where: Condition = AllOf(())  # noqa: RUF009 (it is immutable)
    since: float = -math.inf
    """The first time that is kept."""
    until: float = math.inf
    """The first time that is too late."""
    mature_until: float = math.inf
    """The last time that is mature. Later rows are too young for their labels to be complete."""
    counted: Mapping[str, Sequence[tuple[float, float]]] = field(default_factory=dict)
    """By file, the start and the end of each stretch of time whose rows a state already holds."""

    def __bool__(self) -> bool:
        """Say whether the filter looks at any column, and so could leave out a row."""
        return bool(self.columns)

    def may_match(self, bounds: RawBatch) -> bool:
        """Say whether the rows that a bounds batch sums up have to be read."""
        # Numbers that may be dates in disguise, such as 20260131, have to be read for the log to
        # show what they are. `_may_pass` has to come first, as it is what notices them.
        return self._may_pass(bounds) or any(bounds.context.odd_times.values())

    def _may_pass(self, bounds: RawBatch) -> bool:
        """Say whether a row within the bounds could meet the condition, `since` and `until`."""
        from streampr.engine.comparisons import TimeComparison  # Only a filter needs comparisons.

        if not self.where.may_hold(bounds):
            return False
        # A row without a time has to be read, for it to be refused or counted as skipped.
        if TIME not in bounds.columns or is_missing(bounds.columns[TIME]).any():
            return True
        limits = []
        if math.isfinite(self.since):
            limits.append(TimeComparison(TIME, ">=", [self.since], self.zone))
        if math.isfinite(self.until):
            limits.append(TimeComparison(TIME, "<", [self.until], self.zone))
        return AllOf(limits).may_hold(bounds)

    def apply(self, raw_batch: RawBatch) -> FilteredBatch:
        """Return the rows that pass, without the columns that only the condition needed.

        Rows that fail are not checked, and are not counted as skipped.
        """
        skipped = 0
        immature = 0
        earliest_deferred = math.inf
        with raw_batch.locating():
            _learn_decimal_mark(raw_batch)
            passes = self.where.holds(raw_batch, np.ones(raw_batch.rows, bool))
            if TIME in self.columns:
                # A row without a time has NaN, and so fails every comparison below.
                seconds = instants(raw_batch, TIME, self.zone)
                skipped = self._skip_or_refuse(raw_batch, lacks_time=passes & np.isnan(seconds))
                for start, end in self.counted.get(raw_batch.context.source, ()):
                    passes &= (seconds < start) | (seconds >= end)
                is_deferred = passes & ((seconds >= self.until) | (seconds > self.mature_until))
                earliest_deferred = float(seconds.min(where=is_deferred, initial=math.inf))
                passes &= (seconds >= self.since) & (seconds < self.until)
                immature = int(np.count_nonzero(passes & (seconds > self.mature_until)))
                passes &= seconds <= self.mature_until
        columns = without_kind(raw_batch.columns, ColumnKind.VALUE)
        kept = replace(raw_batch, columns=columns, skipped=skipped).take(np.flatnonzero(passes))
        return FilteredBatch(kept, immature=immature, earliest_deferred=earliest_deferred)

    def _skip_or_refuse(self, raw_batch: RawBatch, lacks_time: Bools) -> int:
        """Return how many rows without a time to count as skipped, or raise if any may not be.

        `missing="skip"` allows a time to be missing, but not to be unreadable.
        """
        if not lacks_time.any():
            return 0
        is_refused = lacks_time
        if raw_batch.context.log.format.skips_missing:
            is_refused = lacks_time & ~is_missing(raw_batch.columns[TIME])
        if is_refused.any():
            raise unreadable_time(raw_batch, TIME, first(is_refused))
        if raw_batch.context.source in self.counted:  # The file's first reading has counted them.
            return 0
        return int(np.count_nonzero(lacks_time))


def _learn_decimal_mark(raw_batch: RawBatch) -> None:
    """Parse the scores if the file's decimal mark is still unknown, since scores show it best."""
    if raw_batch.context.notation.mark is None:
        for role in {SCORE, SCORE.at(0)} & raw_batch.columns.keys():
            numbers(raw_batch, role)
