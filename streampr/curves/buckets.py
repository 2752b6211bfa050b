"""Coarse sums of each curve's rows by bucket, where a bucket holds whole units or whole days.

Rows of one unit or one day hang together, but buckets are independent. `units.py` and `days.py`
read from these sums how much wider that makes an interval. The sums are kept in coarse bins of
scores, so they make a *coarse curve*, whose variance is taken between buckets and between rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from streampr.curves.intervals import Influence, RowWeights
from streampr.curves.segments import Segments, weighted_counts
from streampr.curves.steps import Steps
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Floats, Indices

_POSITIVE_CLASS = 0
_LARGEST_EXPONENT = 200
"""It keeps t and its square finite. A t that it limits is so large as to allow any value anyway."""


def student_t(z: Floats | float, degrees_of_freedom: Array | float) -> Floats:
    """Return the quantile of Student's t that has the same tail as a normal z.

    This is Wallace's approximation, which errs on the wide side. With n degrees of freedom,
    t² = n (exp(u² / n) - 1), where u = z (8n + 3) / (8n + 1).

    >>> student_t(1.96, np.array([5, 30])).round(2).tolist()
    [2.58, 2.04]
    """
    scaled_z = z * (8 * degrees_of_freedom + 3) / (8 * degrees_of_freedom + 1)
    exponent = np.minimum(scaled_z**2 / degrees_of_freedom, _LARGEST_EXPONENT)
    t: Floats = np.sqrt(degrees_of_freedom * np.expm1(exponent))
    return t


class ClassMasses(NamedTuple):
    """The mass of each class, in two arrays of one shape."""

    positives: Floats
    negatives: Floats


@dataclass(frozen=True, eq=False)
class BucketTable:
    """The mass of each curve by bin of scores, class and bucket, as a sparse array.

    One bin, class and bucket make a *cell*. Empty cells are left out.
    """

    BUCKET_COUNT: ClassVar[int]
    """The number of buckets, which is a power of two."""

    lows: Floats
    """The lowest score of each bin. They ascend within each curve."""
    bins: Segments
    """Each curve's bins, among the `lows`. A curve without such sums has none."""
    cells: Indices
    """Each is `(bin * 2 + class) * BUCKET_COUNT + bucket`, where the positives are class 0.

    A bin's number is its place in `lows`. A cell may come several times, and its masses then add.
    """
    mass: Floats
    """The mass of each of the `cells`."""

    @classmethod
    def empty(cls, curves: int) -> Self:
        """Return a table of so many curves, none of which has sums."""
        return cls(
            lows=np.empty(0),
            bins=Segments.equal(curves, 0),
            cells=np.empty(0, np.intp),
            mass=np.empty(0),
        )

    @classmethod
    def concatenated(cls, tables: Sequence[Self]) -> Self:
        """Return the curves of several tables, one table after another."""
        first_bins = Segments.from_sizes([len(table.lows) for table in tables]).starts
        cells = [
            table.cells + first_bin * 2 * cls.BUCKET_COUNT
            for table, first_bin in zip(tables, first_bins, strict=True)
        ]
        return cls(
            lows=np.concatenate([table.lows for table in tables]),
            bins=Segments.concatenated([table.bins for table in tables]),
            cells=np.concatenate(cells),
            mass=np.concatenate([table.mass for table in tables]),
        )

    def of_curve(self, curve: int) -> Self | None:
        """Return a table of only this curve, or None if the curve has no such sums."""
        bins, segments = self.bins.between(curve, curve + 1)
        if bins.start == bins.stop:
            return None
        if len(self.bins) == 1:
            return self
        order, cells_by_curve = self._order_by_curve
        places = order[cells_by_curve.slice_of(curve)]
        return type(self)(
            lows=self.lows[bins],
            bins=segments,
            cells=self.cells[places] - bins.start * 2 * self.BUCKET_COUNT,
            mass=self.mass[places],
        )

    def scaled(self, positives: float, negatives: float) -> Self:
        """Return the table with each class's mass multiplied by a factor."""
        factor_of_class = np.array([positives, negatives])
        return replace(self, mass=self.mass * factor_of_class[self._class_of_cell])

    @property
    def used_bucket_counts(self) -> Indices:
        """The number of each curve's buckets that say something of its scatter."""
        raise NotImplementedError

    def widening(self, z: Floats | float, curves: Indices | slice = slice(None)) -> Floats:
        """Return (t / z)², by which a variance is multiplied for being estimated from few buckets.

        The result has an item for each of `curves`. It is 1 for a curve without sums.
        """
        degrees_of_freedom = np.maximum(self.used_bucket_counts[curves] - 1, 1)
        factors = np.square(student_t(z, degrees_of_freedom) / z)
        return np.where(self.bins.sizes[curves] > 0, factors, 1.0)

    @cached_property
    def bins_and_columns(self) -> tuple[Indices, Indices]:
        """The bin of each cell, and its *column* there, `class * BUCKET_COUNT + bucket`."""
        bins = self.cells // (2 * self.BUCKET_COUNT)
        return bins, self.cells - bins * (2 * self.BUCKET_COUNT)

    @cached_property
    def _influence(self) -> Influence:
        """The influence of a row in each bin on the AP of the coarse curves.

        Here every bin is a step, even if it has no positives.
        """
        positives, negatives = self._mass_by_bin
        steps = Steps(
            positives=Tally(self.lows, mass=positives, squares=positives),
            tp=self.bins.suffix_sums(positives),
            fp=self.bins.suffix_sums(negatives),
            segments=self.bins,
            totals=self.bins.sum(positives),
        )
        with np.errstate(all="ignore"):
            return Influence.from_steps(steps)

    def _variance_if_independent(self, weights: RowWeights) -> Floats:
        """Return the variance that the coarse curves' AP would have, with independent rows."""
        # The sums have no squared weights, so each row is taken to have its class's typical weight.
        return self._influence.variance(
            positive_squares=self._mass_by_bin.positives * self.bins.repeat(weights.positive),
            negative_squares=self._mass_by_bin.negatives * self.bins.repeat(weights.negative),
        )

    def _sum_by_bucket(self, values: Floats) -> Floats:
        """Sum a value for each cell into an array with the axes (curve, bucket)."""
        sums = weighted_counts(self._curve_and_bucket, values, len(self.bins) * self.BUCKET_COUNT)
        return sums.reshape(-1, self.BUCKET_COUNT)

    @cached_property
    def _positives_by_bucket(self) -> Floats:
        """The positive mass, with the axes (curve, bucket)."""
        is_positive = self._class_of_cell == _POSITIVE_CLASS
        return self._sum_by_bucket(np.where(is_positive, self.mass, 0.0))

    @cached_property
    def _mass_by_bin(self) -> ClassMasses:
        """The mass in each bin, of all buckets together."""
        bin_and_class = self.cells // self.BUCKET_COUNT
        mass = weighted_counts(bin_and_class, self.mass, 2 * len(self.lows))
        return ClassMasses(positives=mass[0::2], negatives=mass[1::2])

    @property
    def _class_of_cell(self) -> Indices:
        _, columns = self.bins_and_columns
        return columns // self.BUCKET_COUNT

    @cached_property
    def _curve_and_bucket(self) -> Indices:
        """For each cell, `curve * BUCKET_COUNT + bucket`."""
        bins, columns = self.bins_and_columns
        # The mask gives the bucket, as `% BUCKET_COUNT` would, but more quickly.
        return self.bins.segment_of_value[bins] * self.BUCKET_COUNT + (
            columns & (self.BUCKET_COUNT - 1)
        )

    @cached_property
    def _order_by_curve(self) -> tuple[Indices, Segments]:
        """The places that sort the cells by their curve, and each curve's segment of them."""
        curves = self._curve_and_bucket // self.BUCKET_COUNT
        sizes = np.bincount(curves, minlength=len(self.bins))
        return curves.argsort(kind="stable"), Segments.from_sizes(sizes)
