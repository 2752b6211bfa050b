"""The second pass of an exact replay: counting all rows on a grid of the positives' scores.

No positive then shares a bin with another score, so AP and every point where recall rises are
exact. Only the negatives between two positives are no longer told apart.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import GridPR
from streampr.accumulators.bins import NEGATIVES, POSITIVES, SQUARES, Bins, zero_sums
from streampr.accumulators.buffered import tally_by_class
from streampr.accumulators.container import Container
from streampr.accumulators.extras import Summaries, add_summaries, summarise
from streampr.accumulators.grouped import GroupedPR
from streampr.curves.bounds import NO_SPANS
from streampr.curves.sorting import search
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Indices
from streampr.inputs.batch import Checked, Totals
from streampr.inputs.errors import InputError
from streampr.inputs.keys import Grouping, Key
from streampr.inputs.numbers import with_float32
from streampr.kernels import loops
from streampr.state import legacy

BYTES_PER_CUT = 72
"""The cut's own 8 bytes, and two bins that each have four floats: two ends and two masses."""
_SHARED_MANTISSA_BITS = 4, 10
"""Grids that are to merge also have cuts at the positives' scores rounded to so many bits.

Two grids then share some cuts. Their bins would otherwise overlap all the way down, and a merge
would leave only one bin.
"""


class _RankedTally(NamedTuple):
    """One class's sorted rows, with their ranks on a grid."""

    tally: Tally
    cuts_below: Indices
    """For each entry of the tally, how many of the grid's cuts are below its score."""


class _RankedRows(NamedTuple):
    """Some rows, ready to be added to one grid."""

    totals: Totals
    positives: _RankedTally
    negatives: _RankedTally
    summaries: Summaries


Placed = list[tuple["Grid", _RankedRows]]
"""Some rows as they rank on each grid that is to count them."""


def recount(first_pass: Accumulator, cuts: Sequence[float], to_merge: bool) -> "Grid | Grids":
    """Return what counts the second pass.

    Args:
        first_pass: An exact accumulator of the positives.
        cuts: Further thresholds at which the result is to be exact.
        to_merge: Whether the result will be merged with others.
    """
    if isinstance(first_pass, Container):
        return Grids(first_pass, cuts, to_merge)
    return Grid(first_pass, cuts, to_merge)


class Grid:
    """The second pass for one curve. Each cut has two bins: the scores below it, and on it.

    Every bin exists from the start, so adding rows costs nothing for the bins that they miss.
    """

    def __init__(self, first_pass: Accumulator, cuts: Sequence[float], to_merge: bool) -> None:
        scores = first_pass.curve().steps.positives.scores
        shared_cuts = []
        if to_merge:
            shared_cuts = [_truncate_mantissa(scores, bits) for bits in _SHARED_MANTISSA_BITS]
        self._user_cuts = with_float32(first_pass._rule.sign * np.array(cuts))
        self._cuts = np.unique(np.concatenate([scores, *shared_cuts, self._user_cuts, [np.inf]]))
        self._search_cuts = self._cuts if len(cuts) else self._cuts.astype(scores.dtype)
        """The cuts as float32 where that holds them, which is quicker to search."""
        self.rule = first_pass._rule
        self.totals = Totals()
        self._bins = Bins()
        self._summaries: Summaries = {}

    def prepare(self, chunk: Sequence[Checked]) -> Placed:
        """Sort some rows and rank them on the grid. This changes nothing, and suits any thread."""
        batches = [batch for rows in chunk for batch in rows.batches]
        columns = [(batch.positive, batch.scores, batch.weights) for batch in batches]
        positives, negatives = map(self._rank, tally_by_class(columns))
        totals = reduce(Totals.plus, (batch.totals for batch in batches))
        return [(self, _RankedRows(totals, positives, negatives, summarise(batches)))]

    def _rank(self, tally: Tally) -> _RankedTally:
        return _RankedTally(tally, search(self._search_cuts, tally.scores, "left"))

    def add(self, rows: _RankedRows) -> None:
        """Count rows that `prepare` has ranked."""
        self.totals = self.totals.plus(rows.totals)
        summaries = add_summaries(self._summaries, rows.summaries)
        self._summaries = {
            name: summary.in_bins_if_large(NO_SPANS, len(self._cuts), self._user_cuts)
            for name, summary in summaries.items()
        }

        has_weights = rows.positives.tally.is_weighted or rows.negatives.tally.is_weighted
        bins = self._allocated_bins(weighted=has_weights)
        for row, (tally, cuts_below) in ((POSITIVES, rows.positives), (NEGATIVES, rows.negatives)):
            add_to_bins = partial(
                loops.add_to_cells, self._cuts, cuts_below, tally.scores, bins.low, bins.high
            )
            if bins.is_weighted:
                add_to_bins(bins.sums[row], tally.masses())
                add_to_bins(bins.sums[row + SQUARES], tally.squared())
            else:
                add_to_bins(bins.sums[row])

    def grids(self) -> list["Grid"]:
        return [self]

    def merge(self, other: "Grid") -> None:
        """Add the rows that a copy of this grid has counted."""
        self.totals = self.totals.plus(other.totals)
        self._summaries = add_summaries(self._summaries, other._summaries)
        if len(other._bins.low):
            low, high, sums = self._allocated_bins(weighted=other._bins.is_weighted)
            other_bins = other._allocated_bins(weighted=self._bins.is_weighted)
            np.minimum(low, other_bins.low, out=low)
            np.maximum(high, other_bins.high, out=high)
            sums += other_bins.sums

    def result(self) -> GridPR:
        """Hand the bins that have rows over to a `GridPR`. The grid is then empty."""
        used_bins = np.flatnonzero(self._bins.low <= self._bins.high)
        low, high, sums = self._bins
        self._bins = Bins()
        # One at a time, so that each full array is freed before the next is copied.
        low = low.take(used_bins)
        high = high.take(used_bins)
        sums = sums.take(used_bins, axis=1)

        # The constructor would check and sort millions of cuts, so they are set afterwards.
        pr = GridPR([0.0], **vars(self.rule))
        pr._cuts = 0.0 - self._cuts[::-1] if self.rule.lower_is_positive else self._cuts
        pr._nominal_bins = len(self._cuts)
        pr._bins = Bins(low, high, sums)
        pr._totals = self.totals
        pr._summaries = self._summaries
        return pr

    def _allocated_bins(self, *, weighted: bool) -> Bins:
        """Return the bins, with room for squared weights if need be.

        They are allocated only now, as a cluster's workers are first sent the empty grid.
        """
        if not len(self._bins.low):
            count = 2 * len(self._cuts)
            self._bins = Bins(
                low=np.full(count, np.inf),
                high=np.full(count, -np.inf),
                sums=zero_sums(count, weighted=False),
            )
        if weighted and not self._bins.is_weighted:
            # The rows so far had weight 1, so their squares are their mass again.
            self._bins = self._bins._replace(sums=np.tile(self._bins.sums, (2, 1)))
        return self._bins


def _truncate_mantissa(scores: Array, kept_bits: int) -> Array:
    """Return the distinct scores, once all but the first bits of each mantissa are cleared."""
    dropped_bits = np.finfo(scores.dtype).nmant - kept_bits
    bits = scores.view(f"u{scores.itemsize}")
    truncated = np.unique(bits >> dropped_bits << dropped_bits).view(scores.dtype)
    return truncated + 0.0  # -0.0 becomes 0.0.


class Grids:
    """The second pass for groups or classes.

    Each has a grid of its own. Those cannot be merged exactly, so the total has one more grid.
    """

    def __init__(
        self, first_pass: Container[Accumulator], cuts: Sequence[float], to_merge: bool
    ) -> None:
        self._empty_container = first_pass._empty_copy_with(None, {})
        self._members = {key: recount(pr, cuts, to_merge) for key, pr in first_pass.items()}
        self._total = recount(first_pass.total(), cuts, to_merge)

    def prepare(self, chunk: Sequence[Checked]) -> Placed:
        """Rank some rows on the total's grid, and each key's rows on that key's grid."""
        rows_by_key = dict(self._empty_container._split_by_member(chunk))
        if not rows_by_key.keys() <= self._members.keys():
            raise InputError("The log gained a group between the two passes over it.")
        placed = self._total.prepare(chunk)
        for key, rows in rows_by_key.items():
            placed += self._members[key].prepare(rows)
        return placed

    def grids(self) -> list[Grid]:
        """Return the grid of each curve, in an order that is the same in every copy."""
        counters = [self._total, *self._members.values()]
        return [grid for counter in counters for grid in counter.grids()]

    def result(self) -> Accumulator:
        members = {key: member.result() for key, member in self._members.items()}
        return self._empty_container._with_own_grids(members, self._total.result())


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
    return shell._with_own_grids(members, pooled)
