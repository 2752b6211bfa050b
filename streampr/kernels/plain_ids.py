"""The kernels of the join in NumPy: the specification of those in `ids.h`, and their fallback.

An id's fingerprint is a `high` word, a uint64, and a `low` one, a uint32. A table is two such
arrays and a longer one of `slots`, which is probed linearly. A slot is a uint32, and 0 if it is
empty. Its lowest bits are one more than an id's place in the arrays. Its other bits are a tag:
the same bits of that id's high word, which spare most wrong ids a look.
"""

import numpy as np

from streampr.inputs.arrays import Array, Bools, Indices

_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_BLOCK = 1 << 16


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
    starts, lengths = offsets[:-1], np.diff(offsets)
    padded = np.append(text[: offsets[-1]], np.zeros(8, np.uint8))
    words: Array = np.ndarray(len(padded) - 7, "<u8", padded, strides=1)
    lanes = [mixed(lengths.astype(np.uint64) + 1, lane) for lane in (0, 1)]
    rows = np.arange(len(lengths))
    for at in range(0, lengths.max(initial=0), 8):
        rows = rows[lengths[rows] > at]
        spare = 8 * np.maximum(at + 8 - lengths[rows], 0).astype(np.uint64)
        word = words[starts[rows] + at] << spare >> spare
        for lane, state in enumerate(lanes):
            state[rows] = mixed(state[rows] + word, lane)
    high[:], low[:] = lanes
    may_be_long = (lengths > 1) & (lengths < 20) & (padded[starts] != ord("0"))
    (rows,) = np.nonzero((lengths == 1) | may_be_long)
    numbers = np.zeros(len(rows), np.uint64)
    for at in range(20):
        whole = lengths[rows] == at
        high[rows[whole]], low[rows[whole]] = mixed(numbers[whole], 0), 0
        digits = padded[starts[rows] + at] - np.uint8(ord("0"))
        more = ~whole & (digits < 10)
        rows, numbers = rows[more], 10 * numbers[more] + digits[more]


def index_ids(slots: Array, high: Array, low: Array, is_repeat: Bools) -> None:
    """Fill the slots with the first place of each id, and mark the id's other places."""
    slots[:], place_bits = 0, _place_bits(high)
    for start in range(0, len(high), _BLOCK):
        rows = np.arange(start, min(start + _BLOCK, len(high)))
        at = _homes(slots, high[rows])
        while len(rows):
            (free,) = np.nonzero(slots[at] == 0)
            claims = rows[free[::-1]]  # Of several for one slot, the last that is written stands.
            slots[at[free[::-1]]] = high[claims].astype(np.uint32) & ~place_bits | claims + 1
            places = (slots[at] & place_bits) - 1
            is_repeat[rows] = places != rows
            more = (high[places] != high[rows]) | (low[places] != low[rows])
            rows, at = rows[more], (at[more] + 1) % len(slots)


def find_ids(
    slots: Array, held_high: Array, held_low: Array, high: Array, low: Array, places: Indices
) -> None:
    """Give each id its first place in a table, or -1."""
    places[:], rows, at = -1, np.arange(len(high)), _homes(slots, high)
    while len(rows):
        found = (slots[at] & _place_bits(held_high)).astype(np.intp) - 1
        rows, at, found = rows[found >= 0], at[found >= 0], found[found >= 0]
        hit = (held_high[found] == high[rows]) & (held_low[found] == low[rows])
        places[rows[hit]] = found[hit]
        rows, at = rows[~hit], (at[~hit] + 1) % len(slots)


def _place_bits(high: Array) -> np.uint32:
    return np.uint32((1 << len(high).bit_length()) - 1)


def _homes(slots: Array, high: Array) -> Indices:
    return np.asarray((high >> 32) * len(slots) >> 32, np.intp)
