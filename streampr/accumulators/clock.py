"""Event time: the latest time that a stream can be believed to have reached.

A row is an *outlier* if it is more than a horizon ahead, or would take the clock past the
machine's own. That is a gap in the traffic, a simulation or a wrong timestamp, so the clock follows
only after two outliers in a row, with different ids. A row that is ahead in both ways is refused.
A clock may start far in the future, for a simulation, but starts again at a row that is not there.

In a *busy* stream a shorter stride makes an outlier, and the clock follows only after ten. Waiting
for them costs nothing there, while following a wrong time would cut many rows' wait short.
"""

import math
import time
import zlib
from dataclasses import dataclass, field

import numpy as np

from streampr.inputs.arrays import Array, Bools, Floats
from streampr.inputs.times import LATEST
from streampr.state.node import Fields, require

_SKEW = 300.0
"""The clocks of two machines may differ by this many seconds without either being wrong."""
_FURTHEST_START = 10 * 365 * 86400.0
"""A simulation may begin in the future, but by no more than ten years."""
_BUSY_ROWS_PER_STRIDE = 20
"""A stream is busy if it has had so many rows in a stride, on average."""
_QUORUM = 2
_QUORUM_WHEN_BUSY = 10
"""How many outliers in a row the clock follows. The module's docstring gives the reasons."""


def machine_time() -> float:
    """Return the latest time that is not ahead of this machine's clock."""
    return time.time() + _SKEW


@dataclass
class Clock:
    """The event time of one stream. All times are in epoch seconds."""

    horizon: float
    """A row that is further ahead than this is an outlier."""
    stride: float = math.inf
    """The same for a busy stream. It is infinite if the stream is never to count as busy."""
    now: float = -math.inf
    outlier: float = -math.inf
    """The time of the last row, if that was an outlier. A state file calls it `leap`."""
    outlier_ids: list[int | None] = field(default_factory=list)
    """A hash of the id of each outlier in the present run of them, or None for a row without."""
    rows: int = 0
    """How many rows have had a time."""
    start: float = math.inf
    """The first value of `now`."""

    @property
    def latest(self) -> float:
        """`now`, or until there is one, the time of a first row that was an outlier."""
        return self.now if self.now > -math.inf else self.outlier

    def advance(self, now: float) -> None:
        """Move on to a time that is known to be right. The clock never moves back."""
        self.now = max(self.now, now)

    def had_false_start(self, times: Floats) -> bool:
        """Say whether the clock started far in the future, and some of these rows are not there.

        The caller then drops all that it has counted.
        """
        wall_time = machine_time()
        started_in_future = wall_time + self.horizon < self.start < math.inf
        return started_in_future and bool(np.any(times <= wall_time))

    def follow(
        self, times: Floats, ids: Array | None = None, allow_gaps: bool = True
    ) -> tuple[Floats, Bools]:
        """Take rows in their order. Return the clock's time after each, and which are refused.

        The result does not depend on how the rows are batched.

        Args:
            times: Each row's time, or NaN for a row without one.
            ids: Each row's id. Outliers with the same id count as one.
            allow_gaps: If false, two outliers must also be within a horizon of each other.
        """
        wall_time = machine_time()
        has_time = ~np.isnan(times)
        is_refused = np.zeros(len(times), bool)
        # `nows[row]` is the time before a row, and `nows[row + 1]` the time after it. These are
        # the values if no row is an outlier, and the loop corrects them.
        nows = np.fmax.accumulate(np.append(self.now, times))
        plain_from = self._first_row_after_outliers(times, nows, wall_time)
        latest_start = wall_time + (self.horizon if np.any(times <= wall_time) else _FURTHEST_START)

        for row in range(len(times)):
            if row >= plain_from and self.outlier == -math.inf and self.now == nows[row]:
                self._follow_plain_rows(nows[row + 1 :], has_time[row:])
                break
            if has_time[row]:
                has_started = self.now > -math.inf
                limit = max(wall_time, self.now + self.horizon) if has_started else latest_start
                if times[row] > limit:
                    is_refused[row] = True
                else:
                    id_hash = None if ids is None else zlib.crc32(ids[row])
                    self._follow_row(float(times[row]), id_hash, wall_time, allow_gaps)
            if nows[row + 1] != self.now:
                # The later values of `nows` are wrong too, so all the rest go one by one.
                nows[row + 1] = self.now
                plain_from = len(times)
        return nows[1:], is_refused

    def follow_batch(self, times: Floats, ids: Array | None = None) -> Bools:
        """Take rows that have no order among them, earliest first. Return which are refused."""
        order = times.argsort()
        ascending = times[order]
        first_id = None if ids is None else ids[order[:1]]
        later_ids = None if ids is None else ids[order[1:]]

        # The first row goes alone. It may start the clock, and so spare a loop over the others.
        _, first_is_refused = self.follow(ascending[:1], first_id)
        is_mostly_ahead = len(times) > 0 and ascending[len(times) // 2] > self.now + self.horizon
        _, later_are_refused = self.follow(ascending[1:], later_ids, bool(is_mostly_ahead))

        is_refused = np.append(first_is_refused, later_are_refused)
        earliest_refused = float(ascending[is_refused].min(initial=math.inf))
        return times >= earliest_refused

    def _first_row_after_outliers(self, times: Floats, nows: Floats, wall_time: float) -> int:
        """Return the index from which no row can be an outlier, going by the running maximum."""
        passes_wall_time = self.now <= wall_time < nows[-1]
        if passes_wall_time:
            return len(times)
        far_ahead = np.flatnonzero(times > nows[:-1] + min(self.horizon, self.stride))
        return int(far_ahead.max(initial=-1)) + 1

    def _follow_plain_rows(self, nows: Floats, has_time: Bools) -> None:
        """Take rows without outliers at once, given the clock's time after each."""
        if has_time.any():
            self.start = min(self.start, float(nows[has_time.argmax()]))
        self.now = float(nows[-1])
        self.rows += int(has_time.sum())

    def _follow_row(
        self, row_time: float, id_hash: int | None, wall_time: float, allow_gaps: bool
    ) -> None:
        """Take one row that has not been refused."""
        is_busy = self._is_busy()
        margin = min(self.horizon, self.stride) if is_busy else self.horizon
        is_new_id = id_hash is None or id_hash not in self.outlier_ids
        if is_new_id and self._is_outlier(row_time, wall_time, margin):
            self.outlier_ids = [*self.outlier_ids, id_hash][-_QUORUM_WHEN_BUSY:]
            quorum = _QUORUM_WHEN_BUSY if is_busy else _QUORUM
            is_near_last_outlier = abs(row_time - self.outlier) <= self.horizon
            if len(self.outlier_ids) >= quorum and (allow_gaps or is_near_last_outlier):
                self.advance(min(row_time, self.outlier))

        # If the clock has just moved, the row may be an outlier no longer.
        if self._is_outlier(row_time, wall_time, margin):
            self.outlier = row_time
        else:
            self.now = max(self.now, row_time)
            self.outlier = -math.inf
            self.outlier_ids = []
            self.start = min(self.start, self.now)
        self.rows += 1

    def _is_busy(self) -> bool:
        if self.stride == math.inf:
            return False
        strides = 1 + max(self.now - self.start, 0) / self.stride
        return self.rows >= _BUSY_ROWS_PER_STRIDE * strides

    def _is_outlier(self, row_time: float, wall_time: float, margin: float) -> bool:
        passes_wall_time = self.now <= wall_time < row_time
        is_far_ahead = -math.inf < self.now < row_time - margin
        return passes_wall_time or is_far_ahead

    def merge(self, other: "Clock") -> None:
        """Become the clock of both streams together."""
        self.advance(other.now)
        self.rows += other.rows
        self.start = min(self.start, other.start)
        if other.outlier > self.outlier:
            self.outlier = other.outlier
            self.outlier_ids = other.outlier_ids

    def store(self, counters: Fields) -> None:
        counters.update(now=self.now, leap=self.outlier)
        if self.stride < math.inf:
            counters["traffic"] = {"rows": self.rows, "start": self.start, "ids": self.outlier_ids}

    def restore(self, counters: Fields) -> None:
        self.now = float(counters["now"])
        self.outlier = float(counters["leap"])
        for seconds in (self.now, self.outlier):
            require(abs(seconds) < LATEST or seconds == -math.inf, "a time is not valid")
        self.outlier_ids = [None] if self.outlier > -math.inf else []
        if traffic := counters.get("traffic"):
            self.rows = int(traffic["rows"])
            self.start = float(traffic["start"])
            self.outlier_ids = list(traffic["ids"])
