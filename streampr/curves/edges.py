"""Thresholds as they are compared with the stored scores.

A threshold may be exclusive, may be meant for float32 scores, and comes in any order. Its *edge* is
the lowest stored score that it flags, so that every comparison becomes `score >= edge`. Edges are
kept in ascending order, as searches need, and answers go back into the order of the thresholds.
"""

import sys
from typing import NamedTuple

import numpy as np

from streampr.curves.bounds import NO_SPAN, SpanTable
from streampr.curves.gathering import order_within
from streampr.curves.segments import Segments
from streampr.curves.tallies import RunsTable
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.numbers import among_float32, nearest_float32


class Edges(NamedTuple):
    """The edges of some thresholds. Each curve has a segment of them."""

    ascending: Floats
    """The edges, in order within each curve's segment."""
    segments: Segments
    order: Indices | None
    """The place of each ascending edge's threshold. None if the edges came in ascending order."""
    flags_nothing: Bools | None
    """Which thresholds mean `score > inf`, which no edge can say. None if all are inclusive."""

    @staticmethod
    def from_thresholds(
        values: Floats,
        inclusive: Bools,
        segments: Segments,
        *,
        has_float32: Bools,
        has_missed: Bools,
    ) -> "Edges":
        """Return the edges of some thresholds.

        Args:
            values: The thresholds, already multiplied by the curves' sign.
            inclusive: For each threshold, whether it flags a score that equals it.
            segments: Which thresholds each curve has.
            has_float32: For each curve, whether any of its scores came as float32.
            has_missed: For each curve, whether minus infinity stands for rows without a score.
        """
        edges = values.copy()
        # These arrays are often of one value, for which counting is far quicker than `any`.
        if np.count_nonzero(has_float32):
            _match_float32_scores(edges, inclusive, segments.repeat(has_float32))
        if np.count_nonzero(has_missed):
            would_flag_missed = segments.repeat(has_missed) & (edges == -np.inf)
            edges[would_flag_missed] = -sys.float_info.max
        flags_nothing = None
        if np.count_nonzero(inclusive) < len(inclusive):
            flags_nothing = ~inclusive & (edges == np.inf)
            with np.errstate(over="ignore"):
                edges = np.where(inclusive, edges, np.nextafter(edges, np.inf))

        if _ascend_within(edges, segments):
            return Edges(edges, segments, order=None, flags_nothing=flags_nothing)
        order = order_within(edges, segments)
        return Edges(edges[order], segments, order=order, flags_nothing=flags_nothing)

    @property
    def values(self) -> Floats:
        """The edges in the order of the thresholds."""
        return self.in_given_order(self.ascending)

    def split(self, rows: RunsTable) -> tuple[Floats, Floats]:
        """Return the mass that each threshold flags, and the mass that it leaves."""
        flagged, left = rows.split(self.ascending, self.segments)
        flagged = self.in_given_order(flagged)
        left = self.in_given_order(left)
        if self.flags_nothing is not None:
            flagged = np.where(self.flags_nothing, 0.0, flagged)
            left = np.where(self.flags_nothing, self.segments.repeat(rows.totals), left)
        return flagged, left

    def spans_cut(self, spans: SpanTable) -> Indices:
        """Return the span that each threshold lies inside, or `NO_SPAN`, which is negative."""
        cut = self.in_given_order(spans.cut_by(self.ascending, self.segments))
        if self.flags_nothing is not None:
            cut[self.flags_nothing] = NO_SPAN
        return cut

    def in_given_order(self, column: Array) -> Array:
        """Put a value for each ascending edge back into the order of the thresholds."""
        if self.order is None:
            return column
        reordered = np.empty_like(column)
        reordered[self.order] = column
        return reordered


def _match_float32_scores(edges: Floats, inclusive: Bools, has_float32: Bools) -> None:
    """Move edges in place, so that a float32 score of 0.7 equals the threshold 0.7.

    All three arrays have an item for each threshold. `among_float32` runs in Python, so it is
    called once for each distinct threshold that is no float32 already. Those are typed, and few.
    """
    if len(edges) == 1:
        if has_float32[0]:
            edges[0] = among_float32(edges.item(), inclusive.item())
        return
    may_move = has_float32 & (nearest_float32(edges) != edges)
    if not may_move.any():
        return
    for is_inclusive in (True, False):
        places = np.flatnonzero(may_move & (inclusive == is_inclusive))
        thresholds = edges[places].tolist()
        edge_of_threshold = {value: among_float32(value, is_inclusive) for value in set(thresholds)}
        edges[places] = list(map(edge_of_threshold.__getitem__, thresholds))


def _ascend_within(values: Floats, segments: Segments) -> bool:
    """Say whether the values ascend within each segment, and so fall only where one starts."""
    if len(values) <= 1:
        return True
    falls = np.flatnonzero(values[1:] < values[:-1]) + 1
    next_starts = segments.edges[segments.edges.searchsorted(falls)]
    return bool((next_starts == falls).all())
