"""A hash table from ids to slots, in arrays, at a third of the memory of a dict of text.

An id is kept as a 128-bit fingerprint: two sums of its 16-bit words, each times a 64-bit salt. Two
ids share one with a chance under 2^-98, unless they were chosen to. The salts are the same in every
process, so that monitors merge.
"""

import hashlib

import numpy as np

from streampr.inputs.arrays import Array, Bools, Indices
from streampr.monitoring.events import LONGEST_ID

SALTS = np.frombuffer(hashlib.shake_128(b"streampr ids").digest(8 * LONGEST_ID), "<u8")
_EMPTY, _REMOVED = -1, -2
_FULLEST = 0.6
_AT_ONCE = 1 << 16
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def fingerprints(ids: Array, salts: Array = SALTS) -> Array:
    words = (ids.dtype.itemsize + 1) // 2
    matrix = ids.astype(f"S{2 * words}", copy=False).view("<u2").reshape(-1, words)
    prints: Array = matrix @ salts.reshape(-1, 2)[:words]
    # The low bits of such a sum are the weak ones. This spreads the others over them.
    prints ^= prints >> np.uint64(32)
    prints *= _MIXER
    prints ^= prints >> np.uint64(32)
    return prints


def unit_codes(units: Array) -> Array:
    """Return a number for each unit, which is spelt as an id is. An empty one gets 0."""
    codes: Array = fingerprints(units)[:, 0].astype(np.int32)
    return codes


class IdIndex:
    """Open addressing with double hashing, a whole batch at each probe."""

    def __init__(self) -> None:
        self.prints = np.empty((0, 2), np.uint64)
        """For each slot."""
        self._cells = np.full(8, _EMPTY, np.int32)
        self._filled = 0
        """At least the number of cells that are not empty."""
        self._cell_of = np.empty(0, np.int32)
        """For each slot; -1 if it is not in use."""

    def grow(self, more: int) -> None:
        self.prints = np.append(self.prints, np.zeros((more, 2), np.uint64), axis=0)
        self._cell_of = np.append(self._cell_of, np.full(more, -1, np.int32))

    def find(self, prints: Array, offered: Indices) -> Indices:
        """Return each fingerprint's slot. One that is new takes a slot offered with it."""
        if self._filled + len(prints) > _FULLEST * len(self._cells):
            self._rebuild(len(prints))
        self.prints[offered] = prints
        slots = self._probe(offered)
        self._filled += int(np.count_nonzero(slots == offered))
        return slots

    def holds(self, prints: Array) -> Bools:
        held, rows, last = np.zeros(len(prints), bool), np.arange(len(prints)), len(self._cells) - 1
        at, stride = (prints & np.uint64(last)).astype(np.intp).T
        while len(rows):
            found = self._cells[at[rows]]
            used = rows[found >= 0]
            held[used] = (self.prints[found[found >= 0]] == prints[used]).all(axis=1)
            rows = rows[(found != _EMPTY) & ~held[rows]]
            at[rows] = (at[rows] + (stride[rows] | 1)) & last
        return held

    def remove(self, slots: Indices) -> None:
        self._cells[self._cell_of[slots]] = _REMOVED
        self._cell_of[slots] = -1

    def in_use(self) -> Indices:
        return np.flatnonzero(self._cell_of >= 0)

    def _probe(self, offered: Indices) -> Indices:
        cells, last = self._cells, len(self._cells) - 1
        slots, rows = np.empty_like(offered), np.arange(len(offered))
        prints = self.prints.take(offered, axis=0)
        at, stride = (prints & np.uint64(last)).astype(np.intp).T
        while len(rows):
            empty = cells[at] == _EMPTY
            cells[at[empty]] = offered[rows[empty]]  # Of several that claim one cell, one wins.
            found = cells[at]
            same = self.prints.take(found, axis=0) == prints
            hit = same[:, 0] & same[:, 1] & (found >= 0)
            slots[rows[hit]] = found[hit]
            self._cell_of[found[hit & empty]] = at[hit & empty]
            (left,) = np.nonzero(~hit)
            rows, prints, stride = rows[left], prints.take(left, axis=0), stride[left]
            at = (at[left] + (stride | 1)) & last
        return slots

    def _rebuild(self, room: int) -> None:
        slots = self.in_use()
        self._cells = np.full(1 << (5 * (len(slots) + room) // 2).bit_length(), _EMPTY, np.int32)
        self._filled = len(slots)
        for start in range(0, len(slots), _AT_ONCE):
            self._probe(slots[start : start + _AT_ONCE])
