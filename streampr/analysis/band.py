"""Two models' difference in precision at each recall, with a paired confidence band.

Rows are dealt at random into a few buckets, or by their days or units if they have any.
Resampling the buckets then gives the spread of the difference, whatever the ties and the weights.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.curves.buckets import student
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.batch import Checked
from streampr.inputs.days import DAY_BUCKETS, DAYS, NO_DAY
from streampr.inputs.units import BUCKETS

RECALLS = np.arange(1, 100) / 100
_MOST_EDGES = 4096
_RESAMPLES = 200


class Band(NamedTuple):
    """The second model's precision less the first's at each of `RECALLS`, and pointwise limits."""

    difference: Floats
    low: Floats
    high: Floats


def difference_of(curves: Sequence[Curve]) -> Floats:
    first, second = (
        _precision_at_recalls(steps.tp[::-1], steps.fp[::-1])
        for steps in (curve.steps for curve in curves)
    )
    return second - first


class BucketSums:
    """Sums the mass by model, bucket, class, and the highest edge that a score reaches."""

    def __init__(self, curves: Sequence[Curve]) -> None:
        self._edges = list(map(_edges, curves))
        self._column = DAYS if curves[0].allows_for_days else "units"
        self.sums = [np.zeros((DAY_BUCKETS, 2, len(edges) + 1)) for edges in self._edges]

    def of(self, chunk: list[Checked]) -> list[Floats]:
        found = list(map(np.zeros_like, self.sums))
        for rows in chunk:
            first = rows.batches[0]
            # Seeded by the rows, so that the band is the same on every run.
            rng = np.random.default_rng(zlib.crc32(first.scores[:1000].tobytes()))
            at_random = rng.integers(BUCKETS, size=len(first.scores))
            buckets = first.extras.get(self._column, at_random)
            buckets = np.where(buckets == NO_DAY, at_random, buckets)
            sides = 2 * buckets.astype(np.intp) + ~first.positive
            for sums, edges, batch in zip(found, self._edges, rows.batches, strict=True):
                cells = sides * sums.shape[2] + edges.searchsorted(batch.scores, "right")
                sums += np.bincount(cells, first.weights, sums.size).reshape(sums.shape)
        return found

    def add(self, prepared: list[Floats]) -> None:
        for sums, more in zip(self.sums, prepared, strict=True):
            sums += more

    def band(self, curves: Sequence[Curve], index: int, z: float) -> Band:
        """Return the band of one model's precision less the first model's."""
        (used,) = np.nonzero(self.sums[0].any(axis=(1, 2)))
        draws = np.random.default_rng(0).multinomial(
            len(used), [1 / len(used)] * len(used), _RESAMPLES
        )
        first, second = (
            np.array(
                [
                    _precision_at_recalls(*each)
                    for each in np.tensordot(draws, sums[used, :, :0:-1].cumsum(axis=2), 1)
                ]
            )
            for sums in (self.sums[0], self.sums[index])
        )
        freedom = max(len(used) - 1, 1)
        spread = np.ma.masked_invalid(second - first).std(axis=0).filled(np.nan)
        reach = student(z, freedom) * spread * np.sqrt(len(used) / freedom)
        difference = difference_of((curves[0], curves[index]))
        return Band(difference, (difference - reach).clip(-1), (difference + reach).clip(max=1))


def _edges(curve: Curve) -> Array:
    """Return the scores of the positives, ascending, or some at even steps of recall."""
    steps = curve.steps
    at = steps.recall()[::-1].searchsorted(np.linspace(0, 1, _MOST_EDGES))
    return np.unique(steps.positives.scores[::-1].take(at, mode="clip")).astype(np.float64)


def _precision_at_recalls(tp: Floats, fp: Floats) -> Floats:
    """Return the precision of the first point that reaches each recall. Points descend."""
    if not len(tp) or not tp[-1]:
        return np.full(len(RECALLS), np.nan)
    at = tp.searchsorted(RECALLS * tp[-1] * (1 - 1e-12))
    precision: Floats = tp[at] / (tp[at] + fp[at])
    return precision
