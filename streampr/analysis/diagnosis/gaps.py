"""How far a slice's AP is below that of its rest, over the whole log, and how sure that *gap* is.

Both APs are *adjusted*, which means taken at the prevalence of all rows. Raw AP would pick the
slices with few positives. `weak.py` chooses the weak slices from these figures.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from streampr import threads
from streampr.analysis.diagnosis.coded import Passes
from streampr.analysis.diagnosis.moments import Moments
from streampr.analysis.diagnosis.shifts import FEWEST_EFFECTIVE_ROWS
from streampr.analysis.diagnosis.slices import WHOLE_LOG_NUMBER
from streampr.analysis.diagnosis.space import INSIDE, SearchSpace, at_prevalence
from streampr.analysis.diagnosis.sums import LogSums, in_chunks
from streampr.curves.units import variance_between_buckets
from streampr.inputs.arrays import Floats, Indices
from streampr.inputs.units import BUCKETS

_LARGE_SHARE = 0.3
"""A slice with more of either class is too large for the first order to rule it out. A lower share
would have more slices worked out in full."""
_BLOCK_SLICES = 64
"""A thread works out the APs of so many slices at once, which bounds its temporary arrays."""
_ROUNDING = 1e-9
"""A relative difference this small is taken for rounding."""
_MANY_DEGREES_OF_FREEDOM = 1e9
"""Without units the test is a z-test, which a t-test with so many degrees of freedom equals."""


class RoughGaps(NamedTuple):
    """The gaps of some slices, to first order."""

    size: Floats
    """Infinite for a large slice."""
    error: Floats
    """The standard error of the size. It is NaN for a slice with too few rows on either side."""


class FullGaps(NamedTuple):
    """The figures of some slices, worked out from their mass in each cell."""

    average_precision: Floats
    adjusted_average_precision: Floats
    rest_average_precision: Floats
    """The adjusted AP of each slice's rest."""
    rows: Floats
    variance: Floats
    """The variance of the gap. It is NaN for a slice with too few rows on either side."""
    degrees_of_freedom: Floats

    @property
    def size(self) -> Floats:
        return self.rest_average_precision - self.adjusted_average_precision


def rough_gaps(moments: Moments) -> RoughGaps:
    """Return the gaps to first order, from the moments of a `LogSums`.

    That is the mean influence in the rest less the mean in the slice, summed over both classes. AP
    is close to convex in the scores' distributions, so a small slice is hardly weaker than that. A
    large slice may be, as its rest is far from all rows, and so its gap is given as infinite.
    """
    mass = moments.w[..., 0]  # By (slice, class), as there is one period.
    influence = moments.wx[..., 0]
    rest_means = (influence[WHOLE_LOG_NUMBER] - influence) / (mass[WHOLE_LOG_NUMBER] - mass)
    sizes = (rest_means - influence / mass).sum(axis=1)
    is_large = (mass > _LARGE_SHARE * mass[WHOLE_LOG_NUMBER]).any(axis=1)
    variance, _ = _gap_variance(moments)
    return RoughGaps(size=np.where(is_large, np.inf, sizes), error=np.sqrt(variance))


def full_gaps(passes: Passes, space: SearchSpace, numbers: Indices, memory: float) -> FullGaps:
    """Pass over the rows for the figures of some slices. The whole log must not be among them."""
    chunks = []
    for chunk in in_chunks(numbers, LogSums.chunk_size(space, memory, detailed=True)):
        sums = passes.run(LogSums(space, chunk, detailed=True))
        mass = sums.mass
        blocks = (
            mass[first : first + _BLOCK_SLICES] for first in range(0, len(mass), _BLOCK_SLICES)
        )
        aps_of_block = partial(_average_precisions, space, mass[WHOLE_LOG_NUMBER])
        raw_ap, adjusted_ap, rest_ap = np.hstack(list(threads.ahead(aps_of_block, blocks)))
        variance, degrees_of_freedom = _gap_variance(sums.moments)
        gaps = FullGaps(
            average_precision=raw_ap,
            adjusted_average_precision=adjusted_ap,
            rest_average_precision=rest_ap,
            rows=sums.rows,
            variance=variance,
            degrees_of_freedom=degrees_of_freedom,
        )
        chunks.append(np.array(gaps)[:, 1:])  # By (field, slice), without the whole log.
    return FullGaps(*np.hstack(chunks))


@np.errstate(all="ignore")  # Each thread has its own setting.
def _average_precisions(space: SearchSpace, whole_mass: Floats, mass: Floats) -> Floats:
    """Return three rows: the slices' APs, their adjusted APs, and those of their rests.

    `mass` has the axes (slice, class, cell), and `whole_mass` the axes (class, cell).
    """
    class_totals = whole_mass.sum(axis=1)
    rest_mass = np.maximum(whole_mass - mass, 0)  # Rounding could leave less than nothing.
    raw_ap = space.average_precision(mass)
    adjusted_ap = space.average_precision(at_prevalence(mass, class_totals))
    rest_ap = space.average_precision(at_prevalence(rest_mass, class_totals))
    return np.array([raw_ap, adjusted_ap, rest_ap])


def _gap_variance(moments: Moments) -> tuple[Floats, Floats]:
    """Return the variance of each slice's gap, and its degrees of freedom.

    For independent rows, it is the sum of (a row's variance / the effective number of rows) over
    both classes, in the slice and in its rest. With units, it may be larger.
    """
    whole_row_variance = moments.of_whole_log().row_variance()
    row_variance = np.maximum(moments.row_variance(), whole_row_variance)[..., 0]
    w = moments.w[..., 0]  # By (slice, class), as there is one period.
    ww = moments.ww[..., 0]
    rest_w = w[WHOLE_LOG_NUMBER] - w
    rest_ww = ww[WHOLE_LOG_NUMBER] - ww
    inverse_rows = np.array([ww / w**2, rest_ww / rest_w**2])  # By (side, slice, class).

    has_enough = (inverse_rows * FEWEST_EFFECTIVE_ROWS <= 1).all(axis=(0, 2))
    has_rest = (w < w[WHOLE_LOG_NUMBER] * (1 - _ROUNDING)).all(axis=1)
    side_variances = row_variance * inverse_rows
    variance = np.where(has_enough & has_rest, side_variances.sum(axis=(0, 2)), np.nan)
    if moments.by_bucket is None:
        return variance, np.full(len(variance), _MANY_DEGREES_OF_FREEDOM)

    bucket_w = moments.by_bucket.w[:, :, 0]  # By (slice, class, bucket).
    bucket_wx = moments.by_bucket.wx[:, :, 0]
    inside = _BucketParts.from_sums(bucket_w, bucket_wx)
    rest = _BucketParts.from_sums(
        bucket_w[WHOLE_LOG_NUMBER] - bucket_w, bucket_wx[WHOLE_LOG_NUMBER] - bucket_wx
    )
    cluster_robust = variance_between_buckets(
        (inside.residuals - rest.residuals).sum(axis=1), BUCKETS
    )

    # A few units that are all weak hardly differ from each other. So a slice's variance is at least
    # what its units' sizes imply, if its rows are as alike within a unit as all rows are. That is
    # Kish's design effect, 1 + correlation * (rows in a unit - 1).
    share_variance = variance_between_buckets(inside.shares - rest.shares, BUCKETS)
    unit_sizes = np.maximum(share_variance / inverse_rows.sum(axis=0), 1)
    correlation = _correlation_within_units(
        inside, row_variance[WHOLE_LOG_NUMBER], inverse_rows[INSIDE, WHOLE_LOG_NUMBER]
    )
    implied = (side_variances * (1 + correlation * (unit_sizes - 1))).sum(axis=(0, 2))

    unit_count = 1 / (inverse_rows[INSIDE] * unit_sizes).max(axis=1)  # In the class with fewer.
    degrees_of_freedom = np.clip(unit_count, 2, BUCKETS) - 1
    return np.maximum(np.maximum(variance, implied), cluster_robust), degrees_of_freedom


class _BucketParts(NamedTuple):
    """What each bucket of units adds to a mean. The arrays have the axes (slice, class, bucket)."""

    shares: Floats
    """The bucket's share of the weight."""
    residuals: Floats
    """The bucket's part in the error of the mean, which is (wx - mean * w) / Σ w."""

    @staticmethod
    def from_sums(w: Floats, wx: Floats) -> "_BucketParts":
        total = w.sum(axis=-1, keepdims=True)
        shares = w / total
        parts_of_mean = wx / total
        mean = parts_of_mean.sum(axis=-1, keepdims=True)
        return _BucketParts(shares=shares, residuals=parts_of_mean - mean * shares)


def _correlation_within_units(
    buckets: _BucketParts, row_variance: Floats, inverse_rows: Floats
) -> Floats:
    """Return the intraclass correlation of the influences in the whole log, for each class.

    It solves design effect = 1 + correlation * (rows in a unit - 1). Larger units fill the buckets
    less evenly, which shows their size. `row_variance` and `inverse_rows` are the whole log's.
    """
    variance_of_mean = variance_between_buckets(buckets.residuals[WHOLE_LOG_NUMBER], BUCKETS)
    design_effect = variance_of_mean / inverse_rows / row_variance
    uneven_shares = buckets.shares[WHOLE_LOG_NUMBER] - 1 / BUCKETS
    unit_size = variance_between_buckets(uneven_shares, BUCKETS) / inverse_rows
    correlation: Floats = np.nan_to_num((design_effect - 1) / np.maximum(unit_size - 1, _ROUNDING))
    return correlation.clip(0, 1)
