"""How much wider intervals must be because real days differ, with their storms and their sales.

The method is the jackknife: leave out one day at a time, and take the variance of the figure on
the logit scale. That variance, over the one that independent rows would give, is the figure's
*design effect*. An interval then counts each row as that much less. It holds for other days like
these, and cannot cover a season that the log has not seen.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from streampr.curves.buckets import BucketTable
from streampr.curves.gathering import order_by_curve
from streampr.curves.intervals import FEW_POSITIVES, Intervals, RowWeights
from streampr.curves.jackknife import LeftOut, jackknife_variance, log_odds, variance_ratio
from streampr.inputs.arrays import TINY, Bools, Floats, Indices
from streampr.inputs.days import DAY_BUCKETS, WEEK

_MOST_ON_ONE_DAY = 0.9
"""A log with a larger share of its rows on one day is that day's, with a few strays."""


def can_show_scatter(rows_by_day: Floats, positives: Floats) -> Bools:
    """Say which curves span a week or more, given a row of buckets for each.

    With only a few positives, the rows' own noise hides the days, and a jackknife is erratic.
    """
    has_rows = rows_by_day > 0
    near_by = sum(np.roll(has_rows, shift, axis=1).astype(np.int8) for shift in range(WEEK - 1))
    spans_a_week = np.max(near_by, axis=1, initial=0) < has_rows.sum(axis=1)
    is_spread = rows_by_day.max(axis=1) <= _MOST_ON_ONE_DAY * rows_by_day.sum(axis=1)
    can_show: Bools = spans_a_week & is_spread & (positives >= FEW_POSITIVES)
    return can_show


@dataclass(frozen=True, eq=False)
class DayTable(BucketTable):
    """The sums by day of each curve that `can_show_scatter`. The other curves have no bins.

    The ratios of variances that its methods return become design effects through `widened`.
    """

    WIDTH: ClassVar[int] = DAY_BUCKETS

    @property
    def has_days(self) -> Bools:
        return self.bins.sizes > 0

    @cached_property
    def buckets(self) -> Indices:
        """The number of each curve's buckets that have rows."""
        buckets: Indices = np.count_nonzero(self._by_bucket(self.mass), axis=1)
        return buckets

    def widened(
        self, ratios: Floats, z: Floats | float, curves: Indices | slice = slice(None)
    ) -> Floats:
        """Return design effects, given variances between days over those of independent rows.

        No effect is under 1. The variance of the rows is known well, so Student's t applies only to
        what the days add to it. Where days are alike, an interval thus stays about as it was.
        """
        return 1 + np.fmax(ratios - 1, 0) * self.widening(z, curves)

    def changes_without_each_day(self, influence: Floats) -> Floats:
        """Return how a figure would change without each day, given the influence of its rows.

        Each curve has a row, with NaN for a day that it lacks. A day that has more of the positives
        leaves fewer to go by, and so moves the figure more than its influence says.
        """
        positives = self._positives_by_bucket
        shares = positives / np.maximum(positives.sum(axis=1, keepdims=True), TINY)
        changes = -influence / (1 - np.minimum(shares, _MOST_ON_ONE_DAY))
        return np.where(self._by_bucket(self.mass) > 0, changes, np.nan)

    def margins_of_difference(
        self, changes: Floats, of_rows: Intervals, effects: Floats, z: float
    ) -> Intervals:
        """Return how far below and above its estimate a difference between models may lie.

        `changes` has a row for each curve, with NaN where there is no day to leave out, and
        `of_rows` has the margins for independent rows. Most of a difference is often made on a few
        rare days, and a log that has missed those shows too little scatter. So each side is taken
        as if the log had one more day like its most extreme on that side.

        That caution counts as far as days differ, by the difference itself or by the design
        `effects` of AP. Where days are alike, the margins thus stay about as they were.
        """
        is_day = np.isfinite(changes)
        days = np.count_nonzero(is_day, axis=1)
        changes = np.where(is_day, changes, 0.0)
        sums = changes.sum(axis=1)
        variance = jackknife_variance(sums, np.square(changes).sum(axis=1), days)
        pulls = is_day * ((sums / np.maximum(days, 1))[:, None] - changes)
        t = z * np.sqrt(self.widening(z))

        def margin(of_rows: Floats, pull: Floats) -> Floats:
            of_days = t * np.sqrt(variance + pull**2) + pull
            ratios = variance / np.maximum(np.square(of_rows / z), TINY)
            share_due_to_days = 1 - 1 / np.maximum(ratios, effects)
            added = np.maximum(of_days**2 - of_rows**2, 0)
            margins: Floats = np.sqrt(of_rows**2 + share_due_to_days * added)
            return margins

        below = margin(of_rows.low, -pulls.min(axis=1, initial=0))
        return Intervals(-below, margin(of_rows.high, pulls.max(axis=1, initial=0)))

    @np.errstate(all="ignore")
    def of_average_precision(self, weights: RowWeights) -> Floats:
        """Return the ratio of variances for each curve's AP."""
        curves = np.flatnonzero(self.has_days)
        count = self._influence.steps.totals[curves] / weights.positive[curves]
        # AP needs only the bins at which recall rises.
        rises = LeftOut.of(self, np.flatnonzero(self._pooled[0]))
        starts = rises.segments.starts

        def smoothed_logit(tp: Floats, fp: Floats) -> Floats:
            positives = tp[..., :-1] - tp[..., rises.next_bins]
            precision = (tp / np.maximum(tp + fp, TINY))[..., :-1]
            hits = np.add.reduceat(positives * precision, starts, axis=-1)
            value = hits / np.maximum(tp[..., starts], TINY)
            return log_odds(value * count, (1 - value) * count)

        value = self._influence.average_precision[curves]
        slope = count / (value * count + 0.5) + count / ((1 - value) * count + 0.5)
        independent = self._variance_if_independent(weights)[curves] * slope**2
        ratios = np.ones(len(self.bins))
        ratios[curves] = variance_ratio(
            rises.variance(smoothed_logit, self.buckets[curves]), independent
        )
        return ratios

    def of_precision(
        self, lower: Floats, upper: Floats | None, curves: Indices, weights: RowWeights
    ) -> Floats:
        """Return the ratio for the precision from each threshold up, and below any `upper`.

        Each threshold comes with its curve.
        """
        firsts = self._bins_around(lower, curves)
        ends = np.full_like(firsts, len(self.lows))
        if upper is not None:
            ends = self._bins_around(upper, curves)
        (owners, firsts, ends), places = self._distinct(curves, firsts, ends)
        left_out = LeftOut.of(self, np.append(firsts, ends))
        low, high = left_out.places[firsts], left_out.places[ends]

        def hits_and_misses(tp: Floats, fp: Floats) -> tuple[Floats, Floats]:
            hits = (tp[..., low] - tp[..., high]) / weights.positive[owners]
            return hits, (fp[..., low] - fp[..., high]) / weights.negative[owners]

        ratios = left_out.of_shares(hits_and_misses, self.buckets[owners])
        return self._at_thresholds(ratios[places], curves)

    def of_recall(self, thresholds: Floats, curves: Indices, weights: RowWeights) -> Floats:
        """Return the ratio for the recall at each threshold, which comes with its curve."""
        (owners, firsts), places = self._distinct(curves, self._bins_around(thresholds, curves))
        left_out = LeftOut.of(self, firsts)
        low, lowest = left_out.places[firsts], left_out.places[self.bins.starts[owners]]

        def hits_and_misses(tp: Floats, fp: Floats) -> tuple[Floats, Floats]:
            weight = weights.positive[owners]
            return tp[..., low] / weight, (tp[..., lowest] - tp[..., low]) / weight

        ratios = left_out.of_shares(hits_and_misses, self.buckets[owners])
        return self._at_thresholds(ratios[places], curves)

    def _bins_around(self, thresholds: Floats, curves: Indices) -> Indices:
        """Return the bin that each threshold lies in, and then the first bin from each one up.

        The number of all bins stands for none.
        """
        order, segments = order_by_curve(thresholds, curves, len(self.bins))
        bins = np.empty((2, len(thresholds)), np.intp)
        bins[0, order] = self.bins.search(self.lows, thresholds[order], segments, "right") - 1
        bins[1, order] = self.bins.search(self.lows, thresholds[order], segments, "left")
        bins = np.maximum(bins, self.bins.starts[curves])
        return np.where(bins < self.bins.ends[curves], bins, len(self.lows)).ravel()

    def _at_thresholds(self, around: Floats, curves: Indices) -> Floats:
        """A threshold inside a bin takes the larger of the effects at the bin's two edges."""
        return np.where(self.has_days[curves], around.reshape(2, -1).max(axis=0), 1.0)

    def _distinct(self, curves: Indices, *bins: Indices) -> tuple[tuple[Indices, ...], Indices]:
        """Return each distinct curve with its bins, and where each threshold's are among those."""
        shape = [len(self.bins)] + [len(self.lows) + 1] * len(bins)
        codes = np.ravel_multi_index((np.tile(curves, 2), *bins), shape)
        distinct, places = np.unique(codes, return_inverse=True)
        return np.unravel_index(distinct, shape), places
