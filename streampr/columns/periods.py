"""Calendar periods in a time zone, such as the days or the months of Europe/Paris.

A *wall* time is what the zone's clocks show. When the clocks go back, some wall times occur twice,
which Python tells apart by their `fold`. When the clocks go forward, some never occur.
"""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np

from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.errors import InputError, shown
from streampr.inputs.times import DAY, parse_duration

PHASES = 288
"""The equal slices of a period in which traffic is counted. Those of a day are five minutes."""
_EPOCH = datetime(1970, 1, 1)
_MONDAY = datetime(1970, 1, 5)
OFFSET_GRAIN = 900
"""Clocks are set, and changed, in quarter hours."""
_HOUR = 3600
_WEEK = 7 * DAY
_LONGEST_PERIOD = 1e10
"""In seconds, about 300 years. No log needs more, so it is most likely a mistake."""


@dataclass(frozen=True)
class Periods:
    """Periods of equal length on a zone's wall clock. Weeks start on Monday."""

    name: str
    seconds: int
    months: int
    """A period is either some seconds or some months, and the other of the two is 0."""
    zone: tzinfo

    @classmethod
    def of(cls, every: str, zone: tzinfo) -> Self:
        """Parse a length such as "15m" or "1mo". A bare unit such as "day" means one of it."""
        text = re.sub(r"^(?=[a-zA-Z])", "1", str(every).replace(" ", ""))
        months, seconds = parse_duration(text) or (0, 0)
        has_one_kind = bool(months) != bool(seconds)
        is_in_range = 0 < months * DAY + seconds < _LONGEST_PERIOD
        if not has_one_kind or not is_in_range or seconds % 1:
            remedy = "Give one such as 30s, 15m, 1h30m, 1d, 1w or 1mo."
            raise InputError(f"{shown(every)} is not a period.", remedy)
        return cls(text.lower(), int(seconds), months, zone)

    @property
    def longest(self) -> int:
        """The seconds of a period, or of the longest months."""
        return self.seconds or 31 * DAY * self.months

    @property
    def grain(self) -> int:
        """A number of seconds such that no period starts between two multiples of it."""
        return math.gcd(self.seconds, DAY if self.zone is UTC else OFFSET_GRAIN)

    def end(self, start: datetime) -> float:
        """Return when a period ends, in epoch seconds."""
        # Months, and the days on which the clock changes, are not all of one length. So this
        # begins with the shortest length, and goes on until it is in the next period.
        if self.months:
            length = 28 * DAY * self.months
        elif self.seconds > _HOUR:
            length = self.seconds - _HOUR
        else:
            length = self.seconds
        start_seconds = int(start.timestamp())
        while self.start(start_seconds + length, local=False).timestamp() <= start_seconds:
            length += DAY if self.months else self.grain
        return self.start(start_seconds + length, local=False).timestamp()

    @property
    def _origin(self) -> datetime:
        """A wall time at which some period starts, unless the periods are months."""
        return _EPOCH if self.seconds % _WEEK else _MONDAY

    def phases(self, offsets: Floats) -> Indices:
        """Return which slice of its period each time is in, given the seconds since its start."""
        slices = offsets * (PHASES / self.longest)
        return np.clip(slices, 0, PHASES - 1).astype(np.intp)

    def numbers(self, seconds: Floats, local: Bools | bool) -> Floats:
        """Return a number for the period of each time, without any Python for each period.

        Times with different numbers are in different periods. An instant on a day when the clock
        changes gets NaN, so these numbers may show fewer periods than there are.

        >>> Periods.of("1d", as_zone("+09:00")).numbers(3600 * np.array([14, 16]), False).tolist()
        [0.0, 1.0]
        """
        wall = seconds + np.where(local, 0.0, _steady_offsets(seconds, self.zone))
        if not self.months:
            origin = (self._origin - _EPOCH).total_seconds()
            return np.floor((wall - origin) / self.seconds)
        days = (np.nan_to_num(wall) // DAY).astype(np.int64).astype("datetime64[D]")
        months = 12 * _EPOCH.year + days.astype("datetime64[M]").astype(np.int64)
        return np.where(np.isnan(wall), np.nan, months // self.months)

    def start(self, seconds: int, local: bool) -> datetime:
        """Return the start of the period of an instant, or of a `local` reading of the clock.

        >>> Periods.of("1d", as_zone("Asia/Tokyo")).start(16 * 3600, local=False).isoformat()
        '1970-01-02T00:00:00+09:00'
        """
        wall = _EPOCH + timedelta(seconds=seconds)
        if not local:
            wall = wall.replace(tzinfo=UTC).astimezone(self.zone).replace(tzinfo=None)
        if self.months:
            months_since_year_0 = 12 * wall.year + wall.month - 1
            first_month = months_since_year_0 // self.months * self.months
            year, month = divmod(first_month, 12)
            return datetime(year, month + 1, 1, tzinfo=self.zone)
        wall_start = wall - (wall - self._origin) % timedelta(seconds=self.seconds)
        if self.seconds >= DAY or self.zone is UTC:  # A day on which the clock goes back is one.
            return wall_start.replace(tzinfo=self.zone)
        return self._start_near_a_clock_change(wall, wall_start)

    def _start_near_a_clock_change(self, wall: datetime, wall_start: datetime) -> datetime:
        """Return the start of a period of under a day, which a change of the clock may affect.

        `wall_start` is the start if the clock has not changed, and is then what is returned.
        """
        now = wall.replace(tzinfo=self.zone).timestamp()
        start = wall_start.replace(tzinfo=self.zone, fold=0)

        # When the clock goes back it passes some starts twice, and the last one passed counts.
        repeated_start = start.replace(fold=1)
        if start.timestamp() < repeated_start.timestamp() <= now:
            return repeated_start

        # When the clock has skipped the start, the period begins where the clock has landed.
        while start.timestamp() > start.replace(fold=1).timestamp():
            seconds_into_grain = (60 * start.minute + start.second) % OFFSET_GRAIN
            start += timedelta(seconds=OFFSET_GRAIN - seconds_into_grain)

        # In a repeated hour, a later start may have been passed before the clock went back.
        step = timedelta(seconds=self.seconds)
        while wall.fold and (start + step).timestamp() <= now:
            start += step
        return start


def _steady_offsets(seconds: Floats, zone: tzinfo) -> Floats:
    """Return how far a zone's clock is ahead at each instant, or NaN on a day when that changes."""
    if zone is UTC:
        return np.zeros(len(seconds))

    def offset(day: float) -> float:
        ahead = datetime.fromtimestamp(day * DAY, zone).utcoffset() or timedelta()
        return ahead.total_seconds()

    days, day_of_time = np.unique(seconds // DAY, return_inverse=True)
    at_start = np.array([offset(day) for day in days.tolist()])
    at_end = np.array([offset(day + 1) for day in days.tolist()])
    return np.where(at_start == at_end, at_start, np.nan).take(day_of_time)


def as_zone(timezone: object) -> tzinfo:
    """Return the zone that a name or an offset stands for, and UTC for None."""
    name = "UTC" if timezone is None else str(timezone).strip()
    if name.upper() in ("UTC", "Z"):
        return UTC
    try:
        if offset := re.fullmatch(r"(?:UTC)?([+-]\d\d:?(00|15|30|45))", name):
            return datetime.strptime(offset[1], "%z").tzinfo or UTC
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        remedy = "Give a name such as Europe/Paris, or an offset such as +02:00."
        raise InputError(f"There is no time zone {shown(timezone)}.", remedy) from None
