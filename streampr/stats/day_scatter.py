"""How much the meaning of a score differs from day to day, and what that adds to an estimate.

`estimator.py` measures a `DayScatter` on the settled rows, and turns it into the `DayNoise` of the
cohorts. `from_scores.py` adds that noise to its variances.

A stormy day has more positives than its scores say, and a calm day fewer. Each settled day thus has
a *shift*, on the logit scale, in each of a few bands of scores. The covariance of the shifts, less
what independent rows would give, is due to the days (a cluster-robust variance, of the kind HC2).
What the scores do know of a day, such as that it has many high scores, is no part of that.

Settled days are counted in `DAY_BUCKETS` *buckets*. Where there are more days, they share buckets.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streampr.curves.days import DayTable
from streampr.curves.intervals import z_score
from streampr.curves.segments import Segments, weighted_counts
from streampr.curves.table import CurveTable
from streampr.inputs.arrays import TINY, Bools, Floats, Indices
from streampr.inputs.days import DAY_BUCKETS
from streampr.stats.cohorts import AgedRows, AgeTable

_BANDS = 8
"""They have equal shares of the positives. More bands would each have too few to show a shift."""
_LARGEST_LEVERAGE = 0.9
"""A day that holds all of a band has no residual, which no factor could make up for."""


class CohortDays(NamedTuple):
    """How the rows of some cohorts are spread over time."""

    effective: Floats
    """For each cohort, how many days of equal size would scatter as much as its days do."""
    spanned: float
    """The days from the first row of any cohort to the last. It may be a fraction."""


def effective_days(rows: AgedRows, cohort_count: int) -> Floats:
    """Return Kish's effective number of days of each cohort: 1 / Σ (a day's share of the mass)².

    The age of each entry must be its day. A cohort without rows gets 1.
    """
    days = AgeTable.from_rows(rows, edges=np.empty(0), cohort_count=cohort_count)
    shares = days.mass / days.segments.repeat(days.segments.sum(days.mass))
    squares = days.segments.sum(shares**2)
    return np.divide(1, squares, out=np.ones(cohort_count), where=squares > 0)


class DayScatter(NamedTuple):
    """The scatter between the days of each of some settled curves."""

    has_days: Bools
    """Which curves have enough days to show a scatter. The covariance of the others is zero."""
    edges: Floats
    """The lowest score of each band but the first. It has the axes (curve, band)."""
    covariance: Floats
    """What the days add to the covariance of the mean shifts, on the axes (curve, band, band)."""
    buckets: Indices
    """The number of each curve's buckets of days that have rows."""
    mass: Floats
    """The mass of each curve's rows."""

    @staticmethod
    def from_table(
        table: CurveTable, curves: Indices, confidence: float, burst_size: float
    ) -> "DayScatter":
        """Measure some curves of a table. Bursts are allowed for elsewhere, so are left out."""
        has_days = table.allows_for_days[curves]
        edges = np.zeros((len(curves), _BANDS - 1))
        covariance = np.zeros((len(curves), _BANDS, _BANDS))
        buckets = np.zeros(len(curves), np.intp)
        if table.days is not None and has_days.any():
            with_days = curves[has_days]
            residuals = _Residuals.from_table(table, with_days)
            # The covariance is estimated from few days, so it is widened as by Student's t.
            widening = table.days.widening(z_score(confidence), with_days)
            edges[has_days] = residuals.edges
            covariance[has_days] = residuals.covariance(burst_size) * widening[:, None, None]
            buckets[has_days] = table.days.used_bucket_counts[with_days]
        mass = table.positive_rows.totals + table.negative_rows.totals
        return DayScatter(
            has_days=has_days,
            edges=edges,
            covariance=covariance,
            buckets=buckets,
            mass=mass[curves],
        )

    def plus(self, other: "DayScatter") -> "DayScatter":
        """Return these curves, followed by the other curves."""
        return DayScatter._make(map(np.concatenate, zip(self, other, strict=True)))

    def noise_for_cohorts(
        self, curves: Indices, young_days: Floats, daily_mass: Floats
    ) -> "DayNoise":
        """Return what the days add to the estimates of some cohorts.

        Args:
            curves: For each cohort, the place of its settled curve here.
            young_days: Each cohort's effective number of days.
            daily_mass: For each cohort, what a day of that curve's traffic holds now. It tells how
                many days the curve has, if they fill all its buckets.
        """
        buckets = self.buckets[curves]
        days_by_mass = self.mass[curves] / np.maximum(daily_mass, TINY)
        settled_days = np.where(buckets < DAY_BUCKETS, buckets, np.maximum(days_by_mass, buckets))
        # The settled days' mean shift is not quite the usual one, which counts once. Neither is the
        # cohort's, whose variance is as many times larger as its days are fewer.
        factors = 1 + settled_days / young_days
        return DayNoise(
            has_days=self.has_days[curves],
            edges=self.edges[curves],
            covariance=self.covariance[curves] * factors[:, None, None],
        )


class DayNoise(NamedTuple):
    """How far the days of each cohort may shift the chances that the settled rows give it."""

    has_days: Bools
    """Which cohorts are calibrated by a curve that has enough days to show a scatter."""
    edges: Floats
    """The lowest score of each band but the first. It has the axes (cohort, band)."""
    covariance: Floats
    """The covariance of the shifts. It has the axes (cohort, band, band)."""

    def take(self, cohorts: Indices) -> "DayNoise":
        """Return the noise of some of the cohorts."""
        return DayNoise._make(column[cohorts] for column in self)

    def variance_function(self, scores: Floats, cohorts: Indices) -> Callable[[Floats], Floats]:
        """Return a function that gives each cohort's variance of a figure, by the delta method.

        `cohorts` has the cohort of each of the `scores`. The function takes the figure's slope in a
        shift at each score. It sums the slopes by band into g, and returns g' Σ g.
        """
        cohort_count = len(self.edges)
        bands = cohorts * _BANDS  # The bands of all cohorts are numbered in one series.
        for edge_of_cohorts in self.edges.T:
            bands += scores >= edge_of_cohorts[cohorts]  # Each edge that is passed adds one.

        def variance(slopes: Floats) -> Floats:
            by_band = weighted_counts(bands, slopes, cohort_count * _BANDS).reshape(-1, _BANDS)
            variances: Floats = np.einsum("ca,cab,cb->c", by_band, self.covariance, by_band)
            # The covariance is a difference of two estimates, so a variance may come out negative.
            return np.maximum(variances, 0)

        return variance


class _DayCells(NamedTuple):
    """The rows of some curves of a `DayTable`. A cell is one class, in one bin and one bucket."""

    bin_lows: Floats
    """The lowest score of each bin of those curves."""
    bins_of_curves: Segments
    bins: Indices
    """The bin of each cell, as a place in `bin_lows`. The arrays below are by cell too."""
    buckets: Indices
    is_positive: Bools
    mass: Floats

    @staticmethod
    def from_days(days: DayTable, curves: Indices) -> "_DayCells":
        used_bins, bins_of_curves = days.bins.take(curves)
        place_of_bin = np.full(len(days.lows), -1)  # It stays -1 for the bins of other curves.
        place_of_bin[used_bins] = np.arange(len(used_bins))
        bins, columns = days.bins_and_columns
        is_used = place_of_bin[bins] >= 0
        # The columns are the positives' buckets, followed by the negatives' buckets.
        classes, buckets = np.divmod(columns[is_used], DAY_BUCKETS)
        return _DayCells(
            bin_lows=days.lows[used_bins],
            bins_of_curves=bins_of_curves,
            bins=place_of_bin[bins[is_used]],
            buckets=buckets,
            is_positive=classes == 0,
            mass=days.mass[is_used],
        )


class _Residuals(NamedTuple):
    """How far the labels of some curves are from the chances of their bins.

    A row's residual is its label less its chance p, which is its bin's share of positives.
    """

    edges: Floats
    """The lowest score of each band but the first. It has the axes (curve, band)."""
    sums: Floats
    """The sum of the residuals. It has the axes (curve, band, bucket of days)."""
    information: Floats
    """On the same axes, Σ p (1 - p): how many more positives a shift of 1 would bring."""
    variance: Floats
    """The variance of the sum over all days if rows were independent, on the axes (curve, band)."""

    @staticmethod
    def from_table(table: CurveTable, curves: Indices) -> "_Residuals":
        """Sum the residuals of some curves of a table, all of which have days."""
        assert table.days is not None
        cells = _DayCells.from_days(table.days, curves)
        bin_count = len(cells.bin_lows)
        bin_positives = weighted_counts(cells.bins, cells.mass * cells.is_positive, bin_count)
        bin_mass = weighted_counts(cells.bins, cells.mass, bin_count)
        chances = bin_positives[cells.bins] / np.maximum(bin_mass[cells.bins], TINY)
        residuals = cells.is_positive - chances

        band_of_bin, band_lows = _cut_bands(cells.bin_lows, bin_positives, cells.bins_of_curves)
        band_and_bucket = band_of_bin[cells.bins] * DAY_BUCKETS + cells.buckets

        def sum_over_rows(values: Floats) -> Floats:
            size = band_lows.size * DAY_BUCKETS
            sums = weighted_counts(band_and_bucket, cells.mass * values, size)
            return sums.reshape(-1, _BANDS, DAY_BUCKETS)

        curve_of_cell = curves[cells.bins_of_curves.segment_of_value[cells.bins]]
        weights = table.labelled_weights
        row_weights = np.where(
            cells.is_positive, weights.positive[curve_of_cell], weights.negative[curve_of_cell]
        )
        return _Residuals(
            edges=band_lows[:, 1:],
            sums=sum_over_rows(residuals),
            information=sum_over_rows(chances * (1 - chances)),
            variance=sum_over_rows(row_weights * residuals**2).sum(axis=2),
        )

    def covariance(self, burst_size: float) -> Floats:
        """Return the covariance of the bands' mean shifts that neither rows nor bursts explain.

        A day moves a band's mean shift by its residuals over the band's information. HC2 divides
        that by √(1 - leverage), and sums the products over the days. The result has the axes
        (curve, band, band).
        """
        information = self.information.sum(axis=2)
        shift_per_positive = np.zeros_like(information)
        np.divide(1, information, out=shift_per_positive, where=information > 0)
        # A day pulls the chances towards itself, and so hides some of its own residual.
        leverage = np.minimum(self.information * shift_per_positive[..., None], _LARGEST_LEVERAGE)
        shifts = self.sums * shift_per_positive[..., None] / np.sqrt(1 - leverage)
        between_days = shifts @ shifts.swapaxes(1, 2)
        from_rows = np.eye(_BANDS) * (self.variance * shift_per_positive**2)[:, None]
        # `OutcomeReader` multiplies all of an outcome's variance by the size of a burst.
        covariance: Floats = between_days / burst_size - from_rows
        return covariance


def _cut_bands(lows: Floats, positives: Floats, curves: Segments) -> tuple[Indices, Floats]:
    """Cut each curve's bins into bands with equal shares of its positives.

    Return the band of each bin, in one series for all curves, and the lowest score of each band, on
    the axes (curve, band).
    """
    positives_below = curves.prefix_sums(positives) - positives
    shares_below = positives_below / curves.repeat(np.maximum(curves.sum(positives), TINY))
    bands = np.minimum(shares_below * _BANDS, _BANDS - 1).astype(np.intp)
    bands += curves.segment_of_value * _BANDS

    band_lows = np.full(len(curves) * _BANDS, np.inf)
    np.minimum.at(band_lows, bands, lows)
    # A band without bins starts where the next band does.
    from_the_top = band_lows.reshape(-1, _BANDS)[:, ::-1]
    from_the_top = np.minimum.accumulate(from_the_top, axis=1)
    return bands, from_the_top[:, ::-1]
