"""The sinks that sum the rows' influences by slice, class and period, in one pass.

`LogSums` serves the search for weak slices, and `PeriodSums` the search for changes. A `PeriodSums`
takes the findings so far out of the rows, so that the next search sees only what they do not
explain.

The sums of all slices may not fit in memory, so the slices are summed a *chunk* at a time. Every
chunk also has the whole log, as its first slice. The largest sums, such as those by bucket of
units, are made only if the sink is `detailed`.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streampr.analysis.diagnosis.coded import CodedRows, Passes
from streampr.analysis.diagnosis.moments import BucketMoments, Moments
from streampr.analysis.diagnosis.slices import WHOLE_LOG_NUMBER, Slice
from streampr.analysis.diagnosis.space import SearchSpace
from streampr.analysis.diagnosis.tables import add_by_slice
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.units import BUCKETS

_COPIES = 4
"""Memory must hold the sums so many times: the totals, and the counts on their way to them."""
_MOST_BYTES = 1 << 30
"""The most that one chunk's sums take, however much memory there is. Less means more passes."""
_BYTES_PER_SUM = 8
_MOMENT_SUMS = 5 * 2
"""The most sums that a slice has in one period without buckets: 5 moments of 2 classes."""
_BUCKET_SUMS = 2 * 2 * BUCKETS
"""The further sums that it has with buckets: 2 moments of 2 classes in each bucket."""
_LOG_SUMS = 24
"""A slice's room in a `LogSums`, which is twice its 10 moments and 2 counts of rows."""


class Correction(NamedTuple):
    """What takes a finding out of a slice's rows. The arrays have the axes (class, period)."""

    slice_: Slice
    weight_factors: Floats
    """The rows' weights are multiplied by these."""
    influence_shifts: Floats
    """These are subtracted from the rows' influences."""


class SliceMass(NamedTuple):
    """The mass in a slice and in its rest. The arrays have the axes (period, side, class, cell)."""

    corrected: Floats
    """With the weight factors of the earlier findings, so that no effect is counted twice."""
    as_logged: Floats


class _LazySums:
    """Sums whose array is made on first use, so an empty sink is cheap to send to a cluster."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self._array: Floats | None = None

    @property
    def array(self) -> Floats:
        if self._array is None:
            self._array = np.zeros(self._shape)
        return self._array

    def merge(self, other: "_LazySums") -> None:
        if other._array is not None:
            self.array[:] += other._array


class _SliceSums:
    """The `Moments` of some value of the rows, in the whole log and in some slices."""

    def __init__(
        self,
        space: SearchSpace,
        numbers: Indices,
        *,
        period_count: int,
        detailed: bool,
        has_weights: bool,
    ) -> None:
        ascending = np.sort(numbers)
        is_new = np.diff(ascending, prepend=WHOLE_LOG_NUMBER) > 0
        self.numbers = np.append(WHOLE_LOG_NUMBER, ascending[is_new])
        """The distinct slices that are summed, ascending. The first is always the whole log."""
        self._space = space
        self._period_count = period_count
        self._detailed = detailed
        self._has_weights = has_weights

        self._all_totals: list[_LazySums] = []
        # If all weights are 1, then ww is w and wwx is wx, so three sums give all five moments.
        self._moments = self._new_slice_totals(value_count=5 if has_weights else 3)
        self._by_bucket = None
        if detailed and space.has_units:
            self._by_bucket = self._new_slice_totals(value_count=2, bin_count=BUCKETS)

    @property
    def moments(self) -> Moments:
        """The sums, with the axes (slice, class, period)."""
        sums = self._moments.array[..., 0]  # They have only one bin.
        w, wx, wwxx = sums[:3]
        ww, wwx = sums[3:] if self._has_weights else (w, wx)
        by_bucket = None if self._by_bucket is None else BucketMoments(*self._by_bucket.array)
        return Moments(w=w, wx=wx, ww=ww, wwx=wwx, wwxx=wwxx, by_bucket=by_bucket)

    def merge(self, other: Self) -> None:
        for totals, other_totals in zip(self._all_totals, other._all_totals, strict=True):
            totals.merge(other_totals)

    def _new_totals(self, shape: tuple[int, ...]) -> _LazySums:
        """Return new totals, which `merge` will include."""
        totals = _LazySums(shape)
        self._all_totals.append(totals)
        return totals

    def _new_slice_totals(self, value_count: int, bin_count: int = 1) -> _LazySums:
        """Return new totals with the axes (value, slice, class, period, bin)."""
        return self._new_totals((value_count, len(self.numbers), 2, self._period_count, bin_count))

    def _add_to(
        self,
        totals: _LazySums,
        rows: CodedRows,
        values: Sequence[Floats | None],
        bins: Array | int = 0,
    ) -> None:
        """Add the rows' values to totals from `_new_slice_totals`. None counts the rows."""
        # Only the periods that these rows span are counted, which are few if the log is in order.
        first_period = int(rows.periods.min())
        end_period = int(rows.periods.max()) + 1
        window = totals.array[:, :, :, first_period:end_period]
        _, _, class_count, period_count, bin_count = window.shape

        # Each row's flat index by (class, period, bin), in the smallest type that holds it.
        flat = rows.classes * np.uint32(period_count)
        flat = flat + (rows.periods - first_period).astype(np.uint32)
        flat = flat * bin_count + bins
        flat = flat.astype(np.min_scalar_type(class_count * period_count * bin_count))
        add_by_slice(window, self._space.slices, self.numbers, rows.codes, flat, values)

    def _add_moments(self, rows: CodedRows, x: Floats, w: Floats | None) -> None:
        """Add rows that have the values `x` and the weights `w`, or None for weights of 1."""
        wx = x if w is None else w * x
        values = [w, wx, wx * wx]  # In the order in which `moments` reads them.
        if w is not None:
            values += [w * w, w * wx]
        self._add_to(self._moments, rows, values)
        if self._by_bucket is not None and rows.buckets is not None:
            self._add_to(self._by_bucket, rows, [w, wx], bins=rows.buckets)


class LogSums(_SliceSums):
    """Sums of the influences over the whole log, as if it were one period."""

    def __init__(self, space: SearchSpace, numbers: Indices, *, detailed: bool) -> None:
        has_weights = space.weight_scales is not None
        super().__init__(space, numbers, period_count=1, detailed=detailed, has_weights=has_weights)
        _, cell_count = space.influences.shape
        self._row_counts = self._new_slice_totals(value_count=1)
        """Filled only if the rows have weights. Otherwise their mass is their number."""
        self._mass_by_cell = self._new_slice_totals(value_count=1, bin_count=cell_count)

    @staticmethod
    def chunk_size(space: SearchSpace, memory: float, *, detailed: bool) -> int:
        """Return how many slices fit in memory at once."""
        sums_per_slice = _LOG_SUMS
        if detailed:
            sums_per_slice += space.influences.size + _BUCKET_SUMS
        return _slices_that_fit(sums_per_slice, memory)

    @property
    def rows(self) -> Floats:
        """The number of rows in each slice."""
        totals = self._row_counts if self._has_weights else self._moments
        counts = totals.array[0]  # The first of the moments is w.
        rows: Floats = counts.sum(axis=(1, 2, 3))
        return rows

    @property
    def mass(self) -> Floats:
        """The mass with the axes (slice, class, cell). It is counted only if `detailed`."""
        return self._mass_by_cell.array.reshape(-1, *self._space.influences.shape)

    def add(self, rows: CodedRows) -> None:
        rows = rows._replace(periods=np.zeros_like(rows.periods))
        self._add_moments(rows, self._space.influences[rows.classes, rows.cells], rows.weights)
        if self._has_weights:
            self._add_to(self._row_counts, rows, [None])
        if self._detailed:
            self._add_to(self._mass_by_cell, rows, [rows.weights], bins=rows.cells)


class PeriodSums(_SliceSums):
    """Sums of the influences by period, after some corrections have been applied in turn."""

    def __init__(
        self,
        space: SearchSpace,
        numbers: Indices,
        corrections: Sequence[Correction],
        *,
        detailed: bool,
    ) -> None:
        self._corrections = list(corrections)
        self._changes_weights = any(
            np.any(correction.weight_factors != 1) for correction in corrections
        )
        super().__init__(
            space,
            numbers,
            period_count=space.period_count,
            detailed=detailed,
            has_weights=self._changes_weights or space.weight_scales is not None,
        )
        mass_shape = (space.period_count, 2, *space.influences.shape)
        self._corrected_mass = self._new_totals(mass_shape)
        self._logged_mass = self._new_totals(mass_shape)

    @staticmethod
    def chunk_size(space: SearchSpace, memory: float, *, detailed: bool) -> int:
        """Return how many slices fit in memory at once."""
        sums_per_period = _MOMENT_SUMS
        if detailed and space.has_units:
            sums_per_period += _BUCKET_SUMS
        return _slices_that_fit(space.period_count * sums_per_period, memory)

    @property
    def last_slice_mass(self) -> SliceMass:
        """The mass of the last correction's slice, before that correction. It needs `detailed`.

        The pass that looks for the next finding thus also measures the finding before it.
        """
        return SliceMass(corrected=self._corrected_mass.array, as_logged=self._logged_mass.array)

    def add(self, rows: CodedRows) -> None:
        influences = self._space.influences[rows.classes, rows.cells]
        weights = rows.weights
        if self._changes_weights:
            weights = np.ones(len(influences)) if weights is None else weights.copy()

        for position, correction in enumerate(self._corrections, 1):
            inside = self._space.slices.rows_inside(correction.slice_, rows.codes, len(influences))
            if self._detailed and position == len(self._corrections):
                self._add_slice_mass(rows, inside, weights)
            class_and_period = (rows.classes[inside], rows.periods[inside])
            influences[inside] -= correction.influence_shifts[class_and_period]
            if weights is not None and self._changes_weights:
                weights[inside] *= correction.weight_factors[class_and_period]
        self._add_moments(rows, influences, weights)

    def _add_slice_mass(
        self, rows: CodedRows, is_inside: Bools, corrected_weights: Floats | None
    ) -> None:
        """Add the rows to `last_slice_mass`."""
        corrected, as_logged = self.last_slice_mass
        shape = corrected.shape
        sides = ~is_inside  # `OUTSIDE` is 1.
        flat = np.ravel_multi_index((rows.periods, sides, rows.classes, rows.cells), shape)
        corrected += np.bincount(flat, corrected_weights, minlength=corrected.size).reshape(shape)
        as_logged += np.bincount(flat, rows.weights, minlength=as_logged.size).reshape(shape)


def logged_mass(passes: Passes, space: SearchSpace, slice_: Slice) -> Floats:
    """Count a slice's mass as it was logged, with the axes (period, side, class, cell)."""
    # A `PeriodSums` counts the mass of its last correction's slice, so give it one without effect.
    shape = (2, space.period_count)
    no_change = Correction(slice_, weight_factors=np.ones(shape), influence_shifts=np.zeros(shape))
    sums = PeriodSums(space, np.array([WHOLE_LOG_NUMBER]), [no_change], detailed=True)
    return passes.run(sums).last_slice_mass.as_logged


def in_chunks(numbers: Indices, size: int) -> list[Indices]:
    """Split slice numbers into chunks of at most a size. No numbers give one empty chunk."""
    return np.split(numbers, range(size, len(numbers), size))


def _slices_that_fit(sums_per_slice: int, memory: float) -> int:
    available_bytes = min(memory / _COPIES, _MOST_BYTES)
    return max(int(available_bytes / _BYTES_PER_SUM / sums_per_slice), 1)
