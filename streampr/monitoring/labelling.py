"""How a monitor's labels come: what share of them has come, and whether they are slower than usual.

`ViewFigures` makes a `LabelArrivals` for its estimates and for the alarms. The usual delays are
those of the settled positives, from which `stats/delays.py` learns the *pace* of the labels. A
*load* is many labels that come at once, as from a nightly job.
"""

from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Floats
from streampr.monitoring.periods import ReviewPeriods
from streampr.monitoring.settings import MonitorSettings
from streampr.stats.delays import Completeness, Delays, Pace, Positives

_FEWEST_EXPECTED = 10
"""With fewer early labels to expect, their number is too far from normal to test."""
SMALLEST_SHARE = 1e-9
"""A share of labels is raised to this before it divides, so that a share of 0 gives no NaN."""


class Slowness(NamedTuple):
    """By how much the early labels of the latest rows fall short of their usual number."""

    since: float
    """The start of the periods in which the shortfall is clearest."""
    z: float
    """The standard errors by which the early labels are fewer than usual."""
    share: float
    """The number of early labels over their usual number."""


class LabelArrivals:
    """What the known positives, settled or waiting, say of how labels come."""

    def __init__(
        self,
        delays: Delays,
        waiting: Positives,
        waiting_groups: Array,
        settings: MonitorSettings,
        now: float,
        *,
        needs_pace: bool = True,
    ) -> None:
        """Learn how labels come, as of `now`.

        Args:
            delays: The delays of the settled positives.
            waiting: The predictions that have a positive label, and have yet to settle.
            waiting_groups: The group code of each of those predictions.
            settings: The monitor's settings.
            now: The present event time.
            needs_pace: The pace takes time to learn, and alarms need none if no label is awaited.
        """
        self.waiting = waiting
        self.waiting_groups = waiting_groups
        self.labelled_share = delays.labelled_share
        """The share of the rows that get a label in the end."""
        self.pace: Pace | None = None
        """None if it is not needed, or if too few positives have settled to learn it from."""
        if needs_pace:
            self.pace = delays.pace(waiting, settings.thresholds.tolist(), now, live=True)
        self.is_in_unfinished_load = np.zeros(len(waiting_groups), bool)
        """Which waiting positives came in a load that may be under way, and must not count yet."""
        if self.pace is not None:
            self.is_in_unfinished_load = self.pace.are_in_unfinished_load(waiting)
        self._settled = delays.positives
        self.burst_size = self._settled.plus(waiting).burst_size()
        """How many positives come together from one unit. It multiplies variances."""
        self._maturity = settings.maturity
        self._now = now

    def completeness(self, ages: Floats) -> Completeness | None:
        """Return the share of the positive labels that has come at each age, if that is known."""
        if self.pace is None:
            return None
        return self.pace.completeness_at(ages, self._maturity)

    def labels_between(self, start: float, end: float) -> int:
        """Return how many positive labels came after `start`, and no later than `end`."""
        arrivals = self._settled.plus(self.waiting).arrivals
        return int(np.count_nonzero((arrivals > start) & (arrivals <= end)))

    def slowness(self, periods: ReviewPeriods, start: float) -> Slowness | None:
        """Return the stretch of periods up to now whose labels most clearly came later than usual.

        A label is *early* if it came within the median delay, and in the first half of its row's
        life so far. The test is binomial, given the labels that have come. If p is each label's
        usual chance of being early, z = (sum of p - early labels) / sqrt(sum of p (1 - p)). So the
        test is blind to the number of positives, and a fall in prevalence does not pass for slow
        labels. Rows from before the time `start` are left out.

        The result is None if the pace is unknown, or if no stretch is slower than usual.
        """
        positives = self.waiting.take(~self.is_in_unfinished_load & ~np.isnan(self.waiting.delays))
        positives = positives.take((positives.times >= start) & (positives.times <= self._now))
        if self.pace is None or not len(positives.times):
            return None
        ages = self._now - positives.times
        longest_early_delays = np.minimum(ages / 2, np.median(self._settled.delays))
        is_early = positives.delays <= longest_early_delays

        # The shares have the axes (positive, band of scores), and each positive takes its band's.
        by_now = self.pace.completeness_at(ages, self._maturity)
        entries = np.arange(len(ages)), by_now.bands_of(positives.scores)
        shares_by_now = np.maximum(by_now.shares[entries], SMALLEST_SHARE)
        early_shares = self.pace.completeness_at(ages, longest_early_delays).shares[entries]
        chances = np.minimum(early_shares / shares_by_now, 1)

        newest_period = periods.number_of(self._now)
        periods_ago = newest_period - (positives.times // periods.length).astype(np.intp)
        # Entry i of each sum is for the latest i + 1 periods.
        label_counts = np.bincount(periods_ago).cumsum()
        early_counts = np.bincount(periods_ago, weights=is_early).cumsum()
        expected_counts = np.bincount(periods_ago, weights=chances).cumsum()
        variances = np.bincount(periods_ago, weights=chances * (1 - chances)).cumsum()
        # The usual delays are a sample too.
        variances *= 1 + label_counts / len(self._settled.delays)
        z = (expected_counts - early_counts) / np.sqrt(self.burst_size * np.maximum(variances, 1))
        z[expected_counts < _FEWEST_EXPECTED * self.burst_size] = 0

        clearest = int(z.argmax())
        if z[clearest] <= 0:
            return None
        return Slowness(
            since=(newest_period - clearest) * periods.length,
            z=float(z[clearest]),
            share=float(early_counts[clearest] / expected_counts[clearest]),
        )
