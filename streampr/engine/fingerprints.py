"""Ids as pairs of 64-bit words, and tables of them that stay within a limit of memory."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streampr.columns.values import mask
from streampr.inputs.arrays import Array, Bools, Indices

MOST_SHARES = 1 << 10
_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)
_TOP = np.iinfo(np.uint64).max
_BLOCK_BYTES = 1 << 19
"""Text is hashed so much at a time, which stays in the cache."""


class Fingerprints(NamedTuple):
    """Equal for equal ids, in every process. Whole numbers never share one, and other ids with a
    chance of about 2^-128."""

    high: Array
    low: Array

    @staticmethod
    def of(ids: pa.Array) -> "Fingerprints":
        """Take unsigned integers, or text in which such a number means the same. No nulls."""
        if pa.types.is_integer(ids.type):
            numbers = ids.to_numpy().astype(np.uint64)
            return Fingerprints(_mixed(numbers, 0), np.zeros(len(ids), np.uint64))
        lengths, digits = pc.binary_length(ids).to_numpy(), mask(pc.ascii_is_decimal(ids))
        if digits.any():
            digits = digits & (lengths < 20) & ((lengths == 1) | ~mask(pc.starts_with(ids, "0")))
        prints = np.empty((2, len(ids)), np.uint64)
        words = np.where(digits, 0, lengths // 8 + 1)
        for count in np.flatnonzero(np.bincount(words)).tolist():
            (rows,) = np.nonzero(words == count)
            own = ids if len(rows) == len(ids) else ids.take(rows)
            found = _hashed(own, count) if count else Fingerprints.of(own.cast(pa.uint64()))
            prints[:, slice(None) if own is ids else rows] = found
        return Fingerprints(*prints)

    def followed_by(self, other: "Fingerprints") -> "Fingerprints":
        """Return the fingerprints of ids of two parts."""
        high, low = (
            _mixed(_mixed(self.high + np.uint64(lane), lane) + self.low, lane) for lane in (0, 1)
        )
        return Fingerprints(_mixed(high + other.high, 0), _mixed((low ^ other.high) + other.low, 1))

    def take(self, rows: Indices | Bools) -> "Fingerprints":
        return Fingerprints(self.high[rows], self.low[rows])


def _mixed(words: Array, lane: int) -> Array:
    """Scramble words in place, one to one."""
    for factor in (_ODD[lane], _ODD[1 - lane]):
        words ^= words >> _HALF
        words *= factor
    words ^= words >> _HALF
    return words


def _hashed(texts: pa.Array, count: int) -> Array:
    """Hash text that takes up so many words."""
    padded = pc.ascii_rpad(texts, 8 * count, "\x01").buffers()[2]
    words = np.frombuffer(padded, "<u8", len(texts) * count).reshape(-1, count)
    prints, step = np.full((2, len(texts)), count, np.uint64), _BLOCK_BYTES // (8 * count) + 1
    for start in range(0, len(texts), step):
        for lane, state in enumerate(prints[:, start : start + step]):
            for column in words[start : start + step].T:
                state += column
                _mixed(state, lane)
    return prints


class Share(NamedTuple):
    """The ids whose high word leaves this `remainder` when divided by `parts`, a power of two."""

    remainder: int = 0
    parts: int = 1

    def holds(self, high: Array) -> Bools:
        return np.asarray(high & np.uint64(self.parts - 1) == self.remainder)

    def rest(self, part: "Share") -> list["Share"]:
        """Return what is left of this share without a part of it, in shares of that size."""
        others = range(self.remainder + self.parts, part.parts, self.parts)
        return [Share(remainder, part.parts) for remainder in others]


class Collector:
    """Columns about the ids of a share. When they pass the limit, half of the share is let go."""

    def __init__(self, share: Share, limit: float) -> None:
        self.share = share
        self._limit = limit
        self._parts: list[list[Array]] = []
        self._bytes = 0

    def add(self, *columns: Array) -> None:
        """Take rows, of which the first column is their high words."""
        kept = self.share.holds(columns[0]) if self.share.parts > 1 else slice(None)
        self._parts.append([column[kept] for column in columns])
        self._bytes += sum(column.nbytes for column in self._parts[-1])
        if self._bytes > self._limit and self.share.parts < MOST_SHARES:
            self._narrow(2 * self.share.parts)

    def merge(self, other: "Collector") -> None:
        self._narrow(max(self.share.parts, other.share.parts))
        for part in other._parts:
            self.add(*part)

    def pop(self, *dtypes: type) -> list[Array]:
        """Return the columns, which have these types, and let their parts go."""
        parts, self._parts = self._parts, []
        return [np.concatenate([np.empty(0, t), *(p.pop(0) for p in parts)]) for t in dtypes]

    def _narrow(self, parts: int) -> None:
        earlier, self._parts, self._bytes = self._parts[::-1], [], 0
        self.share = self.share._replace(parts=parts)
        while earlier:
            self.add(*earlier.pop())


class IdTable:
    """Fingerprints in ascending order of their high words, each found in about O(1)."""

    def __init__(self, prints: Fingerprints) -> None:
        self._high, self._low = (np.append(words, np.uint64(_TOP)) for words in prints)
        size = len(prints.high)
        bits = max(size.bit_length(), min(size.bit_length() + 4, 22))
        self._shift = np.uint64(64 - bits)
        tops = (prints.high >> self._shift).astype(np.intp)
        (firsts,) = np.nonzero(np.diff(tops, prepend=-1))
        self._starts: Array = np.full(1 << bits, -1, np.int32 if size < 2**31 else np.int64)
        """The first fingerprint that begins with each pattern of bits."""
        self._starts[tops[firsts]] = firsts

    def __len__(self) -> int:
        return len(self._high) - 1

    def find(self, prints: Fingerprints) -> tuple[Indices, Indices]:
        """Return the rows that are in the table, ascending, and the place of each there."""
        places = self._starts.take((prints.high >> self._shift).view(np.int64))
        (candidates,) = np.nonzero(places >= 0)
        rows, at, (high, low) = candidates, places[candidates], prints.take(candidates)
        while len(rows):
            held = self._high[at]
            hit = (held == high) & (self._low[at] == low)
            places[rows] = np.where(hit, at, -1)
            (more,) = np.nonzero(~hit & (held <= high) & (at < len(self)))
            rows, at, high, low = rows[more], at[more] + 1, high[more], low[more]
        rows = candidates[places[candidates] >= 0]
        return rows, places[rows].astype(np.intp)
