"""Rows that a container keeps in shared arrays, for as long as nobody asks for a member.

A member costs tens of microseconds for each batch and each figure. With thousands of labels, or of
queries, that would be most of the time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streampr.accumulators.buffered import Reduced
from streampr.curves.segments import Segments
from streampr.curves.tally import Tally
from streampr.inputs.arrays import Array, Bools, Indices
from streampr.inputs.batch import Batch, Totals
from streampr.inputs.keys import Key
from streampr.inputs.labels import Coded

MANY_KEYS = 32
"""A first batch with fewer goes to the members."""
_MOST_ROWS = 1 << 25
_MOST_ROWS_A_KEY = 1 << 15
"""Past either, members take less memory than shared arrays do, and little more time."""
_MOST_BATCHES = 1 << 14


class Keyed(NamedTuple):
    """A copy of a batch of unweighted rows, with the number of each row's key."""

    positive: Bools
    scores: Array
    codes: Array
    keys: list[Key]
    skipped: Indices
    """For each key."""
    totals: Totals

    @staticmethod
    def of(batch: Batch, keys: Coded) -> "Keyed":
        codes, skipped = (
            keys.codes.astype(np.uint32, copy=False),
            np.zeros(len(keys.values), np.intp),
        )
        if batch.kept is not None:
            skipped = np.bincount(np.delete(codes, batch.kept), minlength=len(keys.values))
            codes = codes[batch.kept]
        rows = batch.positive.copy(), batch.scores.copy()
        return Keyed(*rows, codes, keys.values, skipped, batch.totals)


class Sorted(NamedTuple):
    keys: list[Key]
    segments: Segments
    skipped: Indices

    def members(self, whole: Totals) -> Iterator[tuple[Key, Reduced]]:
        sides = self.segments.positives.parts(), self.segments.negatives.parts()
        for key, ones, zeros, skipped in zip(self.keys, *sides, self.skipped.tolist(), strict=True):
            label = whole.negative_label if len(zeros) else None
            counts = len(ones), len(zeros), skipped, len(ones) + len(zeros)
            totals = Totals(*counts, label, has_float32=whole.has_float32)
            yield key, Reduced(Tally(ones).compacted(), Tally(zeros).compacted(), totals)


class Loose(NamedTuple):
    """Immutable. It holds batches or, once they have been read, their rows sorted."""

    batches: tuple[Keyed, ...] = ()
    rows: int = 0
    keys: int = 0
    """At least the number of distinct keys."""
    sorted: Sorted | None = None

    def plus(self, batch: Keyed, most_keys: int) -> "Loose | None":
        """Return these rows and a batch, or None if it is time for the members to take over."""
        known = bool(self.batches) and batch.keys == self.batches[-1].keys
        rows, keys = self.rows + len(batch.scores), self.keys + len(batch.keys) * (not known)
        fits = rows <= min(_MOST_ROWS, _MOST_ROWS_A_KEY * keys) and MANY_KEYS <= keys <= most_keys
        if self.sorted or not fits or len(self.batches) == _MOST_BATCHES:
            return None
        return Loose((*self.batches, batch), rows, keys)

    def in_order(self) -> Sorted:
        if self.sorted:
            return self.sorted
        index: dict[Key, int] = {}
        codes, skipped = [], np.zeros(self.keys, np.intp)
        for batch in self.batches:
            numbers = np.array([index.setdefault(key, len(index)) for key in batch.keys], np.uint32)
            is_same = np.array_equal(numbers, np.arange(len(numbers)))
            codes.append(batch.codes if is_same else numbers.take(batch.codes))
            np.add.at(skipped, numbers, batch.skipped)
        positive, scores = [b.positive for b in self.batches], [b.scores for b in self.batches]
        segments = Segments.of(positive, scores, codes, len(index))
        return Sorted(list(index), segments, skipped[: len(index)])
