"""The rough rank of any score within its stratum, from a few hundred scores of each stratum.

A sketch keeps the scores at ranks that grow by a fixed ratio. So it has every one of the highest
scores, and knows any rank to within a few percent. `plan.py` cuts its bands from such sketches.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.curves.gathering import order_by_curve
from streampr.curves.segments import Segments
from streampr.curves.sorting import scatter_by_code
from streampr.inputs.arrays import Array, Bools, Floats, Indices

_RANK_GROWTH = 1.04
"""The ratio between the ranks of neighbouring entries. A million rows then need about 300."""
_MOST_STRATUM_ENTRIES = 4096
_MOST_ENTRIES = 1 << 21
"""A stratum is thinned once it has over `_MOST_STRATUM_ENTRIES`, or over its share of these.

Higher limits would take more memory, and lower limits would thin more often and so blur the ranks.
"""
_LONG_STRATUM = 1024
"""Strata with this mean number of rows are quicker to sort one by one."""
_MANY_STRATA = 1000
_SHORT_STRATUM = 64
"""Many strata with fewer rows than this would keep nearly all, so they are not sorted twice."""


class RankSketch(NamedTuple):
    """Some scores of each stratum. Each array has an item for each such *entry*.

    Only a sketch that `merged` has made can be asked for ranks. Its entries lie stratum by stratum,
    and within a stratum from the top score down.
    """

    strata: Indices
    scores: Floats
    rows: Indices
    """The rows that each entry stands for: its own, and those up to the next higher entry."""

    @staticmethod
    def from_rows(scores: Array, codes: Array, strata: Indices) -> "RankSketch":
        """Sketch some rows. A row's stratum is `strata[code]`, and every code must have rows."""
        if len(strata) > max(_MANY_STRATA, len(scores) / _SHORT_STRATUM):
            return RankSketch(  # Every row is an entry.
                strata=strata.take(codes),
                scores=scores.astype(np.float64),
                rows=np.ones(len(scores), np.intp),
            )
        sizes = np.bincount(codes) if len(strata) > 1 else np.array([len(scores)])
        segments = Segments.from_sizes(sizes)
        ascending = _sorted_within_codes(scores, codes, segments)
        entry_codes, ranks = _ranks_to_keep(sizes)
        rows_through_entry = segments.starts[entry_codes] + ranks
        return RankSketch(
            strata=strata[entry_codes],
            scores=ascending[segments.ends[entry_codes] - ranks].astype(np.float64),
            rows=np.diff(rows_through_entry, prepend=0),
        )

    @staticmethod
    def merged(sketches: Sequence["RankSketch"]) -> "RankSketch":
        """Return the sketch of all their rows, with ascending strata and one entry for a score."""
        strata = np.concatenate([sketch.strata for sketch in sketches])
        scores = np.concatenate([sketch.scores for sketch in sketches])
        rows = np.concatenate([sketch.rows for sketch in sketches])
        stratum_count = strata.max(initial=0) + 1
        order, _ = order_by_curve(-scores, strata, stratum_count)
        joined = RankSketch(strata=strata[order], scores=scores[order], rows=rows[order])
        return joined._without_ties()._thinned()

    @property
    def entry_count(self) -> int:
        return len(self.rows)

    def stratum_sizes(self) -> Indices:
        """Return the number of rows in each stratum."""
        return np.bincount(self.strata, weights=self.rows).astype(np.intp)

    def scores_at(self, strata: Indices, ranks: Indices) -> tuple[Floats, Indices]:
        """Return the score at each rank of a stratum, and the last rank that has that score."""
        rows_before_stratum = Segments.from_sizes(self.stratum_sizes()).starts[strata]
        rows_through_entry = self.rows.cumsum()
        entries = rows_through_entry.searchsorted(rows_before_stratum + ranks)
        return self.scores[entries], rows_through_entry[entries] - rows_before_stratum

    def _without_ties(self) -> "RankSketch":
        """Return the sketch with only the last of a stratum's entries that have the same score."""
        next_differs = (self.scores[1:] != self.scores[:-1]) | (self.strata[1:] != self.strata[:-1])
        return self._keeping(np.append(next_differs, True))

    def _thinned(self) -> "RankSketch":
        """Return the sketch in which a stratum with too many entries has only `_ranks_to_keep`."""
        entry_counts = np.bincount(self.strata)
        is_long = entry_counts > min(_MOST_STRATUM_ENTRIES, _MOST_ENTRIES // len(entry_counts))
        if not is_long.any():
            return self
        sizes = self.stratum_sizes()
        index_among_long, ranks = _ranks_to_keep(sizes[is_long])
        rows_before_stratum = Segments.from_sizes(sizes).starts[is_long][index_among_long]
        is_kept = ~is_long[self.strata]
        is_kept[self.rows.cumsum().searchsorted(rows_before_stratum + ranks)] = True
        return self._keeping(is_kept)

    def _keeping(self, is_kept: Bools) -> "RankSketch":
        """Return some of the entries, among which must be the last of every stratum.

        Each takes over the rows of the entries that are dropped just before it.
        """
        if is_kept.all():
            return self
        rows = np.diff(self.rows.cumsum()[is_kept], prepend=0)
        return RankSketch(strata=self.strata[is_kept], scores=self.scores[is_kept], rows=rows)


def _sorted_within_codes(scores: Array, codes: Array, segments: Segments) -> Array:
    """Return the scores code by code, in the places of `segments`, and ascending in each."""
    if len(segments) == 1:
        return np.sort(scores)
    if len(scores) < _LONG_STRATUM * len(segments):
        order, _ = order_by_curve(scores, codes, len(segments))
        return scores[order]
    by_code = scatter_by_code(scores, codes.astype(np.uint32, copy=False), segments.starts)
    for segment in segments.slices():
        by_code[segment].sort()
    return by_code


def _ranks_to_keep(sizes: Indices) -> tuple[Indices, Indices]:
    """Return the `_geometric_ranks` of all sizes, as the index of each rank's size and the ranks.

    >>> [column.tolist() for column in _ranks_to_keep(np.array([2, 3]))]
    [[0, 0, 1, 1, 1], [1, 2, 1, 2, 3]]
    """
    # Strata of one size share their ranks, and n rows make fewer than sqrt(2n) distinct sizes.
    distinct_sizes, distinct_of_stratum = np.unique(sizes, return_inverse=True)
    rank_lists = [_geometric_ranks(size) for size in distinct_sizes.tolist()]
    list_lengths = np.array([len(ranks) for ranks in rank_lists])
    list_starts = Segments.from_sizes(list_lengths).starts

    by_stratum = Segments.from_sizes(list_lengths[distinct_of_stratum])
    places = by_stratum.repeat(list_starts[distinct_of_stratum]) + by_stratum.places_within()
    return by_stratum.segment_of_value, np.concatenate(rank_lists)[places]


def _geometric_ranks(size: int) -> Indices:
    """Return distinct whole ranks from 1 to `size`, which grow by about `_RANK_GROWTH`."""
    step_count = int(np.log(size) / np.log(_RANK_GROWTH)) + 1
    return np.unique(np.geomspace(1, size, step_count + 1).round().astype(np.intp))
