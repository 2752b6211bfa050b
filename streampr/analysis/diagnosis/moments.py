"""Weighted sums of a value, from which every test of a diagnosis gets its means and variances."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streampr.analysis.diagnosis.slices import WHOLE_LOG_NUMBER
from streampr.inputs.arrays import Array, Floats

Index = int | slice | Array | tuple[int | slice | Array, ...]

BEFORE = 0
AFTER = 1
"""The indices on the first axis of `split_at_starts`."""


class BucketMoments(NamedTuple):
    """Two of the `Moments` in each bucket of units, with the axes (..., period, bucket)."""

    w: Floats
    wx: Floats


class Moments(NamedTuple):
    """Sums over rows that have a weight w and a value x. Each field is named for what it sums.

    So the weighted mean is wx / w, and the rows say as much as w² / ww rows of equal weight would,
    which is Kish's *effective* number of rows.

    `sums.py` makes them with the axes (slice, class, period), and with the influence for x.
    """

    w: Floats
    wx: Floats
    ww: Floats
    wwx: Floats
    wwxx: Floats
    by_bucket: BucketMoments | None = None
    """None unless the rows have units, and the sums are to allow for them."""

    def at(self, index: Index) -> "Moments":
        """Apply an index to the leading axes of every sum."""
        by_bucket = None
        if self.by_bucket is not None:
            by_bucket = BucketMoments(w=self.by_bucket.w[index], wx=self.by_bucket.wx[index])
        return self._map(lambda sums: sums[index], by_bucket)

    def of_class(self, class_index: int) -> "Moments":
        """Return the sums of `POSITIVES` or of `NEGATIVES`, with the axes (slice, period)."""
        return self.at((slice(None), class_index))

    def of_whole_log(self) -> "Moments":
        """Return the sums of all rows. The axis of slices stays, so that they broadcast."""
        return self.at(slice(WHOLE_LOG_NUMBER, WHOLE_LOG_NUMBER + 1))

    def minus(self, other: "Moments") -> "Moments":
        """Return the sums of these rows without the other's rows, which must be among them."""
        by_bucket = None
        if self.by_bucket is not None and other.by_bucket is not None:
            by_bucket = BucketMoments(
                w=self.by_bucket.w - other.by_bucket.w,
                wx=self.by_bucket.wx - other.by_bucket.wx,
            )
        return Moments(
            w=self.w - other.w,
            wx=self.wx - other.wx,
            ww=self.ww - other.ww,
            wwx=self.wwx - other.wwx,
            wwxx=self.wwxx - other.wwxx,
            by_bucket=by_bucket,
        )

    def split(self) -> "Moments":
        """Return the sums with the axes (`BEFORE` or `AFTER`, ..., start), and without buckets."""
        return self._map(split_at_starts)

    def squared_deviations(self, centre: Floats) -> Floats:
        """Return the sum of w² (x - centre)². Around the mean, that over w² is its variance."""
        return self.wwxx - 2 * centre * self.wwx + centre**2 * self.ww

    def row_variance(self) -> Floats:
        """Return the variance of one row's x, over all periods: Σ w² (x - mean)² / Σ w².

        The axis of periods stays, with a length of 1. Where there are no rows, the variance is 0.
        """
        total = self._map(lambda sums: sums.sum(axis=-1, keepdims=True))
        variance: Floats = np.nan_to_num(total.squared_deviations(total.wx / total.w) / total.ww)
        return variance

    def _map(
        self, transform: Callable[[Floats], Floats], by_bucket: BucketMoments | None = None
    ) -> "Moments":
        return Moments(
            w=transform(self.w),
            wx=transform(self.wx),
            ww=transform(self.ww),
            wwx=transform(self.wwx),
            wwxx=transform(self.wwxx),
            by_bucket=by_bucket,
        )


def share_moments(ones: Moments, zeros: Moments) -> Moments:
    """Return the moments of a value that is 1 for the rows of `ones` and 0 for those of `zeros`.

    Its mean is the share of the ones among all these rows, of which the two must share none. Only
    their weights are used. As x² = x here, wwx and wwxx are both the ww of the ones.
    """
    by_bucket = None
    if ones.by_bucket is not None and zeros.by_bucket is not None:
        by_bucket = BucketMoments(w=ones.by_bucket.w + zeros.by_bucket.w, wx=ones.by_bucket.w)
    return Moments(
        w=ones.w + zeros.w,
        wx=ones.w,
        ww=ones.ww + zeros.ww,
        wwx=ones.ww,
        wwxx=ones.ww,
        by_bucket=by_bucket,
    )


def split_at_starts(by_period: Floats, axis: int = -1) -> Floats:
    """Return the sums `BEFORE` each start, and those `AFTER` it, stacked on a new first axis.

    The start's own period counts as after. `axis` is that of the periods, counted from the end, and
    becomes the axis of starts.

    >>> split_at_starts(np.array([1.0, 2.0, 4.0])).tolist()
    [[1.0, 3.0], [6.0, 4.0]]
    """
    by_period = np.moveaxis(by_period, axis, -1)
    through_period = by_period.cumsum(-1)
    from_period_on = by_period[..., ::-1].cumsum(-1)[..., ::-1]
    both = np.stack([through_period[..., :-1], from_period_on[..., 1:]])
    return np.moveaxis(both, -1, axis)
