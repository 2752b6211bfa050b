"""The rough rank of any score within its stratum, from a few hundred scores of each stratum."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.curves.gathering import order_by_curve
from streampr.curves.segments import Segments
from streampr.curves.sorting import scatter_by_code
from streampr.inputs.arrays import Array, Bools, Floats, Indices

_GROWTH = 1.04
"""The ratio between the ranks of two neighbouring entries."""
STRATUM_ENTRIES = 4096
_ALL_ENTRIES = 1 << 21
"""A stratum is thinned once it has `STRATUM_ENTRIES`, or more than its share of these."""
_LONG_STRATUM = 1024
"""Strata with this mean number of rows are quicker to sort one by one."""
_MANY_STRATA = 1000
_SHORT_STRATUM = 64
"""Many strata with fewer rows than this would keep nearly all, so they are not sorted twice."""


class RankSketch(NamedTuple):
    """Some scores of each stratum. Only a sketch that `merged` has made can be asked for ranks.

    Its entries then lie stratum by stratum, and within a stratum from the top score down.
    """

    strata: Indices
    scores: Floats
    rows: Indices
    """The rows that each entry stands for: its own, and those up to the next higher entry."""

    @staticmethod
    def of(scores: Array, codes: Array, strata: Indices) -> "RankSketch":
        """Sketch some rows. Each has a code, which is the place of its stratum among `strata`."""
        if len(strata) > max(_MANY_STRATA, len(scores) / _SHORT_STRATUM):
            every_row = np.ones(len(scores), np.intp)
            return RankSketch(strata.take(codes), scores.astype(np.float64), every_row)
        sizes = np.bincount(codes) if len(strata) > 1 else np.array([len(scores)])
        segments = Segments.of_sizes(sizes)
        ascending = _sorted_within(scores, codes, segments)
        entry_codes, ranks = _growing_ranks(sizes)
        entry_scores = ascending[segments.ends[entry_codes] - ranks].astype(np.float64)
        rows = np.diff(segments.starts[entry_codes] + ranks, prepend=0)
        return RankSketch(strata[entry_codes], entry_scores, rows)

    @staticmethod
    def merged(sketches: Sequence["RankSketch"]) -> "RankSketch":
        """Return the sketch of all their rows, with ascending strata and one entry for a score."""
        strata, scores, rows = map(np.concatenate, zip(*sketches, strict=True))
        order, _ = order_by_curve(-scores, strata, strata.max(initial=0) + 1)
        whole = RankSketch(strata[order], scores[order], rows[order])
        return whole._without_ties()._thinned()

    def sizes(self) -> Indices:
        """Return the number of rows in each stratum."""
        return np.bincount(self.strata, self.rows).astype(np.intp)

    def at(self, strata: Indices, ranks: Indices) -> tuple[Floats, Indices]:
        """Return the score at each rank of a stratum, and the last rank that has that score."""
        rows_before = Segments.of_sizes(self.sizes()).starts[strata]
        rows_through = self.rows.cumsum()
        entries = rows_through.searchsorted(rows_before + ranks)
        return self.scores[entries], rows_through[entries] - rows_before

    def _without_ties(self) -> "RankSketch":
        differs = (self.scores[1:] != self.scores[:-1]) | (self.strata[1:] != self.strata[:-1])
        return self._keeping(np.append(differs, True))

    def _thinned(self) -> "RankSketch":
        entry_counts = np.bincount(self.strata)
        is_long = entry_counts > min(STRATUM_ENTRIES, _ALL_ENTRIES // len(entry_counts))
        if not is_long.any():
            return self
        sizes = self.sizes()
        places, ranks = _growing_ranks(sizes[is_long])
        rows_before = Segments.of_sizes(sizes).starts[is_long][places]
        is_kept = ~is_long[self.strata]
        is_kept[self.rows.cumsum().searchsorted(rows_before + ranks)] = True
        return self._keeping(is_kept)

    def _keeping(self, is_kept: Bools) -> "RankSketch":
        """Return some of the entries. Each takes over the rows of those dropped just before it."""
        if is_kept.all():
            return self
        rows = np.diff(self.rows.cumsum()[is_kept], prepend=0)
        return RankSketch(self.strata[is_kept], self.scores[is_kept], rows)


def _sorted_within(scores: Array, codes: Array, segments: Segments) -> Array:
    """Return the scores code by code, and ascending within each code."""
    if len(segments) == 1:
        return np.sort(scores)
    if len(scores) < _LONG_STRATUM * len(segments):
        order, _ = order_by_curve(scores, codes, len(segments))
        return scores[order]
    arranged = scatter_by_code(scores, codes.astype(np.uint32, copy=False), segments.starts)
    for stratum in segments.slices():
        arranged[stratum].sort()
    return arranged


def _growing_ranks(sizes: Indices) -> tuple[Indices, Indices]:
    """Return ranks from 1 to each size that grow by a fixed ratio, and the size that each is for.

    >>> [column.tolist() for column in _growing_ranks(np.array([2, 3]))]
    [[0, 0, 1, 1, 1], [1, 2, 1, 2, 3]]
    """
    # Strata of one size share their ranks, and n rows make fewer than sqrt(2n) distinct sizes.
    distinct, size_codes = np.unique(sizes, return_inverse=True)
    ladders = list(map(_ladder, distinct.tolist()))
    lengths = np.array(list(map(len, ladders)))
    by_size = Segments.of_sizes(lengths[size_codes])
    first_rungs = Segments.of_sizes(lengths).starts[size_codes]
    rungs = by_size.repeat(first_rungs) + by_size.places_within()
    return by_size.owners, np.concatenate(ladders)[rungs]


def _ladder(size: int) -> Indices:
    steps = 2 + int(np.log(size) / np.log(_GROWTH))
    return np.unique(np.geomspace(1, size, steps).round().astype(np.intp))
