"""Bringing values into the segments of their curves, and sorting them there.

`Gathering` regroups whole segments of several arrays, as a container does when it merges the rows
of its keys. `order_by_curve` starts from rows that each have the number of a curve.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streampr import threads
from streampr.curves.segments import Segments
from streampr.curves.sorting import as_kernel_array, scatter_by_code, sort
from streampr.inputs.arrays import Array, Indices
from streampr.kernels import loops

_LONG_SEGMENT = 1 << 10
"""From this mean length, segments are worth a call of Python each, and several threads."""


@dataclass(frozen=True)
class Gathering:
    """A plan for moving the segments of several arrays, the *sources*, into those of one array.

    One plan moves every column of the same rows. Segments that join keep the order of the sources.

    >>> sources = [Segments.from_sizes([1, 2]), Segments.from_sizes([1])]
    >>> gathering = Gathering.from_targets(sources, [np.array([1, 0]), np.array([1])], count=2)
    >>> gathering.gather([np.array([1.0, 2.0, 3.0]), np.array([4.0])]).tolist()
    [2.0, 3.0, 1.0, 4.0]
    """

    sources: Sequence[Segments]
    places: Sequence[Indices]
    """For each source, the place in the result at which each of its segments starts."""
    segments: Segments
    """The segments of the result."""

    @staticmethod
    def from_targets(
        sources: Sequence[Segments], targets: Sequence[Indices], count: int
    ) -> "Gathering":
        """Plan a result of `count` segments. Segment j of source i joins `targets[i][j]`."""
        # Here a *piece* is one segment of one source. These two arrays have an item for each.
        piece_sizes = np.concatenate([source.sizes for source in sources])
        piece_targets = np.concatenate(targets).astype(np.uint32)
        piece_count = len(piece_targets)

        # A counting sort lays the pieces out by their target.
        pieces_by_target = Segments.from_sizes(np.bincount(piece_targets, minlength=count))
        order = scatter_by_code(np.arange(piece_count), piece_targets, pieces_by_target.starts)
        pieces_in_result = Segments.from_sizes(piece_sizes[order])
        piece_starts = np.empty(piece_count, np.intp)
        piece_starts[order] = pieces_in_result.starts

        pieces_by_source = Segments.from_sizes([len(source) for source in sources])
        return Gathering(
            sources=sources,
            places=[piece_starts[pieces] for pieces in pieces_by_source.slices()],
            segments=Segments(pieces_in_result.edges[pieces_by_target.edges]),
        )

    def gather(self, arrays: Sequence[Array]) -> Array:
        """Return a new array of all the values, given an array for each source."""
        dtype = np.result_type(*{array.dtype for array in arrays})
        # The kernel moves only values of four or eight bytes. float32 holds any narrower value.
        kernel_dtype = dtype if dtype.itemsize >= 4 else np.dtype(np.float32)
        result = np.empty(self.segments.edges[-1], kernel_dtype)

        def move(source: int) -> None:
            values = as_kernel_array(arrays[source], kernel_dtype)
            loops.deal_runs(self.sources[source].edges, self.places[source], values, result)

        most_threads = len(arrays) if _are_long(self.segments) else 1
        _run_all(threads.ahead(move, range(len(arrays)), most_threads))
        return result.astype(dtype, copy=False)


def sort_segments(scores: Array, segments: Segments) -> None:
    """Sort each segment in place, with -0.0 made 0.0."""
    views = (scores[start:end] for start, end in pairwise(segments.edges.tolist()))
    if not _are_long(segments):
        scores += 0  # This turns -0.0 into 0.0, in all segments at once.
        _run_all(map(np.ndarray.sort, views))
        return

    all_views = list(views)
    thread_count = threads.allowed()

    def sort_share(thread: int) -> None:
        for view in all_views[thread::thread_count]:
            sort(view)

    _run_all(threads.ahead(sort_share, range(thread_count)))


def order_within(scores: Array, segments: Segments) -> Indices:
    """Return the places that sort each segment, for scores that other columns have to follow."""
    if not _are_long(segments):
        curves = np.arange(len(segments), dtype=np.uint32).repeat(segments.sizes)
        order, _ = order_by_curve(scores, curves, len(segments))
        return order

    places = np.arange(len(scores), dtype=np.float64)  # The sort carries them as it does weights.
    scores_copy = scores.copy()

    def sort_segment(segment: slice) -> None:
        sort(scores_copy[segment], places[segment])

    _run_all(threads.ahead(sort_segment, segments.slices()))
    return places.astype(np.intp)


def order_by_curve(scores: Array, curves: Array | None, count: int) -> tuple[Indices, Segments]:
    """Return the places that sort rows by their curve and then by score, and the curves' segments.

    `curves` has each row's curve, of `count` curves in all. With None, there is a single curve.
    """
    places = np.arange(len(scores), dtype=np.float64)  # The sort carries them as it does weights.
    sort(scores.copy(), places)
    by_score = places.astype(np.intp)
    if curves is None:
        return by_score, Segments.single(len(scores))
    # Scattering is stable, so the rows of each curve stay in the order of their scores.
    segments = Segments.from_sizes(np.bincount(curves, minlength=count))
    codes = curves.astype(np.uint32, copy=False)[by_score]
    return scatter_by_code(by_score, codes, segments.starts), segments


def _are_long(segments: Segments) -> bool:
    """Say whether the segments' mean length is at least `_LONG_SEGMENT`."""
    return bool(segments.edges[-1] >= _LONG_SEGMENT * len(segments))


def _run_all(calls: Iterable[object]) -> None:
    """Run an iterator to its end for its effects, without a loop in Python."""
    deque(calls, maxlen=0)
