"""Many short arrays that lie end to end in one long array, and what is computed for each.

A *segment* is the part of an array that belongs to one curve. Nothing here runs Python for each
segment, which is what makes a table of many curves fast. Several methods have a shortcut for a
single segment, because a `Curve` is a table of one curve and is often small.

`Segments` holds only the edges, so one object serves every array that is laid out alike. A *place*
is an index into the whole array, unless a method says otherwise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from streampr.curves.sorting import (
    SearchSide,
    as_float32,
    as_kernel_array,
    differs_from_previous,
    search,
)
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.kernels import loops

_WORTH_A_VIEW = 1 << 10
"""Beyond so many copies of one value, a broadcast view is quicker to make than the copies."""


@dataclass(frozen=True, eq=False)
class Segments:
    """Segment `i` of an array is `values[edges[i] : edges[i + 1]]`. A segment may be empty.

    >>> segments = Segments.from_sizes([2, 0, 1])
    >>> segments.sum(np.array([1.0, 2.0, 4.0])).tolist()
    [3.0, 0.0, 4.0]
    """

    edges: Indices
    """They ascend from 0 to the length of the array, and are one more than the segments."""

    @staticmethod
    def from_sizes(sizes: Array | Sequence[int]) -> "Segments":
        """Return a segment of each size."""
        edges = np.zeros(len(sizes) + 1, np.intp)
        np.cumsum(sizes, out=edges[1:])
        return Segments(edges)

    @staticmethod
    def equal(count: int, size: int) -> "Segments":
        """Return `count` segments that each have `size` values."""
        return Segments(np.arange(count + 1) * size)

    @staticmethod
    def single(size: int) -> "Segments":
        """Return one segment of `size` values."""
        return Segments(np.array((0, size), np.intp))

    @staticmethod
    def concatenated(parts: Sequence["Segments"]) -> "Segments":
        """Return the segments of several arrays that are laid end to end."""
        return Segments.from_sizes(np.concatenate([part.sizes for part in parts]))

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def starts(self) -> Indices:
        return self.edges[:-1]

    @property
    def ends(self) -> Indices:
        return self.edges[1:]

    @property
    def sizes(self) -> Indices:
        return self.edges[1:] - self.edges[:-1]

    @cached_property
    def segment_of_value(self) -> Indices:
        """The number of the segment that each value lies in."""
        return np.arange(len(self)).repeat(self.sizes)

    def places_within(self) -> Indices:
        """Return each value's place in its segment, from 0.

        >>> Segments.from_sizes([2, 0, 3]).places_within().tolist()
        [0, 1, 0, 1, 2]
        """
        places: Indices = np.arange(self.edges[-1]) - self.repeat(self.starts)
        return places

    def slice_of(self, index: int) -> slice:
        """Return where one segment lies."""
        return slice(self.edges[index], self.edges[index + 1])

    def slices(self) -> list[slice]:
        """Return where each segment lies."""
        return [slice(start, end) for start, end in pairwise(self.edges.tolist())]

    def between(self, first: int, end: int) -> tuple[slice, "Segments"]:
        """Return where the segments in `range(first, end)` lie, and the segments of that slice."""
        edges = self.edges[first : end + 1]
        return slice(edges[0], edges[-1]), Segments(edges - edges[0])

    def take(self, chosen: Indices) -> tuple[Indices, "Segments"]:
        """Return the places of the chosen segments' values, and the segments of `values[places]`.

        >>> places, segments = Segments.from_sizes([2, 0, 1]).take(np.array([2, 0]))
        >>> places.tolist(), segments.sizes.tolist()
        ([2, 0, 1], [1, 2])
        """
        taken = Segments.from_sizes(self.sizes[chosen])
        shifts = taken.repeat(self.starts[chosen] - taken.starts)
        return np.arange(taken.edges[-1]) + shifts, taken

    def reversing_order(self) -> Indices:
        """Return the places that reverse the values within each segment.

        >>> Segments.from_sizes([2, 3]).reversing_order().tolist()
        [1, 0, 4, 3, 2]
        """
        return self.repeat(self.starts + self.ends - 1) - np.arange(self.edges[-1])

    def kept(self, places: Indices) -> "Segments":
        """Return the segments of `values[places]`, for places that ascend."""
        return Segments(places.searchsorted(self.edges))

    def repeat(self, of_segments: Array) -> Array:
        """Spread an array that has an item for each segment over all the values of that segment.

        The result must not be changed, as it may be a view or `of_segments` itself.

        >>> Segments.from_sizes([2, 0, 1]).repeat(np.array([7, 8, 9])).tolist()
        [7, 7, 9]
        """
        if len(self.edges) != 2:  # As `len(self) != 1`, without a call on this hot path.
            return of_segments.repeat(self.sizes)
        size = self.edges.item(1)
        if size > _WORTH_A_VIEW:
            return np.broadcast_to(of_segments, size)
        return of_segments if size == 1 else of_segments.repeat(size)

    def sum(self, values: Floats) -> Floats:
        """Return each segment's sum, rounded exactly as `np.sum` of that segment alone is."""
        if len(self) == 1:
            return np.array([values.sum()])
        if len(self) == 0:
            return np.empty(0)
        # After a leading zero, `reduceat` rounds as `sum` does, and an empty segment gives zero.
        padded = np.insert(values, self.starts, 0)
        padded_starts = self.starts + np.arange(len(self))
        return np.add.reduceat(padded, padded_starts)

    def count(self, mask: Bools) -> Indices:
        """Return how many values of each segment are true."""
        if len(self) == 1:
            return np.array([np.count_nonzero(mask)])
        return self.kept(np.flatnonzero(mask)).sizes

    def first(self, values: Floats) -> Floats:
        """Return each segment's first value, or 0 if it has none."""
        if len(self) == 1 and len(values):
            return values[:1]
        padded = np.append(values, 0)  # An empty segment at the end starts past the last value.
        return np.where(self.sizes > 0, padded[self.starts], 0.0)

    def max(self, values: Floats) -> Floats:
        """Return each segment's largest value, or minus infinity if it has none."""
        largest = np.full(len(self), -np.inf)
        has_values = self.sizes > 0
        largest[has_values] = np.maximum.reduceat(values, self.starts[has_values])
        return largest

    def first_where(self, mask: Bools) -> Indices:
        """Return the first place in each segment at which a mask is true, or -1."""
        places = np.flatnonzero(mask)
        kept = self.kept(places)
        padded = np.append(places, -1)  # So that a segment without any also has a valid index.
        return np.where(kept.sizes > 0, padded[kept.starts], -1)

    def last_where(self, mask: Bools) -> Indices:
        """Return the last place in each segment at which a mask is true, or -1."""
        places = np.flatnonzero(mask)
        kept = self.kept(places)
        padded = np.append(places, -1)  # So that a segment without any also has a valid index.
        return np.where(kept.sizes > 0, padded[kept.ends - 1], -1)

    def prefix_sums(self, values: Floats) -> Floats:
        """Return the sum of each value and those before it in its segment."""
        if len(self) == 1:
            return values.cumsum()
        sums = values.astype(np.float64, order="C")
        loops.sum_in_segments(sums, self.edges)
        return sums

    def suffix_sums(self, values: Floats) -> Floats:
        """Return the sum of each value and those after it in its segment."""
        backwards = Segments(self.edges[-1] - self.edges[::-1])  # Those of `values[::-1]`.
        return backwards.prefix_sums(values[::-1])[::-1]

    def following(self, values: Floats) -> Floats:
        """Return the value after each value, or 0 at the end of a segment."""
        following = np.zeros(len(values))
        following[:-1] = values[1:]
        if len(self) > 1:
            last_places = self.ends[self.ends > 0] - 1
            following[last_places] = 0
        return following

    def starts_of_ties(self, values: Array) -> Indices:
        """Return where each run of equal values begins. No run crosses into the next segment."""
        is_first = differs_from_previous(values)
        if len(self) > 1:
            first_places = self.edges[self.edges < len(values)]
            is_first[first_places] = True
        return np.flatnonzero(is_first)

    def ties(self, values: Array) -> tuple["Segments", "Segments"]:
        """Return the runs of equal values as segments, and the segments of an array of those runs.

        >>> runs, runs_of_segments = Segments.from_sizes([3, 1]).ties(np.array([7, 7, 8, 8]))
        >>> runs.sizes.tolist(), runs_of_segments.sizes.tolist()
        ([2, 1, 1], [2, 1])
        """
        starts = self.starts_of_ties(values)
        return Segments(np.append(starts, len(values))), self.kept(starts)

    def search(
        self, scores: Array, keys: Array, key_segments: "Segments", side: SearchSide
    ) -> Indices:
        """Return `searchsorted` of each segment of keys in the same segment of the scores.

        `self` has the segments of the scores. The scores and the keys ascend within each segment.
        The result has places in the whole array of scores.
        """
        if len(self) == 1:
            return search(scores, keys, side)
        if scores.dtype.itemsize < keys.dtype.itemsize:
            keys = as_float32(keys, side)
        dtype = np.result_type(scores, keys)
        places = np.empty(len(keys), np.intp)
        loops.rank_in_segments(
            as_kernel_array(scores, dtype),
            self.edges,
            as_kernel_array(keys, dtype),
            key_segments.edges,
            side == "right",
            places,
        )
        places += key_segments.repeat(self.starts)
        return places


def weighted_counts(codes: Array, weights: Array, count: int) -> Floats:
    """Return the sum of the weights that have each code in `range(count)`, always as float64."""
    # Given no codes at all, `np.bincount` returns integers.
    return np.bincount(codes, weights, count).astype(np.float64, copy=False)
