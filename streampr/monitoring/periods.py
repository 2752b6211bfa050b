"""The periods by which a monitor keeps the evidence for its alarms.

Event time is cut into *periods* of a whole number of steps. The alarms are *reviewed* as each
period ends: `join.py` pauses between events for that, and `watch.py` does the review. A *stretch*
is some periods in succession. This module also divides the chance of a false alarm among reviews.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Floats, Indices
from streampr.inputs.times import DAY
from streampr.monitoring.settings import MonitorSettings

_MONTHLY_FALSE_ALARM_CHANCE = 0.05
"""The most that the chance of any false alarm in a month may be, as the manual promises."""
_MONTH = 31 * DAY
"""The longest month, so that the promise holds for every month."""
_PERIODS_PER_WINDOW = 7
"""A window of a week has days for its periods, and a shorter window has as many periods."""
_MOST_TESTED_PERIODS = 96
"""This bounds the memory and the time of a review, where the maturity is many windows long."""
_FEWEST_KEPT_PERIODS = 32
"""So many periods give a fair idea of how much periods differ."""
_SPARE_PERIODS = 8
"""So many periods are kept from before the settled window, to compare that window with."""


class ReviewPeriods(NamedTuple):
    """Periods that are aligned to the epoch. A period's *number* is its start over its length."""

    length: float
    """The seconds in a period, which are a whole number of steps."""
    tested_count: int
    """How many periods reach from the start of the settled window to now."""
    kept_count: int
    """How many of the latest periods keep their counts. It is more than `tested_count`."""

    @staticmethod
    def from_settings(settings: MonitorSettings) -> "ReviewPeriods":
        """Choose the periods for a monitor's window, step and maturity."""
        tested_span = settings.maturity + settings.window
        length = _steps_per_period(settings, tested_span) * settings.step
        tested_count = math.ceil(tested_span / length)
        kept_count = max(tested_count + _SPARE_PERIODS, _FEWEST_KEPT_PERIODS)
        return ReviewPeriods(length=length, tested_count=tested_count, kept_count=kept_count)

    def number_of(self, time: float) -> int:
        """Return the number of the period that holds a time."""
        return int(time // self.length)

    def start_of(self, time: float) -> float:
        """Return the start of the period that holds a time."""
        return self.number_of(time) * self.length

    def end_of(self, time: float) -> float:
        """Return the end of the period that holds a time, which is the start of the next period."""
        return self.start_of(time) + self.length

    def last_moment_of(self, time: float) -> float:
        """Return the latest time in the period that holds a time."""
        moment = self.end_of(time)
        # With a fractional length, rounding can leave the end several floats past the boundary.
        while self.number_of(moment) > self.number_of(time):
            moment = math.nextafter(moment, -math.inf)
        return max(moment, time)

    def split_events(self, times: Floats, ids: Array) -> list[Indices | slice]:
        """Return the indices of the events of each period that has events, oldest period first.

        No event is put before an earlier event with the same id. An event whose time is minus
        infinity goes into the first period.
        """
        earliest = times.min(initial=math.inf, where=times > -math.inf)
        if earliest == math.inf or self.number_of(earliest) == self.number_of(times.max()):
            return [slice(None)]
        periods = (times.clip(earliest) // self.length).astype(np.int64) - self.number_of(earliest)
        is_out_of_order = np.any(periods[1:] < periods[:-1])
        if is_out_of_order:
            _keep_order_within_ids(periods, ids)
        order = periods.argsort(kind="stable")
        first_events = np.flatnonzero(np.diff(periods[order])) + 1
        return list(np.split(order, first_events))

    def chance_per_review(self, share: float) -> float:
        """Return the chance of a false alarm that a test may have at one review.

        `share` is the test's share of the monthly chance. By Bonferroni's bound, that share is
        divided evenly among the reviews of a month.
        """
        reviews_per_month = max(_MONTH / self.length, 1)
        return _MONTHLY_FALSE_ALARM_CHANCE * share / reviews_per_month

    def critical_z(self, share: float) -> float:
        """Return by how many standard errors a stretch must be under a limit to raise an alarm.

        By Bonferroni's bound, `chance_per_review(share)` is divided among the stretches that one
        review tests. Stretches of similar lengths have most of their rows in common, so each
        doubling of the length counts as one test.
        """
        test_count = 1 + math.log2(self.kept_count)
        return -NormalDist().inv_cdf(self.chance_per_review(share) / test_count)


def _steps_per_period(settings: MonitorSettings, tested_span: float) -> int:
    """Return the length of a period in steps. `tested_span` is the seconds that a review tests."""
    step = settings.step
    # Without limits only the labels are reviewed, and once a day is enough for that.
    wanted_length = min(settings.window / _PERIODS_PER_WINDOW, DAY) if settings.limits else DAY
    fewest_steps = math.ceil(tested_span / _MOST_TESTED_PERIODS / step)
    most_steps = max(int(wanted_length / step), fewest_steps)

    # Periods that divide a day end when a nightly job does. That is worth a shorter period, as
    # long as it keeps over half of its length.
    fewest_acceptable = max(fewest_steps, most_steps // 2 + 1)
    for steps in range(most_steps, fewest_acceptable - 1, -1):
        if DAY % (steps * step) == 0:
            return steps
    return most_steps


def _keep_order_within_ids(periods: Array, ids: Array) -> None:
    """Raise each event's period, in place, to the latest period of the earlier events of its id."""
    by_id = ids.argsort(kind="stable")
    starts_new_id = np.append(0, ids[by_id][1:] != ids[by_id][:-1])
    # The offsets lift each id above all ids before it, so that one running maximum serves them all.
    offsets = starts_new_id.cumsum() * (periods.max() + 1)
    periods[by_id] = np.maximum.accumulate(periods[by_id] + offsets) - offsets
