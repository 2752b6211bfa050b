"""`Bins`, the table of a binned accumulator, and counting sorted rows into it.

Where one bin ends and the next begins is decided by `bin_rule.py`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampr.curves.bounds import Spans
from streampr.curves.curve import Curve
from streampr.curves.runs import Runs
from streampr.curves.sorting import search
from streampr.curves.tallies import RunsTable, Tallies, distinct_scores
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Bools, Floats, Indices
from streampr.state.node import Node, require

_SUMS = ("positive_mass", "negative_mass", "positive_squares", "negative_squares")
"""The rows of `Bins.sums`, by the names that they are stored under."""
POSITIVES = 0
NEGATIVES = 1
"""The row of `Bins.sums` that has each class's mass."""
SQUARES = 2
"""How many rows after a class's mass come the sums of its squared weights."""


class Bins(NamedTuple):
    """Immutable bins in ascending order."""

    low: Floats = np.empty(0)
    """The lowest score in each bin."""
    high: Floats = np.empty(0)
    """The highest score in each bin."""
    sums: Floats = np.empty((2, 0))
    """A column for each bin, and a row for each of `_SUMS`. Without weights, only the first two."""

    @property
    def is_weighted(self) -> bool:
        return len(self.sums) > SQUARES

    @staticmethod
    def from_tally(tally: Tally, starts: Indices, *, positive: bool) -> "Bins":
        """Return one class's rows in bins that begin at the tally's entries `starts`."""
        groups = tally.grouped(starts)
        sums = zero_sums(len(groups), weighted=groups.is_weighted)
        row = POSITIVES if positive else NEGATIVES
        sums[row] = groups.masses()
        if groups.is_weighted:
            sums[row + SQUARES] = groups.squared()
        last_entries = np.append(starts[1:], len(tally)) - 1
        high = tally.scores[last_entries]
        return Bins(low=groups.scores.astype(np.float64), high=high.astype(np.float64), sums=sums)

    @staticmethod
    def for_each_score(positives: Tallies, negatives: Tallies) -> list["Bins"]:
        """Return a table for each of many curves, with a bin for each distinct score."""
        scores, segments = distinct_scores([RunsTable((positives,)), RunsTable((negatives,))])
        sums = zero_sums(len(scores), weighted=positives.is_weighted)
        for row, class_rows in ((POSITIVES, positives), (NEGATIVES, negatives)):
            tallies, _ = class_rows.distinct()
            bins = segments.search(scores, tallies.tally.scores, tallies.segments, "left")
            sums[row, bins] = tallies.tally.masses()
            if tallies.is_weighted:
                sums[row + SQUARES, bins] = tallies.tally.squared()
        scores = scores.astype(np.float64)
        return [
            Bins(scores[part], scores[part], sums[:, part]) if part.stop > part.start else Bins()
            for part in segments.slices()
        ]

    @staticmethod
    def interleave(tables: Sequence["Bins"]) -> "Bins":
        """Return all the bins of several tables, ordered by their lowest scores.

        They may overlap, until `join_neighbours` has joined those that do.
        """
        low = np.concatenate([table.low for table in tables])
        order = low.argsort(kind="stable")
        high = np.concatenate([table.high for table in tables])
        rows = max(len(table.sums) for table in tables)
        # Unweighted rows have weight 1, so their squares are their mass again.
        sums = np.hstack([np.tile(table.sums, (rows // len(table.sums), 1)) for table in tables])
        return Bins(low=low[order], high=high[order], sums=sums.take(order, axis=1))

    def join_neighbours(self, is_boundary: Bools) -> "Bins":
        """Return the table with each bin joined to the next, unless the gap is a boundary."""
        starts = np.flatnonzero(np.append(True, is_boundary))
        with np.errstate(over="ignore"):
            sums = np.add.reduceat(self.sums, starts, axis=1)
        return Bins(low=self.low[starts], high=np.maximum.reduceat(self.high, starts), sums=sums)

    def group_starts(self, tally: Tally) -> Indices:
        """Return where the groups of a tally's entries start, if those inside a bin are one group.

        An entry outside all bins is a group of its own. Most rows fall inside known bins, so the
        bin rule is left with few scores to look at.
        """
        if len(tally) <= len(self.low):  # Too few entries to repay a search for every bin.
            return np.arange(len(tally))

        # The entries form stretches that alternate: outside the bins, inside one, outside ...
        edges = np.empty(2 * len(self.low) + 2, np.intp)
        edges[0] = 0
        edges[-1] = len(tally)
        bin_starts = edges[1:-1:2]  # These two are views of `edges`.
        bin_ends = edges[2:-1:2]
        bin_starts[:] = search(tally.scores, self.low, "left")
        # Most bins' entries end where the next bin's begin, and need no second search.
        bin_ends[:] = edges[3::2]
        ends_earlier = np.flatnonzero(tally.scores[bin_ends - 1] > self.high)
        bin_ends[ends_earlier] = search(tally.scores, self.high[ends_earlier], "right")

        # A stretch outside has a group for each entry, and a stretch inside has at most one.
        group_counts = np.diff(edges)
        np.minimum(group_counts[1::2], 1, out=group_counts[1::2])
        groups_before = np.cumsum(group_counts) - group_counts
        # Within a stretch, the groups start at consecutive entries from the stretch's edge.
        starts: Indices = np.repeat(edges[:-1] - groups_before, group_counts)
        starts += np.arange(len(starts))
        return starts

    def curve(self, sign: float) -> Curve:
        """Return the curve with each bin's mass at its lowest score. `sign` is the label rule's."""
        return Curve(self._class_runs(POSITIVES), self._class_runs(NEGATIVES), self.spans(), sign)

    def _class_runs(self, row: int) -> Runs:
        has_mass = self.sums[row] > 0
        squares = self.sums[row + SQUARES][has_mass] if self.is_weighted else None
        return Runs.from_tally(Tally(self.low[has_mass], self.sums[row][has_mass], squares))

    def spans(self) -> Spans:
        """Return the ranges of the bins that hold more than one score."""
        is_wide = self.low < self.high
        return Spans(self.low[is_wide], self.high[is_wide])

    def store(self, node: Node) -> None:
        for name, row in zip(_SUMS, self.sums, strict=False):
            node.arrays[name] = row
        node.arrays.update(low=self.low, high=self.high)

    @staticmethod
    def from_node(node: Node) -> "Bins":
        """Return the bins that `store` wrote, or raise a ValueError if they are impossible."""
        low = node.arrays["low"]
        high = node.arrays["high"]
        require(low.dtype == high.dtype == np.float64 and len(low) == len(high), "its bins are bad")
        require(np.all(low <= high) and np.all(high[:-1] < low[1:]), "its bins are out of order")
        names = _SUMS if "positive_squares" in node.arrays else _SUMS[:SQUARES]
        rows = [node.masses(name, len(low)) for name in names]
        require(all(row is not None for row in rows), "its bins lack their masses")
        sums = np.array(rows)
        # No bin can exceed the total mass. The factor leaves room for rounding.
        require(sums[:SQUARES].max(initial=0) <= 2 * node.counters["mass"], "a mass is wrong")
        return Bins(low, high, sums)


def zero_sums(bins: int, *, weighted: bool) -> Floats:
    """Return the `Bins.sums` of this many bins without rows."""
    return np.zeros((len(_SUMS) if weighted else SQUARES, bins))


def sum_in_bins(runs: Runs, spans: Spans) -> Runs:
    """Return the runs with all the mass inside each span summed at that span's lowest score."""
    at_lowest_scores = spans.move_to_lowest(runs.whole())
    return Runs.from_tally(at_lowest_scores.distinct())
