"""Slices that the model ranks worse than the rest, over the whole log.

They are compared at the overall prevalence. Raw AP would pick the slices with few positives.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from streampr.analysis.diagnosis.changes import at_prevalence
from streampr.analysis.diagnosis.search import FALSE_FINDINGS
from streampr.analysis.diagnosis.shifts import spread_of
from streampr.analysis.diagnosis.slices import FEWEST_ROWS, Sample
from streampr.analysis.diagnosis.sums import Moments, Strata, Sums
from streampr.curves.units import as_normal, between_buckets
from streampr.inputs.arrays import Floats
from streampr.inputs.keys import Key
from streampr.inputs.units import BUCKETS

_MOST = 10
_MOSTLY = 0.5
"""A slice that has more of its positives in those already found is left out."""
_BLOCK = 256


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


def weak_slices(strata: Strata, sums: Sums, positives: Sample, least: float) -> list[WeakSlice]:
    """Return them strongest first, without those that are weak only by overlapping another."""
    slices, scores, moments = strata.slices, sums.scores, sums.moments
    blocks = [
        _values(strata, scores[at : at + _BLOCK], scores[0]) for at in range(0, len(scores), _BLOCK)
    ]
    plain, own, rest = np.hstack(blocks)
    variance, freedom = _variance(moments)
    gaps = np.nan_to_num(rest - own)
    bar = -NormalDist().inv_cdf(FALSE_FINDINGS / slices.count)
    codes = [
        column.codes_of(positives.keys[at].tolist(), positives.numbers[at])
        for at, column in enumerate(slices.columns)
    ]
    rows = positives.keys.shape[1]
    [sampled] = slices.summed(codes, np.zeros(rows, np.intp), 1, [None])
    found: list[WeakSlice] = []
    left = np.where(gaps >= least, gaps, -np.inf)
    overlaps = np.zeros(len(left))
    while len(found) < _MOST:
        z = np.nan_to_num(as_normal(left / np.sqrt(variance), freedom)) * (
            left >= max(least, 1e-12)
        )
        if z.max() < bar:
            break
        best = int(np.argmax(z >= z.max() * (1 - 1e-9)))
        figures = (float(each[best]) for each in (plain, own, rest))
        found.append(WeakSlice(slices.where(slices[best]), int(sums.rows[best]), *figures))
        # Each slice owes some of its gap to the share of its positives that are in this one.
        inside = slices.holds(slices[best], codes, rows)
        [[shared]] = slices.summed(
            codes, np.zeros(rows, np.intp), 1, [inside.astype(float)]
        ).swapaxes(1, 2)
        size = sampled[:, 0]
        left -= left[best] * np.nan_to_num(shared / size - (inside.sum() - shared) / (rows - size))
        overlaps += np.nan_to_num(shared / size)
        left[best] = left[overlaps > _MOSTLY] = -np.inf
    return found


def _values(strata: Strata, scores: Floats, every: Floats) -> Floats:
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
