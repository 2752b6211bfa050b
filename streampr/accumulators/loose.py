"""Rows that a container keeps in shared arrays, for as long as nobody asks for a member.

A member costs tens of microseconds for each batch and each figure. With thousands of labels, or of
queries, that would be most of the time.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from streampr import threads
from streampr.accumulators.buffered import MOST_SORTS, Reduced
from streampr.curves.runs import LONG
from streampr.curves.short_curves import Segments, Side
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Indices
from streampr.inputs.batch import Batch, Totals
from streampr.inputs.keys import Key, continues, numbered, with_one_list
from streampr.inputs.labels import Coded

MANY_KEYS = 32
"""A first batch with fewer goes to the members."""
_MOST_ROWS = 1 << 26
_MOST_ROWS_A_KEY = 1 << 16
"""Past either, members take less memory than shared arrays do, and little more time."""
_MOST_BATCHES = 1 << 14


class Keyed(NamedTuple):
    """A copy of some unweighted rows, in a segment for each key and class."""

    keys: list[Key]
    segments: Segments
    """They have figures only once they are `in_order`."""
    skipped: Indices
    """For each key."""
    totals: Totals

    @staticmethod
    def of(batches: Sequence[Batch], columns: Sequence[Coded]) -> "Keyed":
        keys, codes = with_one_list(columns)
        skipped = np.zeros(len(keys), np.intp)
        for at, batch in enumerate(batches):
            if batch.kept is not None:
                skipped += np.bincount(np.delete(codes[at], batch.kept), minlength=len(keys))
                codes[at] = codes[at][batch.kept]
        positive, scores = [b.positive for b in batches], [b.scores for b in batches]
        segments = Segments(*Side.dealt(positive, scores, codes, len(keys)))
        return Keyed(keys, segments, skipped, reduce(Totals.plus, (b.totals for b in batches)))

    @staticmethod
    def in_order(batches: "Sequence[Keyed]") -> "Keyed":
        """Return batches as one, with its segments sorted."""
        keys, numbers = numbered([own.keys for own in batches])
        skipped = np.zeros(len(keys), np.intp)
        for own, places in zip(batches, numbers, strict=True):
            skipped[places] += own.skipped
        sides = zip(*((b.segments.positives, b.segments.negatives) for b in batches), strict=True)
        segments = Segments(*(Side.in_order(own, numbers, len(keys)) for own in sides))
        return Keyed(keys, segments, skipped, reduce(Totals.plus, (b.totals for b in batches)))

    def without_unused_keys(self) -> "Keyed":
        sides = self.segments.positives, self.segments.negatives
        if (used := sides[0].sizes + sides[1].sizes + self.skipped > 0).all():
            return self
        keys = [self.keys[at] for at in np.flatnonzero(used).tolist()]
        segments = Segments(*(own.of_curves(used) for own in sides))
        return Keyed(keys, segments, self.skipped[used], self.totals)

    def member(self, at: int) -> Reduced:
        ones, zeros = self.segments.positives.part(at), self.segments.negatives.part(at)
        label = self.totals.negative_label if len(zeros) else None
        counts = len(ones), len(zeros), int(self.skipped[at]), len(ones) + len(zeros)
        totals = Totals(*counts, label, has_float32=self.totals.has_float32)
        return Reduced(Tally(ones).compacted(), Tally(zeros).compacted(), totals)

    def members(self) -> Iterator[tuple[Key, Reduced]]:
        return zip(self.keys, map(self.member, range(len(self.keys))), strict=True)

    def pooled(self) -> list[Reduced]:
        """Return the rows of all keys in sorted runs, of which the first has the totals."""

        def run(scores: Array) -> Tally:
            return Tally.of(scores.copy()).compacted()

        ones, zeros = self.segments.positives.scores, self.segments.negatives.scores
        count = 1 + (len(ones) + len(zeros)) // LONG
        pairs = zip(np.array_split(ones, count), np.array_split(zeros, count), strict=True)
        runs = threads.ahead(lambda pair: list(map(run, pair)), pairs, min(count, MOST_SORTS))
        return [Reduced(a, b, Totals() if at else self.totals) for at, (a, b) in enumerate(runs)]


class Loose(NamedTuple):
    """Immutable. It holds batches or, once they have been read, their rows in order."""

    batches: tuple[Keyed, ...] = ()
    rows: int = 0
    keys: int = 0
    """At least the number of distinct keys."""
    is_sorted: bool = False

    def plus(self, batch: Keyed, most_keys: int) -> "Loose | None":
        """Return these rows and a batch, or None if it is time for the members to take over."""
        last = self.batches[-1].keys if self.batches else []
        keys = self.keys + len(batch.keys) - len(last) * continues(batch.keys, last)
        rows = self.rows + sum(batch.totals[:2])
        fits = rows <= min(_MOST_ROWS, _MOST_ROWS_A_KEY * keys) and MANY_KEYS <= keys <= most_keys
        if self.is_sorted or not fits or len(self.batches) == _MOST_BATCHES:
            return None
        return Loose((*self.batches, batch), rows, keys)

    def in_order(self) -> "Loose":
        if self.is_sorted:
            return self
        rows = Keyed.in_order(self.batches).without_unused_keys()
        return Loose((rows,), self.rows, len(rows.keys), is_sorted=True)

    @property
    def bytes(self) -> int:
        """What the rows take while they are sorted, which holds them twice."""
        sides = (own for b in self.batches for own in (b.segments.positives, b.segments.negatives))
        return sum(2 * own.scores.nbytes + own.edges.nbytes for own in sides)
