"""The latest time in a log, from which ages are counted, and whether it can be believed.

A scan calls this before its first pass, for a maturity or a duration such as `since="7d"`. *Strays*
are a few rows that lie far after all others, as rows with a mistyped year do. A *day* here is a
number of days since 1970, in UTC.
"""

import math
import time
from collections import Counter
from collections.abc import Iterable
from datetime import date, timedelta, tzinfo
from typing import Self

import numpy as np

from streampr.accumulators.clock import machine_time
from streampr.columns.times import instants
from streampr.engine.filters import time_text
from streampr.inputs.arrays import Floats, Indices
from streampr.inputs.errors import InputError, shown
from streampr.inputs.roles import TIME, Role, Roles
from streampr.inputs.times import DAY
from streampr.sources.raw_batches import RawBatch

_EPOCH = date(1970, 1, 1)
_SUSPECT_GAP = 4
"""A gap between days with rows is suspect if it is more than so many of the log's usual gaps.

A log of working days then has no suspect gap at a weekend, even one of three days.
"""
# The next four are judgements. Stricter values would refuse logs whose traffic has merely resumed,
# and laxer values would let a mistyped date make young rows count as settled.
_MOST_SHARE_IN_FUTURE = 0.5
"""Rows that lie in the future are strays if they are at most this share of all rows."""
_MOST_SHARE_IN_PAST = 0.01
"""Other strays are at most this share, and must also be thin or follow a long gap."""
_THIN_SHARE = 0.25
"""The days after a gap are thin if they have at most this share of a usual day's rows."""
_LONG_GAP_DAYS = 30
"""A gap is long if it is longer than so many days, and than the whole log before it."""


class DayCounter:
    """The reducer that counts rows by day, and finds the latest time, in some columns of times."""

    def __init__(self, columns: Roles, zone: tzinfo) -> None:
        self.columns = columns
        self.latest = dict.fromkeys(columns, -math.inf)
        """The latest time in each column, in epoch seconds."""
        self._rows_by_day: dict[Role, Counter[int]] = {role: Counter() for role in columns}
        self._zone = zone

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for raw_batch in raw_batches:
            with raw_batch.locating():
                for role in self.columns:
                    self._add_times(role, instants(raw_batch, role, self._zone))

    def add_days(self, role: Role, days: Counter[int]) -> None:
        """Add the rows by day that a history has counted before, as strays lie after those too."""
        self._rows_by_day[role].update(days)

    def merge(self, other: Self) -> None:
        for role in self.columns:
            self._rows_by_day[role].update(other._rows_by_day[role])
            self.latest[role] = max(self.latest[role], other.latest[role])

    @property
    def has_gap(self) -> bool:
        """Whether `refuse_strays` could raise.

        More rows can only close gaps. So False is final even if only the first and the last time of
        each row group were counted, which spares a pass over all rows.
        """
        return any(_days_after_gaps(self._sorted_days(role), role) for role in self.columns)

    def refuse_strays(self) -> None:
        """Raise if a few rows lie far after all others, since ages would be counted from those."""
        for role, name in self.columns.items():
            days = self._sorted_days(role)
            rows = np.array([self._rows_by_day[role][day] for day in days.tolist()])
            for first in _days_after_gaps(days, role):
                if _are_strays(days, rows, first):
                    raise _strays_error(name, days, rows, first)

    def _add_times(self, role: Role, times: Floats) -> None:
        """Count some times of one column. A row without a time has NaN."""
        times = times[~np.isnan(times)]
        self.latest[role] = float(times.max(initial=self.latest[role]))
        days, rows = np.unique((times // DAY).astype(np.int64), return_counts=True)
        self._rows_by_day[role].update(dict(zip(days.tolist(), rows.tolist(), strict=True)))

    def _sorted_days(self, role: Role) -> Indices:
        """Return the days on which a column has rows."""
        return np.array(sorted(self._rows_by_day[role]), np.intp)


def refuse_future(latest: float, zone: tzinfo) -> None:
    """Raise if a duration would be counted back from a time that has not yet come."""
    if latest > machine_time():
        raise InputError(
            f"The latest time in the log, {time_text(latest, zone)}, is ahead of this machine's "
            "clock, and a duration would be counted back from it.",
            "If the times are those of another zone, name it with `timezone=`. Otherwise say when "
            "the log ends with `as_of=`, or give a date in place of the duration.",
        )


def _today() -> float:
    """Return the present, in days since 1970 with their fraction."""
    return time.time() / DAY


def _days_after_gaps(days: Indices, role: Role) -> list[int]:
    """Return the places in some sorted days at which strays could begin."""
    # The usual gap is at least one day, so no shorter gap than this can be suspect.
    is_suspect = np.diff(days) > _SUSPECT_GAP
    if role != TIME:  # A label may well come long after all others.
        is_suspect &= days[1:] > _today()
    places: list[int] = (np.flatnonzero(is_suspect) + 1).tolist()
    return places


def _are_strays(days: Indices, rows: Indices, first: int) -> bool:
    """Say whether the rows from the day at the place `first` on are out of place.

    `days` has the sorted days that have rows, and `rows` the number of rows on each.
    """
    gap = days[first] - days[first - 1]
    usual_gap = np.median(np.diff(days[:first])) if first > 1 else 1
    if gap <= _SUSPECT_GAP * usual_gap:
        return False
    share = rows[first:].sum() / rows.sum()
    if days[first] > _today():
        return bool(share <= _MOST_SHARE_IN_FUTURE)

    # Traffic may just have resumed after the gap, so a small share alone is not enough.
    are_thin = rows[first:].mean() <= _THIN_SHARE * np.median(rows[:first])
    days_before_gap = days[first - 1] - days[0]
    is_long_gap = gap > max(days_before_gap, _LONG_GAP_DAYS)
    return bool(share <= _MOST_SHARE_IN_PAST and (are_thin or is_long_gap))


def _strays_error(column: str | None, days: Indices, rows: Indices, first: int) -> InputError:
    """Return the error for the strays of a column. See `_are_strays` for the other arguments."""
    last_date = _EPOCH + timedelta(days=int(days[first - 1]))
    stray_date = _EPOCH + timedelta(days=int(days[first]))
    stray_rows = rows[first:].sum()
    how_far = "in the future" if days[first] > _today() else "far ahead"
    return InputError(
        f"Column {shown(column)} runs until {last_date}, except in {stray_rows:,} of its rows. "
        f"Those are dated {stray_date} or later, which is {how_far}, and the ages of all "
        "rows would be counted from them.",
        "Name the moment at which the log ends, as in "
        f'`as_of="{last_date}T23:59:59Z"`, or correct those rows.',
    )
