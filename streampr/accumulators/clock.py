"""Event time: the latest time that a stream can be believed to have reached.

A row that is more than a horizon ahead is a *leap*: a gap in the traffic, or a wrong timestamp.
The clock follows once two rows in a row have leapt. It never follows a leap into the machine's
own future, and such a row is refused.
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

    def advance(self, now: float) -> None:
        self.now = max(self.now, now)

    def follow(self, times: Floats) -> tuple[Floats, Bools]:
        """Take rows one by one; return the time after each, and which are refused.

        NaN is a row without a time. The result does not depend on how rows are batched.
        """
        nows = np.fmax.accumulate(np.append(self.now, times))
        refused = np.zeros(len(times), bool)
        if self.leap == -math.inf and not np.any(times > nows[:-1] + self.horizon):
            self.now = float(nows[-1])
        else:
            wall = time.time()
            for row, at in enumerate(times.tolist()):
                refused[row] = not self._step(at, wall)
                nows[row + 1] = self.now
        return nows[1:], refused

    def follow_batch(self, times: Floats) -> Bools:
        """Take rows that have no order among them; return which are refused."""
        latest = float(times.max(initial=-math.inf))
        if latest <= self.now + self.horizon:
            self.advance(latest)
            self.leap = -math.inf if len(times) else self.leap
            return np.zeros(len(times), bool)
        ascending = np.sort(times)
        _, refused = self.follow(
            ascending[:1]
        )  # It may start the clock, and spare the rest a loop.
        refused = np.append(refused, self.follow(ascending[1:])[1])
        return times >= float(ascending[refused].min(initial=math.inf))

    def _step(self, at: float, wall: float) -> bool:
        if math.isnan(at):
            return True
        started = self.now > -math.inf
        if at > self.now + self.horizon:
            if at > wall + (_SKEW if started else _FURTHEST_START):
                return False
            self.advance(min(at, self.leap) if started else at)
        if at > self.now + self.horizon:
            self.leap = at
        else:
            self.now, self.leap = max(self.now, at), -math.inf
        return True

    def store(self, counters: dict[str, Any]) -> None:
        counters.update(now=self.now, leap=self.leap)

    def restore(self, counters: dict[str, Any]) -> None:
        self.now, self.leap = float(counters["now"]), float(counters["leap"])
        require(
            all(abs(t) < LATEST or t == -math.inf for t in (self.now, self.leap)), "a time is bad"
        )
