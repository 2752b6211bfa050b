"""The periods by which a monitor keeps the evidence for its alarms, and reviews it."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Floats, Indices
from streampr.inputs.times import DAY
from streampr.monitoring.settings import MonitorSettings

FALSE_ALARMS = 0.05
"""The most that the chance of any false alarm in a month may be."""
_MONTH = 31 * DAY
_IN_A_WINDOW = 7
"""A window of a week has days for its periods, and a shorter window has as many periods."""
_MOST_TESTED = 96
"""It bounds the memory and the time of a review, where the maturity is many windows long."""
_FEWEST_KEPT = 32
"""So many periods give a fair idea of their scatter."""
_SPARE = 8
"""Periods that are kept before the settled window, to set that window against."""


class ReviewPeriods(NamedTuple):
    """They are aligned to the epoch. A period's number is its start divided by its length."""

    length: float
    """In seconds. It is a whole number of steps."""
    tested: int
    """How many periods reach from the start of the settled window to now."""
    kept: int

    @staticmethod
    def of(settings: MonitorSettings) -> "ReviewPeriods":
        step = settings.step
        span = settings.maturity + settings.window
        # Without limits only the labels are reviewed, and once a day is enough for that.
        wanted = min(settings.window / _IN_A_WINDOW, DAY) if settings.limits else DAY
        fewest_steps = math.ceil(span / _MOST_TESTED / step)
        most_steps = max(int(wanted / step), fewest_steps)
        # Periods that divide a day end when a nightly job does.
        choices = range(most_steps, max(fewest_steps, most_steps // 2 + 1) - 1, -1)
        steps = next((steps for steps in choices if DAY % (steps * step) == 0), most_steps)
        tested = math.ceil(span / (steps * step))
        return ReviewPeriods(
            length=steps * step, tested=tested, kept=max(tested + _SPARE, _FEWEST_KEPT)
        )

    def number_of(self, time: float) -> int:
        return int(time // self.length)

    def start_of(self, time: float) -> float:
        """Return the start of the period that holds a time."""
        return self.number_of(time) * self.length

    def last_moment_of(self, time: float) -> float:
        """Return the latest time in the period that holds a time."""
        moment = self.start_of(time) + self.length
        while self.number_of(moment) > self.number_of(time):
            moment = math.nextafter(moment, -math.inf)
        return max(moment, time)

    def parts(self, times: Floats, ids: Array) -> list[Indices | slice]:
        """Return the events of each period that has some, oldest first.

        No event is put before an earlier event of its id. A time of minus infinity is in the first.
        """
        first = times.min(initial=math.inf, where=times > -math.inf)
        if first == math.inf or self.number_of(first) == self.number_of(times.max()):
            return [slice(None)]
        places = (times.clip(first) // self.length).astype(np.int64) - self.number_of(first)
        if np.any(places[1:] < places[:-1]):
            by_id = ids.argsort(kind="stable")
            offsets = np.append(0, ids[by_id][1:] != ids[by_id][:-1]).cumsum() * (places.max() + 1)
            places[by_id] = np.maximum.accumulate(places[by_id] + offsets) - offsets
        order = places.argsort(kind="stable")
        return list(np.split(order, np.flatnonzero(np.diff(places[order])) + 1))

    def chance_per_review(self, share: float) -> float:
        """Return the chance of a false alarm at one review, for a test with some share of them."""
        return FALSE_ALARMS * share / max(_MONTH / self.length, 1)

    def critical_z(self, share: float) -> float:
        """Return the standard errors that a stretch needs, by Bonferroni's bound.

        Stretches of similar lengths have most of their rows in common, so each doubling of the
        length counts as one test.
        """
        lengths = 1 + math.log2(self.kept)
        return -NormalDist().inv_cdf(self.chance_per_review(share) / lengths)
