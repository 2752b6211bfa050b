"""Bringing values into segments: by a code for each, or from several segmented arrays."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streampr import threads
from streampr.curves.segments import Segments
from streampr.curves.sorting import flat, scatter_by_code, sort
from streampr.inputs.arrays import Array, Indices
from streampr.kernels import loops

_LONG = 1 << 10
"""Segments of this mean length are worth working on with several threads."""


@dataclass(frozen=True)
class Gathering:
    """A plan for moving the segments of several arrays into the segments of one."""

    sources: Sequence[Segments]
    places: Sequence[Indices]
    """Where each segment of each source goes."""
    segments: Segments
    """Those of the result."""

    @staticmethod
    def of(sources: Sequence[Segments], targets: Sequence[Indices], count: int) -> "Gathering":
        """Take, for each segment of each source, which of `count` segments it is to join."""
        sizes = np.concatenate([source.sizes for source in sources])
        codes = np.concatenate(targets).astype(np.uint32)
        by_target = Segments.of_sizes(np.bincount(codes, minlength=count))
        order = scatter_by_code(np.arange(len(codes)), codes, by_target.starts)
        laid_out = Segments.of_sizes(sizes[order])
        places = np.empty(len(codes), np.intp)
        places[order] = laid_out.starts
        by_source = Segments.of_sizes([len(source) for source in sources])
        return Gathering(
            sources=sources,
            places=[places[part] for part in by_source.slices()],
            segments=Segments(laid_out.edges[by_target.edges]),
        )

    def gathered(self, arrays: Sequence[Array]) -> Array:
        """Return a new array of all the values, given an array for each source."""
        dtype = np.result_type(*{array.dtype for array in arrays})
        # The kernel moves values of four or eight bytes.
        result = np.empty(self.segments.edges[-1], dtype if dtype.itemsize >= 4 else np.int32)

        def move(index: int) -> None:
            values = flat(arrays[index], result.dtype)
            loops.deal_runs(self.sources[index].edges, self.places[index], values, result)

        most_threads = len(arrays) if _are_long(self.segments) else 0
        deque(threads.ahead(move, range(len(arrays)), most_threads), 0)
        return result.astype(dtype, copy=False)


def sort_each(scores: Array, segments: Segments) -> None:
    """Sort each segment in place, with -0.0 made 0.0."""
    parts = (scores[start:end] for start, end in pairwise(segments.edges.tolist()))
    if _are_long(segments):
        all_parts = list(parts)
        shares = [all_parts[first :: threads.allowed()] for first in range(threads.allowed())]
        deque(threads.ahead(lambda share: list(map(sort, share)), shares), 0)
    else:
        scores += 0
        deque(map(np.ndarray.sort, parts), 0)


def order_within(scores: Array, segments: Segments) -> Indices:
    """Return the places that sort each segment, for scores that other columns have to follow."""
    if _are_long(segments):
        places = np.arange(len(scores), dtype=np.float64)
        copy = scores.copy()
        deque(threads.ahead(lambda part: sort(copy[part], places[part]), segments.slices()), 0)
        return places.astype(np.intp)
    owners = np.arange(len(segments), dtype=np.uint32).repeat(segments.sizes)
    return order_by_curve(scores, owners, len(segments))[0]


def order_by_curve(scores: Array, curves: Array | None, count: int) -> tuple[Indices, Segments]:
    """Return the places that sort rows by their curve and then by score, and the segments."""
    places = np.arange(len(scores), dtype=np.float64)  # The sort carries them as it does weights.
    sort(scores.copy(), places)
    order = places.astype(np.intp)
    if curves is None:
        return order, Segments.single(len(scores))
    # Dealing the rows to their curves keeps the order that they have.
    segments = Segments.of_sizes(np.bincount(curves, minlength=count))
    return scatter_by_code(
        order, curves.astype(np.uint32, copy=False)[order], segments.starts
    ), segments


def _are_long(segments: Segments) -> bool:
    return bool(segments.edges[-1] >= _LONG * len(segments))
