"""The kernels of the join in NumPy: the specification of those in `ids.h`, and their fallback.

An id's fingerprint is a `high` word, a uint64, and a `low` one, a uint32. A table is two such
arrays and a longer one of `slots`, which is probed linearly. A slot is a uint32, and 0 if it is
empty. Its lowest bits are one more than an id's place in the arrays. Its other bits are a tag:
the same bits of that id's high word, which spare most wrong ids a look.
"""

import numpy as np

from streampr.inputs.arrays import Array, Bools, Indices

_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
"""Odd factors with well-mixed bits. The first is 2**64 divided by the golden ratio."""
_BLOCK = 1 << 16
"""The ids that are put in a table at a time, so that the temporary arrays stay in the cache."""
_WORD_BYTES = 8
_MOST_DIGITS = 19
"""Every number of so many digits fits in a uint64."""


def mixed(words: Array, lane: int) -> Array:
    """Scramble uint64 words in place, one to one, in the way of lane 0 or 1."""
    for factor in (_ODD[lane], _ODD[1 - lane]):
        words ^= words >> 32
        words *= factor
    words ^= words >> 32
    return words


def hash_ids(offsets: Array, text: Array, high: Array, low: Array) -> None:
    """Give a fingerprint to the bytes between each two offsets, which are int32.

    A number of under 20 digits, with no 0 before them, gets `mixed(number, 0)` and 0.
    """
    starts = offsets[:-1]
    lengths = np.diff(offsets)
    padded = np.append(text[: offsets[-1]], np.zeros(_WORD_BYTES, np.uint8))
    high[:], low[:] = _hash_bytes(padded, starts, lengths)
    _hash_numbers(padded, starts, lengths, high, low)


def _hash_bytes(padded: Array, starts: Array, lengths: Array) -> list[Array]:
    """Return each id's hash in both lanes, which start from its length and mix in each word."""
    # This view has the eight bytes from every position as one word, so its words overlap.
    words: Array = np.ndarray(len(padded) - _WORD_BYTES + 1, "<u8", padded, strides=1)
    lanes = [mixed(lengths.astype(np.uint64) + 1, lane) for lane in (0, 1)]
    rows = np.arange(len(lengths))
    for offset in range(0, lengths.max(initial=0), _WORD_BYTES):
        rows = rows[lengths[rows] > offset]
        # The bytes past an id's end are shifted out of its last word.
        spare_bits = 8 * np.maximum(offset + _WORD_BYTES - lengths[rows], 0).astype(np.uint64)
        word = words[starts[rows] + offset] << spare_bits >> spare_bits
        for lane, state in enumerate(lanes):
            state[rows] = mixed(state[rows] + word, lane)
    return lanes


def _hash_numbers(padded: Array, starts: Array, lengths: Array, high: Array, low: Array) -> None:
    """Give the ids that spell a whole number the fingerprint that the number itself gets."""
    has_leading_zero = (lengths > 1) & (padded[starts] == ord("0"))
    rows = np.flatnonzero((lengths > 0) & (lengths <= _MOST_DIGITS) & ~has_leading_zero)
    numbers = np.zeros(len(rows), np.uint64)
    # Digit by digit, `rows` keeps the ids that have had only digits, and have not ended.
    for offset in range(_MOST_DIGITS + 1):
        has_ended = lengths[rows] == offset
        high[rows[has_ended]] = mixed(numbers[has_ended], 0)
        low[rows[has_ended]] = 0
        digits = padded[starts[rows] + offset] - np.uint8(ord("0"))
        goes_on = ~has_ended & (digits < 10)
        rows = rows[goes_on]
        numbers = 10 * numbers[goes_on] + digits[goes_on]


def index_ids(slots: Array, high: Array, low: Array, is_repeat: Bools) -> None:
    """Fill the slots with the first place of each id, and mark the id's other places."""
    slots[:] = 0
    place_bits = _place_bits(high)
    for start in range(0, len(high), _BLOCK):
        rows = np.arange(start, min(start + _BLOCK, len(high)))
        probes = _home_slots(slots, high[rows])
        while len(rows):
            # Of several rows that claim one slot, the last that is written stands. They go in
            # reverse, so that is the earliest.
            claims = np.flatnonzero(slots[probes] == 0)[::-1]
            tags = high[rows[claims]].astype(np.uint32) & ~place_bits
            slots[probes[claims]] = tags | (rows[claims] + 1)

            holders = (slots[probes] & place_bits) - 1
            is_repeat[rows] = holders != rows
            holds_another_id = (high[holders] != high[rows]) | (low[holders] != low[rows])
            rows = rows[holds_another_id]
            probes = (probes[holds_another_id] + 1) % len(slots)


def find_ids(
    slots: Array, held_high: Array, held_low: Array, high: Array, low: Array, places: Indices
) -> None:
    """Give each id its first place in a table, or -1."""
    places[:] = -1
    rows = np.arange(len(high))
    probes = _home_slots(slots, high)
    while len(rows):
        holders = (slots[probes] & _place_bits(held_high)).astype(np.intp) - 1
        is_filled = holders >= 0  # An empty slot ends the search for an id.
        rows = rows[is_filled]
        probes = probes[is_filled]
        holders = holders[is_filled]

        is_match = (held_high[holders] == high[rows]) & (held_low[holders] == low[rows])
        places[rows[is_match]] = holders[is_match]
        rows = rows[~is_match]
        probes = (probes[~is_match] + 1) % len(slots)


def _place_bits(high: Array) -> np.uint32:
    """Return the mask of those bits of a slot that hold a place, in a table of these ids."""
    return np.uint32((1 << len(high).bit_length()) - 1)


def _home_slots(slots: Array, high: Array) -> Indices:
    """Return where each id's search starts: its top 32 bits, scaled to the number of slots."""
    return np.asarray(((high >> 32) * len(slots)) >> 32, np.intp)
