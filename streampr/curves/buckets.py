"""Coarse sums of each curve's rows by bucket, where a bucket holds whole units or whole days.

Rows of one unit or one day hang together, but buckets are independent. `units.py` and `days.py`
read from these sums how much wider that makes an interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from streampr.curves.intervals import Influence, RowWeights
from streampr.curves.segments import Segments, weighted_counts
from streampr.curves.steps import Steps
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Floats, Indices


def student(z: float, degrees_of_freedom: float) -> float:
    """Return Student's t for a normal z, by Wallace's approximation, which errs on the wide side.

    >>> round(student(1.96, 5), 2), round(student(1.96, 30), 2)
    (2.58, 2.04)
    """
    return float(student_t(z, degrees_of_freedom))


def student_t(z: Floats | float, degrees_of_freedom: Array | float) -> Floats:
    """Do as `student` does, for arrays."""
    scaled = z * (8 * degrees_of_freedom + 3) / (8 * degrees_of_freedom + 1)
    exponent = np.minimum(scaled**2 / degrees_of_freedom, 200)
    t: Floats = np.sqrt(degrees_of_freedom * np.expm1(exponent))
    return t


@dataclass(frozen=True, eq=False)
class BucketTable:
    """The mass of each curve by bin of scores, class and bucket. Empty cells are left out."""

    WIDTH: ClassVar[int]
    """The number of buckets, which is a power of two."""

    lows: Floats
    """The lowest score of each bin. They ascend within each curve."""
    bins: Segments
    """Each curve's bins, among the `lows`. A curve without such sums has none."""
    cells: Indices
    """Each is `(bin * 2 + class) * WIDTH + bucket`, where the positives are class 0.

    A cell may come several times.
    """
    mass: Floats

    @classmethod
    def empty(cls, curves: int) -> Self:
        return cls(np.empty(0), Segments.equal(curves, 0), np.empty(0, np.intp), np.empty(0))

    @classmethod
    def concatenated(cls, tables: Sequence[Self]) -> Self:
        first_bins = Segments.of_sizes([len(table.lows) for table in tables]).starts
        cells = [
            table.cells + first_bin * 2 * cls.WIDTH
            for table, first_bin in zip(tables, first_bins, strict=True)
        ]
        return cls(
            lows=np.concatenate([table.lows for table in tables]),
            bins=Segments.concatenated([table.bins for table in tables]),
            cells=np.concatenate(cells),
            mass=np.concatenate([table.mass for table in tables]),
        )

    def of_curve(self, curve: int) -> Self | None:
        """Return a table of one, or None if the curve has no such sums."""
        bins, segments = self.bins.between(curve, curve + 1)
        if bins.start == bins.stop:
            return None
        if len(self.bins) == 1:
            return self
        order, by_curve = self._by_curve
        used = order[by_curve.slice_of(curve)]
        cells = self.cells[used] - bins.start * 2 * self.WIDTH
        return type(self)(self.lows[bins], segments, cells, self.mass[used])

    def scaled(self, positives: float, negatives: float) -> Self:
        return replace(self, mass=self.mass * np.array([positives, negatives])[self._classes])

    @property
    def buckets(self) -> Indices:
        """The number of each curve's buckets that say something of its scatter."""
        raise NotImplementedError

    def widening(self, z: Floats | float, curves: Indices | slice = slice(None)) -> Floats:
        """Return what a variance is multiplied by, for having been estimated from the buckets."""
        degrees_of_freedom = np.maximum(self.buckets[curves] - 1, 1)
        factors = np.square(student_t(z, degrees_of_freedom) / z)
        return np.where(self.bins.sizes[curves] > 0, factors, 1.0)

    @cached_property
    def _influence(self) -> Influence:
        """That of a row in each bin on the AP of these coarse curves."""
        positives, negatives = self._pooled
        tp = self.bins.suffix_sums(positives)
        fp = self.bins.suffix_sums(negatives)
        totals = self.bins.sum(positives)
        with np.errstate(all="ignore"):
            return Influence.of(
                Steps(Tally(self.lows, positives, positives), tp, fp, self.bins, totals)
            )

    def _variance_if_independent(self, weights: RowWeights) -> Floats:
        """Return the variance that the coarse curves' AP would have, with independent rows."""
        positives, negatives = self._pooled
        return self._influence.variance(
            positives * self.bins.repeat(weights.positive),
            negatives * self.bins.repeat(weights.negative),
        )

    def _by_bucket(self, values: Floats) -> Floats:
        """Return the sums of a value of each cell, in a row for each curve."""
        sums = weighted_counts(self._curve_and_bucket, values, len(self.bins) * self.WIDTH)
        return sums.reshape(-1, self.WIDTH)

    @cached_property
    def _positives_by_bucket(self) -> Floats:
        return self._by_bucket(np.where(self._classes == 0, self.mass, 0.0))

    @cached_property
    def bins_and_columns(self) -> tuple[Indices, Indices]:
        """The bin of each cell, and its place in that bin, which is `class * WIDTH + bucket`."""
        bins = self.cells // (2 * self.WIDTH)
        return bins, self.cells - bins * (2 * self.WIDTH)

    @property
    def _classes(self) -> Indices:
        return self.bins_and_columns[1] // self.WIDTH

    @cached_property
    def _curve_and_bucket(self) -> Indices:
        bins, columns = self.bins_and_columns
        return self.bins.owners[bins] * self.WIDTH + (columns & (self.WIDTH - 1))

    @cached_property
    def _by_curve(self) -> tuple[Indices, Segments]:
        curves = self._curve_and_bucket // self.WIDTH
        sizes = np.bincount(curves, minlength=len(self.bins))
        return curves.argsort(kind="stable"), Segments.of_sizes(sizes)

    @cached_property
    def _pooled(self) -> tuple[Floats, Floats]:
        """The positives and the negatives in each bin."""
        mass = weighted_counts(self.cells // self.WIDTH, self.mass, 2 * len(self.lows))
        return mass[0::2], mass[1::2]
