"""Event time: the latest time that a stream can be believed to have reached.

A row is an *outlier* if it is more than a horizon ahead, or would take the clock past the
machine's own. That is a gap in the traffic, a simulation or a wrong timestamp, so the clock follows
only after two outliers in a row. A row that is ahead in both ways is refused.
"""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampr.inputs.arrays import Bools, Floats
from streampr.inputs.times import LATEST
from streampr.state.node import require

_SKEW = 300.0
_FURTHEST_START = 10 * 365 * 86400.0  # A simulation may begin in the future, within reason.


@dataclass
class Clock:
    horizon: float
    now: float = -math.inf
    outlier: float = -math.inf
    """The time of the last row, if that was an outlier. A state file calls it `leap`."""

    @property
    def latest(self) -> float:
        """`now`, or until there is one, the time of a first row that was an outlier."""
        return self.now if self.now > -math.inf else self.outlier

    def advance(self, now: float) -> None:
        self.now = max(self.now, now)

    def follow(self, times: Floats, gaps: bool = True) -> tuple[Floats, Bools]:
        """Take rows one by one; return the time after each, and which are refused.

        NaN is a row without a time. The result does not depend on how rows are batched. Without
        `gaps`, two outliers must also be within a horizon of each other.
        """
        nows, wall = np.fmax.accumulate(np.append(self.now, times)), time.time() + _SKEW
        refused = np.zeros(len(times), bool)
        jumps = self.now <= wall < nows[-1] or np.any(times > nows[:-1] + self.horizon)
        if self.outlier == -math.inf and not jumps:
            self.now = float(nows[-1])
        else:
            for row, at in enumerate(times.tolist()):
                refused[row] = not math.isnan(at) and not self._step(at, wall, gaps)
                nows[row + 1] = self.now
        return nows[1:], refused

    def follow_batch(self, times: Floats) -> Bools:
        """Take rows that have no order among them; return which are refused."""
        ascending = np.sort(times)
        _, refused = self.follow(ascending[:1])  # It may start the clock, and spare a loop.
        mostly_ahead = len(times) > 0 and ascending[len(times) // 2] > self.now + self.horizon
        refused = np.append(refused, self.follow(ascending[1:], bool(mostly_ahead))[1])
        return times >= float(ascending[refused].min(initial=math.inf))

    def _step(self, at: float, wall: float, gaps: bool) -> bool:
        started = self.now > -math.inf
        if at > wall + _FURTHEST_START * (not started) and at > self.now + self.horizon:
            return False
        if self._is_outlier(at, wall) and (gaps or abs(at - self.outlier) <= self.horizon):
            self.advance(min(at, self.outlier))
        if self._is_outlier(at, wall):
            self.outlier = at
        else:
            self.now, self.outlier = max(self.now, at), -math.inf
        return True

    def _is_outlier(self, at: float, wall: float) -> bool:
        return self.now <= wall < at or -math.inf < self.now < at - self.horizon

    def store(self, counters: dict[str, Any]) -> None:
        counters.update(now=self.now, leap=self.outlier)

    def restore(self, counters: dict[str, Any]) -> None:
        self.now, self.outlier = float(counters["now"]), float(counters["leap"])
        times = self.now, self.outlier
        require(all(abs(at) < LATEST or at == -math.inf for at in times), "a time is not valid")
