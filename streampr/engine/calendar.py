"""The latest time in a log, from which ages are counted, and whether it can be believed."""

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
from streampr.inputs.arrays import Indices
from streampr.inputs.errors import InputError, shown
from streampr.inputs.roles import TIME, Role, Roles
from streampr.inputs.times import DAY
from streampr.sources.raw_batches import RawBatch

_EPOCH = date(1970, 1, 1)
_USUAL_GAPS = 4
"""A gap between days with rows is suspect if it is more than so many of the log's usual gaps."""
_FEW = 0.01
"""Rows that are not in the future are strays only if they are so small a share."""
_THIN = 0.25
_LONG_GAP = 30
"""Traffic may just have resumed after a gap. So the days of such strays must also have at most
`_THIN` of a usual day's rows, or the gap be longer than so many days and than the log before it."""


class DayCounter:
    """The reducer that counts rows by day, to find the latest time in each column."""

    def __init__(self, columns: Roles, zone: tzinfo) -> None:
        self.columns = columns
        self._days: dict[Role, Counter[int]] = {role: Counter() for role in columns}
        self.latest = dict.fromkeys(columns, -math.inf)
        self._zone = zone

    def add(self, raw_batches: Iterable[RawBatch]) -> None:
        for raw_batch in raw_batches:
            with raw_batch.locating():
                for role, days in self._days.items():
                    times = instants(raw_batch, role, self._zone)
                    times = times[~np.isnan(times)]
                    self.latest[role] = float(times.max(initial=self.latest[role]))
                    found = np.unique((times // DAY).astype(np.int64), return_counts=True)
                    days.update(dict(zip(*(each.tolist() for each in found), strict=True)))

    def add_days(self, role: Role, days: Counter[int]) -> None:
        """Count rows that are not read, as a history's earlier ones. Strays lie after those too."""
        self._days[role].update(days)

    def merge(self, other: Self) -> None:
        for role, days in self._days.items():
            days.update(other._days[role])
            self.latest[role] = max(self.latest[role], other.latest[role])

    @property
    def has_gap(self) -> bool:
        """Whether `refuse_strays` could raise. The ends of each row group are enough to say no."""
        return any(len(self._gaps(role)[1]) for role in self.columns)

    def refuse_strays(self) -> None:
        """Raise if a few rows lie far after all others, since ages would be counted from those."""
        for role, name in self.columns.items():
            days, gaps = self._gaps(role)
            rows = np.array([self._days[role][day] for day in days.tolist()])
            for last in gaps.tolist():
                if _are_strays(days, rows, last + 1):
                    strays, is_future = rows[last + 1 :].sum(), days[last + 1] > time.time() / DAY
                    end, later = (_EPOCH + timedelta(day) for day in days[last:][:2].tolist())
                    raise InputError(
                        f"Column {shown(name)} runs until {end}, except in {strays:,} of its rows. "
                        f"Those are dated {later} or later, which is "
                        f"{'in the future' if is_future else 'far ahead'}, and the ages of all "
                        "rows would be counted from them.",
                        "Name the moment at which the log ends, as in "
                        f'`as_of="{end}T23:59:59Z"`, or correct those rows.',
                    )

    def _gaps(self, role: Role) -> tuple[Indices, Indices]:
        """Return the days that have rows, and the places of those that a suspect gap follows."""
        days = np.array(sorted(self._days[role]), np.intp)
        suspect = np.diff(days) > _USUAL_GAPS
        if role != TIME:  # A label may well come long after all others.
            suspect &= days[1:] > time.time() / DAY
        return days, np.flatnonzero(suspect)


def refuse_future(latest: float, zone: tzinfo) -> None:
    """Raise if a duration would be counted back from a time that has not yet come."""
    if latest > machine_time():
        raise InputError(
            f"The latest time in the log, {time_text(latest, zone)}, is ahead of this machine's "
            "clock, and a duration would be counted back from it.",
            "If the times are those of another zone, name it with `timezone=`. Otherwise say when "
            "the log ends with `as_of=`, or give a date in place of the duration.",
        )


def _are_strays(days: Indices, rows: Indices, first: int) -> bool:
    """Say whether the rows from some day on are out of place, given each day's number of rows."""
    gap, share = days[first] - days[first - 1], rows[first:].sum() / rows.sum()
    if gap <= _USUAL_GAPS * (np.median(np.diff(days[:first])) if first > 1 else 1):
        return False
    if days[first] > time.time() / DAY:
        return bool(share <= 0.5)
    is_thin = rows[first:].mean() <= _THIN * np.median(rows[:first])
    return bool(share <= _FEW and (is_thin or gap > max(days[first - 1] - days[0], _LONG_GAP)))
