"""Testing many series at once for a shift in their mean, at every start. `evidence.py` calls this.

A *series* is one value's `Moments` by period, such as the influence of one slice's positives. The
test is a two-sample z-test of the mean from the start on against the mean before it.

Two things widen the sampling error. Real periods differ by more than it says, with weekly rhythms
and bad days, and the scatter between nearby periods shows by how much. Rows may also come in units.
"""

from typing import NamedTuple

import numpy as np

from streampr.analysis.diagnosis.features import FEWEST_ROWS
from streampr.analysis.diagnosis.moments import (
    AFTER,
    BEFORE,
    BucketMoments,
    Moments,
    split_at_starts,
)
from streampr.curves.units import normal_quantile_of_t, variance_between_buckets
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.units import BUCKETS

FEWEST_EFFECTIVE_ROWS = FEWEST_ROWS - 1e-6
"""A little under `FEWEST_ROWS`, so that rounding does not rule out exactly so many rows."""
_FEWEST_SCREENED_ROWS = FEWEST_ROWS - 1e-3
"""Lower still, as the screen rounds in another way and must pass all that the whole test would."""
_LAGS = 4
"""Periods up to so far apart are compared, which spans half of a week of days."""
_LEAST_VARIANCE = 1e-12
"""Keeps a series whose rows are all equal from dividing by zero."""
_NEARLY_ZERO = 1e-3
"""The floor of a divisor in the degrees of freedom, which may otherwise be 0."""


class MeanShifts(NamedTuple):
    """The shifts, with the axes (..., start). Where a side has too few rows, all fields are 0."""

    size: Floats
    """The mean from the start on, less the mean before."""
    error: Floats
    """The standard error of the size, with all that widens it."""
    plain_z: Floats
    """|size| over the sampling error alone. It is steadier, so it ranks the slices and starts."""
    z: Floats
    """|size| over the whole error, as a normal deviate. It says whether a shift is significant."""


def mean_shifts(moments: Moments, least_row_variance: Floats | float = 0.0) -> MeanShifts:
    """Test series with the axes (..., period) for a shift at each start.

    The variance of a shift is the largest of these:

    - its sampling variance, in which each side has the larger of its own and the pooled variance
    - its pooled sampling variance, times the dispersion between periods
    - with units, its variance between the buckets of units

    One row's variance is taken to be at least `least_row_variance`.
    """
    row_variance = _floored_row_variance(moments, least_row_variance)
    split = moments.split()  # The axes are (before or after, ..., start).
    means = split.wx / split.w
    size = means[AFTER] - means[BEFORE]

    pooled_variance = (row_variance * split.ww / split.w**2).sum(axis=0)
    # A side's own variance is the larger where a few extreme rows make the shift.
    squares = np.maximum(split.squared_deviations(means), row_variance * split.ww)
    variance = (squares / split.w**2).sum(axis=0)

    dispersion, degrees_of_freedom = _dispersion(moments, row_variance)
    variance = np.maximum(variance, pooled_variance * dispersion)
    # Only the variance beyond sampling error is estimated from the periods. Satterthwaite's
    # approximation divides its degrees of freedom by the square of its share of the whole.
    excess_dispersion = np.maximum(dispersion - 1, _NEARLY_ZERO)
    degrees_of_freedom = degrees_of_freedom * (dispersion / excess_dispersion) ** 2
    z = normal_quantile_of_t(size / np.sqrt(variance), degrees_of_freedom)

    if moments.by_bucket is not None:
        unit_variance, unit_degrees = _variance_between_units(moments.by_bucket, means, split.w)
        z = np.fmin(z, normal_quantile_of_t(size / np.sqrt(unit_variance), unit_degrees))
        variance = np.maximum(variance, unit_variance)

    has_enough = (split.w**2 >= FEWEST_EFFECTIVE_ROWS * split.ww).all(axis=0) & split.w.all(axis=0)
    return MeanShifts(
        size=np.where(has_enough, size, 0),
        error=np.where(has_enough, np.sqrt(variance), 0),
        plain_z=np.where(has_enough, np.abs(size) / np.sqrt(pooled_variance), 0),
        z=np.where(has_enough, z, 0),
    )


def squared_plain_z(moments: Moments, least_row_variance: Floats | float = 0.0) -> Floats:
    """Return the square of `MeanShifts.plain_z`, with far less work than `mean_shifts` takes.

    `MeanShifts.z` never exceeds `plain_z`, so this screens out series that need no whole test. With
    1 for before and 2 for after, it is (wx₁ w₂ - wx₂ w₁)² / (row variance * (ww₁ w₂² + ww₂ w₁²)).
    The axis of starts has one more entry at its end, which is 0.
    """
    w_before = moments.w.cumsum(axis=-1)
    wx_before = moments.wx.cumsum(axis=-1)
    ww_before = moments.ww.cumsum(axis=-1)
    w_after = w_before[..., -1:] - w_before
    wx_after = wx_before[..., -1:] - wx_before
    ww_after = ww_before[..., -1:] - ww_before

    squared_w_before = w_before * w_before
    squared_w_after = w_after * w_after
    has_enough = squared_w_before > _FEWEST_SCREENED_ROWS * ww_before
    has_enough &= squared_w_after > _FEWEST_SCREENED_ROWS * ww_after

    row_variance = _floored_row_variance(moments, least_row_variance)
    numerator = np.square(wx_before * w_after - wx_after * w_before)
    denominator = row_variance * (ww_before * squared_w_after + ww_after * squared_w_before)
    return np.where(has_enough, numerator / denominator, 0)


def _floored_row_variance(moments: Moments, least: Floats | float) -> Floats:
    return np.maximum(np.maximum(moments.row_variance(), least), _LEAST_VARIANCE)


def _variance_between_units(
    by_bucket: BucketMoments, means: Floats, masses: Floats
) -> tuple[Floats, Floats]:
    """Return the cluster-robust variance of each shift, and its degrees of freedom.

    Each bucket of units is one cluster, whose part in the error of a mean is (wx - mean * w) / Σ w.
    `means` and `masses` are those of all buckets, with the axes (before or after, ..., start).
    """
    w = split_at_starts(by_bucket.w, axis=-2)  # The axes are (before or after, ..., start, bucket).
    wx = split_at_starts(by_bucket.wx, axis=-2)
    residuals = (wx - means[..., None] * w) / masses[..., None]
    variance = variance_between_buckets(residuals[AFTER] - residuals[BEFORE], BUCKETS)
    used_buckets = np.count_nonzero(by_bucket.w.sum(axis=-2), axis=-1)[..., None]
    return variance, np.maximum(used_buckets - 1, _NEARLY_ZERO)


def _dispersion(moments: Moments, row_variance: Floats) -> tuple[Floats, Floats]:
    """Return how many times the sampling variance periods differ by, and its degrees of freedom.

    The dispersion is the mean of (m₁ - m₂)² / (v₁ + v₂) over pairs of nearby periods, which have
    the means m and the sampling variances v. It is at least 1, and has the axes (..., start). A
    pair that lies across a start is left out for that start, as a true shift would inflate it.
    """
    means = moments.wx / moments.w  # NaN in a period without rows.
    variances = row_variance * moments.ww / moments.w**2
    *series_shape, period_count = means.shape

    total = np.zeros((*series_shape, period_count - 1))
    pair_counts = np.zeros_like(total)
    for lag in range(1, min(_LAGS, period_count - 1) + 1):
        ratios = (means[..., lag:] - means[..., :-lag]) ** 2
        ratios /= variances[..., lag:] + variances[..., :-lag]
        total += _sum_of_pairs_on_one_side(np.nan_to_num(ratios), lag)
        pair_counts += _sum_of_pairs_on_one_side(~np.isnan(ratios), lag)
    dispersion = np.maximum(total / np.maximum(pair_counts, 1), 1)

    periods_with_rows = np.count_nonzero(moments.w, axis=-1)[..., None]
    degrees_of_freedom = np.maximum(periods_with_rows - 2.0, 1)  # Less one for each side's mean.
    return dispersion, degrees_of_freedom


def _sum_of_pairs_on_one_side(by_pair: Array, lag: int) -> Array:
    """Return, for each start, the sum of a value over the pairs that do not lie across it.

    `by_pair` has the axes (..., pair), where pair i has the periods i and i + `lag`.
    """
    pair_count = by_pair.shape[-1]
    starts = np.arange(1, pair_count + lag)
    before_pair = np.cumsum(np.insert(by_pair, 0, 0, axis=-1), axis=-1)
    first_across = np.maximum(starts - lag, 0)
    end_across = np.minimum(starts, pair_count)
    across = before_pair[..., end_across] - before_pair[..., first_across]
    on_one_side: Array = before_pair[..., -1:] - across
    return on_one_side
