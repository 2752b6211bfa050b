"""Which rows of a log a scan keeps: those that pass `where=`, from `since=` and before `until=`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from numbers import Real

import numpy as np
import pyarrow as pa
from dateutil.relativedelta import relativedelta

from streampr.columns.times import instants, is_missing, unreadable_time
from streampr.columns.values import numbers
from streampr.engine.conditions import AllOf, Condition
from streampr.inputs.arrays import first
from streampr.inputs.errors import InputError, RowError, shown
from streampr.inputs.roles import SCORE, TIME, ColumnKind, Role, without_kind
from streampr.inputs.times import as_duration, parse_duration
from streampr.sources.log import Log
from streampr.sources.raw_batches import RawBatch, ReadContext, ReadRequest

Moment = float | relativedelta
"""Epoch seconds, or how long before the latest time in a log."""


def as_moment(value: object, name: str, zone: tzinfo, time_format: str | None) -> Moment:
    """Read a time as one in a log is read, or else a duration."""
    if isinstance(value, timedelta | np.timedelta64):
        return relativedelta(microseconds=round(1e6 * as_duration(value, name)))
    text = value.strip() if isinstance(value, str) else str(value)
    span = parse_duration(text) if text[-1:].isalpha() else None
    if span and min(span) >= 0 and span[0] < 12_000 and span[1] < 1e10:
        return relativedelta(months=span[0], microseconds=round(1e6 * span[1]))
    remedy = "Give a time such as 2026-01-31 or 2026-01-31T09:30:00Z, or a duration such as 7d."
    if isinstance(value, str | date | Real | np.datetime64):
        raw_batch = ReadContext(name, ReadRequest({}), Log((), time_format=time_format)).raw_batch(
            {TIME: pa.array([text])}, range(1)
        )
        try:
            [seconds] = instants(raw_batch, TIME, zone).tolist()
        except RowError as error:
            raise InputError(f"The {name} {shown(value)} {error.fault}.", remedy) from None
        if any(raw_batch.context.odd_times.values()) and isinstance(
            value, str
        ):  # Such as 7, for 7d.
            raise InputError(f"The {name} {shown(value)} is a number without a unit.", remedy)
        if not math.isnan(seconds):
            return float(seconds)
    raise InputError(f"The {name} {shown(value)} is neither a time nor a duration.", remedy)


def as_seconds(moment: Moment, latest: float, zone: tzinfo = UTC) -> float:
    if not isinstance(moment, relativedelta):
        return moment
    is_known = latest > -math.inf
    return (datetime.fromtimestamp(latest, zone) - moment).timestamp() if is_known else latest


def time_text(seconds: float, zone: tzinfo = UTC) -> str:
    return (datetime.fromtimestamp(0, UTC) + timedelta(0, seconds)).astimezone(zone).isoformat(" ")


@dataclass(frozen=True)
class Filter:
    zone: tzinfo = UTC
    columns: Mapping[Role, str] = field(default_factory=dict)
    where: Condition = AllOf(())  # noqa: RUF009 (it is immutable)
    since: float = -math.inf
    until: float = math.inf
    mature_until: float = math.inf
    """Later rows are too young for their labels to be complete."""
    counted: Mapping[str, Sequence[tuple[float, float]]] = field(default_factory=dict)
    """By file, the stretches of time whose rows a state already holds."""

    def __bool__(self) -> bool:
        return bool(self.columns)

    def may_match(self, bounds: RawBatch) -> bool:
        # Times that may be disguised dates have to be read, for the log to show what they are.
        return self._may_hold(bounds) or any(bounds.context.odd_times.values())

    def _may_hold(self, bounds: RawBatch) -> bool:
        from streampr.engine.comparisons import TimeComparison  # Only a filter needs comparisons.

        if not self.where.may_hold(bounds):
            return False
        ends = (">=", self.since), ("<", self.until)
        limits = [
            TimeComparison(TIME, sign, [at], self.zone) for sign, at in ends if abs(at) < math.inf
        ]
        # A row without a time has to be read, for it to be refused or counted as skipped.
        timeless = TIME not in bounds.columns or is_missing(bounds.columns[TIME]).any()
        return bool(timeless) or AllOf(limits).may_hold(bounds)

    def applied(self, raw_batch: RawBatch) -> tuple[RawBatch, int, float]:
        """Return the rows that pass, the number of immature ones, and the first time after those.

        Rows that do not pass are not checked, and are not counted as skipped.
        """
        skipped, immature, later = 0, 0, math.inf
        with raw_batch.locating():
            if raw_batch.context.notation.mark is None:  # Scores best show the decimal mark.
                for role in {SCORE, SCORE.at(0)} & raw_batch.columns.keys():
                    numbers(raw_batch, role)
            live = self.where.holds(raw_batch, np.ones(raw_batch.rows, bool))
            if TIME in self.columns:
                seconds = instants(raw_batch, TIME, self.zone)
                if (bad := live & np.isnan(seconds)).any():
                    if raw_batch.context.log.format.skips_missing:
                        is_first_reading = raw_batch.context.source not in self.counted
                        skipped = int(np.count_nonzero(bad)) if is_first_reading else 0
                        bad &= ~is_missing(raw_batch.columns[TIME])
                    if bad.any():
                        raise unreadable_time(raw_batch, TIME, first(bad))
                for start, end in self.counted.get(raw_batch.context.source, ()):
                    live &= (seconds < start) | (seconds >= end)
                is_later = live & ((seconds >= self.until) | (seconds > self.mature_until))
                later = float(seconds.min(where=is_later, initial=math.inf))
                live &= (seconds >= self.since) & (seconds < self.until)
                immature = int(np.count_nonzero(live & (seconds > self.mature_until)))
                live &= seconds <= self.mature_until
        columns = without_kind(raw_batch.columns, ColumnKind.VALUE)
        kept = replace(raw_batch, columns=columns, skipped=skipped).take(np.flatnonzero(live))
        return kept, immature, later
