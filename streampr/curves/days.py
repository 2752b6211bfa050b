"""How much wider intervals must be because real days differ, with their storms and their sales.

The method is the jackknife: leave out one day at a time, and take the variance of the figure on
the logit scale. That variance, over the variance with independent rows, is a *variance ratio*, and
gives the figure's *design effect*. An interval then counts each row as that much less. It holds for
other days like these, and cannot cover a season that the log has not seen.

Days take turns among `DAY_BUCKETS` buckets, and here a *day* is such a bucket.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from streampr.curves.buckets import BucketTable
from streampr.curves.gathering import order_by_curve
from streampr.curves.intervals import FEW_POSITIVES, Intervals, RowWeights
from streampr.curves.jackknife import (
    HALF_ROW,
    Jackknife,
    jackknife_variance,
    log_odds,
    variance_ratio,
)
from streampr.inputs.arrays import TINY, Bools, Floats, Indices
from streampr.inputs.days import DAY_BUCKETS, WEEK

_MOST_ON_ONE_DAY = 0.9
"""A log with a larger share of its rows on one day is that day's, with a few strays.

It also caps a day's share of the positives, where a change is divided by one less that share.
"""


def can_show_scatter(rows_by_day: Floats, positives: Floats) -> Bools:
    """Say which curves span a week or more, are not mostly one day, and have enough positives.

    `rows_by_day` has the axes (curve, day), and `positives` has each curve's effective number. With
    only a few positives, the rows' own noise hides the days, and a jackknife is erratic.
    """
    has_rows = rows_by_day > 0
    # Rows span a week unless some six days in a row hold them all. The buckets wrap round.
    days_in_window = np.zeros(has_rows.shape, np.int8)
    for shift in range(WEEK - 1):
        days_in_window += np.roll(has_rows, shift, axis=1)
    spans_a_week = days_in_window.max(axis=1, initial=0) < np.count_nonzero(has_rows, axis=1)
    is_spread = rows_by_day.max(axis=1) <= _MOST_ON_ONE_DAY * rows_by_day.sum(axis=1)
    can_show: Bools = spans_a_week & is_spread & (positives >= FEW_POSITIVES)
    return can_show


@dataclass(frozen=True, eq=False)
class DayTable(BucketTable):
    """The sums by day of each curve that `can_show_scatter`. The other curves have no bins.

    Those other curves get a variance ratio of 1. Thresholds are given as edges among stored scores,
    in any order, and `curves` then has the curve of each threshold.
    """

    BUCKET_COUNT: ClassVar[int] = DAY_BUCKETS

    @property
    def has_days(self) -> Bools:
        """Which curves have sums by day."""
        return self.bins.sizes > 0

    @cached_property
    def used_bucket_counts(self) -> Indices:
        """The number of each curve's days that have rows."""
        buckets: Indices = np.count_nonzero(self._sum_by_bucket(self.mass), axis=1)
        return buckets

    def design_effects(
        self, variance_ratios: Floats, z: Floats | float, curves: Indices | slice = slice(None)
    ) -> Floats:
        """Return 1 + (ratio - 1) (t / z)² for each variance ratio, and never under 1.

        The variance of the rows is known well, so Student's t applies only to what the days add to
        it. Where days are alike, an interval thus stays about as it was.
        """
        return 1 + np.fmax(variance_ratios - 1, 0) * self.widening(z, curves)

    # The variance ratios of one model's figures.

    @np.errstate(all="ignore")
    def average_precision_variance_ratios(self, weights: RowWeights) -> Floats:
        """Return the variance ratio of each curve's AP.

        AP's logit is smoothed as that of a ratio is, with the positives as its rows.
        """
        curves = np.flatnonzero(self.has_days)
        positive_rows = self._influence.steps.totals[curves] / weights.positive[curves]
        # AP needs only the bins at which recall rises.
        jackknife = Jackknife.from_table(self, np.flatnonzero(self._mass_by_bin.positives))
        lowest_slots = jackknife.segments.starts

        def smoothed_logit(tp: Floats, fp: Floats) -> Floats:
            positives_in_slot = tp[..., :-1] - tp[..., jackknife.next_slots]
            precision = (tp / np.maximum(tp + fp, TINY))[..., :-1]
            precision_sums = np.add.reduceat(positives_in_slot * precision, lowest_slots, axis=-1)
            ap = precision_sums / np.maximum(tp[..., lowest_slots], TINY)
            return log_odds(ap * positive_rows, (1 - ap) * positive_rows)

        # The delta method carries the variance with independent rows over to the same scale.
        ap = self._influence.average_precision[curves]
        smoothed_hits = ap * positive_rows + HALF_ROW
        smoothed_misses = (1 - ap) * positive_rows + HALF_ROW
        slope = positive_rows / smoothed_hits + positive_rows / smoothed_misses
        ratios = np.ones(len(self.bins))
        ratios[curves] = variance_ratio(
            between_days=jackknife.variance(smoothed_logit, self.used_bucket_counts[curves]),
            independent=self._variance_if_independent(weights)[curves] * slope**2,
        )
        return ratios

    def precision_variance_ratios(
        self, lower: Floats, upper: Floats | None, curves: Indices, weights: RowWeights
    ) -> Floats:
        """Return the variance ratio of the precision from each `lower` up to any `upper`."""
        first_bins = self._bins_around(lower, curves)
        if upper is None:
            end_bins = np.full_like(first_bins, self._no_bin)
        else:
            end_bins = self._bins_around(upper, curves)
        cases, case_of_threshold = self._distinct_cases(curves, first_bins, end_bins)
        case_curves, first_bins, end_bins = cases
        jackknife = Jackknife.from_table(self, np.append(first_bins, end_bins))
        first_slots = jackknife.slot_of_bin[first_bins]
        end_slots = jackknife.slot_of_bin[end_bins]

        def hits_and_misses(tp: Floats, fp: Floats) -> tuple[Floats, Floats]:
            hits = (tp[..., first_slots] - tp[..., end_slots]) / weights.positive[case_curves]
            misses = (fp[..., first_slots] - fp[..., end_slots]) / weights.negative[case_curves]
            return hits, misses

        ratios = jackknife.variance_ratios(hits_and_misses, self.used_bucket_counts[case_curves])
        return self._larger_of_both_sides(ratios[case_of_threshold], curves)

    def recall_variance_ratios(
        self, thresholds: Floats, curves: Indices, weights: RowWeights
    ) -> Floats:
        """Return the variance ratio of the recall at each threshold."""
        first_bins = self._bins_around(thresholds, curves)
        cases, case_of_threshold = self._distinct_cases(curves, first_bins)
        case_curves, first_bins = cases
        jackknife = Jackknife.from_table(self, first_bins)
        first_slots = jackknife.slot_of_bin[first_bins]
        lowest_slots = jackknife.slot_of_bin[self.bins.starts[case_curves]]

        def hits_and_misses(tp: Floats, fp: Floats) -> tuple[Floats, Floats]:
            weight = weights.positive[case_curves]
            hits = tp[..., first_slots] / weight
            misses = (tp[..., lowest_slots] - tp[..., first_slots]) / weight
            return hits, misses

        ratios = jackknife.variance_ratios(hits_and_misses, self.used_bucket_counts[case_curves])
        return self._larger_of_both_sides(ratios[case_of_threshold], curves)

    @property
    def _no_bin(self) -> int:
        """The number that stands for the end of a curve's bins, from which nothing is flagged."""
        return len(self.lows)

    def _bins_around(self, thresholds: Floats, curves: Indices) -> Indices:
        """Return the first flagged bin when each threshold is rounded down, and when rounded up.

        The sums cannot part a bin, so a threshold inside one is tried on both *sides* of it. The
        result has the axes (side, threshold), and may have `_no_bin`.
        """
        order, segments = order_by_curve(thresholds, curves, len(self.bins))
        ascending = thresholds[order]
        bins = np.empty((2, len(thresholds)), np.intp)
        rounded_down, rounded_up = bins  # Views, which fill `bins`.
        rounded_down[order] = self.bins.search(self.lows, ascending, segments, "right") - 1
        rounded_up[order] = self.bins.search(self.lows, ascending, segments, "left")
        bins = np.maximum(bins, self.bins.starts[curves])
        return np.where(bins < self.bins.ends[curves], bins, self._no_bin)

    def _distinct_cases(
        self, curves: Indices, *bins: Indices
    ) -> tuple[tuple[Indices, ...], Indices]:
        """Return the distinct combinations of a curve and its bins, so that each is computed once.

        Each array of `bins` has the axes (side, threshold). The *cases* come as an array of their
        curves, and then an array for each of `bins`. The second result has each threshold's case,
        again by (side, threshold).
        """
        sizes = [len(self.bins)] + [self._no_bin + 1] * len(bins)
        codes = np.ravel_multi_index((curves, *bins), sizes)
        distinct, case_of_code = np.unique(codes.ravel(), return_inverse=True)
        return np.unravel_index(distinct, sizes), case_of_code.reshape(codes.shape)

    def _larger_of_both_sides(self, ratios: Floats, curves: Indices) -> Floats:
        """Return each threshold's larger variance ratio, given them by (side, threshold)."""
        return np.where(self.has_days[curves], ratios.max(axis=0), 1.0)

    # The difference between two models.

    def changes_without_each_day(self, influence: Floats) -> Floats:
        """Return how a figure would change without each day, given the influence of the day's rows.

        Both have the axes (curve, day), and a day without rows gets NaN. The change is
        -influence / (1 - the day's share of the positives): a day that has more of the positives
        leaves fewer to go by, and so moves the figure more than its influence says.
        """
        positives = self._positives_by_bucket
        shares = positives / np.maximum(positives.sum(axis=1, keepdims=True), TINY)
        changes = -influence / (1 - np.minimum(shares, _MOST_ON_ONE_DAY))
        return np.where(self._sum_by_bucket(self.mass) > 0, changes, np.nan)

    def margins_of_difference(
        self, changes: Floats, of_rows: Intervals, effects: Floats, z: float
    ) -> Intervals:
        """Return how far below and above its estimate a difference between models may lie.

        Most of a difference is often made on a few rare days, and a log that has missed those shows
        too little scatter. So each side is taken as if the log had one more day like its most
        extreme on that side. That caution counts as far as days differ, by the difference itself or
        by AP. Where days are alike, the margins thus stay about as they were.

        Args:
            changes: How the difference changes without each day, by (curve, day). It is NaN where
                there is no day to leave out.
            of_rows: The margins for independent rows. As in the result, the lower is negative.
            effects: The design effect of the days on each curve's AP.
            z: The normal quantile of the margins.
        """
        is_day = np.isfinite(changes)
        days = np.count_nonzero(is_day, axis=1)
        changes = np.where(is_day, changes, 0.0)
        sums = changes.sum(axis=1)
        variance = jackknife_variance(sums, np.square(changes).sum(axis=1), days)
        mean_change = sums / np.maximum(days, 1)
        # A day's *pull* is how far it raises the difference, which falls without it.
        pulls = np.where(is_day, mean_change[:, None] - changes, 0.0)
        t = z * np.sqrt(self.widening(z))

        def margin(row_margin: Floats, largest_pull: Floats) -> Floats:
            """Return the size of one side's margin, between that of rows and that of days."""
            # One more such day would move the estimate by its pull, and add to the variance.
            day_margin = t * np.sqrt(variance + largest_pull**2) + largest_pull
            variance_ratios = variance / np.maximum(np.square(row_margin / z), TINY)
            share_due_to_days = 1 - 1 / np.maximum(variance_ratios, effects)
            added_by_days = np.maximum(day_margin**2 - row_margin**2, 0)
            margins: Floats = np.sqrt(row_margin**2 + share_due_to_days * added_by_days)
            return margins

        below = margin(of_rows.low, largest_pull=-pulls.min(axis=1, initial=0))
        above = margin(of_rows.high, largest_pull=pulls.max(axis=1, initial=0))
        return Intervals(low=-below, high=above)
