"""How a monitor's labels come: what share of them has come, and whether they are late."""

from typing import NamedTuple

import numpy as np

from streampr.inputs.arrays import Array, Floats
from streampr.monitoring.periods import ReviewPeriods
from streampr.monitoring.settings import MonitorSettings
from streampr.stats.delays import Completeness, Delays, Positives

_FEWEST_EXPECTED = 10
"""With fewer early labels to expect, their number is too far from normal to test."""


class Slowness(NamedTuple):
    """How few of the labels of the latest rows came early."""

    since: float
    z: float
    """The standard errors by which they are fewer than usual."""
    share: float
    """Their number over the usual number."""


class LabelArrivals:
    """What the known positives, settled or waiting, say of how labels come."""

    def __init__(
        self,
        delays: Delays,
        groups: Array,
        waiting: Positives,
        settings: MonitorSettings,
        now: float,
        *,
        needs_pace: bool = True,
    ) -> None:
        """The pace takes time to work out, and the alarms need none if no label is awaited."""
        self.groups = groups
        self.positives = waiting
        self.share = delays.labelled_share
        thresholds = settings.thresholds.tolist()
        self.pace = pace = delays.pace(waiting, thresholds, now, live=True) if needs_pace else None
        self.are_ahead = pace.are_ahead(waiting) if pace else np.zeros(len(groups), bool)
        self._settled = delays.positives
        self.burst_size = self._settled.plus(waiting).burst_size()
        self._maturity = settings.maturity
        self._now = now

    def completeness(self, ages: Floats) -> Completeness | None:
        return self.pace.at(ages, self._maturity) if self.pace else None

    def labels_between(self, start: float, end: float) -> int:
        """Return how many positive labels came after one time and up to another."""
        arrivals = self._settled.plus(self.positives).arrivals
        return int(np.count_nonzero((arrivals > start) & (arrivals <= end)))

    def slowness(self, periods: ReviewPeriods, start: float) -> Slowness | None:
        """Return the stretch of periods up to now whose labels most clearly came later than usual.

        A label is *early* if it came within the median delay, and in the first half of its row's
        life so far. The test is binomial, given the labels that have come. So it is blind to the
        number of positives, and a fall in prevalence does not pass for slow labels. Rows from
        before `start` are left out.
        """
        positives = self.positives.at(~self.are_ahead & ~np.isnan(self.positives.delays))
        positives = positives.at((positives.times >= start) & (positives.times <= self._now))
        if self.pace is None or not len(positives.times):
            return None
        ages = self._now - positives.times
        early_ages = np.minimum(ages / 2, np.median(self._settled.delays))
        by_now = self.pace.at(ages, self._maturity)
        cells = np.arange(len(ages)), by_now.bands_of(positives.scores)
        early_shares = self.pace.at(ages, early_ages).shares[cells]
        chances = np.minimum(early_shares / np.maximum(by_now.shares[cells], 1e-9), 1)

        newest = periods.number_of(self._now)
        periods_ago = newest - (positives.times // periods.length).astype(np.intp)
        # Entry i of each sum is for the latest i + 1 periods.
        found = np.bincount(periods_ago, positives.delays <= early_ages).cumsum()
        expected = np.bincount(periods_ago, chances).cumsum()
        variances = np.bincount(periods_ago, chances * (1 - chances)).cumsum()
        # The usual delays are a sample too.
        variances *= 1 + np.bincount(periods_ago).cumsum() / len(self._settled.delays)
        z = (expected - found) / np.sqrt(self.burst_size * np.maximum(variances, 1))
        z[expected < _FEWEST_EXPECTED * self.burst_size] = 0
        clearest = int(z.argmax())
        if z[clearest] <= 0:
            return None
        return Slowness(
            since=(newest - clearest) * periods.length,
            z=float(z[clearest]),
            share=float(found[clearest] / expected[clearest]),
        )
