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
_FURTHEST_START = 10 * 365 * 86400.0  # A simulation may begin in the future, within reason.
_BUSY = 20
"""A stream is busy if it has had so many rows in a stride, on average."""
_QUORUM_WHEN_BUSY = 10


def machine_time() -> float:
    """Return the latest time that is not ahead of this machine's clock."""
    return time.time() + _SKEW


@dataclass
class Clock:
    horizon: float
    stride: float = math.inf
    """Infinite if the stream is never to count as busy."""
    now: float = -math.inf
    outlier: float = -math.inf
    """The time of the last row, if that was an outlier. A state file calls it `leap`."""
    witnesses: list[int | None] = field(default_factory=list)
    """A hash of the id of each outlier in the present run of them."""
    rows: int = 0
    start: float = math.inf
    """How many rows have had a time, and when the clock started."""

    @property
    def latest(self) -> float:
        """`now`, or until there is one, the time of a first row that was an outlier."""
        return self.now if self.now > -math.inf else self.outlier

    def advance(self, now: float) -> None:
        self.now = max(self.now, now)

    def is_belied_by(self, times: Floats) -> bool:
        """Say whether rows show a false start. The caller then drops all that it has counted."""
        wall = machine_time()
        return wall + self.horizon < self.start < math.inf and bool(np.any(times <= wall))

    def follow(
        self, times: Floats, ids: Array | None = None, gaps: bool = True
    ) -> tuple[Floats, Bools]:
        """Take rows one by one; return the time after each, and which are refused.

        NaN is a row without a time. The result does not depend on how rows are batched. Without
        `gaps`, two outliers must also be within a horizon of each other.
        """
        nows, wall = np.fmax.accumulate(np.append(self.now, times)), machine_time()
        refused, timed = np.zeros(len(times), bool), ~np.isnan(times)
        furthest = wall + (self.horizon if np.any(times <= wall) else _FURTHEST_START)
        ahead = np.flatnonzero(times > nows[:-1] + min(self.horizon, self.stride))
        # Rows are taken at once from the last that might be an outlier on.
        careful = len(times) if self.now <= wall < nows[-1] else int(ahead.max(initial=-1)) + 1
        for row in range(len(times)):
            if row >= careful and self.outlier == -math.inf and self.now == nows[row]:
                if timed[row:].any():
                    self.start = min(self.start, float(nows[row + 1 + timed[row:].argmax()]))
                self.now, self.rows = float(nows[-1]), self.rows + int(timed[row:].sum())
                break
            if timed[row]:
                witness = None if ids is None else zlib.crc32(ids[row])
                limit = max(wall, self.now + self.horizon) if self.now > -math.inf else furthest
                refused[row] = times[row] > limit
                if not refused[row]:
                    self._step(float(times[row]), wall, gaps, witness)
            if nows[row + 1] != self.now:  # What follows has to be taken one by one as well.
                nows[row + 1], careful = self.now, len(times)
        return nows[1:], refused

    def follow_batch(self, times: Floats, ids: Array | None = None) -> Bools:
        """Take rows that have no order among them; return which are refused."""
        order = times.argsort()
        ascending, (first, rest) = (
            times[order],
            (None, None) if ids is None else np.split(ids[order], [1]),
        )
        _, refused = self.follow(ascending[:1], first)  # It may start the clock, and spare a loop.
        mostly_ahead = len(times) > 0 and ascending[len(times) // 2] > self.now + self.horizon
        refused = np.append(refused, self.follow(ascending[1:], rest, bool(mostly_ahead))[1])
        return times >= float(ascending[refused].min(initial=math.inf))

    def _step(self, at: float, wall: float, gaps: bool, witness: int | None) -> None:
        elapsed = max(self.now - self.start, 0)
        busy = self.stride < math.inf and self.rows >= _BUSY * (1 + elapsed / self.stride)
        reach = min(self.horizon, self.stride) if busy else self.horizon
        if self._is_outlier(at, wall, reach) and (witness is None or witness not in self.witnesses):
            self.witnesses = [*self.witnesses, witness][-_QUORUM_WHEN_BUSY:]
            enough = len(self.witnesses) >= (_QUORUM_WHEN_BUSY if busy else 2)
            if enough and (gaps or abs(at - self.outlier) <= self.horizon):
                self.advance(min(at, self.outlier))
        if self._is_outlier(at, wall, reach):
            self.outlier = at
        else:
            self.now, self.outlier, self.witnesses = max(self.now, at), -math.inf, []
            self.start = min(self.start, self.now)
        self.rows += 1

    def _is_outlier(self, at: float, wall: float, reach: float) -> bool:
        return self.now <= wall < at or -math.inf < self.now < at - reach

    def merge(self, other: "Clock") -> None:
        self.advance(other.now)
        self.rows, self.start = self.rows + other.rows, min(self.start, other.start)
        if other.outlier > self.outlier:
            self.outlier, self.witnesses = other.outlier, other.witnesses

    def store(self, counters: Fields) -> None:
        counters.update(now=self.now, leap=self.outlier)
        if self.stride < math.inf:
            counters["traffic"] = {"rows": self.rows, "start": self.start, "ids": self.witnesses}

    def restore(self, counters: Fields) -> None:
        self.now, self.outlier = float(counters["now"]), float(counters["leap"])
        times = self.now, self.outlier
        require(all(abs(at) < LATEST or at == -math.inf for at in times), "a time is not valid")
        self.witnesses = [None] * (self.outlier > -math.inf)
        if traffic := counters.get("traffic"):
            self.rows, self.start = int(traffic["rows"]), float(traffic["start"])
            self.witnesses = list(traffic["ids"])
