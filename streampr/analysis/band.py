"""The difference between two models' precision at each recall, with a paired confidence band.

`compare` uses this for the chart that shows where on the curve a model leads. The method is a
paired bootstrap of buckets. The second pass over the log puts each row into one of a few dozen
buckets: by its day or its unit if it has one, and otherwise at random. Resampling whole buckets
then gives the spread of the difference, whatever the ties and the weights.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.curves.buckets import student_t
from streampr.curves.curve import Curve
from streampr.inputs.arrays import Array, Floats
from streampr.inputs.batch import Batch, Checked
from streampr.inputs.days import DAY_BUCKETS, DAYS, NO_DAY
from streampr.inputs.seeds import rng_seeded_by
from streampr.inputs.units import BUCKETS

RECALLS = np.arange(1, 100) / 100
"""The recalls at which precision is compared: 1%, 2%, ... 99%."""
_MOST_EDGES = 4096
"""The most bin edges for one model. They are about 40 times as close as `RECALLS`, so binning
hardly moves a precision, and one model's sums still take only about 4 MB."""
_RESAMPLES = 200
"""The number of bootstrap resamples. A standard deviation from 200 is itself uncertain by about
5%, which is enough for a chart."""
_ROUNDING = 1e-12
"""The relative error that lets a point reach a recall which it misses only by rounding."""


class Band(NamedTuple):
    """A challenger's precision minus the incumbent's at each of `RECALLS`.

    `low` and `high` are pointwise confidence limits: each holds for its own recall.
    """

    difference: Floats
    low: Floats
    high: Floats


def difference_of(curves: Sequence[Curve]) -> Floats:
    """Return the second curve's precision minus the first curve's, at each of `RECALLS`."""
    first, second = curves
    return _precision_of_curve(second) - _precision_of_curve(first)


class BucketSums:
    """A histogram of each model's scores in each bucket of rows, filled in the second pass."""

    def __init__(self, curves: Sequence[Curve]) -> None:
        """Start empty, given each model's curve from the first pass. The incumbent's is first."""
        self._edges = [_bin_edges(curve) for curve in curves]
        self._bucket_column = DAYS if curves[0].allows_for_days else "units"
        self.sums = [np.zeros((DAY_BUCKETS, 2, len(edges) + 1)) for edges in self._edges]
        """For each model, the mass by bucket, class (positives first) and bin.

        Bin i has the scores that reach exactly i of the model's edges. Days take the most buckets,
        so without days the later buckets stay empty.
        """

    def sum_chunk(self, chunk: list[Checked]) -> list[Floats]:
        """Return the histograms of some rows, laid out like `sums`, which is left unchanged."""
        chunk_sums = [np.zeros_like(sums) for sums in self.sums]
        for rows in chunk:
            incumbent = rows.batches[0]  # The models' batches differ only in their scores.
            class_index = ~incumbent.positive  # As an index, 0 for a positive and 1 for a negative.
            bucket_and_class = 2 * self._buckets_of(incumbent).astype(np.intp) + class_index
            for sums, edges, batch in zip(chunk_sums, self._edges, rows.batches, strict=True):
                bin_count = sums.shape[2]
                cells = bucket_and_class * bin_count + edges.searchsorted(batch.scores, "right")
                mass = np.bincount(cells, incumbent.weights, minlength=sums.size)
                sums += mass.reshape(sums.shape)
        return chunk_sums

    def add(self, chunk_sums: list[Floats]) -> None:
        """Add histograms from `sum_chunk`, or the `sums` of another `BucketSums`."""
        for sums, addition in zip(self.sums, chunk_sums, strict=True):
            sums += addition

    def band(self, curves: Sequence[Curve], model: int, z: float) -> Band:
        """Return the band of the precision of `curves[model]` minus that of `curves[0]`.

        With n buckets that have rows, the margin is t * s * sqrt(n / (n - 1)). Here s is the
        bootstrap's standard deviation, and t is the quantile of Student's t with n - 1 degrees of
        freedom that corresponds to the normal quantile `z`. The square root is Bessel's correction.
        """
        used_buckets = np.flatnonzero(self.sums[0].any(axis=(1, 2)))
        bucket_count = len(used_buckets)
        equal_chances = [1 / bucket_count] * bucket_count
        # Both models get the same draws, which is what makes the bootstrap paired.
        draws = np.random.default_rng(0).multinomial(bucket_count, equal_chances, _RESAMPLES)
        incumbent = _resampled_precisions(self.sums[0], used_buckets, draws)
        challenger = _resampled_precisions(self.sums[model], used_buckets, draws)

        # A resample without positives has NaN precisions, and is left out.
        deviation = np.ma.masked_invalid(challenger - incumbent).std(axis=0).filled(np.nan)
        degrees_of_freedom = max(bucket_count - 1, 1)
        correction = np.sqrt(bucket_count / degrees_of_freedom)
        margin = float(student_t(z, degrees_of_freedom)) * deviation * correction

        difference = difference_of((curves[0], curves[model]))
        return Band(
            difference=difference,
            low=(difference - margin).clip(min=-1),
            high=(difference + margin).clip(max=1),
        )

    def _buckets_of(self, batch: Batch) -> Array:
        """Return each row's bucket: that of its day or unit, or else a random bucket."""
        # Seeded by the rows, so that the band is the same on every run.
        rng = rng_seeded_by(batch.scores)
        random_buckets = rng.integers(BUCKETS, size=len(batch.scores))
        buckets = batch.extras.get(self._bucket_column, random_buckets)
        return np.where(buckets == NO_DAY, random_buckets, buckets)


def _bin_edges(curve: Curve) -> Array:
    """Return up to `_MOST_EDGES` scores of positives, at even steps of recall. They ascend."""
    steps = curve.steps
    rising_recall = steps.recall()[::-1]
    falling_scores = steps.positives.scores[::-1]
    places = rising_recall.searchsorted(np.linspace(0, 1, _MOST_EDGES))
    return np.unique(falling_scores.take(places, mode="clip")).astype(np.float64)


def _resampled_precisions(sums: Floats, buckets: Array, draws: Array) -> Floats:
    """Return one model's precision by resample and recall.

    `sums` is the model's histogram, by bucket, class and bin. `draws` has a row for each resample,
    which says how many times each of the `buckets` is drawn.
    """
    # Summing from the top bin down gives tp and fp at each edge. Bin 0 is below every edge.
    mass_at_or_above = sums[buckets, :, :0:-1].cumsum(axis=2)
    resamples = np.tensordot(draws, mass_at_or_above, axes=1)
    return np.array([_precision_at_recalls(tp, fp) for tp, fp in resamples])


def _precision_of_curve(curve: Curve) -> Floats:
    """Return a curve's precision at each of `RECALLS`."""
    steps = curve.steps
    return _precision_at_recalls(steps.tp[::-1], steps.fp[::-1])


def _precision_at_recalls(tp: Floats, fp: Floats) -> Floats:
    """Return the precision of the first point that reaches each of `RECALLS`.

    The points run from the highest threshold down. Without positives, every precision is NaN.
    """
    if not len(tp) or not tp[-1]:
        return np.full(len(RECALLS), np.nan)
    positives = tp[-1]
    places = tp.searchsorted(RECALLS * positives * (1 - _ROUNDING))
    precision: Floats = tp[places] / (tp[places] + fp[places])
    return precision
