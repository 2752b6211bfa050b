"""Slices that the model ranks worse than the rest, over the whole log.

They are compared at the overall prevalence. Raw AP would pick the slices with few positives.
"""

from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

import numpy as np

from streampr import threads
from streampr.analysis.diagnosis.changes import at_prevalence
from streampr.analysis.diagnosis.coded import Passes, Strata
from streampr.analysis.diagnosis.search import FALSE_FINDINGS
from streampr.analysis.diagnosis.shifts import spread_of
from streampr.analysis.diagnosis.slices import FEWEST_ROWS, Sample
from streampr.analysis.diagnosis.sums import LogSums, Moments, in_shares
from streampr.analysis.diagnosis.tables import add_by_slice
from streampr.curves.units import as_normal, between_buckets
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.inputs.keys import Key
from streampr.inputs.units import BUCKETS

_MOST = 10
_MOSTLY = 0.5
"""A slice that has more of its positives in those already found is left out."""
_LARGE = 0.3
"""A slice is large if it has more than this share of either class."""
_NEAR = 0.6
"""Of the standard errors that a finding takes."""
_BLOCK = 64


@dataclass(frozen=True)
class WeakSlice:
    """Rows that the model ranks worse than the others."""

    where: dict[str, Key]
    rows: int
    average_precision: float
    adjusted_average_precision: float
    """What its AP would be at the prevalence of all rows."""
    rest_average_precision: float
    """That of all other rows, adjusted in the same way."""


def shortfalls(moments: Moments) -> Floats:
    """Return how far each slice's AP is below its rest's, to first order, and the standard error.

    AP is close to convex in the scores' distributions, so a small slice is hardly weaker than that.
    A large slice may be, as its rest is far from all rows: its shortfall is infinite. The error of
    a slice with too few rows is NaN.
    """
    w, wx = moments.w[..., 0], moments.wx[..., 0]
    gaps = ((wx[0] - wx) / (w[0] - w) - wx / w).sum(axis=1)
    is_large = (w > _LARGE * w[0]).any(axis=1)
    return np.array([np.where(is_large, np.inf, gaps), np.sqrt(_variance(moments)[0])])


def weak_slices(
    passes: Passes,
    strata: Strata,
    searched: Indices,
    first_order: Floats,
    positives: Sample,
    least: float,
    memory: float,
) -> list[WeakSlice]:
    """Return them strongest first, without those that are weak only by overlapping another.

    A slice is worked out in full only once its `shortfalls` come near to a finding.
    """
    slices, bar = strata.slices, -NormalDist().inv_cdf(FALSE_FINDINGS / len(searched))
    codes = [
        column.codes_of(positives.keys[at].tolist(), positives.numbers[at])
        for at, column in enumerate(slices.columns)
    ]
    rows = positives.keys.shape[1]

    def sampled(chosen: Bools) -> Floats:
        """Return how many of some sampled positives each slice has."""
        sums, bins = np.zeros((1, len(searched), 1)), np.zeros(chosen.sum(), np.uint8)
        add_by_slice(sums, slices, searched, [each[chosen] for each in codes], bins, [None])
        return sums.ravel()

    plain, own, rest, counts, variance, freedom = figures = np.full((6, len(searched)), np.nan)
    (shortfall, error), size = first_order, sampled(np.ones(rows, bool))
    owed, overlaps = np.zeros((2, len(searched)))
    found: list[WeakSlice] = []
    while len(found) < _MOST:
        is_open = overlaps <= _MOSTLY
        is_new = is_open & np.isnan(counts) & (shortfall - owed >= _NEAR * bar * error)
        if is_new.any():
            figures[:, is_new] = _in_full(passes, strata, searched[is_new], memory)
        left = rest - own - owed
        is_open &= (rest - own >= least) & (left >= max(least, 1e-12))
        z = np.where(is_open, np.nan_to_num(as_normal(left / np.sqrt(variance), freedom)), 0)
        if z.max() < bar:
            break
        best = int(np.argmax(z >= z.max() * (1 - 1e-9)))
        part, aps = slices[searched[best]], (float(each[best]) for each in (plain, own, rest))
        found.append(WeakSlice(slices.where(part), int(counts[best]), *aps))
        # Each slice owes some of its gap to the share of its positives that are in this one.
        inside = slices.holds(part, codes, rows)
        shared = sampled(inside)
        owed += left[best] * np.nan_to_num(shared / size - (inside.sum() - shared) / (rows - size))
        overlaps += np.nan_to_num(shared / size)
        overlaps[best] = np.inf
    return found


def _in_full(passes: Passes, strata: Strata, numbers: Indices, memory: float) -> Floats:
    """Return the `_values` of some slices, then their rows, and then their `_variance`."""
    figures = []
    for share in in_shares(numbers, LogSums.room(strata, memory, full=True)):
        totals = passes.run(LogSums(strata, share, full=True))
        scores = totals.scores
        blocks = (scores[at : at + _BLOCK] for at in range(0, len(scores), _BLOCK))
        values = np.hstack(list(threads.ahead(partial(_values, strata, scores[0]), blocks)))
        errors = np.broadcast_arrays(*_variance(totals.moments))
        figures.append(np.vstack([values, totals.rows, *errors])[:, 1:])
    return np.hstack(figures)


@np.errstate(all="ignore")
def _values(strata: Strata, every: Floats, scores: Floats) -> Floats:
    """Return the slices' AP, then adjusted, and then that of their rests."""
    totals = every.sum(axis=1)
    masses = (
        scores,
        at_prevalence(scores, totals),
        at_prevalence(np.maximum(every - scores, 0), totals),
    )
    return np.array([strata.cells.parts(mass[:, 0], mass[:, 1])[0] for mass in masses])


def _variance(moments: Moments) -> tuple[Floats, Floats | float]:
    """Return that of each slice's gap to its rest, and its degrees of freedom."""
    spread = np.maximum(spread_of(moments), spread_of(moments.at(0)))[..., 0]
    w, ww = moments.w.sum(axis=-1), moments.ww.sum(axis=-1)
    errors = np.array([ww / w**2, (ww[0] - ww) / (w[0] - w) ** 2])
    enough = (errors * (FEWEST_ROWS - 1e-6) <= 1).all(axis=(0, 2)) & (w < w[0] * (1 - 1e-9)).all(
        axis=1
    )
    variance = np.where(enough, (spread * errors).sum(axis=(0, 2)), np.nan)
    if moments.by_bucket is None:
        return variance, 1e9
    own = moments.by_bucket.sum(axis=-2)
    (shares, parts), (other_shares, other_parts) = map(_by_bucket, (own, own[:, :1] - own))
    clustered = between_buckets((parts - other_parts).sum(axis=1), BUCKETS)
    # A few units that are all weak hardly differ from each other. So a slice's variance is at least
    # what its units' sizes imply, if its rows are as alike within a unit as all rows are.
    sizes = np.maximum(between_buckets(shares - other_shares, BUCKETS) / errors.sum(axis=0), 1)
    effect = between_buckets(parts[0], BUCKETS) / errors[0, 0]
    size = between_buckets(shares[0] - 1 / BUCKETS, BUCKETS) / errors[0, 0]
    alike = np.nan_to_num((effect / spread[0] - 1) / np.maximum(size - 1, 1e-9)).clip(0, 1)
    implied = (spread * errors * (1 + alike * (sizes - 1))).sum(axis=(0, 2))
    units = 1 / (errors[0] * sizes).max(axis=1)
    return np.maximum(np.maximum(variance, implied), clustered), np.clip(units, 2, BUCKETS) - 1


def _by_bucket(sums: Floats) -> tuple[Floats, Floats]:
    """Return each bucket's share of the weight, and its part in the error of the mean."""
    w, wx = sums / sums[0].sum(axis=-1, keepdims=True)
    return w, wx - wx.sum(axis=-1, keepdims=True) * w
