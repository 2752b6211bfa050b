"""The second pass of an exact replay: counting all rows on a grid of the positives' scores.

No positive then shares a bin with another score, so AP and every point where recall rises are
exact. Only the negatives between two positives are no longer told apart.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import GridPR
from streampr.accumulators.bins import Bins
from streampr.accumulators.buffered import tallies_of
from streampr.accumulators.container import Container
from streampr.accumulators.extras import Summaries, joined, summarised
from streampr.accumulators.grouped import GroupedPR
from streampr.curves.bounds import NO_SPANS
from streampr.curves.sorting import search
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Indices
from streampr.inputs.batch import Checked, Totals
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping, Key
from streampr.inputs.numbers import with_float32
from streampr.kernels import loops
from streampr.state import legacy

BYTES_PER_CUT = 72
_SHARED_BITS = 4, 10
"""Of a score's mantissa."""

_Ranked = tuple[Totals, list[tuple[Tally, Indices]], Summaries]
Placed = list[tuple["Grid", _Ranked]]
"""Some rows as they rank on each grid that is to count them."""


def recount(first_pass: Accumulator, cuts: Sequence[float], to_merge: bool) -> "Grid | Grids":
    """Return what counts a second pass, given an exact accumulator of the positives."""
    if isinstance(first_pass, Container):
        return Grids(first_pass, cuts, to_merge)
    return Grid(first_pass, cuts, to_merge)


class Grid:
    """One curve's bins, below each positive's score and on it. Every bin has a place from the
    start, so that adding rows costs nothing for the bins that they miss."""

    def __init__(self, first_pass: Accumulator, cuts: Sequence[float], to_merge: bool) -> None:
        scores = first_pass.curve().steps.positives.scores
        # Grids that are to merge also share the edges of some cells. Their bins would otherwise
        # overlap all the way down, and a merge would leave only one.
        bits = scores.view(f"u{scores.itemsize}")
        dropped = [np.finfo(scores.dtype).nmant - kept for kept in _SHARED_BITS * to_merge]
        edges = [np.unique(bits >> n << n).view(scores.dtype) + 0.0 for n in dropped]
        self._typed = typed = with_float32(first_pass._rule.sign * np.array(cuts))
        self._grid = np.unique(np.concatenate([scores, *edges, typed, [np.inf]]))
        self._keys = self._grid if len(cuts) else self._grid.astype(scores.dtype)
        """The grid as float32, where that holds it, which is quicker to search."""
        self.rule = first_pass._rule
        self.totals = Totals()
        self._bins = Bins()
        self._summaries: Summaries = {}

    def prepare(self, chunk: Sequence[Checked]) -> Placed:
        batches = [batch for rows in chunk for batch in rows.batches]
        tallies = tallies_of([(batch.positive, batch.scores, batch.weights) for batch in batches])
        ranked = [(tally, search(self._keys, tally.scores, "left")) for tally in tallies]
        totals = reduce(Totals.plus, (batch.totals for batch in batches))
        return [(self, (totals, ranked, summarised(batches)))]

    def add(self, prepared: _Ranked) -> None:
        totals, ranked, summaries = prepared
        self._summaries, self.totals = joined(self._summaries, summaries), self.totals.plus(totals)
        size = NO_SPANS, len(self._grid), self._typed
        self._summaries = {name: own.bounded(*size) for name, own in self._summaries.items()}
        low, high, sums = self._table(weighted=any(tally.is_weighted for tally, _ in ranked))
        for side, (tally, below) in enumerate(ranked):
            masses = [tally.masses(), tally.squared()] if len(sums) > 2 else []
            for row, column in enumerate(sums[side::2]):
                rows = self._grid, below, tally.scores
                loops.add_to_cells(*rows, low, high, column, *masses[row : row + 1])

    def grids(self) -> list["Grid"]:
        return [self]

    def merge(self, other: "Grid") -> None:
        self._summaries, self.totals = (
            joined(self._summaries, other._summaries),
            self.totals.plus(other.totals),
        )
        if len(other._bins.low):
            low, high, sums = self._table(weighted=len(other._bins.sums) > 2)
            np.minimum(low, other._bins.low, out=low)
            np.maximum(high, other._bins.high, out=high)
            sums += other._table(weighted=len(sums) > 2).sums

    def result(self) -> GridPR:
        pr = GridPR([0.0], **vars(self.rule))
        (used,) = np.nonzero(self._bins.low <= self._bins.high)
        columns, self._bins = list(self._bins), Bins()
        for index in range(len(columns)):  # One at a time, so that each is let go.
            columns[index] = columns[index].take(used, axis=-1)
        pr._cuts = 0.0 - self._grid[::-1] if self.rule.lower_is_positive else self._grid
        pr._size = len(self._grid)
        pr._bins, pr._totals, pr._summaries = Bins(*columns), self.totals, self._summaries
        return pr

    def _table(self, *, weighted: bool) -> Bins:
        """Return the cells. They are made only now, as a cluster's workers are sent the grid."""
        if not len(self._bins.low):
            size = 2 * len(self._grid)
            self._bins = Bins(np.full(size, np.inf), np.full(size, -np.inf), np.zeros((2, size)))
        if weighted and len(self._bins.sums) == 2:
            self._bins = self._bins._replace(sums=np.tile(self._bins.sums, (2, 1)))
        return self._bins


class Grids:
    """Groups or classes. Each has a grid of its own, so their total is counted beside them."""

    def __init__(
        self, first_pass: Container[Accumulator], cuts: Sequence[float], to_merge: bool
    ) -> None:
        self._shell = first_pass._built_on(None, {})
        self._members = {key: recount(pr, cuts, to_merge) for key, pr in first_pass.items()}
        self._total = recount(first_pass.total(), cuts, to_merge)

    def prepare(self, chunk: Sequence[Checked]) -> Placed:
        routed = dict(self._shell._routed(chunk))
        if not routed.keys() <= self._members.keys():
            raise InputError("The log gained a group between the two passes over it.")
        parts = [(self._total, chunk), *((self._members[key], routed[key]) for key in routed)]
        return [placed for counter, rows in parts for placed in counter.prepare(rows)]

    def grids(self) -> list[Grid]:
        """Return the grid of each curve, in an order that every copy of this has."""
        counters = [self._total, *self._members.values()]
        return [grid for counter in counters for grid in counter.grids()]

    def result(self) -> Accumulator:
        members = {key: member.result() for key, member in self._members.items()}
        return self._shell._on_grids(members, self._total.result())


def _recounted(
    shell: Container[Accumulator],
    grouping: list[str],
    members: dict[Key, Accumulator],
    pooled: Accumulator,
) -> Accumulator:
    """The first pickles name this function, for a container that was counted in two passes."""
    if grouping:
        assert isinstance(shell, GroupedPR)
        shell._named_grouping = Grouping(**legacy.grouping(grouping))
    return shell._on_grids(members, pooled)
