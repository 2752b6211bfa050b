"""How much the meaning of a score differs from day to day, and what that adds to an estimate.

A stormy day has more positives than its scores say, and a calm day fewer. Each settled day thus has
a *shift*, on the logit scale, in each of a few bands of scores. The covariance of the shifts, less
what independent rows would give, is due to the days (a cluster-robust variance, of the kind HC2).
What the scores do know of a day, such as that it has many high scores, is no part of that.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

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
    """For each cohort, how many days of equal size would scatter as much as its own (Kish)."""
    spanned: float
    """The days from the first row of any cohort to the last. It may be a fraction."""


def effective_days(rows: AgedRows, cohort_count: int) -> Floats:
    """Return Kish's effective number of days of each cohort. The age of an entry is its day."""
    days = AgeTable.of(rows, np.empty(0), cohort_count)
    shares = days.mass / days.segments.repeat(days.segments.sum(days.mass))
    squares = days.segments.sum(shares**2)
    return np.divide(1, squares, out=np.ones(cohort_count), where=squares > 0)


class DayScatter(NamedTuple):
    """The scatter between the days of each of some settled curves."""

    has_days: Bools
    edges: Floats
    """By curve, the lowest score of each band but the first."""
    covariance: Floats
    """By curve, band and band: what the days add to the covariance of the mean shifts."""
    buckets: Indices
    """The number of each curve's buckets of days that have rows."""
    mass: Floats

    @staticmethod
    def of(
        table: CurveTable, curves: Indices, confidence: float, burst_size: float
    ) -> "DayScatter":
        """Read some curves of a table. Bursts are allowed for elsewhere, and so are left out."""
        has_days = table.allows_for_days[curves]
        edges = np.zeros((len(curves), _BANDS - 1))
        covariance = np.zeros((len(curves), _BANDS, _BANDS))
        buckets = np.zeros(len(curves), np.intp)
        if table.days is not None and has_days.any():
            with_days = curves[has_days]
            residuals = _Residuals.of(table, with_days)
            widening = table.days.widening(z_score(confidence), with_days)
            edges[has_days] = residuals.edges
            covariance[has_days] = residuals.covariance(burst_size) * widening[:, None, None]
            buckets[has_days] = table.days.buckets[with_days]
        mass = table.positive_rows.totals + table.negative_rows.totals
        return DayScatter(has_days, edges, covariance, buckets, mass[curves])

    def plus(self, other: "DayScatter") -> "DayScatter":
        """Return these curves, followed by the others."""
        return DayScatter._make(map(np.concatenate, zip(self, other, strict=True)))

    def of_cohorts(self, curves: Indices, days: Floats, daily_mass: Floats) -> "DayNoise":
        """Return what the days add for cohorts that span so many days, given each one's curve.

        `daily_mass` is what a day of that curve's traffic holds now. It tells how many days a curve
        has, if they are more than its buckets.
        """
        buckets = self.buckets[curves]
        by_mass = self.mass[curves] / np.maximum(daily_mass, TINY)
        settled_days = np.where(buckets < DAY_BUCKETS, buckets, np.maximum(by_mass, buckets))
        # The settled days' mean shift is not quite the usual one, and neither is the cohort's.
        factors = 1 + settled_days / days
        covariance = self.covariance[curves] * factors[:, None, None]
        return DayNoise(self.has_days[curves], self.edges[curves], covariance)


class DayNoise(NamedTuple):
    """How far the days of each cohort may shift the chances that the settled rows give it."""

    has_days: Bools
    edges: Floats
    covariance: Floats

    def take(self, cohorts: Indices) -> "DayNoise":
        return DayNoise._make(column[cohorts] for column in self)

    def variance_at(self, scores: Floats, cohorts: Indices) -> Callable[[Floats], Floats]:
        """Return what gives each cohort's variance of a figure, from its slope in each shift.

        There is a slope for each of the scores, and each score comes with its cohort.
        """
        bands = cohorts * _BANDS
        for edges in self.edges.T:
            bands += scores >= edges[cohorts]

        def variance(slopes: Floats) -> Floats:
            by_band = weighted_counts(bands, slopes, len(self.edges) * _BANDS).reshape(-1, _BANDS)
            variances: Floats = np.einsum("ca,cab,cb->c", by_band, self.covariance, by_band)
            return np.maximum(variances, 0)

        return variance


class _Residuals(NamedTuple):
    """How far the labels of some curves are from the chances of their bins."""

    edges: Floats
    sums: Floats
    """By curve, band and day: the positives, less those that the scores say."""
    information: Floats
    """Likewise: how many more positives a shift of 1 would bring."""
    variance: Floats
    """By curve and band: that of the sum over all days, if rows were independent."""

    @staticmethod
    def of(table: CurveTable, curves: Indices) -> "_Residuals":
        days = table.days
        assert days is not None
        used_bins, bins_of_curves = days.bins.take(curves)
        places = np.full(len(days.lows), -1)
        places[used_bins] = np.arange(len(used_bins))
        bins, class_and_bucket = days.bins_and_columns
        is_used = places[bins] >= 0
        bins = places[bins[is_used]]
        mass = days.mass[is_used]
        classes, buckets = np.divmod(class_and_bucket[is_used], DAY_BUCKETS)
        is_positive = classes == 0

        positives = weighted_counts(bins, mass * is_positive, len(used_bins))
        chances = positives[bins] / np.maximum(weighted_counts(bins, mass, 0)[bins], TINY)
        bands_of_bins, lows = _bands(days.lows[used_bins], positives, bins_of_curves)

        def by_day(of_cells: Floats) -> Floats:
            cells = bands_of_bins[bins] * DAY_BUCKETS + buckets
            sums = weighted_counts(cells, mass * of_cells, lows.size * DAY_BUCKETS)
            return sums.reshape(-1, _BANDS, DAY_BUCKETS)

        curves_of_cells = curves[bins_of_curves.owners[bins]]
        positive_weights, negative_weights = table.labelled_weights
        weights = np.where(
            is_positive, positive_weights[curves_of_cells], negative_weights[curves_of_cells]
        )
        return _Residuals(
            edges=lows[:, 1:],
            sums=by_day(is_positive - chances),
            information=by_day(chances * (1 - chances)),
            variance=by_day(weights * (is_positive - chances) ** 2).sum(axis=2),
        )

    def covariance(self, burst_size: float) -> Floats:
        """Return the covariance of the bands' mean shifts that neither rows nor bursts explain."""
        information = self.information.sum(axis=2)
        per_positive = np.zeros_like(information)
        np.divide(1, information, out=per_positive, where=information > 0)
        # A day pulls the chances towards itself, and so hides some of its own residual.
        leverage = np.minimum(self.information * per_positive[..., None], _LARGEST_LEVERAGE)
        shifts = self.sums * per_positive[..., None] / np.sqrt(1 - leverage)
        between_days = shifts @ shifts.swapaxes(1, 2)
        of_rows = np.eye(_BANDS) * (self.variance * per_positive**2)[:, None]
        # Whoever reads an outcome multiplies all of its variance by the size of a burst.
        covariance: Floats = between_days / burst_size - of_rows
        return covariance


def _bands(lows: Floats, positives: Floats, curves: Segments) -> tuple[Indices, Floats]:
    """Return the band of each bin, in one series for all curves, and each band's lowest score."""
    positives_below = curves.prefix_sums(positives) - positives
    shares_below = positives_below / curves.repeat(np.maximum(curves.sum(positives), TINY))
    bands = np.minimum(shares_below * _BANDS, _BANDS - 1).astype(np.intp)
    bands += curves.owners * _BANDS

    band_lows = np.full(len(curves) * _BANDS, np.inf)
    np.minimum.at(band_lows, bands, lows)
    # A band without bins starts where the next one does.
    from_the_top = band_lows.reshape(-1, _BANDS)[:, ::-1]
    return bands, np.minimum.accumulate(from_the_top, axis=1)[:, ::-1]
