"""A table of bins, and counting sorted rows into it. Where bins part is decided elsewhere."""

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


class Bins(NamedTuple):
    """Immutable bins in ascending order: the lowest and highest score in each, and its sums."""

    low: Floats = np.empty(0)
    high: Floats = np.empty(0)
    sums: Floats = np.empty((2, 0))
    """A row for each of `_SUMS`; the last two only once there are weights."""

    @staticmethod
    def interleaved(tables: Sequence["Bins"]) -> "Bins":
        """Return the bins of several tables in one order. They may overlap until `joined`."""
        low = np.concatenate([table.low for table in tables])
        order = low.argsort(kind="stable")
        high = np.concatenate([table.high for table in tables])
        rows = max(len(table.sums) for table in tables)
        # Unweighted rows have weight 1, so their squares are their mass again.
        sums = np.hstack([np.tile(table.sums, (rows // len(table.sums), 1)) for table in tables])
        return Bins(low[order], high[order], sums.take(order, axis=1))

    def joined(self, parted: Bools) -> "Bins":
        """Return the table with each bin joined to the next, except where they are `parted`."""
        starts = np.flatnonzero(np.append(True, parted))
        with np.errstate(over="ignore"):
            sums = np.add.reduceat(self.sums, starts, axis=1)
        return Bins(self.low[starts], np.maximum.reduceat(self.high, starts), sums)

    @staticmethod
    def of(tally: Tally, starts: Indices, *, positive: bool) -> "Bins":
        """Return one class's rows in bins that begin at the entries `starts`."""
        groups = tally.grouped(starts)
        sums = np.zeros((4 if groups.is_weighted else 2, len(groups)))
        row = 0 if positive else 1
        sums[row] = groups.masses()
        if groups.is_weighted:
            sums[row + 2] = groups.squared()
        high = tally.scores[np.append(starts[1:], len(tally)) - 1]
        return Bins(groups.scores.astype(np.float64), high.astype(np.float64), sums)

    @staticmethod
    def for_each_score(positives: Tallies, negatives: Tallies) -> list["Bins"]:
        """Return the tables of many curves, in which each distinct score has a bin of its own."""
        scores, segments = distinct_scores([RunsTable((positives,)), RunsTable((negatives,))])
        sums = np.zeros((4 if positives.is_weighted else 2, len(scores)))
        for row, of_class in enumerate([positives, negatives]):
            tallies, _ = of_class.distinct()
            places = segments.search(scores, tallies.tally.scores, tallies.segments, "left")
            sums[row, places] = tallies.tally.masses()
            if tallies.is_weighted:
                sums[row + 2, places] = tallies.tally.squared()
        ends = scores.astype(np.float64)
        return [
            Bins(ends[part], ends[part], sums[:, part]) if part.stop > part.start else Bins()
            for part in segments.slices()
        ]

    def group_starts(self, tally: Tally) -> Indices:
        """Return the first entry inside each bin, and every entry that is outside them all.

        Most rows fall inside known bins, so the bin rule is left with few scores to look at.
        """
        if len(tally) <= len(self.low):
            return np.arange(len(tally))
        edges = np.empty(2 * len(self.low) + 2, np.intp)
        edges[0], edges[-1] = 0, len(tally)
        edges[1:-1:2] = search(tally.scores, self.low, "left")
        # Most bins' rows end where the next one's begin, and need no second search.
        edges[2:-1:2] = edges[3::2]
        beyond = np.flatnonzero(tally.scores[edges[2:-1:2] - 1] > self.high)
        edges[2 * beyond + 2] = search(tally.scores, self.high[beyond], "right")
        groups = np.diff(edges)  # Stretches outside the bins alternate with stretches inside.
        np.minimum(groups[1::2], 1, out=groups[1::2])
        ends = np.cumsum(groups)
        starts: Indices = np.repeat(edges[:-1] - (ends - groups), groups)
        starts += np.arange(len(starts))
        return starts

    def curve(self, sign: float) -> Curve:
        def runs(row: int) -> Runs:
            used = self.sums[row] > 0
            squares = self.sums[row + 2][used] if len(self.sums) > 2 else None
            return Runs.of(Tally(self.low[used], self.sums[row][used], squares))

        return Curve(runs(0), runs(1), self.spans(), sign)

    def spans(self) -> Spans:
        wide = self.low < self.high
        return Spans(self.low[wide], self.high[wide])

    def store(self, node: Node) -> None:
        node.arrays.update(zip(_SUMS, self.sums, strict=False), low=self.low, high=self.high)

    @staticmethod
    def stored(node: Node) -> "Bins":
        low, high = node.arrays["low"], node.arrays["high"]
        require(low.dtype == high.dtype == np.float64 and len(low) == len(high), "its bins are bad")
        require(np.all(low <= high) and np.all(high[:-1] < low[1:]), "its bins are out of order")
        names = _SUMS if _SUMS[2] in node.arrays else _SUMS[:2]
        rows = [node.masses(name, len(low)) for name in names]
        require(all(row is not None for row in rows), "its bins lack their masses")
        sums = np.array(rows)
        require(sums[:2].max(initial=0) <= 2 * node.counters["mass"], "a mass is wrong")
        return Bins(low, high, sums)
