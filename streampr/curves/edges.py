"""Thresholds as they are compared with the stored scores."""

import sys
from typing import NamedTuple

import numpy as np

from streampr.curves.bounds import SpanTable
from streampr.curves.gathering import order_within
from streampr.curves.segments import Segments
from streampr.curves.tallies import RunsTable
from streampr.inputs.arrays import Array, Bools, Floats, Indices
from streampr.inputs.numbers import among_float32, nearest_float32


class Edges(NamedTuple):
    """For each of some curves' thresholds, the lowest stored score that it flags."""

    ascending: Floats
    """The edges, in order within each curve's segment."""
    segments: Segments
    order: Indices | None
    """Which threshold each of those belongs to, unless they came in order."""
    flags_nothing: Bools | None
    """Which thresholds flag only scores above infinity, if any may. No edge can say that."""

    @staticmethod
    def of(
        values: Floats,
        inclusive: Bools,
        segments: Segments,
        *,
        has_float32: Bools,
        has_missed: Bools,
    ) -> "Edges":
        """Take thresholds that are already multiplied by their curves' sign."""
        edges = values.copy()
        # These arrays are often of one value, for which counting is far quicker than `any`.
        if np.count_nonzero(has_float32):
            _round_as_scores_were(edges, inclusive, segments.repeat(has_float32))
        if np.count_nonzero(has_missed):  # Minus infinity is then no score, and is never flagged.
            edges[segments.repeat(has_missed) & (edges == -np.inf)] = -sys.float_info.max
        flags_nothing = None
        if np.count_nonzero(inclusive) < len(inclusive):
            flags_nothing = ~inclusive & (edges == np.inf)
            with np.errstate(over="ignore"):
                edges = np.where(inclusive, edges, np.nextafter(edges, np.inf))
        if _ascend(edges, segments):
            return Edges(edges, segments, None, flags_nothing)
        order = order_within(edges, segments)
        return Edges(edges[order], segments, order, flags_nothing)

    @property
    def values(self) -> Floats:
        """The edges in the order of the thresholds."""
        return self.as_given(self.ascending)

    def split(self, rows: RunsTable) -> tuple[Floats, Floats]:
        """Return the mass that each threshold flags, and the mass that it leaves."""
        above, below = map(self.as_given, rows.split(self.ascending, self.segments))
        if self.flags_nothing is not None:
            below = np.where(self.flags_nothing, self.segments.repeat(rows.totals), below)
            above = np.where(self.flags_nothing, 0.0, above)
        return above, below

    def spans_cut(self, spans: SpanTable) -> Indices:
        """Return the bin that each threshold lies inside, or -1."""
        cut = self.as_given(spans.cut_by(self.ascending, self.segments))
        if self.flags_nothing is not None:
            cut[self.flags_nothing] = -1
        return cut

    def as_given(self, column: Array) -> Array:
        """Return a column of the ascending edges in the order of the thresholds."""
        if self.order is None:
            return column
        given = np.empty_like(column)
        given[self.order] = column
        return given


def _round_as_scores_were(edges: Floats, inclusive: Bools, has_float32: Bools) -> None:
    """Have a float32 score of 0.7 equal the threshold 0.7. Such thresholds are typed, and few."""
    if len(edges) == 1:
        edges[0] = among_float32(edges.item(), inclusive.item()) if has_float32[0] else edges[0]
        return
    may_move = has_float32 & (nearest_float32(edges) != edges)
    if not may_move.any():
        return
    for is_inclusive in (True, False):
        places = np.flatnonzero(may_move & (inclusive == is_inclusive))
        thresholds = edges[places].tolist()
        moved = {value: among_float32(value, is_inclusive) for value in set(thresholds)}
        edges[places] = list(map(moved.__getitem__, thresholds))


def _ascend(edges: Floats, segments: Segments) -> bool:
    if len(edges) <= 1:
        return True
    falls = np.flatnonzero(edges[1:] < edges[:-1]) + 1
    return bool((segments.edges[segments.edges.searchsorted(falls)] == falls).all())
