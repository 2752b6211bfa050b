"""Each row's part in AP, summed by slice, period and class.

A pass takes the findings so far out of the rows, so that the next search sees only what they do not
explain. Every axis of classes has the positives first, and every axis of slices has all rows first.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streampr.analysis.diagnosis.coded import CodedRows, Passes, Strata
from streampr.analysis.diagnosis.slices import Slice
from streampr.analysis.diagnosis.tables import add_by_slice
from streampr.inputs.arrays import Array, Floats, Indices
from streampr.inputs.units import BUCKETS

_COPIES = 4
"""Of the sums, that memory must have room for: the totals, and the counts on their way to them."""
_MOST_BYTES = 1 << 30
Index = int | slice | Array | tuple[int | slice | Array, ...]


class Correction(NamedTuple):
    """What takes a finding out of a slice's rows. The arrays are by class and period."""

    part: Slice
    factors: Floats
    """Of the weights."""
    shifts: Floats
    """To take from the parts in AP."""


class SliceMass(NamedTuple):
    """The mass by period, side of a slice (inside first), class and cell."""

    corrected: Floats
    """Without the earlier findings, so that no effect is counted twice."""
    as_logged: Floats


class Moments(NamedTuple):
    """Sums of some value x of rows with weights w. The last axis is the periods."""

    w: Floats
    wx: Floats
    ww: Floats
    wwx: Floats
    wwxx: Floats
    by_bucket: Floats | None
    """With units, `w` and `wx` on a first axis, and the buckets on a last one."""

    def at(self, index: Index) -> "Moments":
        """Index the axes before the periods."""
        by_bucket = None if self.by_bucket is None else np.array([s[index] for s in self.by_bucket])
        w, wx, ww, wwx, wwxx = (getattr(self, name)[index] for name in self._fields[:5])
        return Moments(w, wx, ww, wwx, wwxx, by_bucket)

    def less(self, other: "Moments") -> "Moments":
        """Return the sums of the rows that are not among the other's."""
        by_bucket = None
        if self.by_bucket is not None and other.by_bucket is not None:
            by_bucket = self.by_bucket - other.by_bucket
        return Moments(
            w=self.w - other.w,
            wx=self.wx - other.wx,
            ww=self.ww - other.ww,
            wwx=self.wwx - other.wwx,
            wwxx=self.wwxx - other.wwxx,
            by_bucket=by_bucket,
        )


class _SliceSums:
    """The moments of the parts in AP, in all rows and in some slices.

    What takes much room, such as the sums by bucket of units, is made only if it is to be `full`.
    """

    def __init__(
        self, strata: Strata, numbers: Indices, full: bool, periods: int, is_weighted: bool
    ) -> None:
        numbers = np.sort(numbers)
        self.numbers = np.append(0, numbers[np.diff(numbers, prepend=0) > 0])
        self._strata, self._full = strata, full
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._shapes["moments"] = 5 if is_weighted else 3, len(self.numbers), 2, periods, 1
        if full and strata.has_units:
            self._shapes["buckets"] = 2, len(self.numbers), 2, periods, BUCKETS
        self._totals: dict[str, Floats] = {}
        """Made when rows come, so that an empty copy is cheap to send to a cluster."""

    @property
    def moments(self) -> Moments:
        """By slice and class."""
        w, wx, wwxx, *weighted = self._total("moments")[..., 0]
        ww, wwx = weighted or (w, wx)
        by_bucket = self._total("buckets") if "buckets" in self._shapes else None
        return Moments(w, wx, ww, wwx, wwxx, by_bucket)

    def merge(self, other: Self) -> None:
        for name, sums in other._totals.items():
            self._total(name)[:] += sums

    def _total(self, name: str) -> Floats:
        if name not in self._totals:
            self._totals[name] = np.zeros(self._shapes[name])
        return self._totals[name]

    def _add(self, name: str, rows: CodedRows, bins: Array | int, *values: Floats | None) -> None:
        """Add to the totals of a name, which are by value, slice, class, period and bin."""
        first, end = int(rows.periods.min()), int(rows.periods.max()) + 1
        totals = self._total(name)[:, :, :, first:end]
        places = rows.classes * np.uint32(end - first) + (rows.periods - first).astype(np.uint32)
        places = places * totals.shape[-1] + bins
        places = places.astype(np.min_scalar_type(totals[0, 0].size))
        add_by_slice(totals, self._strata.slices, self.numbers, rows.codes, places, values)

    def _add_moments(self, rows: CodedRows, x: Floats, w: Floats | None) -> None:
        wx = x if w is None else w * x
        self._add("moments", rows, 0, w, wx, wx * wx, *([] if w is None else [w * w, w * wx]))
        if "buckets" in self._shapes and rows.buckets is not None:
            self._add("buckets", rows, rows.buckets, w, wx)


class LogSums(_SliceSums):
    """Sums over the whole log, as one period."""

    def __init__(self, strata: Strata, numbers: Indices, *, full: bool) -> None:
        super().__init__(strata, numbers, full, 1, strata.weights is not None)
        self._shapes["rows"] = 1, len(self.numbers), 2, 1, 1
        self._shapes["scores"] = 1, len(self.numbers), 2, 1, strata.parts.shape[1]

    @staticmethod
    def room(strata: Strata, memory: float, *, full: bool) -> int:
        """Return how many slices fit in memory at once."""
        return _room(24 + full * (strata.parts.size + 4 * BUCKETS), memory)

    @property
    def rows(self) -> Floats:
        """Of each slice."""
        name = "moments" if self._strata.weights is None else "rows"
        rows: Floats = self._total(name)[0].sum(axis=(1, 2, 3))
        return rows

    @property
    def scores(self) -> Floats:
        """The mass by slice, class and cell, if the sums are full."""
        return self._total("scores").reshape(-1, *self._strata.parts.shape)

    def add(self, rows: CodedRows) -> None:
        rows = rows._replace(periods=np.zeros_like(rows.periods))
        self._add_moments(rows, self._strata.parts[rows.classes, rows.cells], rows.weights)
        if rows.weights is not None:
            self._add("rows", rows, 0, None)
        if self._full:
            self._add("scores", rows, rows.cells, rows.weights)


class PeriodSums(_SliceSums):
    """Sums by period, of rows that some findings have been taken out of."""

    def __init__(
        self, strata: Strata, numbers: Indices, corrections: Sequence[Correction], *, full: bool
    ) -> None:
        self._corrections = list(corrections)
        self._has_factors = any(np.any(each.factors != 1) for each in corrections)
        is_weighted = self._has_factors or strata.weights is not None
        super().__init__(strata, numbers, full, strata.count, is_weighted)
        self._shapes["latest"] = self._shapes["as logged"] = strata.count, 2, *strata.parts.shape

    @staticmethod
    def room(strata: Strata, memory: float, *, full: bool) -> int:
        """Return how many slices fit in memory at once."""
        return _room(strata.count * (10 + 4 * BUCKETS * (full and strata.has_units)), memory)

    @property
    def latest(self) -> SliceMass:
        """The mass in and out of the last correction's slice."""
        return SliceMass(corrected=self._total("latest"), as_logged=self._total("as logged"))

    def add(self, rows: CodedRows) -> None:
        strata, classes, w = self._strata, rows.classes, rows.weights
        x = strata.parts[classes, rows.cells]
        if self._has_factors:
            w = np.ones(len(x)) if w is None else w.copy()
        for number, (part, factors, shifts) in enumerate(self._corrections, 1):
            inside = strata.slices.holds(part, rows.codes, len(x))
            if self._full and number == len(self._corrections):
                corrected, as_logged = self.latest
                indices = rows.periods, ~inside, classes, rows.cells
                places = np.ravel_multi_index(indices, corrected.shape)
                for mass, weights in ((corrected, w), (as_logged, rows.weights)):
                    mass += np.bincount(places, weights, mass.size).reshape(mass.shape)
            own = classes[inside], rows.periods[inside]
            x[inside] -= shifts[own]
            if w is not None and self._has_factors:
                w[inside] *= factors[own]
        self._add_moments(rows, x, w)


def mass_of_slice(passes: Passes, strata: Strata, part: Slice) -> Floats:
    """Return the mass as it was logged, by period, side of a slice, class and cell."""
    shape = 2, strata.count
    nothing = Correction(part=part, factors=np.ones(shape), shifts=np.zeros(shape))
    sums = passes.run(PeriodSums(strata, np.zeros(1, np.intp), [nothing], full=True))
    return sums.latest.as_logged


def in_shares(numbers: Indices, size: int) -> list[Indices]:
    """Return some slices in one share or more, of at most a size."""
    return np.split(numbers, range(size, len(numbers), size))


def _room(sums: int, memory: float) -> int:
    return max(int(min(memory / _COPIES, _MOST_BYTES) / 8 / sums), 1)
