"""Event time: the latest time that a stream can be believed to have reached.

A row *leaps* if it is more than a horizon ahead, or would take the clock past the machine's own.
That is a gap in the traffic, a simulation or a wrong timestamp, so the clock follows only once two
rows in a row have leapt. A row that does both is refused.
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
    leap: float = -math.inf
    """The time of the last row, if that leapt."""

    @property
    def latest(self) -> float:
        """`now`, or until there is one, the time of a first row that leapt."""
        return self.now if self.now > -math.inf else self.leap

    def advance(self, now: float) -> None:
        self.now = max(self.now, now)

    def follow(self, times: Floats, gaps: bool = True) -> tuple[Floats, Bools]:
        """Take rows one by one; return the time after each, and which are refused.

        NaN is a row without a time. The result does not depend on how rows are batched. Without
        `gaps`, two leaps must also be within a horizon of each other.
        """
        nows, wall = np.fmax.accumulate(np.append(self.now, times)), time.time() + _SKEW
        refused = np.zeros(len(times), bool)
        leaps = self.now <= wall < nows[-1] or np.any(times > nows[:-1] + self.horizon)
        if self.leap == -math.inf and not leaps:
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
        if self._leaps(at, wall) and (gaps or abs(at - self.leap) <= self.horizon):
            self.advance(min(at, self.leap))
        if self._leaps(at, wall):
            self.leap = at
        else:
            self.now, self.leap = max(self.now, at), -math.inf
        return True

    def _leaps(self, at: float, wall: float) -> bool:
        return self.now <= wall < at or -math.inf < self.now < at - self.horizon

    def store(self, counters: dict[str, Any]) -> None:
        counters.update(now=self.now, leap=self.leap)

    def restore(self, counters: dict[str, Any]) -> None:
        self.now, self.leap = float(counters["now"]), float(counters["leap"])
        times = self.now, self.leap
        require(all(abs(at) < LATEST or at == -math.inf for at in times), "a time is not valid")
