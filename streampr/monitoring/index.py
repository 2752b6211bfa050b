"""A hash table from ids to the slots of the join table. `JoinTable` is its one user.

It is made of arrays, and takes a third of the memory of a dict of text. An id is kept as a 128-bit
*fingerprint*: two sums of its 16-bit words, each word times a 64-bit salt. Two ids share a
fingerprint with a chance under 2^-98, unless they were chosen to. The salts are the same in every
process, so that monitors merge. An array of fingerprints has the axes (id, half).
"""

import hashlib

import numpy as np

from streampr.inputs.arrays import Array, Bools, Indices
from streampr.monitoring.events import LONGEST_ID

SALTS = np.frombuffer(hashlib.shake_128(b"streampr ids").digest(8 * LONGEST_ID), "<u8")
"""Two salts for each 16-bit word of the longest id."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)
"""2^64 over the golden ratio, the odd multiplier of Fibonacci hashing."""
_HALF_OF_BITS = np.uint64(32)

_EMPTY = -1
"""Marks a bucket that has never held a slot. A search ends there."""
_REMOVED = -2
"""Marks a bucket whose slot was removed. A search goes on past it, and only a rebuild frees it."""
_NO_BUCKET = -1
"""Stands for the bucket of a slot that is not in use."""
_FIRST_BUCKET_COUNT = 8
"""Any power of two would do, as the table grows to fit each batch."""
_MOST_LOAD = 0.6
"""The share of the buckets that may be filled. More would save memory, and cost more probes."""
_BUCKETS_PER_ID = 2.5
"""A rebuilt table has over so many buckets for each id, so that the next rebuild is far off."""
IDS_AT_ONCE = 1 << 16
"""A whole table is inserted in batches of this size, which bounds the temporary arrays."""


def fingerprints_of(ids: Array, salts: Array = SALTS) -> Array:
    """Return the fingerprint of each id, given as fixed-width bytes. Padding does not change it."""
    word_count = (ids.dtype.itemsize + 1) // 2
    words = ids.astype(f"S{2 * word_count}", copy=False).view("<u2").reshape(-1, word_count)
    fingerprints: Array = words @ salts.reshape(-1, 2)[:word_count]
    # The low bits of such a sum are weak, and they choose the bucket. This mixes the others in.
    fingerprints ^= fingerprints >> _HALF_OF_BITS
    fingerprints *= _MIXER
    fingerprints ^= fingerprints >> _HALF_OF_BITS
    return fingerprints


def unit_codes(units: Array) -> Array:
    """Return a 32-bit hash of each unit, which is given as an id is. An empty unit gets 0."""
    codes: Array = fingerprints_of(units)[:, 0].astype(np.int32)
    return codes


class IdIndex:
    """Open addressing with double hashing, which probes for a whole batch at each step.

    The first half of a fingerprint chooses its first bucket, and the second half its stride. The
    number of buckets is a power of two and strides are odd, so a search can reach every bucket.
    """

    def __init__(self) -> None:
        self.fingerprints = np.empty((0, 2), np.uint64)
        """The fingerprint in each slot. It means nothing for a slot that is not in use."""
        self._buckets = np.full(_FIRST_BUCKET_COUNT, _EMPTY, np.int32)
        """The slot in each bucket, or `_EMPTY` or `_REMOVED`."""
        self._filled_count = 0
        """At least the number of buckets that are not `_EMPTY`."""
        self._bucket_of_slot = np.empty(0, np.int32)

    def add_slots(self, count: int) -> None:
        """Make room for so many more slots, which are not yet in use."""
        self.fingerprints = np.append(self.fingerprints, np.zeros((count, 2), np.uint64), axis=0)
        self._bucket_of_slot = np.append(self._bucket_of_slot, np.full(count, _NO_BUCKET, np.int32))

    def find_or_insert(self, fingerprints: Array, free_slots: Indices) -> Indices:
        """Return each fingerprint's slot, given a free slot for each in case it is new.

        A new fingerprint that occurs several times takes one of the free slots that came with it.
        """
        if self._filled_count + len(fingerprints) > _MOST_LOAD * len(self._buckets):
            self._rebuild(extra_ids=len(fingerprints))
        self.fingerprints[free_slots] = fingerprints
        slots = self._probe_and_claim(free_slots)
        self._filled_count += int(np.count_nonzero(slots == free_slots))
        return slots

    def contains(self, fingerprints: Array) -> Bools:
        """Return which of these fingerprints have a slot, without inserting any."""
        mask = len(self._buckets) - 1
        buckets, strides = self._first_buckets_and_strides(fingerprints)
        is_held = np.zeros(len(fingerprints), bool)
        searching = np.arange(len(fingerprints))
        while len(searching):
            occupants = self._buckets[buckets[searching]]
            is_slot = occupants >= 0
            compared = searching[is_slot]
            halves_match = self.fingerprints[occupants[is_slot]] == fingerprints[compared]
            is_held[compared] = halves_match.all(axis=1)
            searching = searching[(occupants != _EMPTY) & ~is_held[searching]]
            buckets[searching] = (buckets[searching] + (strides[searching] | 1)) & mask
        return is_held

    def remove(self, slots: Indices) -> None:
        """Forget the fingerprints in these slots, which must be in use."""
        self._buckets[self._bucket_of_slot[slots]] = _REMOVED
        self._bucket_of_slot[slots] = _NO_BUCKET

    def slots_in_use(self) -> Indices:
        """Return the slots that hold a fingerprint, ascending."""
        return np.flatnonzero(self._bucket_of_slot != _NO_BUCKET)

    def _first_buckets_and_strides(self, fingerprints: Array) -> tuple[Indices, Indices]:
        """Return where each search starts, and its stride, which the caller must make odd."""
        mask = np.uint64(len(self._buckets) - 1)
        buckets, strides = (fingerprints & mask).astype(np.intp).T
        return buckets, strides

    def _probe_and_claim(self, offered_slots: Indices) -> Indices:
        """Look up the fingerprints that are written in these slots, and return the slot of each.

        A search that reaches an empty bucket puts its offered slot there.
        """
        mask = len(self._buckets) - 1
        slots = np.empty_like(offered_slots)
        # These four arrays have an entry for each search that has not ended.
        searching = np.arange(len(offered_slots))
        fingerprints = self.fingerprints.take(offered_slots, axis=0)
        buckets, strides = self._first_buckets_and_strides(fingerprints)
        while len(searching):
            was_empty = self._buckets[buckets] == _EMPTY
            # Of several searches that claim one bucket, one wins. The others compare as usual.
            self._buckets[buckets[was_empty]] = offered_slots[searching[was_empty]]
            occupants = self._buckets[buckets]
            halves_match = self.fingerprints.take(occupants, axis=0) == fingerprints
            is_match = halves_match[:, 0] & halves_match[:, 1] & (occupants >= 0)
            slots[searching[is_match]] = occupants[is_match]
            is_inserted = is_match & was_empty
            self._bucket_of_slot[occupants[is_inserted]] = buckets[is_inserted]

            (unfinished,) = np.nonzero(~is_match)
            searching = searching[unfinished]
            fingerprints = fingerprints.take(unfinished, axis=0)
            strides = strides[unfinished]
            buckets = (buckets[unfinished] + (strides | 1)) & mask
        return slots

    def _rebuild(self, extra_ids: int) -> None:
        """Insert the slots in use into new buckets, with room for so many more ids."""
        slots = self.slots_in_use()
        wanted_count = int(_BUCKETS_PER_ID * (len(slots) + extra_ids))
        next_power_of_two = 1 << wanted_count.bit_length()
        self._buckets = np.full(next_power_of_two, _EMPTY, np.int32)
        self._filled_count = len(slots)
        for start in range(0, len(slots), IDS_AT_ONCE):
            self._probe_and_claim(slots[start : start + IDS_AT_ONCE])
