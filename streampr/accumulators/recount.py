"""The second pass of an exact replay: counting all rows on a grid of the positives' scores.

No positive then shares a bin with another score, so AP and every point where recall rises are
exact. Only the negatives between two positives are no longer told apart.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, cast

import numpy as np

from streampr.accumulators.base import Accumulator
from streampr.accumulators.binned import GridPR
from streampr.accumulators.bins import Bins
from streampr.accumulators.buffered import tallies_of
from streampr.accumulators.container import Container, read_only
from streampr.accumulators.units import Units, joined
from streampr.curves.sorting import search
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Indices
from streampr.inputs.batch import Checked, Totals
from streampr.inputs.errors import InputError
from streampr.inputs.numbers import with_float32
from streampr.kernels import loops

BYTES_PER_CUT = 72

_Ranked = tuple[Totals, list[tuple[Tally, Indices]], Units | None]


def recount(first_pass: Accumulator, cuts: Sequence[float]) -> "Cells | Members":
    """Return what counts a second pass, given an exact accumulator of the positives."""
    if isinstance(first_pass, Container):
        return Members(first_pass, cuts)
    return Cells(first_pass, cuts)


class Cells:
    """One curve's bins, below each positive's score and on it. Every bin has a place from the
    start, so that adding rows costs nothing for the bins that they miss."""

    def __init__(self, first_pass: Accumulator, cuts: Sequence[float]) -> None:
        scores = first_pass.curve().steps.positives.scores
        self._grid = np.unique(
            np.concatenate([scores, with_float32(first_pass.rule.sign * np.array(cuts)), [np.inf]])
        )
        self._keys = self._grid if len(cuts) else self._grid.astype(scores.dtype)
        """The grid as float32, where that holds it, which is quicker to search."""
        self.rule, self._amounts = first_pass.rule, cast(Any, first_pass)._amounts
        self.totals = Totals()
        self._bins = Bins()
        self._units: Units | None = None

    def prepare(self, chunk: Sequence[Checked]) -> _Ranked:
        batches = [batch for rows in chunk for batch in rows.batches]
        tallies = tallies_of([batch[:3] for batch in batches])
        ranked = [(tally, search(self._keys, tally.scores, "left")) for tally in tallies]
        return reduce(Totals.plus, (batch.totals for batch in batches)), ranked, Units.of(batches)

    def add(self, prepared: _Ranked) -> None:
        totals, ranked, units = prepared
        self._units, self.totals = joined(self._units, units), self.totals.plus(totals)
        low, high, sums = self._table(weighted=any(tally.is_weighted for tally, _ in ranked))
        for side, (tally, below) in enumerate(ranked):
            masses = [tally.masses(), tally.squared()] if len(sums) > 2 else []
            for row, column in enumerate(sums[side::2]):
                rows = self._grid, below, tally.scores
                loops.add_to_cells(*rows, low, high, column, *masses[row : row + 1])

    def merge(self, other: "Cells") -> None:
        self._units, self.totals = (
            joined(self._units, other._units),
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
        pr._bins, pr.totals, pr._units = Bins(*columns), self.totals, self._units
        pr._amounts = self._amounts
        return pr

    def _table(self, *, weighted: bool) -> Bins:
        """Return the cells. They are made only now, as a cluster's workers are sent the grid."""
        if not len(self._bins.low):
            size = 2 * len(self._grid)
            self._bins = Bins(np.full(size, np.inf), np.full(size, -np.inf), np.zeros((2, size)))
        if weighted and len(self._bins.sums) == 2:
            self._bins = self._bins._replace(sums=np.tile(self._bins.sums, (2, 1)))
        return self._bins


class Members:
    """Groups or classes. Each has a grid of its own, so their total is counted beside them."""

    def __init__(self, first_pass: Container[Any], cuts: Sequence[float]) -> None:
        self._shell = first_pass._shell()
        self._members: dict[Any, Any] = {key: recount(pr, cuts) for key, pr in first_pass.items()}
        self._total: Any = recount(first_pass.total(), cuts)

    def prepare(self, chunk: Sequence[Checked]) -> list[tuple[Any, Any]]:
        routed = dict(self._shell.routed(chunk))
        if not routed.keys() <= self._members.keys():
            raise InputError("The log gained a group between the two passes over it.")
        parts = [(self._total, chunk), *((self._members[key], routed[key]) for key in routed)]
        return [(counter, counter.prepare(rows)) for counter, rows in parts]

    def add(self, prepared: list[tuple[Any, Any]]) -> None:
        for counter, counted in prepared:
            counter.add(counted)

    def merge(self, other: "Members") -> None:
        self._total.merge(other._total)
        for key, member in self._members.items():
            member.merge(other._members[key])

    def result(self) -> Accumulator:
        members = {key: member.result() for key, member in self._members.items()}
        return read_only(self._shell, members, self._total.result())


def _recounted(shell: Any, grouping: list[str], members: Any, pooled: Accumulator) -> Any:
    """Load a pickle of release 0.1."""
    shell._grouping = grouping
    return read_only(shell, members, pooled)
