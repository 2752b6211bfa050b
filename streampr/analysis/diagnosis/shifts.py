"""Testing many series at once for a shift in their mean, at every start.

Two things widen the sampling error. Real periods differ by more than it says, with weekly rhythms
and bad days, and the scatter between nearby periods shows by how much. Rows may also come in units.
"""

from typing import NamedTuple

import numpy as np

from streampr.analysis.diagnosis.slices import FEWEST_ROWS
from streampr.analysis.diagnosis.sums import Moments
from streampr.curves.units import as_normal, between_buckets
from streampr.inputs.arrays import Floats
from streampr.inputs.units import BUCKETS

_LAGS = 4
"""Periods up to so far apart are compared, which spans half of a week of days."""


class MeanShifts(NamedTuple):
    """For each start from the second period on. Where a side has too few rows, all are zero."""

    size: Floats
    """The mean from the start on, less the mean before."""
    error: Floats
    """The standard error of that, with all that widens it."""
    plain_z: Floats
    """By sampling error alone. It is steadier, and so is what slices and starts are ranked by."""
    z: Floats
    """By the whole error, as a normal deviate."""


def sides(values: Floats, axis: int = -1) -> Floats:
    """Return the sums before each start, and from it on, stacked on a first axis."""
    values = np.moveaxis(values, axis, -1)
    before, after = values.cumsum(-1)[..., :-1], values[..., ::-1].cumsum(-1)[..., -2::-1]
    return np.moveaxis(np.stack([before, after]), -1, axis)


def spread_of(moments: Moments) -> Floats:
    """Return the variance of the value over all periods, for a row of weight 1."""
    w, wx, ww, wwx, wwxx = (
        np.sum(getattr(moments, n), -1, keepdims=True) for n in Moments._fields[:5]
    )
    spread: Floats = np.nan_to_num((wwxx - 2 * wx / w * wwx + (wx / w) ** 2 * ww) / ww)
    return spread


def z_limit(moments: Moments, least_spread: Floats | float = 0.0) -> Floats:
    """Return the square of `MeanShifts.plain_z`, which `z` never exceeds, with far less work."""
    w, wx, ww = (each.cumsum(axis=-1) for each in moments[:3])
    later, later_wx, later_ww = (each[..., -1:] - each for each in (w, wx, ww))
    squares, later_squares = w * w, later * later
    enough = (squares > (FEWEST_ROWS - 1e-3) * ww) & (
        later_squares > (FEWEST_ROWS - 1e-3) * later_ww
    )
    spread = np.maximum(np.maximum(spread_of(moments), least_spread), 1e-12)
    variance = spread * (ww * later_squares + later_ww * squares)
    return np.where(enough, np.square(wx * later - later_wx * w) / variance, 0)


def shifts_in(moments: Moments, least_spread: Floats | float = 0.0) -> MeanShifts:
    spread = np.maximum(np.maximum(spread_of(moments), least_spread), 1e-12)
    w, wx, ww, wwx, wwxx = (sides(getattr(moments, name)) for name in Moments._fields[:5])
    means = wx / w
    size, plain = means[1] - means[0], (spread * ww / w**2).sum(axis=0)
    # A side's own variance is the larger where a few extreme rows make the shift.
    own = wwxx - 2 * means * wwx + means**2 * ww
    variance = (np.maximum(own, spread * ww) / w**2).sum(axis=0)

    scatter, freedom = _scatter(moments, spread)
    variance = np.maximum(variance, plain * scatter)
    freedom = freedom * (scatter / np.maximum(scatter - 1, 1e-3)) ** 2  # After Satterthwaite.
    z = as_normal(size / np.sqrt(variance), freedom)
    if moments.by_bucket is not None:
        mass, total = (sides(each, -2) for each in moments.by_bucket)
        shares = (total - means[..., None] * mass) / w[..., None]
        clustered = between_buckets(shares[1] - shares[0], BUCKETS)
        buckets = np.count_nonzero(moments.by_bucket[0].sum(axis=-2), axis=-1)[..., None]
        z = np.fmin(z, as_normal(size / np.sqrt(clustered), np.maximum(buckets - 1, 1e-3)))
        variance = np.maximum(variance, clustered)
    enough = (w**2 >= (FEWEST_ROWS - 1e-6) * ww).all(axis=0) & w.all(axis=0)
    figures = size, np.sqrt(variance), np.abs(size) / np.sqrt(plain), z
    return MeanShifts(*(np.where(enough, each, 0) for each in figures))


def _scatter(moments: Moments, spread: Floats) -> tuple[Floats, Floats]:
    """Return how many times the sampling variance periods differ by, and its degrees of freedom.

    Pairs of periods that lie on both sides of a start do not count for that start.
    """
    means, variances = moments.wx / moments.w, spread * moments.ww / moments.w**2
    count = means.shape[-1]
    starts, total, pairs = np.arange(1, count), *np.zeros((2, *means.shape[:-1], count - 1))
    for lag in range(1, min(_LAGS, count - 1) + 1):
        squares = (means[..., lag:] - means[..., :-lag]) ** 2
        squares /= variances[..., lag:] + variances[..., :-lag]
        for sums, values in ((total, np.nan_to_num(squares)), (pairs, ~np.isnan(squares))):
            before = np.cumsum(np.insert(values, 0, 0, axis=-1), axis=-1)
            across = (
                before[..., np.minimum(starts, count - lag)]
                - before[..., np.maximum(starts - lag, 0)]
            )
            sums += before[..., -1:] - across
    periods = np.count_nonzero(moments.w, axis=-1)[..., None]
    return np.maximum(total / np.maximum(pairs, 1), 1), np.maximum(periods - 2.0, 1)
